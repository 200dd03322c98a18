#include "server/buffer/outbox.h"

#include <pthread.h>

#include "common/text.h"
#include "common/thread.h"
#include "proto/record.h"
#include "server/buffer/generation.h"
#include "server/buffer/ring.h"

#define SMALLEST_GENERATION (256 * KIB)
// How far a generation may run over, between two of the plugin's calls to renew.
#define GENERATION_SLACK (4 * MIB)
// More than a record needs besides its name and payload.
#define RECORD_OVERHEAD (sizeof(struct entry) + 112)

// In the ring, in front of each encoded record.
struct entry {
    uint32_t size;
    uint32_t generation;
    uint64_t sequence;
    uint64_t definition; // The last one that existed when the record was emitted.
    uint64_t event_total;
    uint64_t watermark;
    uint64_t time;
};

struct outbox {
    char *name;
    bool keep_oldest, never_released;
    struct bell *bell;
    struct pool *pool;

    pthread_mutex_t lock; // Guards everything below.
    struct ring ring;
    // Every record in the ring belongs to one of these. Only FLATTEN keeps a third, and then queues nothing new.
    struct generation current, previous, third;
    uint32_t newest_queued_generation;
    struct entry dropped; // The last one.
    uint64_t sequence;
    size_t definition_bytes; // In all three.
    size_t size_at_renew;    // Of the current one, when the plugin last asked.
    struct outbox_status status;
    clockid_t clock;
    int64_t clock_offset;
    struct buf head; // Scratch.
};

struct sonde_error *outbox_create(const struct outbox_options *options, struct outbox **ret)
{
    AUTO(outbox) outbox = malloc(sizeof *outbox);
    if (!outbox)
        return sonde_error_no_memory();
    *outbox = (struct outbox){
        .name = strdup(options->name),
        .keep_oldest = options->keep_oldest,
        .never_released = options->never_released,
        .bell = options->bell,
        .pool = options->pool,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .current = { .first = 1 },
        .newest_queued_generation = UINT32_MAX,
        .clock = CLOCK_BOOTTIME,
    };
    // With the scratch reserved, encoding a record's head cannot fail.
    if (!outbox->name || !buf_reserve(&outbox->head, strlen(options->name) + 2 * RECORD_OVERHEAD))
        return sonde_error_no_memory();
    TRY(ring_init(&outbox->ring, options->capacity));
    *ret = TAKE(outbox);
    return NULL;
}

static void recount_definitions_locked(struct outbox *outbox)
{
    size_t bytes = outbox->current.records.size + outbox->previous.records.size + outbox->third.records.size;
    if (outbox->pool)
        outbox->pool->used += (uint64_t)bytes - outbox->definition_bytes;
    outbox->definition_bytes = bytes;
}

void outbox_destroy(struct outbox *outbox)
{
    if (!outbox)
        return;
    buf_deinit(&outbox->head);
    generation_deinit(&outbox->third);
    generation_deinit(&outbox->previous);
    generation_deinit(&outbox->current);
    recount_definitions_locked(outbox);
    ring_deinit(&outbox->ring);
    free(outbox->name);
    free(outbox);
}

const char *outbox_name(const struct outbox *outbox)
{
    return outbox->name;
}

size_t outbox_capacity(const struct outbox *outbox)
{
    return outbox->ring.capacity;
}

size_t outbox_definition_bytes(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    return outbox->definition_bytes;
}

void outbox_set_clock(struct outbox *outbox, clockid_t clock, int64_t offset)
{
    HOLD(&outbox->lock);
    outbox->clock = clock;
    outbox->clock_offset = offset;
}

static struct record stamped_record_locked(const struct outbox *outbox, struct bytes payload)
{
    uint64_t now = clock_boottime();
    bool cpu_time = outbox->clock == CLOCK_PROCESS_CPUTIME_ID || outbox->clock == CLOCK_THREAD_CPUTIME_ID;
    return (struct record){
        .name = bytes_of_string(outbox->name),
        .payload = payload,
        .clock_id = (uint32_t)outbox->clock,
        .stamp = cpu_time ? clock_read(outbox->clock) : now + (uint64_t)outbox->clock_offset,
        .generation = outbox->current.id,
        .boottime = now,
    };
}

static struct bytes encode_head_locked(struct outbox *outbox, const struct record *record)
{
    buf_clear(&outbox->head);
    record_encode_head(record, &outbox->head);
    return buf_bytes(&outbox->head);
}

