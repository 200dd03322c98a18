#include "client/analysis/store/sorter.h"

enum {
    BLOCK_SIZE = 64 * 1024
};

// The event follows.
struct sorter_entry {
    _Alignas(8) int64_t ts;
    uint32_t sink, size;
};

struct sorter_block {
    size_t users; // Its runs, and the sorter while it appends here.
    size_t used, capacity;
    _Alignas(8) uint8_t data[];
};

static void release(struct sorter_block *block)
{
    if (block && !--block->users)
        free(block);
}

void sorter_deinit(struct sorter *sorter)
{
    sorter_undo(sorter, 0);
    release(sorter->block);
    vec_deinit(&sorter->runs);
    vec_deinit(&sorter->sinks);
}

static size_t entry_size(size_t event_size)
{
    return sizeof(struct sorter_entry) + ((event_size + 7) & ~(size_t)7);
}

static const struct sorter_entry *entry_after(const struct sorter_entry *entry)
{
    return (const void *)((const uint8_t *)entry + entry_size(entry->size));
}

static int64_t rank_of(const struct sorter *sorter, const struct sorter_entry *entry)
{
    const struct sorter_sink *sink = sorter->sinks.items[entry->sink];
    return sink->rank ? sink->rank(entry + 1) : 0;
}

static struct sorter_entry *allocate(struct sorter *sorter, size_t size)
{
    struct sorter_block *block = sorter->block;
    if (UNLIKELY(!block || block->capacity - block->used < size)) {
        size_t capacity = MAX(size, BLOCK_SIZE);
        if (!(block = malloc(sizeof *block + capacity)))
            return NULL;
        *block = (struct sorter_block){ .users = 1, .capacity = capacity };
        release(sorter->block);
        sorter->block = block;
        sorter->last = NULL;
    }
    block->used += size;
    return (void *)(block->data + block->used - size);
}

static bool join_run(struct sorter *sorter, const struct sorter_entry *entry)
{
    const struct sorter_entry *last = sorter->last;
    if (!last || entry->ts < last->ts || (entry->ts == last->ts && rank_of(sorter, entry) < rank_of(sorter, last))) {
        if (!vec_push(&sorter->runs, (struct sorter_run){ entry->ts, sorter->arrivals++, entry, NULL, sorter->block }))
            return false;
        sorter->block->users++;
    }
    sorter->runs.items[sorter->runs.count - 1].end = entry_after(entry);
    sorter->last = entry;
    return true;
}

void sorter_push_parts(struct sorter *sorter, struct sorter_sink *sink, int64_t ts, struct bytes head,
                       struct bytes tail)
{
    if (UNLIKELY(!sink->number) && vec_push(&sorter->sinks, sink))
        sink->number = (uint32_t)sorter->sinks.count;
    struct sorter_entry *entry = sink->number ? allocate(sorter, entry_size(head.size + tail.size)) : NULL;
    if (entry) {
        *entry = (struct sorter_entry){ ts, sink->number - 1, (uint32_t)(head.size + tail.size) };
        memcpy(entry + 1, head.data, head.size);
        if (tail.size)
            memcpy((uint8_t *)(entry + 1) + head.size, tail.data, tail.size);
    }
    if (UNLIKELY(!entry || !join_run(sorter, entry))) {
        sorter->failed = true;
        sorter->last = NULL;
    }
}

size_t sorter_mark(struct sorter *sorter)
{
    sorter->last = NULL;
    return sorter->runs.count;
}

void sorter_undo(struct sorter *sorter, size_t mark)
{
    while (sorter->runs.count > mark)
        release(sorter->runs.items[--sorter->runs.count].block);
    sorter->last = NULL;
}

static inline bool goes_before(const struct sorter *sorter, const struct sorter_run *a, const struct sorter_run *b)
{
    if (LIKELY(a->ts != b->ts))
        return a->ts < b->ts;
    int64_t a_rank = rank_of(sorter, a->next), b_rank = rank_of(sorter, b->next);
    return a_rank != b_rank ? a_rank < b_rank : a->arrival < b->arrival;
}

static void sift_up(struct sorter *sorter, size_t at)
{
    struct sorter_run *runs = sorter->runs.items, moving = runs[at];
    for (; at && goes_before(sorter, &moving, &runs[(at - 1) / 2]); at = (at - 1) / 2)
        runs[at] = runs[(at - 1) / 2];
    runs[at] = moving;
}

static void sift_down(struct sorter *sorter, struct sorter_run moving)
{
    struct sorter_run *runs = sorter->runs.items;
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < sorter->merging; at = child) {
        child += child + 1 < sorter->merging && goes_before(sorter, &runs[child + 1], &runs[child]);
        if (!goes_before(sorter, &runs[child], &moving))
            break;
        runs[at] = runs[child];
    }
    runs[at] = moving;
}

static void hand_over(struct sorter *sorter, const struct sorter_entry *entry)
{
    if (UNLIKELY(!sorter->handled++))
        sorter->first_ts = sorter->last_ts = entry->ts;
    sorter->late += entry->ts < sorter->last_ts;
    sorter->first_ts = MIN(sorter->first_ts, entry->ts);
    sorter->last_ts = MAX(sorter->last_ts, entry->ts);
    const struct sorter_sink *sink = sorter->sinks.items[entry->sink];
    sink->handle(sink->context, entry->ts, (struct bytes){ (const uint8_t *)(entry + 1), entry->size });
}

void sorter_drain(struct sorter *sorter, int64_t limit)
{
    sorter->last = NULL;
    while (sorter->merging < sorter->runs.count)
        sift_up(sorter, sorter->merging++);
    while (sorter->merging && sorter->runs.items[0].ts < limit) {
        struct sorter_run run = sorter->runs.items[0];
        hand_over(sorter, run.next);
        run.next = entry_after(run.next);
        if (run.next != run.end) {
            run.ts = run.next->ts;
        } else {
            release(run.block);
            run = sorter->runs.items[--sorter->merging];
        }
        sift_down(sorter, run);
    }
    sorter->runs.count = sorter->merging;
}
