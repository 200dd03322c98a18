// How the device's clock relates to that of the host which recorded it. Each record replaces the one before.
#include "client/analysis/module.h"
#include "proto/sonde.pb-c.h"

struct host_clock {
    struct trace *trace;
    struct table table;
    Pb__ClockEstimate *latest;
};

DEFINE_TABLE(host_clock_spec, "host_clock", { "device_ns" }, { "host_ns" }, { "drift_ppb" }, { "uncertainty_ns" },
             { "drift_uncertainty_ppb" }, { "round_trips" });

static bool host_clock_decode(void *state, struct delivery *delivery)
{
    struct host_clock *clock = state;
    Pb__ClockEstimate *estimate = NULL;
    if (!payload_unpack(clock->trace, delivery->record.payload, &pb__clock_estimate__descriptor, &estimate))
        return false;
    message_destroy(clock->latest);
    clock->latest = estimate;
    return true;
}

static void host_clock_finish(void *state)
{
    struct host_clock *clock = state;
    AUTO_PB(Pb__ClockEstimate) estimate = TAKE(clock->latest);
    if (estimate)
        TABLE_ADD(&clock->table, estimate->device_ns, estimate->host_ns, estimate->drift_ppb, estimate->uncertainty_ns,
                  estimate->drift_uncertainty_ppb, estimate->round_trips);
}

static void host_clock_init(void *state, struct trace *trace)
{
    struct host_clock *clock = state;
    clock->trace = trace;
    trace_add_table(trace, &clock->table, &host_clock_spec);
}

static void host_clock_deinit(void *state)
{
    message_destroy(((struct host_clock *)state)->latest);
}

const struct module host_clock_module = {
    .state_size = sizeof(struct host_clock),
    .init = host_clock_init,
    .deinit = host_clock_deinit,
    .plugins = { RECORD_CLOCK },
    .decode = host_clock_decode,
    .finish = host_clock_finish,
};