static bool entry_at_locked(const struct outbox *outbox, uint64_t position, struct entry *entry)
{
    if (position >= outbox->ring.head)
        return false;
    ring_copy_out(&outbox->ring, position, entry, sizeof *entry);
    return true;
}

static bool oldest_locked(const struct outbox *outbox, struct entry *entry)
{
    return entry_at_locked(outbox, outbox->ring.tail, entry);
}

// Nothing is counted here: a reader that missed the record sees the gap in the running totals.
static void drop_oldest_locked(struct outbox *outbox, const struct entry *oldest)
{
    ring_drop(&outbox->ring, sizeof *oldest + oldest->size);
    outbox->dropped = *oldest;
}

static const struct generation *generation_of_locked(const struct outbox *outbox, const struct entry *entry)
{
    if (entry->generation == outbox->current.id)
        return &outbox->current;
    return entry->generation == outbox->previous.id ? &outbox->previous : &outbox->third;
}

static bool queue_locked(struct outbox *outbox, const struct record *record)
{
    struct bytes head = encode_head_locked(outbox, record);
    size_t size = head.size + record->payload.size;
    if (record->payload.size > RECORD_MAX_PAYLOAD || sizeof(struct entry) + size > outbox->ring.capacity)
        return false;
    struct entry entry;
    if (outbox->keep_oldest && oldest_locked(outbox, &entry) && generation_of_locked(outbox, &entry) == &outbox->third)
        return true;
    while (ring_room(&outbox->ring) < sizeof entry + size && oldest_locked(outbox, &entry)) {
        if (outbox->keep_oldest)
            return true;
        drop_oldest_locked(outbox, &entry);
    }
    entry = (struct entry){
        .size = (uint32_t)size,
        .generation = record->generation,
        .sequence = record->sequence,
        .definition = generation_last(&outbox->current),
        .event_total = record->event_total,
        .watermark = record->watermark,
        .time = record->boottime,
    };
    ring_append(&outbox->ring, &entry, sizeof entry);
    ring_append(&outbox->ring, head.data, head.size);
    ring_append(&outbox->ring, record->payload.data, record->payload.size);
    outbox->newest_queued_generation = record->generation;
    return true;
}

bool outbox_emit(struct outbox *outbox, struct bytes payload, uint32_t events, bool moves_watermark)
{
    pthread_mutex_lock(&outbox->lock);
    struct record record = stamped_record_locked(outbox, payload);
    if (moves_watermark)
        outbox->status.watermark = record.boottime;
    record.sequence = ++outbox->sequence;
    record.event_count = events;
    record.event_total = outbox->status.produced += events;
    record.watermark = outbox->status.watermark;
    bool fits = queue_locked(outbox, &record);
    pthread_mutex_unlock(&outbox->lock);
    bell_ring(outbox->bell);
    return fits;
}

// A full pool makes sources renew early, and stops none that does.
static size_t generation_budget(const struct outbox *outbox)
{
    return MAX(pool_is_full(outbox->pool) ? 0 : outbox->ring.capacity / 2, SMALLEST_GENERATION);
}

bool outbox_define(struct outbox *outbox, struct bytes payload)
{
    HOLD(&outbox->lock);
    size_t most = MAX(generation_budget(outbox), outbox->size_at_renew) + GENERATION_SLACK;
    if (payload.size > RECORD_MAX_PAYLOAD || outbox->current.records.size + payload.size > most)
        return false;
    struct record record = stamped_record_locked(outbox, payload);
    record.definition = generation_last(&outbox->current) + 1;
    bool added = generation_add(&outbox->current, encode_head_locked(outbox, &record), payload, record.boottime);
    recount_definitions_locked(outbox);
    return added;
}

static void begin_generation_locked(struct outbox *outbox)
{
    struct generation next = { .id = outbox->current.id + 1, .first = generation_last(&outbox->current) + 1 };
    if (outbox->newest_queued_generation == outbox->current.id) {
        generation_deinit(&outbox->third);
        outbox->third = outbox->previous;
        // Events go with their definitions: a record that could not be decoded is better counted as lost.
        if (!outbox->keep_oldest) {
            for (struct entry entry; oldest_locked(outbox, &entry) && entry.generation != outbox->current.id;)
                drop_oldest_locked(outbox, &entry);
            generation_deinit(&outbox->third);
        }
        outbox->previous = outbox->current;
    } else {
        generation_deinit(&outbox->current);
    }
    outbox->current = next;
    outbox->size_at_renew = 0;
    recount_definitions_locked(outbox);
}

