// A record in the file that `captured` writes and `replay` reads. It is the same on every machine.
#pragma once

#include <stdint.h>

// With a path it is a mapping. Without, it is a sample, and `size` bytes of stack follow.
struct capture {
    uint64_t start, size, offset;
    uint64_t registers[33]; // As perf numbers them.
    char path[256];
};
