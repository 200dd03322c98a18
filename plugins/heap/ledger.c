#include "plugins/heap/ledger.h"

#include <math.h>

#include "common/procfs.h"

#define HOT static inline __attribute__((always_inline))
#define MAX_STACK_BYTES ((sizeof(void *) > 4 ? 256 : 32) * MIB)

enum {
    MAX_PAGE_RANGES = 1 << 17, // Twice the kernel's usual limit.
    MAX_SEPARATE_THREADS = 64,
};

struct heap_ledger *heap_ledger_create(struct heap_session *session, struct agent_process *process)
{
    AUTO(heap_ledger) ledger = calloc(1, sizeof *ledger);
    if (!ledger)
        return NULL;
    ledger->session = session;
    ledger->process = process;
    proc_name_read(process->proc_fd, ledger->name, sizeof ledger->name);
    bool is_ready = heap_names_init(&ledger->names, session, process) && blocks_grow(&ledger->blocks);
    for (enum heap_type type = 0; type < HEAP_TYPE_COUNT; type++)
        is_ready = is_ready && vec_push(&ledger->sites, (struct heap_site){ .type = type });
    return is_ready ? TAKE(ledger) : NULL;
}

void heap_ledger_destroy(struct heap_ledger *ledger)
{
    if (!ledger)
        return;
    ledger->session->footprint -= ledger->footprint;
    VEC_EACH(site, &ledger->sites)
        free(site->stack.frames);
    vec_deinit(&ledger->sites);
    vec_deinit(&ledger->pages);
    map_deinit(&ledger->sites_by_hash);
    blocks_deinit(&ledger->blocks);
    heap_names_deinit(&ledger->names);
    free(ledger);
}

static __attribute__((cold)) void note_full(struct heap_ledger *ledger, const char *what)
{
    const struct sonde_host *host = ledger->session->host;
    if (!ledger->is_full)
        host->note(host, "process %d has more %s than are kept, so its totals are inexact; sample with --heap-sample",
                   ledger->process->pid, what);
    ledger->is_full = true;
}

// Beside each process's own limits, since a target may have thousands of children.
static bool has_room(struct heap_ledger *ledger, size_t more)
{
    struct heap_session *session = ledger->session;
    uint64_t now = ledger->blocks.mask * sizeof(struct block) + ledger->stack_bytes +
                   ledger->names.frames.capacity * sizeof *ledger->names.frames.items;
    session->footprint += now - ledger->footprint;
    ledger->footprint = now;
    return session->footprint + more <= session->max_footprint;
}

static __attribute__((cold)) bool grow_blocks(struct heap_ledger *ledger)
{
    return has_room(ledger, ledger->blocks.mask * sizeof(struct block)) && blocks_grow(&ledger->blocks) &&
           has_room(ledger, 0);
}

static uint32_t intern_site(struct heap_ledger *ledger, const struct heap_writer *writer, struct heap_stack stack,
                            enum heap_type type)
{
    size_t size = stack.count * sizeof *stack.frames;
    uint64_t hash = hash_bytes(stack.frames, size) + ((uint64_t)writer->site_tid << 16 | stack.end << 1 | type);
    const uint64_t *known = map_find(&ledger->sites_by_hash, hash);
    if (known)
        return (uint32_t)*known;
    AUTO_FREE uint32_t *frames = ledger->stack_bytes < MAX_STACK_BYTES ? malloc(size + 1) : NULL;
    if (!frames || !vec_reserve(&ledger->sites, 1) || !map_put(&ledger->sites_by_hash, hash, ledger->sites.count)) {
        note_full(ledger, "different stacks");
        return type;
    }
    if (size)
        memcpy(frames, stack.frames, size);
    stack.frames = TAKE(frames);
    ledger->stack_bytes += size + sizeof(struct heap_site);
    struct heap_site *site = &ledger->sites.items[ledger->sites.count];
    *site = (struct heap_site){ .stack = stack, .type = type, .tid = writer->site_tid };
    memcpy(site->thread_name, writer->stream->name, sizeof site->thread_name);
    return (uint32_t)ledger->sites.count++;
}

static void fill_slot(struct heap_ledger *ledger, struct heap_writer *writer, const struct heap_record *record,
                      struct bytes addresses)
{
    uint32_t frames[HEAP_MAX_DEPTH];
    struct heap_stack stack = { .frames = frames, .end = (uint8_t)record->address };
    bool is_resolved = has_room(ledger, 0) && heap_names_resolve(&ledger->names, addresses, &stack);
    if (!is_resolved)
        note_full(ledger, "different frames");
    writer->slots[record->slot] = is_resolved ? intern_site(ledger, writer, stack, HEAP_TYPE_MALLOC) : 0;
}

