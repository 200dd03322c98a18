#include "client/analysis/store/strings.h"

#include "common/hash.h"

enum {
    BLOCK_SIZE = 64 * 1024
};

void strings_deinit(struct strings *strings)
{
    VEC_EACH(block, &strings->blocks)
        free(*block);
    vec_deinit(&strings->blocks);
    vec_deinit(&strings->all);
    free(strings->slots);
}

// The slot that holds `text`, or the free one where it belongs.
static string_id *find_slot(const struct strings *strings, struct bytes text, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        string_id *slot = &strings->slots[i & (strings->slot_count - 1)];
        const struct pooled_string *string = &strings->all.items[*slot];
        if (!*slot || (string->hash == hash && string->size == text.size &&
                       (!text.size || memcmp(string->text, text.data, text.size) == 0)))
            return slot;
    }
}

string_id strings_find(const struct strings *strings, struct bytes text)
{
    return strings->slots ? *find_slot(strings, text, (uint32_t)hash_bytes(text.data, text.size)) : 0;
}

static bool make_room(struct strings *strings)
{
    if (strings->all.count >= INT32_MAX || (!strings->all.count && !vec_add(&strings->all)))
        return false;
    if (strings->all.count < strings->slot_count / 2)
        return true;
    size_t slot_count = MAX(2 * strings->slot_count, 1024);
    string_id *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(strings->slots);
    strings->slots = slots;
    strings->slot_count = slot_count;
    for (string_id id = 1; id < strings->all.count; id++)
        *find_slot(strings, strings_bytes(strings, id), strings->all.items[id].hash) = id;
    return true;
}

static const char *store(struct strings *strings, struct bytes text)
{
    if (text.size >= strings->room) {
        size_t size = MAX(text.size + 1, BLOCK_SIZE);
        char *block = vec_reserve(&strings->blocks, 1) ? malloc(size) : NULL;
        if (!block)
            return NULL;
        strings->next = strings->blocks.items[strings->blocks.count++] = block;
        strings->room = size;
    }
    char *copy = strings->next;
    if (text.size)
        memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    strings->next += text.size + 1;
    strings->room -= text.size + 1;
    return copy;
}

// The length of the run of good characters that `text` starts with.
static size_t valid_prefix(const uint8_t *text, size_t size)
{
    size_t at = 0;
    for (uint32_t c; at < size && text[at];) {
        size_t length = text[at] < 0x80 ? 1 : text_decode_utf8(text + at, size - at, &c);
        if (!length)
            break;
        at += length;
    }
    return at;
}

static void append_repaired(struct buf *out, struct bytes text)
{
    for (size_t at = 0; at < text.size;) {
        size_t good = valid_prefix(text.data + at, text.size - at);
        buf_append(out, text.data + at, good);
        at += good;
        if (at < text.size)
            buf_printf(out, "\\x%02x", text.data[at++]);
    }
}

static string_id add(struct strings *strings, struct bytes text)
{
    struct pooled_string string = { .size = (uint32_t)text.size, .hash = (uint32_t)hash_bytes(text.data, text.size) };
    if (!make_room(strings) || !(string.text = store(strings, text)) || !vec_push(&strings->all, string)) {
        strings->failed = true;
        return 0;
    }
    return *find_slot(strings, text, string.hash) = (string_id)strings->all.count - 1;
}

string_id strings_intern(struct strings *strings, struct bytes text)
{
    string_id id = strings_find(strings, text);
    if (LIKELY(id))
        return id;
    if (valid_prefix(text.data, text.size) == text.size)
        return add(strings, text);
    SCOPED(buf) repaired = { 0 };
    append_repaired(&repaired, text);
    strings->failed |= repaired.failed;
    id = strings_find(strings, buf_bytes(&repaired));
    return id ? id : add(strings, buf_bytes(&repaired));
}
