// Perfetto's protobuf: slices, frames and counters as track events, and scheduling as ftrace events.
#include "client/analysis/export/export.h"
#include "client/analysis/sources/ftrace/sched.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/slices.h"
#include "client/analysis/track/tasks.h"
#include "proto/pb.h"

// Field numbers of perfetto_trace.proto, by message.
enum {
    TRACE_PACKET = 1,
    PACKET_FTRACE = 1,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE = 10,
    PACKET_EVENT = 11,
    PACKET_TRACK = 60
};
enum {
    TRACK_UUID = 1,
    TRACK_NAME,
    TRACK_PROCESS,
    TRACK_THREAD,
    TRACK_PARENT,
    TRACK_COUNTER = 8
};
enum {
    TASK_PID = 1,
    TASK_TID,
    TASK_THREAD_NAME = 5,
    TASK_PROCESS_NAME
};
enum {
    EVENT_ANNOTATION = 4,
    EVENT_TYPE = 9,
    EVENT_TRACK = 11,
    EVENT_CATEGORY = 22,
    EVENT_NAME,
    EVENT_INT = 30,
    EVENT_REAL = 44
};
enum {
    TYPE_BEGIN = 1,
    TYPE_END,
    TYPE_COUNTER = 4
};
enum {
    NOTE_BOOL = 2,
    NOTE_INT = 4,
    NOTE_REAL,
    NOTE_TEXT,
    NOTE_NAME = 10
};
enum {
    BUNDLE_CPU = 1,
    BUNDLE_EVENT,
    FTRACE_TIMESTAMP = 1,
    FTRACE_PID,
    FTRACE_SWITCH = 4,
    FTRACE_WAKING = 20
};
enum {
    SWITCH_PREV = 1,
    SWITCH_PREV_STATE = 4,
    SWITCH_NEXT,
    SWITCH_NEXT_PRIO = 7,
    WAKING_TASK = 1
};

enum track_kind {
    OF_PROCESS = 1,
    OF_THREAD,
    OF_SLICE,
    OF_COUNTER,
    OF_FRAMES
};

struct packet {
    size_t whole, payload;
};

static uint64_t uuid_of(enum track_kind kind, uint64_t row)
{
    return row << 3 | kind;
}

// Perfetto's messages are proto2, where an absent zero is not a zero.
static void put_number(struct buf *out, uint32_t field, int64_t value)
{
    pb_put_head(out, field, PB_VARINT, (uint64_t)value);
}

static void put_real(struct buf *out, uint32_t field, double value)
{
    uint64_t bits = htole64((uint64_t)real_cell(value));
    pb_append_varint(out, field << 3 | PB_FIXED64);
    buf_append(out, &bits, sizeof bits);
}

static void put_cell(struct exporter *exporter, uint32_t field, const struct table *table, row_id row, unsigned column)
{
    pb_put_string(&exporter->pending, field, strings_get(&table->trace->strings, table_get_text(table, row, column)));
}

static struct packet open_packet(struct exporter *exporter, uint32_t payload, int64_t ts)
{
    size_t whole = pb_begin(&exporter->pending, TRACE_PACKET);
    if (ts != NO_VALUE)
        put_number(&exporter->pending, PACKET_TIMESTAMP, ts);
    put_number(&exporter->pending, PACKET_SEQUENCE, 1);
    return (struct packet){ whole, pb_begin(&exporter->pending, payload) };
}

static void close_packet(struct exporter *exporter, struct packet packet)
{
    pb_end(&exporter->pending, packet.payload);
    pb_end(&exporter->pending, packet.whole);
    export_flush(exporter);
}

static struct packet open_track(struct exporter *exporter, uint64_t uuid, row_id ipid)
{
    struct packet packet = open_packet(exporter, PACKET_TRACK, NO_VALUE);
    pb_put_uint(&exporter->pending, TRACK_UUID, uuid);
    if (ipid && ipid != NO_ROW)
        pb_put_uint(&exporter->pending, TRACK_PARENT, uuid_of(OF_PROCESS, ipid));
    return packet;
}

static struct packet open_event(struct exporter *exporter, int type, uint64_t track, int64_t ts)
{
    struct packet packet = open_packet(exporter, PACKET_EVENT, ts);
    put_number(&exporter->pending, EVENT_TYPE, type);
    pb_put_uint(&exporter->pending, EVENT_TRACK, track);
    return packet;
}

