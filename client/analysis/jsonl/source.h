// One source of a stream, as the translators of its payloads see it: its definitions, and the lines that it writes.
#pragma once

#include "client/analysis/jsonl/writer.h"
#include "client/analysis/sources/heap/symbol_table.h"
#include "common/map.h"
#include "proto/record.h"
#include "proto/sonde.pb-c.h"
#include "proto/stack.pb-c.h"

// Where lines go, and what all sources have in common.
struct jsonl_stream {
    void (*write)(void *context, const char *line, size_t size);
    void *context;
    struct buf line, scratch, name;
    Pb__ClockSnapshot clocks;
    size_t defined_size; // Of all sources.
    bool failed;         // Memory ran out.
};

enum term_kind {
    TERM_STRING,
    TERM_MODULE,
    TERM_FRAME,
    TERM_STACK,
    TERM_THREAD,
    TERM_EVENT,
    TERM_SYMBOL,
    TERM_SYSCALL,
    TERM_MAPPING,
};

// A definition. What its parts mean depends on its kind; the text is mostly JSON that is ready to be copied.
struct term {
    struct bytes text;
    uint64_t number;
};

struct jsonl_source {
    struct jsonl_stream *stream;
    char *name;
    uint64_t produced, delivered;
    uint64_t clock_offset; // ftrace: from its clock to BOOTTIME.

    // Of the present generation.
    uint32_t generation;
    struct map term_indexes;
    VEC(struct term) terms;
    VEC(struct heap_symbol_table) symbol_tables;
    size_t defined_size;
};

void jsonl_source_forget(struct jsonl_source *source);

// Copies the text. False if the device defines more than any real one would.
bool jsonl_define(struct jsonl_source *source, enum term_kind kind, uint64_t id, struct term term);
bool jsonl_define_string(struct jsonl_source *source, enum term_kind kind, uint64_t id, const char *string);
bool jsonl_make_room(struct jsonl_source *source, size_t size);

// NULL if it is not defined. Valid until the next definition. The text is terminated.
const struct term *jsonl_find(const struct jsonl_source *source, enum term_kind kind, uint64_t id);
const char *jsonl_find_string(const struct jsonl_source *source, enum term_kind kind, uint64_t id);

struct buf *jsonl_begin_line(struct jsonl_stream *stream, const char *type);
void jsonl_end_line(struct jsonl_stream *stream);

// Between these two, append the members of `data`.
struct buf *jsonl_begin_record(struct jsonl_source *source, uint64_t time, const char *kind);
void jsonl_end_record(struct jsonl_source *source);

// A record line whose `data` is the message.
void jsonl_write_message(struct jsonl_source *source, uint64_t time, const char *kind, const ProtobufCMessage *message);

// stacks.c. All but the first give false for damage.
void jsonl_write_frame(struct jsonl_stream *stream, struct buf *out, const char *symbol, const char *module,
                       uint64_t address);
bool jsonl_define_stacks(struct jsonl_source *source, const Pb__StackDefinitions *definitions);
bool jsonl_write_stack(struct jsonl_source *source, uint32_t id);
bool jsonl_write_term(struct jsonl_source *source, const char *key, enum term_kind kind, uint64_t id);

// A stack that has made its line this long is cut.
#define JSONL_LONGEST_STACK (4 * MIB)

// The translators, a file each. They give false for a damaged payload.
bool jsonl_translate_ftrace(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload);
bool jsonl_translate_heap(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload);
bool jsonl_translate_perf(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload);
bool jsonl_translate_timing(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload);