double heap_weight(const struct heap_ledger *ledger, uint64_t size)
{
    double interval = ledger->session->options.agent.sample_interval;
    return (double)size >= interval ? 1 : -1 / expm1(-(double)MAX(size, 1) / interval);
}

// What a site held at the peak is saved just before its first change after that peak, so a new high costs nothing.
HOT void change_live(struct heap_peak *peak, struct heap_site *site, uint64_t change)
{
    site->at_peak = site->peak_number == peak->number ? site->at_peak : site->live;
    site->peak_number = peak->number;
    site->live += change;
    peak->live += change;
}

HOT void count_allocation(struct heap_peak *peak, struct heap_site *site, uint64_t size, uint64_t weighted,
                          uint64_t stamp)
{
    site->totals.allocations++;
    site->totals.allocated += size;
    change_live(peak, site, weighted);
    if (peak->live > peak->size)
        *peak = (struct heap_peak){ peak->live, peak->live, stamp, peak->number + 1 };
}

// Pairs that lasted less than the matching interval leave no trace.
static void emit_free(struct heap_ledger *ledger, struct heap_writer *writer, const struct block *block, uint64_t stamp,
                      uint32_t site)
{
    if (block->held_since) {
        if (heap_event_time(ledger, stamp) - block->held_since < ledger->session->options.matching_interval)
            return;
        heap_emit_alloc(ledger, NULL, block->held_since, block);
    }
    heap_emit_change(ledger, writer, PB__NATIVE_HOOK_DATA__EVENT_FREE_EVENT, stamp,
                     (struct heap_pages){ .start = block->address, .site = site });
}

// `is_plain` is a constant: statistics without sampling, which is the case that must be fastest.
HOT void release_block(struct heap_ledger *ledger, bool is_plain, struct heap_writer *writer, const struct block *block,
                       uint64_t stamp, uint32_t releasing_site)
{
    struct heap_site *site = &ledger->sites.items[block->site];
    uint64_t size = block->size;
    bool is_temporary = writer->last_block == block->address;
    writer->last_block = is_temporary ? 0 : writer->last_block;
    site->totals.releases++;
    site->totals.released += size;
    site->temporary += is_temporary;
    if (!is_plain && ledger->session->options.agent.sample_interval) {
        double weight = heap_weight(ledger, size);
        size = (uint64_t)(weight * (double)size);
        site->estimates.releases += weight;
        site->estimates.released += size;
        site->estimates.temporary += is_temporary ? weight : 0;
    }
    change_live(&ledger->peaks[HEAP_TYPE_MALLOC], site, -size);
    if (!is_plain && !ledger->session->options.statistics_interval)
        emit_free(ledger, writer, block, stamp, releasing_site);
}

HOT void apply_free(struct heap_ledger *ledger, bool is_plain, struct heap_writer *writer,
                    const struct heap_record *record, bool is_late)
{
    struct block *block = blocks_find(&ledger->blocks, record->address);
    if (UNLIKELY(!block->address || (is_late && block->stamp > record->stamp)))
        return;
    release_block(ledger, is_plain, writer, block, record->stamp, is_plain ? 0 : writer->slots[record->slot]);
    blocks_remove(&ledger->blocks, block);
}

HOT void apply_alloc(struct heap_ledger *ledger, bool is_plain, struct heap_writer *writer,
                     const struct heap_record *record)
{
    const struct heap_options *options = &ledger->session->options;
    if (UNLIKELY(ledger->blocks.count >= ledger->blocks.limit) && !grow_blocks(ledger)) {
        note_full(ledger, "live blocks");
        ledger->session->host->loss(ledger->session->host, 1);
        return;
    }
    struct block *block = blocks_find(&ledger->blocks, record->address);
    if (UNLIKELY(block->address)) // Its release is late, or was lost.
        release_block(ledger, false, writer, block, record->stamp, 0);
    else
        ledger->blocks.count++;
    uint32_t index = writer->slots[record->slot];
    *block = (struct block){ .address = record->address, .stamp = record->stamp, .size = record->size, .site = index };
    writer->last_block = record->address;
    struct heap_site *site = &ledger->sites.items[index];
    uint64_t weighted = record->size;
    if (!is_plain && options->agent.sample_interval) {
        double weight = heap_weight(ledger, weighted);
        weighted = (uint64_t)(weight * (double)weighted);
        site->estimates.allocations += weight;
        site->estimates.allocated += weighted;
    }
    count_allocation(&ledger->peaks[HEAP_TYPE_MALLOC], site, record->size, weighted, record->stamp);
    if (!is_plain && options->matching_interval)
        block->held_since = heap_event_time(ledger, record->stamp);
    else if (!is_plain && !options->statistics_interval)
        heap_emit_alloc(ledger, writer, heap_event_time(ledger, record->stamp), block);
}

