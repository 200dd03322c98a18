// network-plugin: the system's traffic, each interface's, and the targets'.
#include "client/analysis/module.h"
#include "client/analysis/sources/rate.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/tasks.h"
#include "proto/network.pb-c.h"
#include "proto/pb.h"

struct totals {
    int64_t ts;
    uint64_t tx, rx, packets_in, packets_out;
};

struct network {
    struct trace *trace;
    struct table system, interfaces;
    struct totals previous;
};

DEFINE_TABLE(network_spec, "network", { "ts", COLUMN_START }, { "dur" }, { "tx" }, { "rx" },
             { "tx_speed", COLUMN_REAL }, { "rx_speed", COLUMN_REAL }, { "packet_in" },
             { "packet_in_sec", COLUMN_REAL }, { "packet_out" }, { "packet_out_sec", COLUMN_REAL },
             { "net_type", COLUMN_TEXT });
DEFINE_TABLE(interface_spec, "network_interface", { "ts", COLUMN_START }, { "name", COLUMN_TEXT }, { "tx" }, { "rx" },
             { "packet_in" }, { "packet_out" });

static void add_totals(struct network *network, struct totals now)
{
    struct totals before = network->previous;
    network->previous = now;
    if (before.ts == NO_VALUE)
        return;
    int64_t dur = now.ts - before.ts;
    TABLE_ADD(&network->system, now.ts, dur, now.tx, now.rx, rate_cell(before.tx, now.tx, dur),
              rate_cell(before.rx, now.rx, dur), now.packets_in, rate_cell(before.packets_in, now.packets_in, dur),
              now.packets_out, rate_cell(before.packets_out, now.packets_out, dur));
}

// hiprofiler sends two messages under one name. Only NetworkFlowData has numbers at its top.
static bool is_flow(struct bytes payload)
{
    struct pb_reader reader = pb_read(payload);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.type == PB_VARINT && field.number < 1000)
            return true;
    return false;
}

// Its amounts are those since the sample before.
static bool decode_flow(struct network *network, const struct delivery *delivery)
{
    AUTO_PB(Pb__NetworkFlowData) flow = NULL;
    if (!payload_unpack(network->trace, delivery->record.payload, &pb__network_flow_data__descriptor, &flow))
        return false;
    const struct totals *sum = &network->previous;
    add_totals(network, (struct totals){ delivery->ts, sum->tx + flow->tx_bytes, sum->rx + flow->rx_bytes,
                                         sum->packets_in + flow->rx_packets, sum->packets_out + flow->tx_packets });
    return true;
}

static bool network_decode(void *state, struct delivery *delivery)
{
    struct network *network = state;
    struct trace *trace = network->trace;
    int64_t ts = delivery->ts;
    if (is_flow(delivery->record.payload))
        return decode_flow(network, delivery);
    AUTO_PB(Pb__NetworkDatas) data = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__network_datas__descriptor, &data))
        return false;
    const Pb__NetworkSystemData *system = data->network_system_info;
    if (system)
        add_totals(network,
                   (struct totals){ ts, system->tx_bytes, system->rx_bytes, system->rx_packets, system->tx_packets });
    for (size_t i = 0; system && i < system->n_details; i++) {
        const Pb__NetworkSystemDetails *interface = system->details[i];
        TABLE_ADD(&network->interfaces, ts, trace_intern_string(trace, interface->type), interface->tx_bytes,
                  interface->rx_bytes, interface->rx_packets, interface->tx_packets);
    }
    for (size_t i = 0; i < data->n_networkinfo; i++) {
        const Pb__NetworkData *process = data->networkinfo[i];
        row_id ipid = tasks_process_started(trace, process->pid, (int64_t)process->start_time);
        tasks_name_process(trace, ipid, trace_intern_string(trace, process->name));
        counters_put(trace, COUNTER_PROCESS, ipid, "net.tx_bytes", ts, (int64_t)process->tx_bytes);
        counters_put(trace, COUNTER_PROCESS, ipid, "net.rx_bytes", ts, (int64_t)process->rx_bytes);
    }
    return true;
}

static void network_init(void *state, struct trace *trace)
{
    struct network *network = state;
    network->trace = trace;
    network->previous.ts = NO_VALUE;
    trace_add_table(trace, &network->system, &network_spec);
    trace_add_table(trace, &network->interfaces, &interface_spec);
}

const struct module network_module = {
    .state_size = sizeof(struct network),
    .init = network_init,
    .plugins = { "network-plugin" },
    .polled = true,
    .decode = network_decode,
};
