// network-profiler: the table http_request. Each request is an async slice too, for the viewer and for exports.
#include "client/analysis/module.h"
#include "client/analysis/sources/program_thread.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/slices.h"
#include "proto/network_profiler.pb-c.h"

enum {
    REQUEST_TS = 1,
    REQUEST_DUR,
    REQUEST_ITID,
    REQUEST_IPID,
    REQUEST_SLICE,
    REQUEST_URL,
    REQUEST_HOST,
    REQUEST_FIRST_URL,
    REQUEST_METHOD, // From here on they are the result, and the slice's arguments.
    REQUEST_STATUS,
    REQUEST_ERROR,
    REQUEST_DNS,
    REQUEST_CONNECT,
    REQUEST_TLS,
    REQUEST_FIRST_BYTE,
    REQUEST_TOTAL,
    REQUEST_SENT,
    REQUEST_RECEIVED,
    REQUEST_REDIRECTS,
    REQUEST_REUSED,
    REQUEST_PROTOCOL,
    REQUEST_ADDRESS,
    REQUEST_BODY, // But not these.
    REQUEST_RESPONSE_BODY,
    REQUEST_COLUMNS,
};

DEFINE_TABLE(request_spec, "http_request", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "itid" }, { "ipid" }, { "callstack_id" }, { "url", COLUMN_TEXT }, { "host", COLUMN_TEXT },
             { "first_url", COLUMN_TEXT }, { "method", COLUMN_TEXT }, { "status" }, { "error", COLUMN_TEXT },
             { "dns_ns" }, { "connect_ns" }, { "tls_ns" }, { "first_byte_ns" }, { "total_ns" }, { "sent_bytes" },
             { "received_bytes" }, { "redirects" }, { "reused" }, { "protocol", COLUMN_TEXT },
             { "address", COLUMN_TEXT }, { "request_body", COLUMN_TEXT }, { "response_body", COLUMN_TEXT });

static const char views[] = "CREATE VIEW http AS SELECT r.*, t.tid, t.name AS thread, p.pid, p.name AS process"
                            " FROM http_request r LEFT JOIN thread t ON t.id = r.itid"
                            " LEFT JOIN process p ON p.id = r.ipid;";

struct http {
    struct trace *trace;
    struct table table;
    struct sorter_sink sink;
    struct map open; // From an ipid and a request's id to its row.
};

struct event {
    struct program_thread thread;
    uint32_t id;
    int64_t elapsed;                // NO_VALUE at the begin.
    int64_t cells[REQUEST_COLUMNS]; // From the URL on.
};

// The slice is renamed once it is there.
static struct async_key key_of(struct trace *trace, row_id ipid, uint32_t id)
{
    return (struct async_key){ ipid, trace_intern_string(trace, "HTTP request"), id };
}

static void name_slice(struct http *http, row_id row)
{
    struct trace *trace = http->trace;
    const char *method = strings_get(&trace->strings, table_get_text(&http->table, row, REQUEST_METHOD));
    const char *url = strings_get(&trace->strings, table_get_text(&http->table, row, REQUEST_URL));
    if (url)
        table_set(&trace->slices->table, table_get_row(&http->table, row, REQUEST_SLICE), SLICE_NAME,
                  trace_intern_format(trace, "%s%s%s", method ? method : "", method ? " " : "", url));
}

static row_id open_row(struct http *http, int64_t ts, row_id itid, const struct event *event)
{
    struct trace *trace = http->trace;
    row_id ipid = tasks_process_of(trace, itid);
    row_id slice =
        slices_begin_async(trace, ts, key_of(trace, ipid, event->id), itid, trace_intern_string(trace, "http"));
    trace_cover(trace, ts);
    return TABLE_ADD(&http->table, ts, NO_VALUE, itid, row_cell(ipid), row_cell(slice), event->cells[REQUEST_URL],
                     event->cells[REQUEST_HOST]);
}

static void close_row(struct http *http, row_id row, int64_t ts, row_id ipid, const struct event *event)
{
    struct trace *trace = http->trace;
    string_id first_url = table_get_text(&http->table, row, REQUEST_URL);
    row_id args = NO_ROW;
    for (unsigned column = REQUEST_URL; column < REQUEST_COLUMNS; column++) {
        const struct column_spec *spec = &request_spec.columns[column];
        int64_t cell = event->cells[column];
        table_set(&http->table, row, column, cell);
        if (column > REQUEST_METHOD && column < REQUEST_BODY && cell && cell != NO_VALUE)
            args = args_add(trace, args, trace_intern_string(trace, spec->name),
                            spec->type == COLUMN_TEXT ? ARG_TYPE_TEXT : ARG_TYPE_INT, cell);
    }
    if (event->cells[REQUEST_REDIRECTS] > 0 && first_url != event->cells[REQUEST_URL])
        table_set(&http->table, row, REQUEST_FIRST_URL, first_url);
    table_close(&http->table, row, REQUEST_TS, ts);
    slices_add_args(trace, slices_end_async(trace, ts, key_of(trace, ipid, event->id), true), args);
}

