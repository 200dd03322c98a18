#include "proto/htrace_reader.h"

#include <ctype.h>

#include "proto/pb.h"

enum {
    MAGIC_SIZE = sizeof HTRACE_MAGIC - 1,
    NAME_TAG = 1 << 3 | PB_BYTES,
    LONGEST_NAME = 127,
    LOOKAHEAD = HTRACE_PREFIX_SIZE + 1 + PB_MAX_VARINT + LONGEST_NAME,
    MOST_FIELDS = 64, // Bounds the work that one false start can cause.
};

static uint32_t size_prefix(const uint8_t *at)
{
    uint32_t size;
    memcpy(&size, at, sizeof size);
    return le32toh(size);
}

static bool starts_section(struct bytes input)
{
    return input.size >= MAGIC_SIZE && memcmp(input.data, HTRACE_MAGIC, MAGIC_SIZE) == 0;
}

// Every writer puts the plugin's name first.
static bool resembles_record(struct bytes input)
{
    if (input.size <= HTRACE_PREFIX_SIZE || input.data[HTRACE_PREFIX_SIZE] != NAME_TAG)
        return false;
    uint32_t size = size_prefix(input.data);
    struct pb_reader reader =
        pb_read((struct bytes){ input.data + HTRACE_PREFIX_SIZE, MIN(size, input.size - HTRACE_PREFIX_SIZE) });
    struct pb_field name;
    if (size > HTRACE_MAX_RECORD || !pb_next(&reader, &name) || name.bytes.size < 3 || name.bytes.size > LONGEST_NAME)
        return false;
    for (size_t i = 0; i < name.bytes.size; i++)
        if (!isgraph(name.bytes.data[i]))
            return false;
    return true;
}

static bool decode(struct bytes encoded, struct record *record)
{
    struct pb_reader reader = pb_read(encoded);
    size_t fields = 0;
    for (struct pb_field field; fields <= MOST_FIELDS && pb_next(&reader, &field);)
        fields++;
    return fields <= MOST_FIELDS && record_decode(encoded, record) && record->name.size;
}

static void want(struct htrace_item *item, size_t size)
{
    item->kind = HTRACE_ITEM_MORE;
    item->wanted = size;
}

// Skips one byte and everything behind it that cannot start a record or a section.
static void skip(struct htrace_reader *reader, struct bytes input, bool last, enum htrace_gap why,
                 struct htrace_item *item)
{
    size_t size = 0, end = last ? input.size : input.size - LOOKAHEAD + 1;
    struct bytes rest = input;
    bool blank = true;
    do {
        blank &= !input.data[size++];
        rest = (struct bytes){ input.data + size, input.size - size };
    } while (size < end && !starts_section(rest) && !resembles_record(rest));
    if (!reader->gap_size)
        reader->gap = why;
    if (reader->gap == HTRACE_GAP_PADDING && !blank)
        reader->gap = HTRACE_GAP_DAMAGE;
    reader->gap_size += size;
    item->kind = HTRACE_ITEM_SKIP;
    item->size = size;
}

// Something good comes next. If a gap lies before it, that is reported first.
static void accept(struct htrace_reader *reader, enum htrace_item_kind kind, size_t size, struct htrace_item *item)
{
    if (!reader->gap_size) {
        item->kind = kind;
        item->size = size;
        return;
    }
    bool harmless = reader->gap == HTRACE_GAP_PADDING || reader->gap == HTRACE_GAP_CUT;
    item->kind = HTRACE_ITEM_GAP;
    item->gap = harmless && kind == HTRACE_ITEM_RECORD ? HTRACE_GAP_DAMAGE : reader->gap;
    item->gap_size = reader->gap_size;
    reader->gap_size = 0;
}

static void next_record(struct htrace_reader *reader, struct bytes input, bool last, struct htrace_item *item)
{
    size_t size = size_prefix(input.data);
    if (!size || (reader->gap_size && !resembles_record(input)))
        skip(reader, input, last, HTRACE_GAP_PADDING, item);
    else if (size > HTRACE_MAX_RECORD)
        skip(reader, input, last, HTRACE_GAP_OVERSIZED, item);
    else if (input.size - HTRACE_PREFIX_SIZE < size && !last)
        want(item, HTRACE_PREFIX_SIZE + size);
    else if (input.size - HTRACE_PREFIX_SIZE < size)
        skip(reader, input, last, HTRACE_GAP_CUT, item);
    else if (!decode((struct bytes){ input.data + HTRACE_PREFIX_SIZE, size }, &item->record))
        skip(reader, input, last, HTRACE_GAP_DAMAGE, item);
    else
        accept(reader, HTRACE_ITEM_RECORD, HTRACE_PREFIX_SIZE + size, item);
}

void htrace_reader_next(struct htrace_reader *reader, struct bytes input, bool last, struct htrace_item *item)
{
    item->size = 0;
    if (input.size < HTRACE_HEADER_SIZE && !last)
        want(item, HTRACE_HEADER_SIZE);
    else if (!input.size)
        accept(reader, HTRACE_ITEM_END, 0, item);
    else if (input.size >= HTRACE_HEADER_SIZE && htrace_header_decode(input.data, &item->header))
        accept(reader, HTRACE_ITEM_SECTION, HTRACE_HEADER_SIZE, item);
    else if (input.size < HTRACE_PREFIX_SIZE || starts_section(input))
        skip(reader, input, last, input.data[0] ? HTRACE_GAP_CUT : HTRACE_GAP_PADDING, item);
    else
        next_record(reader, input, last, item);
}
