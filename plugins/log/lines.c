#include "plugins/log/lines.h"

#include "common/text.h"
#include "proto/pb.h"

enum {
    LINE_DETAIL = 1,
    LINE_CONTEXT,
    LINE_ID,
    LINE_CUT_BYTES = 1000,
};

enum {
    DETAIL_SECONDS = 1,
    DETAIL_NANOSECONDS,
    DETAIL_PID,
    DETAIL_TID,
    DETAIL_LEVEL,
    DETAIL_TAG,
};

// The length of the colour sequence that `text` starts with, or 0.
static size_t colour_size(const uint8_t *text, size_t size)
{
    if (size < 3 || text[0] != '\033' || text[1] != '[')
        return 0;
    size_t at = 2;
    while (at < size && text[at] >= '0' && text[at] <= ';')
        at++;
    return at < size && text[at] == 'm' ? at + 1 : 0;
}

static void put_context(struct buf *out, const uint8_t *text, size_t size)
{
    size_t begin = pb_begin(out, LINE_CONTEXT), plain = 0;
    for (size_t at = 0; at < size;) {
        size_t special = text[at] == '\t' ? 1 : colour_size(text + at, size - at);
        if (special) {
            text_append_printable(out, text + plain, at - plain);
            buf_append_string(out, text[at] == '\t' ? "\t" : "");
            plain = at + special;
        }
        at += MAX(special, 1);
    }
    text_append_printable(out, text + plain, size - plain);
    pb_end(out, begin);
}

static void put_line(struct line_stream *stream, uint64_t time)
{
    struct line_batch *batch = &stream->writer->batch;
    struct buf *out = &batch->out;
    uint64_t realtime = batch->host->convert_time(batch->host, line_batch_time(batch, time), CLOCK_REALTIME);
    size_t line = line_batch_begin(batch), detail = pb_begin(out, LINE_DETAIL);
    pb_put_head(out, DETAIL_SECONDS, PB_VARINT, realtime / NS_PER_S);
    pb_put_head(out, DETAIL_NANOSECONDS, PB_VARINT, realtime % NS_PER_S);
    pb_put_uint(out, DETAIL_PID, stream->pid);
    pb_put_uint(out, DETAIL_TID, stream->tid);
    pb_put_uint(out, DETAIL_LEVEL, (uint8_t)stream->level);
    pb_put_string(out, DETAIL_TAG, stream->tag);
    pb_end(out, detail);
    size_t kept = (size_t)MIN(stream->size, sizeof stream->line);
    bool has_return = kept && kept == stream->size && stream->line[kept - 1] == '\r';
    put_context(out, stream->line, kept - has_return);
    pb_put_uint(out, LINE_ID, batch->id);
    pb_put_uint(out, LINE_CUT_BYTES, stream->size - kept);
    line_batch_end(batch, line);
}

static void count_loss(const struct line_stream *stream, uint64_t lines)
{
    const struct sonde_host *host = stream->writer->batch.host;
    if (lines && strchr(stream->writer->levels, stream->level))
        host->loss(host, lines);
}

static void end_line(struct line_stream *stream, uint64_t time)
{
    struct line_writer *writer = stream->writer;
    if (stream->lacks_start)
        count_loss(stream, 1);
    else if (strchr(writer->levels, stream->level) && line_batch_admit(&writer->batch, &stream->gate, stream->tag))
        put_line(stream, time);
    stream->size = 0;
    stream->lacks_start = false;
}

void line_stream_feed(struct line_stream *stream, uint64_t time, struct bytes data)
{
    for (size_t at = 0; at < data.size;) {
        const uint8_t *end = memchr(data.data + at, '\n', data.size - at);
        size_t size = end ? (size_t)(end - data.data) - at : data.size - at;
        if (stream->size < sizeof stream->line)
            memcpy(stream->line + stream->size, data.data + at, MIN(size, sizeof stream->line - (size_t)stream->size));
        stream->size += size;
        at += size + 1;
        if (end)
            end_line(stream, time);
    }
}

void line_stream_finish(struct line_stream *stream, uint64_t time)
{
    if (stream->size || stream->lacks_start)
        end_line(stream, time);
}

void line_stream_gap(struct line_stream *stream, uint64_t lines, bool ends_mid_line)
{
    count_loss(stream, lines);
    stream->size = 0;
    stream->lacks_start = ends_mid_line;
}
