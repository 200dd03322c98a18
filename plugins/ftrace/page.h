// One page of the kernel's ring buffer, as trace_pipe_raw gives it. Nothing in it is trusted.
#pragma once

#include "common/base.h"

// From events/header_page.
struct page_layout {
    uint32_t size;
    uint32_t commit_offset, commit_size; // The latter is the kernel's sizeof(long).
    uint32_t data_offset;
};

struct page {
    const uint8_t *next, *end;
    uint64_t time;      // Of `event`, on the buffer's clock.
    struct bytes event; // Starts with its common fields.
    bool damaged;       // The rest of the page cannot be read.
    bool follows_gap;   // The kernel overwrote events before this page,
    uint64_t missed;    // this many; 0 if the page had no room to say.
};

void page_open(struct page *page, const struct page_layout *layout, struct bytes bytes);

// Moves on to the next event. False at the end, and on damage.
bool page_next(struct page *page);
