// network-plugin: the traffic of each interface, and of the targets' open TCP sockets.
#include "common/clock.h"
#include "plugins/builtin.h"
#include "plugins/network/traffic.h"
#include "plugins/support/devices.h"
#include "proto/network.pb-c.h"
#include "proto/pb.h"

#define TCP_ONLY "figures per process cover open TCP sockets only: no UDP, and no bytes after a socket's last sample"

// Fields of NetworkDatas and NetworkSystemData that are appended one by one.
enum {
    DATA_NETWORKINFO = 1,
    DATA_SYSTEM_INFO = 2,
    SYSTEM_DETAILS = 7,
};

// Columns of /proc/net/dev behind the name.
enum {
    RX_BYTES = 0,
    RX_PACKETS = 1,
    TX_BYTES = 8,
    TX_PACKETS = 9,
};

struct network {
    struct poller poller;
    struct devices interfaces;
    Pb__NetworkSystemData system; // The totals so far.
    struct process_table table;
};

static struct sonde_error *read_interfaces(struct network *network)
{
    struct bytes text;
    TRY(poller_read(&network->poller, "net/dev", &text));
    if (!devices_begin(&network->interfaces))
        return sonde_error_no_memory();
    for (struct bytes name, rest; proc_next_pair(&text, &name, &rest);) {
        uint64_t columns[DEVICE_COUNTERS];
        if (proc_next_numbers(&rest, columns, DEVICE_COUNTERS) > TX_PACKETS &&
            !devices_update(&network->interfaces, name, columns))
            return sonde_error_no_memory();
    }
    return NULL;
}

static void put_interfaces(struct network *network, uint64_t now)
{
    struct buf *out = &network->poller.out;
    Pb__NetworkSystemData *system = &network->system;
    size_t begin = pb_begin(out, DATA_SYSTEM_INFO);
    VEC_EACH(interface, &network->interfaces.present) {
        const struct counter *columns = interface->counters;
        Pb__NetworkSystemDetails details = PB__NETWORK_SYSTEM_DETAILS__INIT;
        details.type = interface->name;
        details.rx_bytes = columns[RX_BYTES].total;
        details.rx_packets = columns[RX_PACKETS].total;
        details.tx_bytes = columns[TX_BYTES].total;
        details.tx_packets = columns[TX_PACKETS].total;
        message_put(out, SYSTEM_DETAILS, &details.base);
        // One that turns up later may just have been renamed, and its past would look like a burst.
        if (interface->is_new && network->poller.samples)
            continue;
        system->rx_bytes += columns[RX_BYTES].change;
        system->rx_packets += columns[RX_PACKETS].change;
        system->tx_bytes += columns[TX_BYTES].change;
        system->tx_packets += columns[TX_PACKETS].change;
    }
    system->tv_sec = now / NS_PER_S;
    system->tv_nsec = now % NS_PER_S;
    message_pack(&system->base, out);
    pb_end(out, begin);
}

static void put_target(struct poller *poller, struct traffic *traffic, struct socket_view *view, uint64_t now)
{
    struct process *process = &traffic->process;
    AUTO(sonde_error) err = traffic_update(traffic, poller, view);
    if (err && !traffic->noted_failure) {
        poller->host->note(poller->host, "the traffic of process %d is unknown: %s", process->stat.pid, err->message);
        traffic->noted_failure = true;
    }
    if (err || !traffic->is_known)
        return;
    Pb__NetworkData data = PB__NETWORK_DATA__INIT;
    data.pid = process->stat.pid;
    data.name = process->name;
    data.start_time = process->start_time;
    data.tv_sec = now / NS_PER_S;
    data.tv_nsec = now % NS_PER_S;
    data.tx_bytes = traffic->total.sent;
    data.rx_bytes = traffic->total.received;
    message_put(&poller->out, DATA_NETWORKINFO, &data.base);
}

static struct sonde_error *network_sample(struct poller *poller)
{
    struct network *network = (struct network *)poller;
    uint64_t now = poller->host->convert_time(poller->host, clock_boottime(), CLOCK_REALTIME);
    TRY(read_interfaces(network));
    put_interfaces(network, now);
    TRY(process_table_update(&network->table, poller));
    SCOPED(socket_view) view = { 0 };
    VEC_EACH(process, &network->table.processes)
        put_target(poller, (struct traffic *)*process, &view, now);
    return NULL;
}

static int authorize_targets(struct poller *poller)
{
    const Pb__NetworkConfig *config = poller->config;
    int status = poller_authorize(poller, config->pid, config->n_pid);
    if (!status)
        status = poller_authorize(poller, &config->single_pid, 1);
    const char *names[] = { config->startup_process_name, config->restart_process_name };
    for (size_t i = 0; i < COUNT_OF(names) && !status; i++) {
        if (names[i][0])
            status = poller->host->authorize(poller->host, 0, names[i], true);
    }
    return status;
}

static int network_configure(struct poller *poller)
{
    struct network *network = (struct network *)poller;
    const struct sonde_host *host = poller->host;
    const Pb__NetworkConfig *config = poller->config;
    pb__network_system_data__init(&network->system);
    network->table = (struct process_table){ .entry_size = sizeof(struct traffic), .forget = traffic_forget };
    int status = authorize_targets(poller);
    if (status)
        return status;
    plugin_note_ignored(host, config->test_file[0], "test_file", "Sonde reports only what it measures");
    if (config->restart_process_name[0])
        host->note(host, "restart_process_name follows that program across restarts, but does not restart it");
    if (host->is_targeted(host))
        host->note(host, TCP_ONLY);
    return poller_probe(host, "net/dev");
}

static void network_deinit(struct poller *poller)
{
    struct network *network = (struct network *)poller;
    devices_deinit(&network->interfaces);
    process_table_deinit(&network->table);
}

static int network_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct network),
        .config = &pb__network_config__descriptor,
        .configure = network_configure,
        .sample = network_sample,
        .deinit = network_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int network_probe(const struct sonde_host *host)
{
    SCOPED(tcp_sockets) sockets = { 0 };
    AUTO(sonde_error) err = tcp_sockets_read(&sockets, -1);
    if (err)
        host->note(host, "no figures per process: %s", err->message);
    else
        host->note(host, TCP_ONLY);
    return poller_probe(host, "net/dev");
}

const struct sonde_plugin network_plugin = {
    PLUGIN_BUILTIN("network-plugin"),
    .summary = "Traffic of each interface, and of the targets' open TCP sockets",
    .probe = network_probe,
    .prepare = network_prepare,
    POLLER_VERBS,
};
