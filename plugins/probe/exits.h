// The instructions by which a function is left, so that its end can be probed without touching its return address.
//
// A trap inside an instruction would change the program. So code is read only as far as its unwind table reaches, and
// is believed only if the last instruction ends just there and every jump lands on the start of one.
#pragma once

#include "plugins/probe/binary.h"

enum {
    MAX_EXITS = 32,
};

struct exits {
    enum {
        EXITS_UNKNOWN, // Or too many.
        EXITS_EARLY,   // One is a jump to another file or through a pointer, after which the call goes on.
        EXITS_EXACT,   // All are returns, the function's own or of those that it jumps to.
    } quality;
    uint64_t addresses[MAX_EXITS]; // In the file. At each, the stack pointer is what it was at the entry.
    size_t count;
    bool has_tail_call; // To a function of the same file.
};

struct sonde_error *exits_find(const struct binary *binary, uint64_t function, struct exits *ret);
