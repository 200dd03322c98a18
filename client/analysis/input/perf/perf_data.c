// perf.data, from perf and from hiperf: a file with its header, or the stream that perf writes to a pipe.
#include <zstd.h>

#include "client/analysis/input/format.h"
#include "client/analysis/input/mapped_file.h"
#include "client/analysis/input/perf/machine.h"
#include "client/analysis/input/perf/sample.h"
#include "client/analysis/track/health.h"
#include "common/units.h"

#define MAX_QUEUED (512 * MIB) // Of unpacked records that wait for their turn.
#define UNPACK_STEP (256 * KIB)

enum {
    PIPE_HEADER_SIZE = 16,
    SECTION_SIZE = 16, // An offset and a size.
    FEATURE_BITS = 256,
};

// The records that are perf's own.
enum {
    RECORD_ATTR = 64,
    RECORD_TRACING_DATA = 66,
    RECORD_BUILD_ID = 67,
    RECORD_FINISHED_ROUND = 68,
    RECORD_AUXTRACE = 71,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED2 = 83,
};

struct queued {
    struct perf_event_header head;
    const uint8_t *body; // In the file; NULL if a copy follows.
    uint64_t position;
};

struct reader {
    struct input *input;
    struct trace *trace;
    struct mapped_file file;
    struct perf_header header;
    struct perf_machine *machine;
    uint64_t position;

    // perf reads its rings in rounds, so a record may be older than some of the round before, but of no earlier one.
    struct sorter order;
    struct sorter_sink sink;
    int64_t newest, newest_of_last_round;
    size_t queued_bytes;

    ZSTD_DStream *unpacker;
    struct buf unpacked;
};

static void reader_deinit(struct reader *reader)
{
    buf_deinit(&reader->unpacked);
    ZSTD_freeDStream(reader->unpacker);
    sorter_deinit(&reader->order);
    perf_machine_destroy(reader->machine);
    perf_header_deinit(&reader->header);
    mapped_file_deinit(&reader->file);
}

static void report_damage(struct reader *reader, uint64_t position, const char *what)
{
    input_mark_place(reader->input, "byte", position);
    health_damage(reader->trace, "%s", what);
}

static void replay(void *context, int64_t time, struct bytes event)
{
    struct reader *reader = context;
    const struct queued *queued = (const struct queued *)event.data;
    struct bytes body = { queued->body ? queued->body : event.data + sizeof *queued,
                          queued->head.size - sizeof queued->head };
    reader->queued_bytes -= event.size - sizeof *queued;
    if (!perf_machine_replay(reader->machine, queued->head, (uint64_t)time, cursor_over(body)))
        report_damage(reader, queued->position, "a perf record does not decode");
}

static bool queue(struct reader *reader, struct perf_event_header head, struct cursor body, bool copy)
{
    const struct perf_event *event = perf_header_event_of(&reader->header, head.type, body);
    if (!event)
        return false;
    // hiperf writes in order, and not all its records have the time that their event promises.
    bool in_order = !event->attr.sample_id_all || reader->header.hiperf.files.count;
    uint64_t time = in_order && head.type != PERF_RECORD_SAMPLE ? (uint64_t)reader->newest
                                                                : perf_record_time(&event->attr, head.type, body);
    time = time < TIME_LIMIT ? time : (uint64_t)reader->newest;
    reader->newest = MAX(reader->newest, (int64_t)time);
    struct queued queued = { head, copy ? NULL : body.next, reader->position };
    struct bytes tail = copy ? cursor_rest(body) : (struct bytes){ 0 };
    sorter_push_parts(&reader->order, &reader->sink, (int64_t)time, (struct bytes){ (uint8_t *)&queued, sizeof queued },
                      tail);
    if ((reader->queued_bytes += tail.size) > MAX_QUEUED)
        sorter_drain(&reader->order, INT64_MAX);
    return true;
}

