// A copy of what a command writes, on its way through a pipe to a plugin, as the chunks of sonde/plugin.h.
// It never waits for the reader: what finds no room is counted.
#pragma once

#include "common/base.h"

// The same as struct sonde_output_chunk.
struct output_chunk {
    uint64_t time;
    uint32_t lost_lines;
    uint16_t size;
    uint8_t fd;
    uint8_t gap;
};

enum {
    OUTPUT_GAP = 1,
    OUTPUT_GAP_MID_LINE = 2,
};

struct output_copy {
    int fd;                      // The pipe's write end, or -1.
    struct output_chunk gaps[2]; // Of stdout and stderr, until the reader has been told.
};

// Both ends are non-blocking. False, with errno, on failure.
bool output_copy_open(struct output_copy *copy, int *read_end);

// `fd` is 1 or 2. Async-signal-safe.
void output_copy_write(struct output_copy *copy, int fd, struct bytes data);
