// What libsonde-heap.so and the plugin say to each other through the agent's rings.
#pragma once

#include <stdint.h>

enum {
    HEAP_MAX_DEPTH = 1024,
    HEAP_STACK_SLOTS = 16384, // Each thread numbers its recent stacks below this. 0 is no stack.
    HEAP_MAX_MAPS_LINE = 4352,
    HEAP_PAGE_SHIFT = 12, // Mappings are measured in these units, which every page size is a multiple of.
};

#define HEAP_MAX_SIZE ((UINT64_C(1) << 40) - 1)

struct heap_settings {
    uint32_t max_depth;
    uint32_t min_size;
    uint32_t sample_interval; // 0: every allocation.
    uint8_t by_frame_pointers, sees_malloc, sees_mmap, has_free_stacks, has_munmap_stacks, unused[3];
};

// A block is reported after it was obtained, and before it is given back, so for any one address the order of the
// stamps is the true one. Where a call may fail, the report comes after it but has a stamp from before: it is "late",
// and applies only to what is older than that.
enum heap_record_kind {
    HEAP_ALLOC = 1,
    HEAP_FREE,
    HEAP_LATE_FREE,
    HEAP_MAP,
    HEAP_LATE_UNMAP,
    HEAP_STACK,     // Fills a slot. `size` bytes of 64-bit addresses follow; `address` is an enum stack_end.
    HEAP_MAPS_LINE, // `size` bytes follow, padded to 8: the line of /proc/self/maps for code in the next stack.
};

struct heap_record {
    uint64_t stamp;
    uint64_t address;
    uint64_t kind : 8, slot : 16, size : 40;
};

_Static_assert(sizeof(struct heap_record) == 24 && sizeof(struct heap_settings) == 20, "the layout has changed");
