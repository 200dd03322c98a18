#include "plugins/ftrace/page.h"

#include <string.h>

#include "plugins/ftrace/number.h"

#define MISSED_EVENTS (UINT32_C(1) << 31)
#define MISSED_STORED (UINT32_C(1) << 30)

enum {
    TYPE_LONG_DATA = 0, // From 1 to 28, the type is the length in words.
    TYPE_PADDING = 29,
    TYPE_TIME_EXTEND = 30,
    TYPE_TIME_STAMP = 31,
    DELTA_BITS = 27,
    STAMP_BITS = 59,
    WORD = 4,
};

// Declared as in the kernel, so that the bits fall alike in either byte order.
struct entry_header {
    uint32_t type : 5, delta : DELTA_BITS;
};

static bool fail(struct page *page)
{
    page->damaged = true;
    page->next = page->end;
    return false;
}

void page_open(struct page *page, const struct page_layout *layout, struct bytes bytes)
{
    *page = (struct page){ .damaged = true };
    if (bytes.size < layout->data_offset)
        return;
    uint32_t commit = (uint32_t)number_load(bytes.data + layout->commit_offset, layout->commit_size, false);
    size_t size = commit & (MISSED_STORED - 1), room = bytes.size - layout->data_offset;
    if (size > room)
        return;
    const uint8_t *data = bytes.data + layout->data_offset;
    *page = (struct page){ .next = data,
                           .end = data + size,
                           .time = number_load(bytes.data, 8, false),
                           .follows_gap = commit & MISSED_EVENTS };
    if (commit & MISSED_STORED && room - size >= layout->commit_size)
        page->missed = number_load(page->end, layout->commit_size, false);
}

static bool take(struct page *page, size_t size, struct bytes *ret)
{
    if (size > (size_t)(page->end - page->next))
        return fail(page);
    *ret = (struct bytes){ page->next, size };
    page->next += size;
    return true;
}

// An absolute stamp lacks the clock's top bits.
static uint64_t complete_stamp(uint64_t before, uint64_t stamp)
{
    uint64_t top = before >> STAMP_BITS << STAMP_BITS;
    return top && (top | stamp) < before ? (top | stamp) + (UINT64_C(1) << STAMP_BITS) : top | stamp;
}

bool page_next(struct page *page)
{
    struct bytes part;
    while (page->next != page->end && take(page, WORD, &part)) {
        struct entry_header header;
        memcpy(&header, part.data, sizeof header);
        if (LIKELY(header.type != TYPE_LONG_DATA && header.type < TYPE_PADDING)) {
            page->time += header.delta;
            return take(page, (size_t)header.type * WORD, &page->event);
        }
        if ((header.type == TYPE_PADDING && !header.delta) || !take(page, WORD, &part))
            break;
        uint64_t word = number_load(part.data, WORD, false);
        if (header.type == TYPE_TIME_EXTEND) {
            page->time += word << DELTA_BITS | header.delta;
        } else if (header.type == TYPE_TIME_STAMP) {
            page->time = complete_stamp(page->time, word << DELTA_BITS | header.delta);
        } else if (word < WORD || !take(page, (size_t)word - WORD, &page->event)) {
            return fail(page);
        } else if (header.type == TYPE_LONG_DATA) {
            page->time += header.delta;
            return true;
        } else if (header.delta > 1) { // A discarded event keeps its delta, but 0 has become 1.
            page->time += header.delta;
        }
    }
    page->next = page->end;
    return false;
}