// Renewing early keeps a long session's memory flat, but must not cost an event that is still queued.
static bool is_worth_renewing_locked(const struct outbox *outbox)
{
    struct entry oldest;
    return outbox->current.records.size >= SMALLEST_GENERATION && generation_is_stale(&outbox->current) &&
           (!oldest_locked(outbox, &oldest) || oldest.generation == outbox->current.id);
}

bool outbox_renew(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    outbox->size_at_renew = outbox->current.records.size;
    if (outbox->current.records.size < generation_budget(outbox) && !is_worth_renewing_locked(outbox))
        return false;
    begin_generation_locked(outbox);
    return true;
}

void outbox_count_loss(struct outbox *outbox, uint64_t events)
{
    HOLD(&outbox->lock);
    outbox->status.produced += events;
    outbox->status.lost_at_source += events;
    if (events)
        bell_ring(outbox->bell);
}

void outbox_set_watermark(struct outbox *outbox, uint64_t time)
{
    HOLD(&outbox->lock);
    if (time > outbox->status.watermark) {
        outbox->status.watermark = time;
        bell_ring(outbox->bell);
    }
}

size_t outbox_room(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    size_t room = ring_room(&outbox->ring), overhead = RECORD_OVERHEAD + strlen(outbox->name);
    return room > overhead ? MIN(room - overhead, RECORD_MAX_PAYLOAD) : 0;
}

void outbox_close(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    outbox->status.closed = true;
    bell_ring(outbox->bell);
}

void outbox_reopen(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    // The new instance counts its ids from the start.
    if (outbox->status.closed && outbox->current.ends.count)
        begin_generation_locked(outbox);
    outbox->status.closed = false;
}

void outbox_forget_ids(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    if (outbox->current.ends.count)
        begin_generation_locked(outbox);
}

void outbox_discard(struct outbox *outbox)
{
    outbox_release(outbox, UINT64_MAX);
}

static bool read_definitions_locked(const struct generation *generation, uint64_t last, struct outbox_reader *reader,
                                    outbox_sink *sink, void *context)
{
    for (uint64_t number = MAX(reader->definition + 1, generation->first); number <= last; number++) {
        struct bytes record = generation_get(generation, number);
        uint8_t *to = sink(context, record.size);
        if (!to)
            return false;
        memcpy(to, record.data, record.size);
        reader->definition = number;
    }
    return true;
}

static void join_locked(const struct outbox *outbox, struct outbox_reader *reader)
{
    struct entry last = outbox->dropped;
    for (struct entry entry; entry_at_locked(outbox, reader->position, &entry) && entry.time < reader->join_at;
         reader->position += sizeof entry + entry.size)
        last = entry;
    reader->sequence = last.sequence;
    reader->known.produced = last.event_total;
    reader->past = (struct outbox_past){ last.event_total, outbox->dropped.time };
    reader->join_at = 0;
}

bool outbox_read(struct outbox *outbox, struct outbox_reader *reader, outbox_sink *sink, void *context,
                 struct outbox_status *status)
{
    HOLD(&outbox->lock);
    reader->position = MAX(reader->position, outbox->ring.tail);
    if (reader->join_at)
        join_locked(outbox, reader);
    for (struct entry entry; entry_at_locked(outbox, reader->position, &entry);
         reader->position += sizeof entry + entry.size) {
        if (entry.sequence <= reader->sequence)
            continue;
        if (!read_definitions_locked(generation_of_locked(outbox, &entry), entry.definition, reader, sink, context))
            return false;
        uint8_t *to = sink(context, entry.size);
        if (!to)
            return false;
        ring_copy_out(&outbox->ring, reader->position + sizeof entry, to, entry.size);
        reader->sequence = entry.sequence;
        reader->known.produced = entry.event_total;
        reader->known.watermark = entry.watermark;
    }
    *status = outbox->status;
    return read_definitions_locked(&outbox->current, generation_last(&outbox->current), reader, sink, context);
}

void outbox_release(struct outbox *outbox, uint64_t sequence)
{
    if (outbox->never_released)
        return;
    HOLD(&outbox->lock);
    for (struct entry entry; oldest_locked(outbox, &entry) && entry.sequence <= sequence;)
        drop_oldest_locked(outbox, &entry);
}

bool outbox_has_reached(struct outbox *outbox, uint64_t sequence, uint64_t definition)
{
    HOLD(&outbox->lock);
    return sequence <= outbox->sequence && definition <= generation_last(&outbox->current);
}

struct outbox_status outbox_status(struct outbox *outbox)
{
    HOLD(&outbox->lock);
    return outbox->status;
}
