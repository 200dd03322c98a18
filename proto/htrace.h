// The .htrace container: sections of a 1024-byte header and a payload. docs/trace-format.md has the layout.
#pragma once

#include "common/base.h"
#include "common/clock.h"

#define HTRACE_MAGIC "OHOSPROF"

enum {
    HTRACE_HEADER_SIZE = 1024,
    HTRACE_PREFIX_SIZE = 4, // The little-endian size in front of each record.

    // Places in the header, for a writer that updates them one by one.
    HTRACE_LENGTH_AT = 8,
    HTRACE_SEGMENTS_AT = 20,
    HTRACE_DURATION_AT = 244,
};

enum htrace_type {
    HTRACE_RECORDS = 0,
    HTRACE_PERF_DATA = 1,
    HTRACE_STANDALONE = 1000,
};

struct htrace_header {
    uint64_t length;   // Of the section, header included. Stale in an unfinished file.
    uint32_t segments; // Twice the number of records.
    uint8_t sha256[32];
    uint32_t type;
    struct clock_snapshot clocks; // All zero in old files.
    char plugin_name[129];
    uint64_t duration; // Nanoseconds; 0 in unfinished and old files.
};

void htrace_header_encode(const struct htrace_header *header, uint8_t out[HTRACE_HEADER_SIZE]);

// False without the magic.
bool htrace_header_decode(const uint8_t in[HTRACE_HEADER_SIZE], struct htrace_header *header);