static void on_event(void *context, int64_t ts, struct bytes bytes)
{
    struct http *http = context;
    const struct event *event = (const void *)bytes.data;
    row_id itid = program_thread_itid(http->trace, &event->thread), ipid = tasks_process_of(http->trace, itid), row;
    if (ipid == NO_ROW)
        return;
    uint64_t key = (uint64_t)ipid << 32 | event->id;
    if (event->elapsed == NO_VALUE) {
        row = open_row(http, ts, itid, event);
        http->trace->failed |= !map_put(&http->open, key, row);
    } else {
        const uint64_t *begun = map_find(&http->open, key);
        row = begun ? (row_id)*begun : open_row(http, ts - MIN(event->elapsed, MAX(ts, 0)), itid, event);
        map_remove(&http->open, key);
        close_row(http, row, ts, ipid, event);
    }
    name_slice(http, row);
}

static int64_t bounded(uint64_t value)
{
    return (int64_t)MIN(value, TIME_LIMIT);
}

static string_id intern_binary(struct trace *trace, ProtobufCBinaryData data)
{
    return data.len ? trace_intern(trace, (struct bytes){ data.data, data.len }) : 0;
}

// With its port, and without credentials.
static string_id host_of(struct trace *trace, const char *url)
{
    const char *scheme_end = strstr(url, "://"), *host = scheme_end ? scheme_end + 3 : url;
    const char *end = host + strcspn(host, "/?#"), *at = memrchr(host, '@', (size_t)(end - host));
    host = at ? at + 1 : host;
    return intern_binary(trace, (ProtobufCBinaryData){ (size_t)(end - host), (uint8_t *)host });
}

static void take_result(struct trace *trace, const Pb__HttpResult *result, int64_t *cells)
{
    cells[REQUEST_METHOD] = trace_intern_string(trace, result->method);
    cells[REQUEST_STATUS] = nonzero_cell(result->status);
    cells[REQUEST_ERROR] = trace_intern_string(trace, result->error);
    cells[REQUEST_DNS] = nonzero_cell(bounded(result->dns_ns));
    cells[REQUEST_CONNECT] = nonzero_cell(bounded(result->connect_ns));
    cells[REQUEST_TLS] = nonzero_cell(bounded(result->tls_ns));
    cells[REQUEST_FIRST_BYTE] = nonzero_cell(bounded(result->first_byte_ns));
    cells[REQUEST_TOTAL] = nonzero_cell(bounded(result->total_ns));
    cells[REQUEST_SENT] = bounded(result->bytes_sent);
    cells[REQUEST_RECEIVED] = bounded(result->bytes_received);
    cells[REQUEST_REDIRECTS] = result->redirects;
    cells[REQUEST_REUSED] = result->reused != 0;
    cells[REQUEST_PROTOCOL] = trace_intern_string(trace, result->protocol);
    cells[REQUEST_ADDRESS] = trace_intern_string(trace, result->address);
    cells[REQUEST_BODY] = intern_binary(trace, result->request_body);
    cells[REQUEST_RESPONSE_BODY] = intern_binary(trace, result->response_body);
}

static void push_event(struct http *http, const Pb__NetworkProfilerEvent *from)
{
    struct trace *trace = http->trace;
    const Pb__HttpRequest *request = from->request;
    struct event event = {
        { (int32_t)from->pid, (int32_t)from->tid, bounded(from->process_start_time),
          intern_binary(trace, from->thread_name), intern_binary(trace, from->process_name) },
        request->id,
        request->result ? bounded(request->result->elapsed_ns) : NO_VALUE,
        { [REQUEST_URL] = trace_intern_string(trace, request->url), [REQUEST_HOST] = host_of(trace, request->url) },
    };
    if (request->result)
        take_result(trace, request->result, event.cells);
    if (!request->id) // SONDE_HTTP does not say.
        event.cells[REQUEST_REDIRECTS] = event.cells[REQUEST_REUSED] = NO_VALUE;
    sorter_push(&trace->sorter, &http->sink, trace_time(trace, CLOCK_BOOTTIME, request->time), &event, sizeof event);
}

static bool http_decode(void *state, struct delivery *delivery)
{
    struct http *http = state;
    AUTO_PB(Pb__NetworkProfilerResult) result = NULL;
    if (!payload_unpack(http->trace, delivery->record.payload, &pb__network_profiler_result__descriptor, &result))
        return false;
    delivery->events = result->n_network_event;
    for (size_t i = 0; i < result->n_network_event; i++) {
        if (result->network_event[i]->request)
            push_event(http, result->network_event[i]);
        else
            health_count_one(http->trace, "network-profiler", "an event in OpenHarmony's layout", TALLY_NOT_SUPPORTED);
    }
    return true;
}

static void http_init(void *state, struct trace *trace)
{
    struct http *http = state;
    *http = (struct http){ trace, .sink = { on_event, http } };
    trace_add_table(trace, &http->table, &request_spec);
}

static void http_deinit(void *state)
{
    map_deinit(&((struct http *)state)->open);
}

const struct module http_module = {
    .state_size = sizeof(struct http),
    .init = http_init,
    .deinit = http_deinit,
    .views = views,
    .plugins = { "network-profiler" },
    .decode = http_decode,
};