// Leaves `data` alone unless it starts with a whole record.
static bool take_record(struct cursor *data, struct perf_event_header *head, struct cursor *body)
{
    *head = (struct perf_event_header){ .size = sizeof *head };
    if (cursor_left(data) < sizeof *head)
        return false;
    memcpy(head, data->next, sizeof *head);
    if (head->size < sizeof *head || head->size > cursor_left(data))
        return false;
    *body = cursor_take(data, head->size);
    cursor_take(body, sizeof *head);
    return true;
}

// All compressed records are one zstd stream, and the records in it may straddle them.
static bool unpack(struct reader *reader, struct cursor packed)
{
    if (!reader->unpacker && !(reader->unpacker = ZSTD_createDStream()))
        return false;
    ZSTD_inBuffer in = { packed.next, cursor_left(&packed) };
    for (bool more = true; more;) {
        ZSTD_outBuffer out = { buf_reserve(&reader->unpacked, UNPACK_STEP), UNPACK_STEP };
        if (!out.dst || ZSTD_isError(ZSTD_decompressStream(reader->unpacker, &out, &in)))
            return false;
        more = in.pos < in.size || out.pos == out.size;
        reader->unpacked.size += out.pos;
        struct cursor data = cursor_over(buf_bytes(&reader->unpacked)), body;
        struct perf_event_header head;
        while (take_record(&data, &head, &body))
            if (head.type < RECORD_ATTR && !queue(reader, head, body, true))
                report_damage(reader, reader->position, "a compressed perf record does not decode");
        if (head.size < sizeof head)
            return false;
        buf_consume(&reader->unpacked, reader->unpacked.size - cursor_left(&data));
    }
    return !packed.failed;
}

static bool add_piped_event(struct reader *reader, struct cursor body)
{
    struct cursor peek = body;
    struct cursor attr = cursor_take(&body, take_u64(&peek) >> 32);
    return perf_header_add_event(&reader->header, attr, body);
}

// A few records are followed by data that their size does not count.
static bool read_record(struct reader *reader, struct perf_event_header head, struct cursor body, struct cursor *data)
{
    uint64_t feature;
    switch (head.type) {
    case RECORD_ATTR:
        return add_piped_event(reader, body);
    case RECORD_TRACING_DATA:
        return perf_header_add_feature(&reader->header, FEATURE_TRACING_DATA, cursor_take(data, take_u32(&body)));
    case RECORD_BUILD_ID:
        return perf_header_add_build_id(&reader->header, head.misc, body);
    case RECORD_FINISHED_ROUND:
        sorter_drain(&reader->order, reader->newest_of_last_round);
        reader->newest_of_last_round = reader->newest;
        return true;
    case RECORD_AUXTRACE:
        health_note(reader->trace, "skipped", "the instruction trace in %s is not decoded", input_name(reader->input));
        return !cursor_take(data, take_u64(&body)).failed;
    case RECORD_EVENT_UPDATE:
        return perf_header_update_event(&reader->header, body);
    case RECORD_FEATURE:
        feature = take_u64(&body);
        return feature < FEATURE_FIRST_HIPERF && perf_header_add_feature(&reader->header, feature, body);
    case RECORD_COMPRESSED:
        return unpack(reader, body);
    case RECORD_COMPRESSED2:
        return unpack(reader, cursor_take(&body, take_u64(&body)));
    default:
        return head.type >= RECORD_ATTR || queue(reader, head, body, false);
    }
}

static void read_records(struct reader *reader, struct cursor data)
{
    struct perf_event_header head = { 0 };
    struct cursor body;
    while (!reader->trace->failed && !reader->order.failed && cursor_left(&data)) {
        reader->position = (uint64_t)(data.next - reader->file.bytes.data);
        if (!take_record(&data, &head, &body))
            break;
        if (!read_record(reader, head, body, &data))
            report_damage(reader, reader->position, "a perf record does not decode");
    }
    sorter_drain(&reader->order, INT64_MAX);
    perf_machine_finish(reader->machine);
    if (cursor_left(&data) && head.size < sizeof head) {
        input_mark_place(reader->input, "byte", reader->position);
        health_damage(reader->trace, "a perf record has no size; skipped the last %s",
                      units_size(cursor_left(&data)).text);
    } else if (cursor_left(&data) || reader->unpacked.size) {
        health_warn(reader->trace, "cut", "%s is cut: it ends inside a perf record", input_name(reader->input));
    }
}

