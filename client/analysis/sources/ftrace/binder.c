// Binder calls: a slice on each side, paired in the table binder_transaction.
#include "client/analysis/sources/ftrace/events.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/slices.h"

enum {
    CALL_TS = 1,
    CALL_CLIENT_ITID = 4,
    CALL_CLIENT_SLICE,
    CALL_SERVER_ITID,
    CALL_SERVER_SLICE,
    CALL_ONEWAY,
    CALL_DATA_SIZE = 11,
    CALL_REPLY_SIZE,
    CALL_OUTER
};

enum {
    FLAG_ONE_WAY = 1
};

struct binder {
    struct trace *trace;
    struct table calls;
    struct map requests, replies; // From the id of one that is on its way to its call.
    struct map serving;           // From an itid to the innermost call that it works on.
};

DEFINE_TABLE(call_spec, "binder_transaction", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "transaction_id" }, { "client_itid" }, { "client_slice_id" }, { "server_itid" }, { "server_slice_id" },
             { "oneway" }, { "code" }, { "flags" }, { "data_size" }, { "reply_size" }, { "outer_id" });

static const char views[] =
    "CREATE VIEW binder AS SELECT b.id, b.ts, b.dur, b.oneway, b.code, c.pid AS client_pid, c.process AS "
    "client_process,"
    " c.tid AS client_tid, c.thread AS client_thread, s.pid AS server_pid, s.process AS server_process,"
    " s.tid AS server_tid, s.thread AS server_thread, r.ts AS server_ts, r.dur AS server_dur FROM binder_transaction b"
    " LEFT JOIN threads c ON c.itid = b.client_itid LEFT JOIN threads s ON s.itid = b.server_itid"
    " LEFT JOIN callstack r ON r.id = b.server_slice_id;";

static row_id find(const struct map *map, int64_t key)
{
    const uint64_t *row = map_find(map, (uint64_t)key);
    return row ? (row_id)*row : NO_ROW;
}

static row_id take(struct map *map, int64_t key)
{
    row_id row = find(map, key);
    map_remove(map, (uint64_t)key);
    return row;
}

static row_id begin_slice(struct trace *trace, const struct kernel_event *event, const char *name, bool instant)
{
    row_id row = slices_begin_own(trace, event->ts, event->itid, trace_intern_string(trace, "binder"),
                                  trace_intern_string(trace, name));
    if (instant)
        slices_end_own(trace, event->ts, event->itid, row);
    slices_add_args(trace, row, args_add_int(trace, NO_ROW, "transaction id", event->values[0]));
    return row;
}

static void send_reply(struct binder *binder, const struct kernel_event *event)
{
    row_id call = take(&binder->serving, event->itid), outer = table_get_row(&binder->calls, call, CALL_OUTER);
    if (call == NO_ROW) {
        health_count_one(binder->trace, "trace", "a binder reply without its call", TALLY_NOT_MATCH);
        return;
    }
    slices_end_own(binder->trace, event->ts, event->itid, table_get_row(&binder->calls, call, CALL_SERVER_SLICE));
    binder->trace->failed |= !map_put(&binder->replies, (uint64_t)event->values[0], call) ||
                             (outer != NO_ROW && !map_put(&binder->serving, event->itid, outer));
}

static void on_transaction(void *state, const struct kernel_event *event)
{
    enum {
        ID,
        REPLY,
        FLAGS,
        CODE
    };
    struct binder *binder = state;
    if (event->values[REPLY]) {
        send_reply(binder, event);
        return;
    }
    bool oneway = event->values[FLAGS] & FLAG_ONE_WAY;
    row_id slice =
        begin_slice(binder->trace, event, oneway ? "binder transaction async" : "binder transaction", oneway);
    row_id call = TABLE_ADD(&binder->calls, event->ts, NO_VALUE, event->values[ID], event->itid, row_cell(slice),
                            NO_VALUE, NO_VALUE, oneway, event->values[CODE], event->values[FLAGS]);
    binder->trace->failed |= !map_put(&binder->requests, (uint64_t)event->values[ID], call);
}

static void receive_request(struct binder *binder, const struct kernel_event *event, row_id call)
{
    struct trace *trace = binder->trace;
    struct table *calls = &binder->calls;
    bool oneway = table_get(calls, call, CALL_ONEWAY);
    row_id client = table_get_row(calls, call, CALL_CLIENT_SLICE);
    row_id server = begin_slice(trace, event, oneway ? "binder async rcv" : "binder reply", oneway);
    table_set(calls, call, CALL_SERVER_ITID, event->itid);
    table_set(calls, call, CALL_SERVER_SLICE, row_cell(server));
    slices_add_args(trace, client, args_add_int(trace, NO_ROW, "destination slice id", row_cell(server)));
    slices_add_args(trace, server, args_add_int(trace, NO_ROW, "destination slice id", row_cell(client)));
    if (oneway) {
        table_close(calls, call, CALL_TS, event->ts);
        return;
    }
    table_set(calls, call, CALL_OUTER, row_cell(find(&binder->serving, event->itid)));
    trace->failed |= !map_put(&binder->serving, event->itid, call);
}

static void on_received(void *state, const struct kernel_event *event)
{
    struct binder *binder = state;
    row_id call = take(&binder->requests, event->values[0]);
    if (call != NO_ROW) {
        receive_request(binder, event, call);
    } else if ((call = take(&binder->replies, event->values[0])) != NO_ROW) {
        table_close(&binder->calls, call, CALL_TS, event->ts);
        slices_end_own(binder->trace, event->ts, table_get_row(&binder->calls, call, CALL_CLIENT_ITID),
                       table_get_row(&binder->calls, call, CALL_CLIENT_SLICE));
    } else {
        health_count_one(binder->trace, "trace", "a binder transaction without its sender", TALLY_NOT_MATCH);
    }
}

static void on_buffer(void *state, const struct kernel_event *event)
{
    struct binder *binder = state;
    table_set(&binder->calls, find(&binder->requests, event->values[0]), CALL_DATA_SIZE, event->values[1]);
    table_set(&binder->calls, find(&binder->replies, event->values[0]), CALL_REPLY_SIZE, event->values[1]);
}

static void binder_init(void *state, struct trace *trace)
{
    struct binder *binder = state;
    binder->trace = trace;
    trace_add_table(trace, &binder->calls, &call_spec);
}

static void binder_deinit(void *state)
{
    struct binder *binder = state;
    map_deinit(&binder->requests);
    map_deinit(&binder->replies);
    map_deinit(&binder->serving);
}

const struct module binder_module = { sizeof(struct binder), binder_init, binder_deinit, views };

static const struct event_kind kinds[] = {
    { "binder_transaction",
      113,
      on_transaction,
      { { 1, "transaction=" }, { 5, " reply=" }, { 7, " flags=" }, { 6, " code=" } } },
    { "binder_transaction_alloc_buf", 114, on_buffer, { { 1, "transaction=" }, { 2, " data_size=" } } },
    { "binder_transaction_received", 119, on_received, { { 1, "transaction=" } } },
    { NULL },
};

const struct event_group binder_events = { &binder_module, kinds };