static void write_tasks(struct exporter *exporter)
{
    const struct trace *trace = exporter->report.trace;
    const struct table *processes = &trace->tasks->processes, *threads = &trace->tasks->threads;
    struct buf *out = &exporter->pending;
    for (row_id ipid = 1; ipid < processes->count; ipid++) {
        struct packet packet = open_track(exporter, uuid_of(OF_PROCESS, ipid), NO_ROW);
        size_t task = pb_begin(out, TRACK_PROCESS);
        put_number(out, TASK_PID, table_get(processes, ipid, PROCESS_PID));
        put_cell(exporter, TASK_PROCESS_NAME, processes, ipid, PROCESS_NAME);
        pb_end(out, task);
        close_packet(exporter, packet);
    }
    TABLE_EACH(itid, threads) {
        struct packet packet = open_track(exporter, uuid_of(OF_THREAD, itid), NO_ROW);
        size_t task = pb_begin(out, TRACK_THREAD);
        put_number(out, TASK_PID, export_pid_of(trace, itid));
        put_number(out, TASK_TID, table_get(threads, itid, THREAD_TID));
        put_cell(exporter, TASK_THREAD_NAME, threads, itid, THREAD_NAME);
        pb_end(out, task);
        close_packet(exporter, packet);
    }
}

static void write_begin(struct exporter *exporter, row_id row, uint64_t track)
{
    const struct trace *trace = exporter->report.trace;
    const struct table *slices = &trace->slices->table, *args = &trace->args->table;
    struct packet packet = open_event(exporter, TYPE_BEGIN, track, table_get(slices, row, SLICE_TS));
    put_cell(exporter, EVENT_CATEGORY, slices, row, SLICE_CAT);
    put_cell(exporter, EVENT_NAME, slices, row, SLICE_NAME);
    ARGS_EACH(arg, trace, table_get_row(slices, row, SLICE_ARGSET)) {
        size_t note = pb_begin(&exporter->pending, EVENT_ANNOTATION);
        int64_t type = table_get(args, arg, ARG_DATATYPE);
        put_cell(exporter, NOTE_NAME, args, arg, ARG_KEY);
        if (type == ARG_TYPE_TEXT)
            put_cell(exporter, NOTE_TEXT, args, arg, ARG_VALUE);
        else if (type == ARG_TYPE_REAL)
            put_real(&exporter->pending, NOTE_REAL, table_value(args, arg, ARG_VALUE).real);
        else
            put_number(&exporter->pending, type == ARG_TYPE_BOOL ? NOTE_BOOL : NOTE_INT,
                       table_get(args, arg, ARG_VALUE));
        pb_end(&exporter->pending, note);
    }
    close_packet(exporter, packet);
}

static void write_end(struct exporter *exporter, row_id row, uint64_t track)
{
    const struct table *slices = &exporter->report.trace->slices->table;
    int64_t dur = table_get(slices, row, SLICE_DUR);
    if (dur != NO_VALUE)
        close_packet(exporter, open_event(exporter, TYPE_END, track, table_get(slices, row, SLICE_TS) + dur));
}

// Ends a thread's slices from the last one begun, outwards, as far as `parent`.
static void write_ends(struct exporter *exporter, row_id itid, row_id last, row_id parent)
{
    for (; last != NO_ROW && last != parent;
         last = table_get_row(&exporter->report.trace->slices->table, last, SLICE_PARENT_ID))
        if (export_has_slice(exporter, last))
            write_end(exporter, last, uuid_of(OF_THREAD, itid));
}

// Async slices may overlap, so each has a track. Perfetto shows tracks of one name together.
static void write_async(struct exporter *exporter, row_id row, row_id itid)
{
    struct packet packet = open_track(exporter, uuid_of(OF_SLICE, row), tasks_process_of(exporter->report.trace, itid));
    put_cell(exporter, TRACK_NAME, &exporter->report.trace->slices->table, row, SLICE_NAME);
    close_packet(exporter, packet);
    write_begin(exporter, row, uuid_of(OF_SLICE, row));
    write_end(exporter, row, uuid_of(OF_SLICE, row));
}