static struct cursor part_of_file(const struct reader *reader, uint64_t offset, uint64_t size)
{
    struct cursor file = cursor_over(reader->file.bytes);
    cursor_take(&file, offset);
    return cursor_take(&file, size);
}

static struct cursor take_section(const struct reader *reader, struct cursor *cursor)
{
    uint64_t offset = take_u64(cursor), size = take_u64(cursor);
    return cursor->failed ? *cursor : part_of_file(reader, offset, size);
}

static bool read_events(struct reader *reader, struct cursor attrs, uint64_t entry_size)
{
    while (cursor_left(&attrs)) {
        struct cursor attr = cursor_take(&attrs, entry_size - SECTION_SIZE);
        if (!perf_header_add_event(&reader->header, attr, take_section(reader, &attrs)))
            return false;
    }
    return reader->header.events.count;
}

// Behind the records, there is a section for each bit that is set.
static void read_features(struct reader *reader, struct cursor bits, uint64_t position)
{
    struct cursor table = part_of_file(reader, position, reader->file.bytes.size - position);
    bool intact = true;
    for (unsigned feature = 0; feature < 8 * cursor_left(&bits); feature++)
        if (bits.next[feature / 8] >> feature % 8 & 1)
            intact &= perf_header_add_feature(&reader->header, feature, take_section(reader, &table));
    if (!intact)
        report_damage(reader, position, "the names and build ids at the end are damaged or cut");
}

static struct sonde_error *read_file(struct reader *reader, struct cursor header)
{
    uint64_t entry_size = take_u64(&header);
    struct cursor attrs = take_section(reader, &header);
    uint64_t offset = take_u64(&header), size = take_u64(&header);
    cursor_take(&header, SECTION_SIZE);
    struct cursor feature_bits = cursor_take(&header, FEATURE_BITS / 8);
    if (header.failed || offset > reader->file.bytes.size || !read_events(reader, attrs, entry_size))
        return sonde_error_create(SONDE_DATA_LOSS, "it is a perf.data whose header is cut or damaged");
    if (!size || size > reader->file.bytes.size - offset) {
        health_warn(reader->trace, "cut", "%s is %s, so it has lost its events' names and its build ids",
                    input_name(reader->input), size ? "cut" : "unfinished: perf was killed or is still running");
        size = reader->file.bytes.size - offset;
    } else {
        read_features(reader, feature_bits, offset + size);
    }
    if (reader->header.is_directory)
        return sonde_error_create(SONDE_UNIMPLEMENTED,
                                  "it is part of a perf.data folder; record without --threads and --kcore");
    read_records(reader, part_of_file(reader, offset, size));
    return NULL;
}

static struct sonde_error *read_perf_data(struct input *input)
{
    SCOPED(reader) reader = { input, input->trace, .header = { input->trace } };
    reader.sink = (struct sorter_sink){ replay, &reader };
    TRY(mapped_file_init_input(&reader.file, input));
    if (!(reader.machine = perf_machine_create(&reader.header)))
        return sonde_error_no_memory();
    struct cursor file = part_of_file(&reader, sizeof(uint64_t), reader.file.bytes.size - sizeof(uint64_t));
    if (take_u64(&file) != PIPE_HEADER_SIZE)
        TRY(read_file(&reader, file));
    else
        read_records(&reader, file);
    return reader.order.failed || reader.unpacked.failed || input->trace->failed ? sonde_error_no_memory() : NULL;
}

static bool recognise_perf_data(struct bytes head)
{
    return bytes_start_with(head, "PERFILE2");
}

const struct format perf_data_format = { "perf.data", recognise_perf_data, read_perf_data };
