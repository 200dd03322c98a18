#include "plugins/support/line_batch.h"

#include "proto/pb.h"

enum {
    INFO_LINE = 1,
    DEFAULT_RATE = 10000,
    RECORD_SIZE = 32 * 1024,
};

// An event is stamped a moment before it can be read.
#define WATERMARK_LAG (200 * NS_PER_MS)

void line_batch_deinit(struct line_batch *batch)
{
    buf_deinit(&batch->out);
}

bool line_batch_admit(struct line_batch *batch, struct line_gate *gate, const char *name)
{
    uint32_t rate = batch->max_per_second ? batch->max_per_second : DEFAULT_RATE;
    uint64_t now = clock_boottime(), busy_until = MAX(gate->busy_until, now) + NS_PER_S / rate;
    if (busy_until <= now + NS_PER_S) {
        gate->busy_until = busy_until;
        return true;
    }
    if (!gate->has_closed)
        batch->host->note(batch->host, "%s exceeds the limit of %u a second; the rest is counted as lost", name, rate);
    gate->has_closed = true;
    batch->host->loss(batch->host, 1);
    return false;
}

static void emit(struct line_batch *batch)
{
    AUTO(sonde_error) err = batch->count ? plugin_emit(batch->host, &batch->out, batch->count) : NULL;
    batch->failed |= err != NULL;
    batch->count = 0;
}

size_t line_batch_begin(struct line_batch *batch)
{
    batch->id++;
    return pb_begin(&batch->out, INFO_LINE);
}

void line_batch_end(struct line_batch *batch, size_t begin)
{
    pb_end(&batch->out, begin);
    batch->count++;
    if (batch->out.size >= RECORD_SIZE)
        emit(batch);
}

struct sonde_error *line_batch_publish(struct line_batch *batch, uint64_t read_at)
{
    emit(batch);
    batch->watermark = MAX(batch->watermark, read_at - MIN(read_at, WATERMARK_LAG));
    batch->host->watermark(batch->host, batch->watermark);
    return batch->failed ? sonde_error_no_memory() : NULL;
}
