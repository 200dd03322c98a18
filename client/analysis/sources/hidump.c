// hidump-plugin: frame rates and, from Sonde's devices, each frame.
#include "client/analysis/sources/frame_series.h"
#include "client/analysis/sources/program_thread.h"
#include "client/analysis/track/counters.h"
#include "proto/clock_id.h"
#include "proto/hidump.pb-c.h"

struct hidump {
    struct trace *trace;
    struct table table;
    struct sorter_sink rates, frames;
};

struct rate {
    struct program_thread process;
    uint32_t fps;
    double exact;
};

struct frame {
    struct program_thread thread;
    struct frame_boundary boundary;
};

DEFINE_TABLE(hidump_spec, "hidump", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "fps" }, { "ipid" });

static void on_rate(void *context, int64_t ts, struct bytes event)
{
    struct hidump *hidump = context;
    const struct rate *rate = (const void *)event.data;
    row_id ipid = tasks_process_of(hidump->trace, program_thread_itid(hidump->trace, &rate->process));
    TABLE_ADD(&hidump->table, ts, rate->fps, row_cell(ipid));
    counters_put_real(hidump->trace, ipid == NO_ROW ? COUNTER_SYSTEM : COUNTER_PROCESS, ipid == NO_ROW ? 0 : ipid,
                      "fps", ts, rate->exact > 0 ? rate->exact : rate->fps);
}

static void on_frame(void *context, int64_t ts, struct bytes event)
{
    struct hidump *hidump = context;
    struct frame frame = *(const struct frame *)event.data;
    frame.boundary.itid = program_thread_itid(hidump->trace, &frame.thread);
    frame_series_add(hidump->trace, frame.boundary);
}

static void push_rate(struct hidump *hidump, const Pb__FpsData *data, int64_t record_ts)
{
    clockid_t clock = clock_of_plugin_id(data->id);
    int64_t ts =
        data->time ? trace_time(hidump->trace, clock, data->time->tv_sec * NS_PER_S + data->time->tv_nsec) : record_ts;
    struct rate rate = { program_thread_of(hidump->trace, data->process), data->fps, data->exact_fps };
    if (ts != NO_VALUE)
        sorter_push(&hidump->trace->sorter, &hidump->rates, ts, &rate, sizeof rate);
}

static void push_frames(struct hidump *hidump, const Pb__FrameRun *run)
{
    struct trace *trace = hidump->trace;
    struct frame frame = { program_thread_of(trace, run->thread),
                           { .series = trace_intern_string(trace, run->series), .slice = NO_ROW } };
    uint64_t time = 0;
    for (size_t i = 0; i < run->n_times; i++) {
        time += run->times[i];
        frame.boundary.ts = trace_time(trace, CLOCK_BOOTTIME, time);
        frame.boundary.number = run->first_number + i;
        frame.boundary.swap_dur = i < run->n_swap_ns ? (int64_t)MIN(run->swap_ns[i], TIME_LIMIT) : NO_VALUE;
        sorter_push(&trace->sorter, &hidump->frames, frame.boundary.ts, &frame, sizeof frame);
    }
}

static bool hidump_decode(void *state, struct delivery *delivery)
{
    struct hidump *hidump = state;
    AUTO_PB(Pb__HidumpInfo) info = NULL;
    if (!payload_unpack(hidump->trace, delivery->record.payload, &pb__hidump_info__descriptor, &info))
        return false;
    delivery->events = info->n_fps_event;
    for (size_t i = 0; i < info->n_frames; i++) {
        push_frames(hidump, info->frames[i]);
        delivery->events += info->frames[i]->n_times;
    }
    for (size_t i = 0; i < info->n_fps_event; i++)
        push_rate(hidump, info->fps_event[i], delivery->ts);
    return true;
}

static bool hidump_configure(void *state, struct bytes encoded)
{
    struct hidump *hidump = state;
    AUTO_PB(Pb__HidumpConfig) config = NULL;
    if (!payload_unpack(hidump->trace, encoded, &pb__hidump_config__descriptor, &config))
        return false;
    frame_series_set_budget(hidump->trace, (int64_t)MIN(config->budget_ns, TIME_LIMIT));
    return true;
}

static void hidump_init(void *state, struct trace *trace)
{
    struct hidump *hidump = state;
    *hidump = (struct hidump){ trace, .rates = { on_rate, hidump }, .frames = { on_frame, hidump } };
    trace_add_table(trace, &hidump->table, &hidump_spec);
}

const struct module hidump_module = {
    .state_size = sizeof(struct hidump),
    .init = hidump_init,
    .plugins = { "hidump-plugin", "/data/local/tmp/libhidumpplugin.z.so" },
    .configure = hidump_configure,
    .decode = hidump_decode,
};