static struct sonde_error *write_slices(struct exporter *exporter)
{
    const struct table *slices = &exporter->report.trace->slices->table,
                       *threads = &exporter->report.trace->tasks->threads;
    AUTO_FREE row_id *last = calloc(threads->count, sizeof *last); // Plus one.
    if (!last)
        return sonde_error_no_memory();
    TABLE_EACH(row, slices) {
        row_id itid = table_get_row(slices, row, SLICE_CALLID);
        if (!export_has_slice(exporter, row))
            continue;
        if (table_get(slices, row, SLICE_COOKIE) != NO_VALUE) {
            write_async(exporter, row, itid);
            continue;
        }
        write_ends(exporter, itid, last[itid] - 1, table_get_row(slices, row, SLICE_PARENT_ID));
        write_begin(exporter, row, uuid_of(OF_THREAD, itid));
        last[itid] = row + 1;
    }
    TABLE_EACH(itid, threads)
        write_ends(exporter, itid, last[itid] - 1, NO_ROW);
    return NULL;
}

// The track of a process that has this name, which is described at its first use. 0 without memory.
static uint64_t named_track(struct exporter *exporter, struct map *tracks, enum track_kind kind, row_id ipid,
                            const char *name)
{
    uint64_t *track = name ? map_slot(tracks, hash_bytes(name, strlen(name)) + ipid) : NULL;
    if (track && !*track) {
        struct packet packet = open_track(exporter, *track = uuid_of(kind, tracks->count), ipid);
        pb_put_string(&exporter->pending, TRACK_NAME, name);
        if (kind == OF_COUNTER)
            pb_put_bytes(&exporter->pending, TRACK_COUNTER, "", 0);
        close_packet(exporter, packet);
    }
    return track ? *track : 0;
}

static void put_note(struct buf *out, const char *name, uint32_t field, int64_t value)
{
    size_t note = pb_begin(out, EVENT_ANNOTATION);
    pb_put_string(out, NOTE_NAME, name);
    put_number(out, field, value);
    pb_end(out, note);
}

static struct sonde_error *write_frames(struct exporter *exporter)
{
    SCOPED(map) tracks = { 0 };
    AUTO(sqlite3_stmt) frames = NULL;
    TRY(export_prepare_frames(exporter, &frames));
    int result;
    while ((result = sqlite3_step(frames)) == SQLITE_ROW) {
        const char *series = (const char *)sqlite3_column_text(frames, SHOWN_SERIES);
        uint64_t track =
            named_track(exporter, &tracks, OF_FRAMES, (row_id)sqlite3_column_int64(frames, SHOWN_IPID), series);
        if (!track)
            return sonde_error_no_memory();
        int64_t ts = sqlite3_column_int64(frames, SHOWN_TS);
        struct packet packet = open_event(exporter, TYPE_BEGIN, track, ts);
        pb_put_string(&exporter->pending, EVENT_CATEGORY, "frame");
        pb_put_string(&exporter->pending, EVENT_NAME, series);
        put_note(&exporter->pending, "frame", NOTE_INT, sqlite3_column_int64(frames, SHOWN_NUMBER));
        put_note(&exporter->pending, "late", NOTE_BOOL, sqlite3_column_int(frames, SHOWN_LATE));
        close_packet(exporter, packet);
        close_packet(exporter, open_event(exporter, TYPE_END, track, ts + sqlite3_column_int64(frames, SHOWN_DUR)));
    }
    return result == SQLITE_DONE ? NULL : database_error(exporter->report.db);
}

static struct sonde_error *write_counters(struct exporter *exporter)
{
    SCOPED(map) tracks = { 0 };
    AUTO(sqlite3_stmt) samples = NULL;
    TRY(export_prepare_samples(exporter, &samples));
    int result;
    while ((result = sqlite3_step(samples)) == SQLITE_ROW) {
        uint64_t track = named_track(exporter, &tracks, OF_COUNTER, (row_id)sqlite3_column_int64(samples, SAMPLE_IPID),
                                     (const char *)sqlite3_column_text(samples, SAMPLE_NAME));
        if (!track)
            return sonde_error_no_memory();
        struct packet packet = open_event(exporter, TYPE_COUNTER, track, sqlite3_column_int64(samples, SAMPLE_TS));
        if (sqlite3_column_type(samples, SAMPLE_VALUE) == SQLITE_INTEGER)
            put_number(&exporter->pending, EVENT_INT, sqlite3_column_int64(samples, SAMPLE_VALUE));
        else
            put_real(&exporter->pending, EVENT_REAL, sqlite3_column_double(samples, SAMPLE_VALUE));
        close_packet(exporter, packet);
    }
    return result == SQLITE_DONE ? NULL : database_error(exporter->report.db);
}

