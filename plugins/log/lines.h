// Turns the bytes of a log into HilogLines.
#pragma once

#include "plugins/support/line_batch.h"

enum {
    LINE_MAX_BYTES = 4096
};

struct line_writer {
    struct line_batch batch;
    const char *levels; // The letters of those that are wanted.
};

// One log. Set the first four members and leave the rest zero.
struct line_stream {
    struct line_writer *writer;
    const char *tag;
    char level;
    uint32_t pid, tid;

    struct line_gate gate;
    bool lacks_start; // The present line has lost its beginning.
    uint64_t size;    // Of the present line so far, of which `line` holds the start.
    uint8_t line[LINE_MAX_BYTES];
};

void line_stream_feed(struct line_stream *stream, uint64_t time, struct bytes data);

// Ends the present line, if one has begun.
void line_stream_finish(struct line_stream *stream, uint64_t time);

// Bytes are missing here, among them the ends of `lines` lines.
void line_stream_gap(struct line_stream *stream, uint64_t lines, bool ends_mid_line);
