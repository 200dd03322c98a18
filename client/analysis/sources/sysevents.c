// hisysevent-plugin: system events, each a JSON object.
#include "client/analysis/input/json.h"
#include "client/analysis/module.h"
#include "client/analysis/track/tasks.h"
#include "common/procfs.h"
#include "common/text.h"
#include "proto/hisysevent.pb-c.h"

enum column {
    ID,
    TS,
    SEQ,
    DOMAIN,
    NAME,
    TYPE,
    LEVEL,
    PID,
    UID,
    PROCESS,
    EXIT_CODE,
    SIGNAL,
    INFO,
    CONTENTS,
    COLUMN_COUNT
};

DEFINE_TABLE(event_spec, "hisys_all_event", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "seq" },
             { "domain", COLUMN_TEXT }, { "event_name", COLUMN_TEXT }, { "type" }, { "level", COLUMN_TEXT }, { "pid" },
             { "uid" }, { "process", COLUMN_TEXT }, { "exit_code" }, { "signal" }, { "info", COLUMN_TEXT },
             { "contents", COLUMN_TEXT });

static const char *const keys[COLUMN_COUNT] = {
    [TS] = "\"time_\"",      [DOMAIN] = "\"domain_\"",       [NAME] = "\"name_\"",
    [TYPE] = "\"type_\"",    [LEVEL] = "\"level_\"",         [PID] = "\"pid_\"",
    [UID] = "\"uid_\"",      [PROCESS] = "\"PROCESS_NAME\"", [EXIT_CODE] = "\"EXIT_CODE\"",
    [SIGNAL] = "\"SIGNAL\"", [INFO] = "\"info_\"",
};

struct sysevents {
    struct trace *trace;
    struct table events;
    struct sorter_sink sink;
};

static void add_event(void *state, int64_t ts, struct bytes event)
{
    table_add(&((struct sysevents *)state)->events, (const int64_t *)event.data + TS, COLUMN_COUNT - TS);
}

static int64_t cell_of(struct trace *trace, enum column column, struct bytes value)
{
    SCOPED(buf) scratch = { 0 };
    uint64_t number;
    if (event_spec.columns[column].type == COLUMN_TEXT)
        return trace_intern(trace, json_unquote(value, &scratch));
    return proc_next_number(&value, &number) && number <= INT64_MAX ? (int64_t)number : NO_VALUE;
}

static bool parse(struct trace *trace, const char *text, int64_t *cells)
{
    struct json json = { bytes_of_string(text) };
    if (!json_take(&json, '{'))
        return false;
    for (struct bytes key; json_next_member(&json, &key);) {
        struct bytes value = json_value(&json);
        for (enum column column = 0; !json.failure && column < COLUMN_COUNT; column++)
            if (keys[column] && bytes_equal_string(key, keys[column]))
                cells[column] = cell_of(trace, column, value);
    }
    return !json.failure;
}

static bool sysevents_decode(void *state, struct delivery *delivery)
{
    struct sysevents *sysevents = state;
    struct trace *trace = sysevents->trace;
    AUTO_PB(Pb__HisyseventInfo) lines = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__hisysevent_info__descriptor, &lines))
        return false;
    for (size_t i = 0; i < lines->n_info; i++) {
        const Pb__HisyseventLine *line = lines->info[i];
        int64_t cells[COLUMN_COUNT];
        for (size_t column = 0; column < COLUMN_COUNT; column++)
            cells[column] = NO_VALUE;
        if (!parse(trace, line->context, cells) || (!line->boottime && cells[TS] == NO_VALUE))
            return false;
        cells[TS] = line->boottime ? trace_time(trace, CLOCK_BOOTTIME, line->boottime)
                                   : trace_time(trace, CLOCK_REALTIME, (uint64_t)cells[TS] * NS_PER_MS);
        cells[SEQ] = (int64_t)line->id;
        cells[CONTENTS] = trace_intern_string(trace, line->context);
        sorter_push(&trace->sorter, &sysevents->sink, cells[TS], cells, sizeof cells);
    }
    delivery->events = lines->n_info;
    return true;
}

// Processes that no other source has seen get their last name, so that --process finds them.
static void sysevents_finish(void *state)
{
    struct sysevents *sysevents = state;
    struct trace *trace = sysevents->trace;
    for (row_id row = sysevents->events.count; row-- > 0;) {
        int64_t pid = table_get(&sysevents->events, row, PID);
        string_id name = table_get_text(&sysevents->events, row, PROCESS);
        if (pid > 0 && name && !map_find(&trace->tasks->by_pid, (uint64_t)pid))
            tasks_name_process(trace, tasks_process(trace, pid), name);
    }
}

static void sysevents_init(void *state, struct trace *trace)
{
    struct sysevents *sysevents = state;
    sysevents->trace = trace;
    sysevents->sink = (struct sorter_sink){ add_event, sysevents };
    trace_add_table(trace, &sysevents->events, &event_spec);
}

const struct module sysevents_module = {
    .state_size = sizeof(struct sysevents),
    .init = sysevents_init,
    .plugins = { "hisysevent-plugin" },
    .decode = sysevents_decode,
    .finish = sysevents_finish,
};