// A name and, in the next field, a tid.
static void put_task(struct exporter *exporter, uint32_t field, row_id itid)
{
    const struct table *threads = &exporter->report.trace->tasks->threads;
    put_cell(exporter, field, threads, itid, THREAD_NAME);
    put_number(&exporter->pending, field + 1, table_get(threads, itid, THREAD_TID));
}

struct ftrace_packet {
    struct packet packet, event;
};

static struct ftrace_packet open_ftrace(struct exporter *exporter, uint32_t kind, int64_t cpu, int64_t ts,
                                        row_id running)
{
    struct packet packet = open_packet(exporter, PACKET_FTRACE, NO_VALUE);
    put_number(&exporter->pending, BUNDLE_CPU, cpu);
    size_t event = pb_begin(&exporter->pending, BUNDLE_EVENT);
    put_number(&exporter->pending, FTRACE_TIMESTAMP, ts);
    put_number(&exporter->pending, FTRACE_PID, table_get(&exporter->report.trace->tasks->threads, running, THREAD_TID));
    return (struct ftrace_packet){ packet, { event, pb_begin(&exporter->pending, kind) } };
}

static void close_ftrace(struct exporter *exporter, struct ftrace_packet ftrace)
{
    pb_end(&exporter->pending, ftrace.event.payload);
    pb_end(&exporter->pending, ftrace.event.whole);
    close_packet(exporter, ftrace.packet);
}

static int64_t state_bits(const char *letters)
{
    static const char by_bit[] = "SDTtXZPI+";
    int64_t bits = 0;
    for (; letters && *letters; letters++)
        bits |= strchr(by_bit, *letters) ? 1 << (strchr(by_bit, *letters) - by_bit) : 0;
    return bits;
}

// A CPU's story needs all its threads, so only the time range applies.
static void write_scheduling(struct exporter *exporter)
{
    const struct trace *trace = exporter->report.trace;
    const struct selection *selection = &exporter->report.selection;
    const struct table *slices = trace_table(trace, "sched_slice"), *states = trace_table(trace, "thread_state");
    TABLE_EACH(row, slices) {
        int64_t ts = table_get(slices, row, SCHED_TS);
        row_id prev = table_get_row(slices, row, SCHED_PREV_ITID);
        if (!selection_overlaps(selection, ts, table_get(slices, row, SCHED_DUR)))
            continue;
        struct ftrace_packet ftrace = open_ftrace(exporter, FTRACE_SWITCH, table_get(slices, row, SCHED_CPU), ts, prev);
        put_task(exporter, SWITCH_PREV, prev);
        put_number(&exporter->pending, SWITCH_PREV_STATE,
                   state_bits(strings_get(&trace->strings, table_get_text(slices, row, SCHED_PREV_STATE))));
        put_task(exporter, SWITCH_NEXT, table_get_row(slices, row, SCHED_ITID));
        put_number(&exporter->pending, SWITCH_NEXT_PRIO, table_get(slices, row, SCHED_PRIORITY));
        close_ftrace(exporter, ftrace);
    }
    TABLE_EACH(row, states) {
        row_id waker = table_get_row(states, row, STATE_WAKER);
        if (waker == NO_ROW || !selection_overlaps(selection, table_get(states, row, STATE_TS), 0))
            continue;
        struct ftrace_packet ftrace = open_ftrace(exporter, FTRACE_WAKING, 0, table_get(states, row, STATE_TS), waker);
        put_task(exporter, WAKING_TASK, table_get_row(states, row, STATE_ITID));
        close_ftrace(exporter, ftrace);
    }
}

static struct sonde_error *export_perfetto(struct exporter *exporter)
{
    write_tasks(exporter);
    write_scheduling(exporter);
    TRY(write_slices(exporter));
    TRY(write_frames(exporter));
    return write_counters(exporter);
}

const struct export_kind perfetto_export = { "perfetto",
                                             "Perfetto's protobuf with slices, frames, counters and scheduling",
                                             export_perfetto, .binary = true };
