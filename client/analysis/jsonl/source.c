#include "client/analysis/jsonl/source.h"

#include <sonde/jsonl.h>

#include "common/text.h"

#define MAX_DEFINED_SIZE (1024 * MIB)

void jsonl_source_forget(struct jsonl_source *source)
{
    VEC_EACH(term, &source->terms)
        free((void *)term->text.data);
    VEC_EACH(table, &source->symbol_tables)
        heap_symbol_table_deinit(table);
    vec_deinit(&source->terms);
    vec_deinit(&source->symbol_tables);
    map_clear(&source->term_indexes);
    source->stream->defined_size -= source->defined_size;
    source->defined_size = 0;
}

bool jsonl_make_room(struct jsonl_source *source, size_t size)
{
    if (size > MAX_DEFINED_SIZE - source->stream->defined_size)
        return false;
    source->defined_size += size;
    source->stream->defined_size += size;
    return true;
}

// Only kernel addresses use the top bits, which they have in common.
static uint64_t key_of(enum term_kind kind, uint64_t id)
{
    return id << 4 | kind;
}

bool jsonl_define(struct jsonl_source *source, enum term_kind kind, uint64_t id, struct term term)
{
    if (!jsonl_make_room(source, term.text.size + 4 * sizeof term))
        return false;
    uint8_t *copy = calloc(1, term.text.size + 1);
    if (copy && term.text.size)
        memcpy(copy, term.text.data, term.text.size);
    term.text.data = copy;
    if (!copy || !vec_push(&source->terms, term)) {
        free(copy);
        source->stream->failed = true;
        return false;
    }
    source->stream->failed |= !map_put(&source->term_indexes, key_of(kind, id), source->terms.count - 1);
    return true;
}

bool jsonl_define_string(struct jsonl_source *source, enum term_kind kind, uint64_t id, const char *string)
{
    return jsonl_define(source, kind, id, (struct term){ bytes_of_string(string) });
}

const struct term *jsonl_find(const struct jsonl_source *source, enum term_kind kind, uint64_t id)
{
    const uint64_t *index = map_find(&source->term_indexes, key_of(kind, id));
    return index ? &source->terms.items[*index] : NULL;
}

const char *jsonl_find_string(const struct jsonl_source *source, enum term_kind kind, uint64_t id)
{
    const struct term *term = jsonl_find(source, kind, id);
    return term ? (const char *)term->text.data : NULL;
}

struct buf *jsonl_begin_line(struct jsonl_stream *stream, const char *type)
{
    struct buf *out = &stream->line;
    buf_clear(out);
    json_open(out, NULL, '{');
    json_number(out, "version", SONDE_JSONL_VERSION);
    json_c_string(out, "type", type);
    return out;
}

void jsonl_end_line(struct jsonl_stream *stream)
{
    buf_append_string(&stream->line, "}\n");
    stream->failed |= stream->line.failed || stream->scratch.failed;
    if (!stream->failed)
        stream->write(stream->context, (const char *)stream->line.data, stream->line.size);
}

struct buf *jsonl_begin_record(struct jsonl_source *source, uint64_t time, const char *kind)
{
    struct buf *out = jsonl_begin_line(source->stream, "record");
    json_c_string(out, "source", source->name);
    json_uint64(out, "time", time);
    json_c_string(out, "kind", kind);
    json_open(out, "data", '{');
    return out;
}

void jsonl_end_record(struct jsonl_source *source)
{
    buf_append_byte(&source->stream->line, '}');
    jsonl_end_line(source->stream);
}

void jsonl_write_message(struct jsonl_source *source, uint64_t time, const char *kind, const ProtobufCMessage *message)
{
    json_fields(jsonl_begin_record(source, time, kind), message, NULL);
    jsonl_end_record(source);
}
