#include "plugins/perf/batch.h"

#include "plugins/support/bridge.h"

#define MAX_PENDING (256 * KIB)

enum {
    MAX_ROWS = 2048,

    // PerfRecord
    FIELD_DEFINITIONS = 2,
    FIELD_SAMPLES = 3,
    FIELD_GAPS = 4,
};

// The fields of PerfSamples.
enum column {
    TIME_DELTAS = 1,
    THREADS,
    STACKS,
    CPUS,
    WEIGHT_DELTAS,
    EVENTS,
};

void batch_init(struct batch *batch, const struct sonde_host *host, const struct perf_settings *settings)
{
    *batch = (struct batch){ .host = host, .settings = settings };
    stack_table_init(&batch->table);
}

void batch_deinit(struct batch *batch)
{
    stack_table_deinit(&batch->table);
    vec_deinit(&batch->rows);
    buf_deinit(&batch->gaps);
    buf_deinit(&batch->payload);
}

struct sonde_error *batch_add(struct batch *batch, struct batch_row row)
{
    // A CPU can be held up between stamping a record and finishing it.
    batch->latest = row.time = MAX(row.time, batch->latest);
    if (!vec_push(&batch->rows, row))
        return sonde_error_no_memory();
    bool is_full = batch->rows.count >= MAX_ROWS || stack_table_pending(&batch->table) > MAX_PENDING;
    return is_full ? batch_send(batch, row.time) : NULL;
}

void batch_add_gap(struct batch *batch, Pb__PerfGap__Reason reason, uint32_t cpu, uint64_t begin, uint64_t end,
                   uint64_t lost)
{
    Pb__PerfGap gap = PB__PERF_GAP__INIT;
    gap.reason = reason;
    gap.cpu = cpu;
    gap.begin = MIN(begin, end);
    gap.end = end;
    gap.lost = lost;
    message_put(&batch->gaps, FIELD_GAPS, &gap.base);
}

static uint64_t cell(enum column column, const struct batch_row *row, const struct batch_row *before)
{
    switch (column) {
    case TIME_DELTAS:
        return row->time - before->time;
    case THREADS:
        return row->thread;
    case STACKS:
        return row->stack;
    case CPUS:
        return row->cpu;
    case WEIGHT_DELTAS:
        return pb_zigzag((int64_t)(row->weight - before->weight));
    default:
        return row->event;
    }
}

static void put_samples(const struct batch *batch, struct buf *out)
{
    static const struct batch_row zero;
    size_t message = pb_begin(out, FIELD_SAMPLES);
    for (enum column column = TIME_DELTAS; column <= (batch->settings->event_count > 1 ? EVENTS : WEIGHT_DELTAS);
         column++) {
        size_t packed = pb_begin(out, column);
        VEC_EACH(row, &batch->rows)
            pb_append_varint(out, cell(column, row, row == batch->rows.items ? &zero : row - 1));
        pb_end(out, packed);
    }
    pb_end(out, message);
}

static struct sonde_error *send_definitions(struct batch *batch)
{
    struct buf *payload = &batch->payload;
    if (!batch->has_defined_events)
        perf_settings_put_events(batch->settings, payload);
    batch->has_defined_events = true;
    TRY(stack_table_take(&batch->table, payload, FIELD_DEFINITIONS));
    if (payload->size && !batch->host->define(batch->host, payload->data, payload->size))
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the server has no room for more stacks");
    buf_clear(payload);
    return NULL;
}

struct sonde_error *batch_send(struct batch *batch, uint64_t time)
{
    const struct sonde_host *host = batch->host;
    struct buf *payload = &batch->payload;
    TRY(send_definitions(batch));
    if (batch->rows.count)
        put_samples(batch, payload);
    buf_append(payload, batch->gaps.data, batch->gaps.size);
    payload->failed |= batch->gaps.failed;
    if (payload->size || payload->failed)
        TRY(plugin_emit(host, payload, (uint32_t)batch->rows.count));
    batch->rows.count = 0;
    buf_clear(&batch->gaps);

    batch->latest = MAX(batch->latest, time);
    host->watermark(host, batch->latest);
    if (host->renew(host)) {
        stack_table_renew(&batch->table);
        batch->has_defined_events = false;
    }
    return NULL;
}
