#include "common/stack/eh_frame.h"

enum {
    FORMAT_MASK = 0x0f,
    FORMAT_SIGNED = 0x08,
    RELATION_MASK = 0x70,
    MAX_AUGMENTATION = 8,
};

static uint64_t wrap_address(const struct unwind_tables *tables, uint64_t address)
{
    return tables->arch == STACK_ARCH_ARM ? (uint32_t)address : address;
}

uint64_t eh_frame_pointer(const struct unwind_tables *tables, struct cursor *cursor, uint8_t encoding)
{
    if (encoding == EH_POINTER_OMITTED)
        return 0;
    uint64_t origin = (encoding & RELATION_MASK) == EH_POINTER_PC_RELATIVE ? cursor->address : 0;
    unsigned width = encoding & FORMAT_MASK & ~FORMAT_SIGNED;
    if (width > 4) {
        cursor_fail(cursor);
        return 0;
    }
    if (width == 1)
        return wrap_address(tables, origin + cursor_leb(cursor, encoding & FORMAT_SIGNED));
    size_t size = width ? (size_t)1 << (width - 1) : stack_abi_of(tables->arch).word_size;
    uint64_t value = encoding & FORMAT_SIGNED ? (uint64_t)cursor_int(cursor, size) : cursor_uint(cursor, size);
    return wrap_address(tables, origin + value);
}

// What follows the length of the entry at `address`.
static struct cursor open_entry(const struct unwind_tables *tables, uint64_t address)
{
    struct cursor cursor = cursor_at(&tables->eh_frame, address);
    uint64_t length = cursor_uint(&cursor, 4);
    if (length == UINT32_MAX)
        length = cursor_uint(&cursor, 8);
    if (!length)
        cursor_fail(&cursor);
    return cursor_take(&cursor, length);
}

static bool read_augmentation(const struct unwind_tables *tables, const char *letters, struct cursor data,
                              struct fde *fde)
{
    for (; *letters; letters++) {
        if (*letters == 'R')
            fde->pointer_encoding = (uint8_t)cursor_uint(&data, 1);
        else if (*letters == 'P')
            eh_frame_pointer(tables, &data, (uint8_t)cursor_uint(&data, 1));
        else if (*letters == 'L')
            cursor_uint(&data, 1);
        else if (*letters == 'S')
            fde->is_signal_frame = true;
    }
    return !data.failed;
}

static bool read_cie(const struct unwind_tables *tables, uint64_t address, struct fde *fde, bool *is_augmented)
{
    struct cursor cie = open_entry(tables, address);
    if (cursor_uint(&cie, 4) != 0)
        return false;
    uint64_t version = cursor_uint(&cie, 1);
    char letters[MAX_AUGMENTATION];
    for (size_t i = 0; (letters[i] = (char)cursor_uint(&cie, 1)); i++) {
        if (i + 1 == sizeof letters)
            return false;
    }
    if (version == 4)
        cursor_take(&cie, 2); // The sizes of addresses and segments.
    *fde = (struct fde){ .code_alignment = cursor_uleb(&cie) };
    fde->data_alignment = cursor_sleb(&cie);
    fde->return_column = version == 1 ? cursor_uint(&cie, 1) : cursor_uleb(&cie);
    *is_augmented = letters[0] == 'z';
    if (*is_augmented ? !read_augmentation(tables, letters + 1, cursor_take(&cie, cursor_uleb(&cie)), fde) : letters[0])
        return false;
    fde->initial_instructions = cie;
    return !cie.failed;
}

static bool read_fde(const struct unwind_tables *tables, struct cursor entry, struct fde *fde)
{
    uint64_t here = entry.address;
    uint64_t cie_distance = cursor_uint(&entry, 4);
    bool is_augmented;
    if (!cie_distance || !read_cie(tables, here - cie_distance, fde, &is_augmented))
        return false;
    fde->start = eh_frame_pointer(tables, &entry, fde->pointer_encoding);
    fde->size = eh_frame_pointer(tables, &entry, fde->pointer_encoding & FORMAT_MASK);
    if (is_augmented)
        cursor_take(&entry, cursor_uleb(&entry));
    fde->instructions = entry;
    return !entry.failed;
}

bool eh_frame_next(const struct unwind_tables *tables, uint64_t *position, uint64_t *at, struct fde *fde)
{
    for (;;) {
        struct cursor entry = open_entry(tables, *position);
        if (entry.failed)
            return false;
        *at = *position;
        *position = entry.address + cursor_left(&entry);
        if (read_fde(tables, entry, fde))
            return true;
    }
}

// Leaves `rows` at the search table, or failed if there is none that can be used.
static bool read_header(const struct unwind_tables *tables, uint64_t *frame, struct cursor *rows)
{
    struct cursor cursor = cursor_at(&tables->eh_frame_hdr, tables->eh_frame_hdr.address);
    uint64_t version = cursor_uint(&cursor, 1);
    uint8_t frame_encoding = (uint8_t)cursor_uint(&cursor, 1);
    uint8_t count_encoding = (uint8_t)cursor_uint(&cursor, 1);
    uint8_t table_encoding = (uint8_t)cursor_uint(&cursor, 1);
    *frame = eh_frame_pointer(tables, &cursor, frame_encoding);
    if (version != 1 || cursor.failed)
        return false;
    uint32_t count = (uint32_t)eh_frame_pointer(tables, &cursor, count_encoding);
    if (table_encoding != (EH_POINTER_DATA_RELATIVE | EH_POINTER_SDATA4))
        cursor_fail(&cursor);
    *rows = cursor_take(&cursor, (uint64_t)count * sizeof(struct eh_frame_hdr_row));
    return true;
}

bool eh_frame_locate(const struct unwind_tables *tables, uint64_t *address)
{
    struct cursor rows;
    return read_header(tables, address, &rows);
}

bool eh_frame_find(const struct unwind_tables *tables, uint64_t address, struct fde *fde)
{
    uint64_t frame, origin = tables->eh_frame_hdr.address;
    struct cursor rows;
    if (!read_header(tables, &frame, &rows) || rows.failed)
        return false;

    struct eh_frame_hdr_row row;
    size_t low = 0, high = cursor_left(&rows) / sizeof row;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        memcpy(&row, rows.next + middle * sizeof row, sizeof row);
        if (wrap_address(tables, origin + (uint64_t)row.start) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low)
        return false;
    memcpy(&row, rows.next + (low - 1) * sizeof row, sizeof row);
    return read_fde(tables, open_entry(tables, wrap_address(tables, origin + (uint64_t)row.fde)), fde) &&
           address - fde->start < fde->size;
}