static bool insert_pages(struct heap_ledger *ledger, size_t index, struct heap_pages pages)
{
    if (ledger->pages.count == MAX_PAGE_RANGES || !vec_reserve(&ledger->pages, 1)) {
        note_full(ledger, "mappings");
        return false;
    }
    struct heap_pages *place = &ledger->pages.items[index];
    memmove(place + 1, place, (ledger->pages.count++ - index) * sizeof *place);
    *place = pages;
    return true;
}

static size_t first_pages_after(const struct heap_ledger *ledger, uint64_t address)
{
    size_t low = 0, high = ledger->pages.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ledger->pages.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Releases the parts of `gone` that were mapped before `before`.
static void release_pages(struct heap_ledger *ledger, struct heap_writer *writer, struct heap_pages gone,
                          uint64_t before)
{
    size_t i = first_pages_after(ledger, gone.start);
    while (i < ledger->pages.count && ledger->pages.items[i].start < gone.end) {
        struct heap_pages old = ledger->pages.items[i], left = old, right = old;
        if (old.stamp > before) {
            i++;
            continue;
        }
        left.end = MAX(old.start, gone.start);
        right.start = MIN(old.end, gone.end);
        bool has_left = left.start < left.end, has_right = right.start < right.end;
        right.is_counted &= !has_left;
        vec_remove(&ledger->pages, i);
        i += has_left && insert_pages(ledger, i, left);
        i += has_right && insert_pages(ledger, i, right);

        struct heap_site *site = &ledger->sites.items[old.site];
        site->totals.releases += old.is_counted && !has_left && !has_right;
        site->totals.released += right.start - left.end;
        change_live(&ledger->peaks[HEAP_TYPE_MMAP], site, left.end - right.start);
        if (!ledger->session->options.statistics_interval)
            heap_emit_change(ledger, writer, PB__NATIVE_HOOK_DATA__EVENT_MUNMAP_EVENT, gone.stamp,
                             (struct heap_pages){ .start = left.end, .end = right.start, .site = gone.site });
    }
}

static bool apply_pages(struct heap_ledger *ledger, struct heap_writer *writer, const struct heap_record *record)
{
    uint64_t size = (uint64_t)record->size << HEAP_PAGE_SHIFT;
    struct heap_pages pages = { record->address, record->address + size, record->stamp, .is_counted = true };
    if (pages.end <= pages.start)
        return false;
    uint32_t slot_site = writer->slots[record->slot];
    if (record->kind == HEAP_LATE_UNMAP) {
        pages.site = slot_site;
        release_pages(ledger, writer, pages, record->stamp);
        return true;
    }
    release_pages(ledger, writer, pages, UINT64_MAX);
    pages.site = intern_site(ledger, writer, ledger->sites.items[slot_site].stack, HEAP_TYPE_MMAP);
    insert_pages(ledger, first_pages_after(ledger, pages.start), pages);
    count_allocation(&ledger->peaks[HEAP_TYPE_MMAP], &ledger->sites.items[pages.site], size, size, record->stamp);
    if (!ledger->session->options.statistics_interval)
        heap_emit_change(ledger, writer, PB__NATIVE_HOOK_DATA__EVENT_MMAP_EVENT, record->stamp, pages);
    return true;
}

// Gives where the next record starts, or NULL if this one makes no sense.
static const uint8_t *apply_rare(struct heap_ledger *ledger, struct heap_writer *writer,
                                 const struct heap_record *record)
{
    const uint8_t *tail = (const uint8_t *)(record + 1);
    uint64_t size = record->size, padded = roundup(size, 8);
    if (record->kind == HEAP_MAP || record->kind == HEAP_LATE_UNMAP)
        return apply_pages(ledger, writer, record) ? tail : NULL;
    if (padded > (size_t)(writer->end - tail))
        return NULL;
    if (record->kind == HEAP_STACK && record->slot && size <= HEAP_MAX_DEPTH * sizeof(uint64_t))
        fill_slot(ledger, writer, record, (struct bytes){ tail, (size_t)size });
    else if (record->kind == HEAP_MAPS_LINE && size <= HEAP_MAX_MAPS_LINE)
        heap_names_map(&ledger->names, (struct bytes){ tail, (size_t)size });
    else
        return NULL;
    return tail + padded;
}

// Applies a stream's records up to the stamp `last`. False at one that makes no sense.
HOT bool apply_run(struct heap_ledger *ledger, bool is_plain, struct heap_writer *writer, uint64_t last)
{
    const uint8_t *next = writer->next, *end = writer->end;
    while ((size_t)(end - next) >= sizeof(struct heap_record)) {
        const struct heap_record *record = (const struct heap_record *)next;
        if (record->stamp > last)
            break;
        if (UNLIKELY(record->slot >= HEAP_STACK_SLOTS))
            return false;
        next += sizeof *record;
        if (record->kind == HEAP_ALLOC && LIKELY(record->address))
            apply_alloc(ledger, is_plain, writer, record);
        else if (LIKELY(record->kind == HEAP_FREE || record->kind == HEAP_LATE_FREE))
            apply_free(ledger, is_plain, writer, record, record->kind == HEAP_LATE_FREE);
        else if (!(next = apply_rare(ledger, writer, record)))
            return false;
    }
    writer->next = next;
    return true;
}

// A stream with records left, in a heap that has the oldest at its top.
struct turn {
    uint64_t stamp;
    struct agent_stream *stream;
};

VEC_TYPE(turns, struct turn)

static void sift_down(struct turns *turns, size_t i)
{
    for (size_t child; (child = 2 * i + 1) < turns->count; i = child) {
        child += child + 1 < turns->count && turns->items[child + 1].stamp < turns->items[child].stamp;
        if (turns->items[i].stamp <= turns->items[child].stamp)
            return;
        struct turn moved = turns->items[i];
        turns->items[i] = turns->items[child];
        turns->items[child] = moved;
    }
}

// False if the stream has nothing more to apply now.
static bool peek(struct turn *turn, uint64_t horizon)
{
    const struct heap_writer *writer = turn->stream->user;
    size_t left = (size_t)(writer->end - writer->next);
    if (left < sizeof(struct heap_record)) {
        turn->stream->is_corrupt |= left > 0;
        return false;
    }
    turn->stamp = ((const struct heap_record *)writer->next)->stamp;
    return turn->stamp < horizon;
}

static struct heap_writer *open_writer(struct heap_ledger *ledger, struct agent_stream *stream)
{
    const struct heap_options *options = &ledger->session->options;
    struct heap_writer *writer = stream->user;
    if (!writer && (writer = stream->user = calloc(1, sizeof *writer))) {
        writer->stream = stream;
        if (options->matching_interval ||
            (options->statistics_interval && ledger->writer_count++ < MAX_SEPARATE_THREADS))
            writer->site_tid = stream->tid;
    }
    if (writer) {
        writer->next = stream->data.data;
        writer->end = writer->next + stream->data.size;
        writer->name.generation = 0;
    }
    return writer;
}

HOT void merge(struct heap_ledger *ledger, bool is_plain, struct turns *turns, uint64_t horizon)
{
    for (size_t i = turns->count / 2; i-- > 0;)
        sift_down(turns, i);
    while (turns->count) {
        struct turn *first = turns->items;
        uint64_t last = horizon - 1;
        for (size_t i = 1; i < MIN(turns->count, 3); i++)
            last = MIN(last, first[i].stamp);
        bool is_sound = apply_run(ledger, is_plain, first->stream->user, last);
        first->stream->is_corrupt |= !is_sound;
        if (!is_sound || !peek(first, horizon))
            *first = turns->items[--turns->count];
        sift_down(turns, 0);
    }
}

struct sonde_error *heap_ledger_drain(struct heap_ledger *ledger, uint64_t horizon)
{
    const struct heap_options *options = &ledger->session->options;
    SCOPED(turns) turns = { 0 };
    VEC_EACH(stream, &ledger->process->streams) {
        struct turn turn = { .stream = *stream };
        if ((*stream)->data.size &&
            (!open_writer(ledger, *stream) || (peek(&turn, horizon) && !vec_push(&turns, turn))))
            return sonde_error_no_memory();
    }
    if (options->statistics_interval && !options->agent.sample_interval)
        merge(ledger, true, &turns, horizon);
    else
        merge(ledger, false, &turns, horizon);
    VEC_EACH(stream, &ledger->process->streams) {
        const struct heap_writer *writer = (*stream)->user;
        if ((*stream)->data.size)
            buf_consume(&(*stream)->data, (size_t)(writer->next - (*stream)->data.data));
    }
    // Now, since only a recent stamp converts well.
    const struct heap_peak *peak = &ledger->peaks[HEAP_TYPE_MALLOC];
    if (ledger->timed_peak != peak->number)
        ledger->peak_time = agent_hub_time(ledger->session->hub, peak->stamp);
    ledger->timed_peak = peak->number;
    return NULL;
}
