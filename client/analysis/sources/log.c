// hilog-plugin: lines of logs.
#include "client/analysis/module.h"
#include "proto/hilog.pb-c.h"

struct logs {
    struct trace *trace;
    struct table lines;
    struct sorter_sink sink;
};

// The cells behind `ts`.
struct line {
    int64_t seq, pid, tid, level, tag, context, realtime, cut_bytes;
};

DEFINE_TABLE(log_spec, "log", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "seq" }, { "pid" }, { "tid" },
             { "level", COLUMN_TEXT }, { "tag", COLUMN_TEXT }, { "context", COLUMN_TEXT }, { "origints" },
             { "cut_bytes" });

static void add_line(void *state, int64_t ts, struct bytes event)
{
    const struct line *line = (const struct line *)event.data;
    TABLE_ADD(&((struct logs *)state)->lines, ts, line->seq, line->pid, line->tid, line->level, line->tag,
              line->context, line->realtime, line->cut_bytes);
}

static bool log_decode(void *state, struct delivery *delivery)
{
    struct logs *logs = state;
    struct trace *trace = logs->trace;
    AUTO_PB(Pb__HilogInfo) lines = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__hilog_info__descriptor, &lines))
        return false;
    for (size_t i = 0; i < lines->n_info; i++) {
        const Pb__HilogLine *from = lines->info[i];
        const Pb__HilogDetails *detail = from->detail;
        if (!detail)
            return false;
        uint64_t realtime = detail->tv_sec * NS_PER_S + detail->tv_nsec;
        char level[2] = { detail->level >= 'A' && detail->level <= 'Z' ? (char)detail->level : '\0' };
        struct line line = {
            .seq = (int64_t)from->id,
            .pid = nonzero_cell(detail->pid),
            .tid = nonzero_cell(detail->tid),
            .level = trace_intern_string(trace, level),
            .tag = trace_intern_string(trace, detail->tag),
            .context = trace_intern_string(trace, from->context),
            .realtime = (int64_t)realtime,
            .cut_bytes = nonzero_cell((int64_t)from->cut_bytes),
        };
        sorter_push(&trace->sorter, &logs->sink, trace_time(trace, CLOCK_REALTIME, realtime), &line, sizeof line);
    }
    delivery->events = lines->n_info;
    return true;
}

static void log_init(void *state, struct trace *trace)
{
    struct logs *logs = state;
    logs->trace = trace;
    logs->sink = (struct sorter_sink){ add_line, logs };
    trace_add_table(trace, &logs->lines, &log_spec);
}

const struct module log_module = {
    .state_size = sizeof(struct logs),
    .init = log_init,
    .plugins = { "hilog-plugin", "/data/local/tmp/libhilogplugin.z.so" },
    .decode = log_decode,
};
