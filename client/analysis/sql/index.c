#include "client/analysis/sql/index.h"

#include "client/analysis/trace.h"

enum {
    RADIX_BITS = 11,
    RADIX = 1 << RADIX_BITS
};

struct __attribute__((packed, aligned(4))) keyed_row {
    uint64_t key;
    row_id row;
};

void column_index_deinit(struct column_index *index)
{
    free(index->rows);
    *index = (struct column_index){ 0 };
}

bool column_is_sorted(const struct table *table, unsigned column)
{
    int64_t previous = NO_VALUE;
    for (row_id row = 0; row < table->count; row++) {
        int64_t value = table_get(table, row, column);
        if (value < previous || !table_has(table, row))
            return false;
        previous = value;
    }
    return true;
}

static void sort_by_digit(const struct keyed_row *from, struct keyed_row *to, row_id count, unsigned shift)
{
    row_id starts[RADIX + 1] = { 0 };
    for (row_id i = 0; i < count; i++)
        starts[(from[i].key >> shift) % RADIX + 1]++;
    for (size_t digit = 1; digit < RADIX; digit++)
        starts[digit] += starts[digit - 1];
    for (row_id i = 0; i < count; i++)
        to[starts[(from[i].key >> shift) % RADIX]++] = from[i];
}

// Keys count up from the least value, with 0 for NULL, so that the sort has few digits. Gives the bits in use.
static uint64_t make_keys(const struct table *table, unsigned column, struct keyed_row *keyed, row_id *ret_count)
{
    int64_t least = INT64_MAX;
    row_id count = 0;
    TABLE_EACH(row, table) {
        int64_t value = table_get(table, row, column);
        least = value == NO_VALUE ? least : MIN(least, value);
        keyed[count++] = (struct keyed_row){ (uint64_t)value, row };
    }
    uint64_t bits = 0;
    for (row_id i = 0; i < count; i++)
        bits |= keyed[i].key = keyed[i].key == (uint64_t)NO_VALUE ? 0 : keyed[i].key - (uint64_t)least + 1;
    *ret_count = count;
    return bits;
}

static bool build(struct column_index *index, const struct table *table, unsigned column)
{
    size_t room = 1;
    VEC_EACH(chunk, &table->chunks)
        room += *chunk ? CHUNK_ROWS : 0;
    AUTO_FREE struct keyed_row *keyed = calloc(room, sizeof *keyed);
    AUTO_FREE struct keyed_row *spare = calloc(room, sizeof *spare);
    if (!keyed || !spare)
        return false;
    uint64_t bits = make_keys(table, column, keyed, &index->count);
    for (unsigned shift = 0; shift < 64 && bits >> shift; shift += RADIX_BITS) {
        struct keyed_row *sorted = spare;
        sort_by_digit(keyed, sorted, index->count, shift);
        spare = keyed;
        keyed = sorted;
    }
    free(TAKE(spare));
    if (!(index->rows = calloc(room, sizeof *index->rows)))
        return false;
    for (row_id i = 0; i < index->count; i++)
        index->rows[i] = keyed[i].row;
    return true;
}

bool column_index_refresh(struct column_index *index, const struct table *table, unsigned column)
{
    if (index->revision == table->trace->revision + 1)
        return true;
    column_index_deinit(index);
    index->count = table->count;
    if (!column_is_sorted(table, column) && !build(index, table, column))
        return false;
    index->revision = table->trace->revision + 1;
    return true;
}

// The first position whose value is above `limit`, or with `or_equal` not below it.
static row_id search(const struct column_index *index, struct rows span, const struct table *table, unsigned column,
                     int64_t limit, bool or_equal)
{
    while (span.from < span.to) {
        row_id middle = span.from + (span.to - span.from) / 2;
        int64_t value = table_get(table, column_index_row(index, middle), column);
        if (value > limit || (or_equal && value == limit))
            span.to = middle;
        else
            span.from = middle + 1;
    }
    return span.from;
}

struct rows column_index_narrow(const struct column_index *index, struct rows span, const struct table *table,
                                unsigned column, int64_t low, int64_t high)
{
    span.from = search(index, span, table, column, low, true);
    // Most lookups match a few rows, so the end is sought in growing steps from the start.
    uint64_t reach = 1;
    while (reach < span.to - span.from &&
           table_get(table, column_index_row(index, span.from + (row_id)reach), column) <= high)
        reach *= 4;
    span.to =
        search(index, (struct rows){ span.from, (row_id)MIN(span.from + reach, span.to) }, table, column, high, false);
    return span;
}
