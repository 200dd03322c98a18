// Requests to block devices, each from the driver's taking it to its completion.
#include "client/analysis/sources/ftrace/events.h"
#include "common/clock.h"

#define LONGEST_REQUEUE ((int64_t)NS_PER_S)

enum {
    BLOCK_TS = 1,
    BLOCK_BYTES = 8,
    BLOCK_ERROR,
    MINOR_BITS = 20,
    SECTOR_BYTES = 512,
};

// Of both events.
enum {
    DEVICE,
    SECTOR,
    SECTORS,
    FLAGS,
    RESULT
};

struct block {
    struct trace *trace;
    struct table table;
    struct map open;
};

DEFINE_TABLE(block_spec, "block_io", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "itid" }, { "device", COLUMN_TEXT }, { "operation", COLUMN_TEXT }, { "rwbs", COLUMN_TEXT }, { "sector" },
             { "bytes" }, { "error" });

// In front of the operation's letter there may be an F, for a flush that precedes it.
static const char *operation_of(const char *rwbs)
{
    static const char *const names[] = { "read", "write", "discard", "flush", "other" };
    static const char letters[] = "RWDF";
    rwbs += rwbs[0] == 'F' && rwbs[1] && strchr("RWDN", rwbs[1]);
    return names[strcspn(letters, (const char[]){ rwbs[0], '\0' })];
}

// A request without data has no meaningful sector.
static uint64_t key_of(const struct kernel_event *event, const char *operation)
{
    const int64_t *value = event->values;
    return hash_u64(hash_u64((uint64_t)value[DEVICE] << 8 | (uint8_t)operation[0]) ^
                    (uint64_t)(value[SECTORS] ? value[SECTOR] : 0));
}

// A busy driver hands a request back, and it is issued again. If that was long ago, its completion was lost instead.
static bool is_requeued(const struct block *block, uint64_t key, int64_t ts, int64_t bytes)
{
    const uint64_t *row = bytes ? map_find(&block->open, key) : NULL;
    return row && table_get(&block->table, (row_id)*row, BLOCK_BYTES) == bytes &&
           table_get(&block->table, (row_id)*row, BLOCK_TS) > ts - LONGEST_REQUEUE;
}

static void on_issue(void *state, const struct kernel_event *event)
{
    struct block *block = state;
    struct trace *trace = block->trace;
    const int64_t *value = event->values;
    const char *rwbs = strings_get(&trace->strings, (string_id)value[FLAGS]);
    if (!rwbs) // From a text trace, where these events are only counted.
        return;
    const char *operation = operation_of(rwbs);
    uint32_t device = (uint32_t)value[DEVICE];
    int64_t bytes = (int64_t)(uint32_t)value[SECTORS] * SECTOR_BYTES;
    uint64_t key = key_of(event, operation);
    if (is_requeued(block, key, event->ts, bytes))
        return;
    row_id row = TABLE_ADD(&block->table, event->ts, NO_VALUE, event->itid,
                           trace_intern_format(trace, "%u:%u", device >> MINOR_BITS, device & ((1U << MINOR_BITS) - 1)),
                           trace_intern_string(trace, operation), value[FLAGS], value[SECTOR], bytes);
    trace->failed |= !map_put(&block->open, key, row);
}

static void on_complete(void *state, const struct kernel_event *event)
{
    struct block *block = state;
    const char *rwbs = strings_get(&block->trace->strings, (string_id)event->values[FLAGS]);
    uint64_t key = rwbs ? key_of(event, operation_of(rwbs)) : 0;
    const uint64_t *row = rwbs ? map_find(&block->open, key) : NULL;
    if (!row)
        return;
    table_close(&block->table, (row_id)*row, BLOCK_TS, event->ts);
    table_set(&block->table, (row_id)*row, BLOCK_ERROR, (int32_t)event->values[RESULT]);
    map_remove(&block->open, key);
}

static void block_init(void *state, struct trace *trace)
{
    struct block *block = state;
    block->trace = trace;
    trace_add_table(trace, &block->table, &block_spec);
}

static void block_deinit(void *state)
{
    map_deinit(&((struct block *)state)->open);
}

const struct module block_module = { sizeof(struct block), block_init, block_deinit };

static const struct event_kind kinds[] = {
    { "block_rq_issue", 211, on_issue, { { 1 }, { 2 }, { 3 }, { 5, NULL, FIELD_TEXT } } },
    { "block_rq_complete", 209, on_complete, { { 1 }, { 2 }, { 3 }, { 5, NULL, FIELD_TEXT }, { 4 } } },
    { NULL },
};

const struct event_group block_events = { &block_module, kinds };
