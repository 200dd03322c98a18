// The definitions of stack.proto. A frame and a thread are kept as JSON, and a stack as its frame and its caller.
#include "client/analysis/jsonl/source.h"
#include "client/analysis/symbols/demangle.h"

enum {
    FIRST_STACK_ID = 16
};

void jsonl_write_frame(struct jsonl_stream *stream, struct buf *out, const char *symbol, const char *module,
                       uint64_t address)
{
    json_open(out, NULL, '{');
    json_c_string(out, "function",
                  demangle(symbol, &stream->name) ? buf_string(&stream->name)
                  : symbol && *symbol             ? symbol
                                                  : NULL);
    json_c_string(out, "module", module);
    json_address(out, "address", address);
    buf_append_byte(out, '}');
}

static bool define_frames(struct jsonl_source *source, const Pb__StackFrames *frames)
{
    struct buf *json = &source->stream->scratch;
    bool fine = frames->n_addresses == frames->n_modules && frames->n_names == frames->n_modules;
    for (size_t i = 0; fine && i < frames->n_modules; i++) {
        buf_clear(json);
        jsonl_write_frame(source->stream, json, jsonl_find_string(source, TERM_STRING, frames->names[i]),
                          jsonl_find_string(source, TERM_MODULE, frames->modules[i]), frames->addresses[i]);
        fine = jsonl_define(source, TERM_FRAME, frames->first_id + i, (struct term){ buf_bytes(json) });
    }
    return fine;
}

static bool define_nodes(struct jsonl_source *source, const Pb__StackNodes *nodes)
{
    bool fine = nodes->n_frames == nodes->n_caller_distances;
    for (size_t i = 0; fine && i < nodes->n_frames; i++) {
        uint32_t id = nodes->first_id + (uint32_t)i, distance = nodes->caller_distances[i];
        struct term node = { .number = (uint64_t)nodes->frames[i] << 32 | (id - distance) };
        fine = distance && distance <= id && jsonl_define(source, TERM_STACK, id, node);
    }
    return fine;
}

static bool define_thread(struct jsonl_source *source, const Pb__StackThread *thread)
{
    struct buf *json = &source->stream->scratch;
    buf_clear(json);
    json_number(json, "pid", thread->pid);
    json_number(json, "tid", thread->tid);
    json_c_string(json, "process", thread->process_name);
    json_c_string(json, "thread", thread->name);
    return jsonl_define(source, TERM_THREAD, thread->id, (struct term){ buf_bytes(json) });
}

bool jsonl_define_stacks(struct jsonl_source *source, const Pb__StackDefinitions *definitions)
{
    if (!definitions)
        return true;
    const Pb__StackStrings *strings = definitions->strings;
    bool fine = true;
    for (size_t i = 0; strings && i < strings->n_texts; i++)
        fine &= jsonl_define_string(source, TERM_STRING, strings->first_id + i, strings->texts[i]);
    for (size_t i = 0; i < definitions->n_modules; i++)
        fine &= jsonl_define_string(source, TERM_MODULE, definitions->modules[i]->id, definitions->modules[i]->path);
    for (size_t i = 0; i < definitions->n_threads; i++)
        fine &= define_thread(source, definitions->threads[i]);
    return fine && (!definitions->frames || define_frames(source, definitions->frames)) &&
           (!definitions->stacks || define_nodes(source, definitions->stacks));
}

bool jsonl_write_term(struct jsonl_source *source, const char *key, enum term_kind kind, uint64_t id)
{
    const struct term *term = jsonl_find(source, kind, id);
    if (term)
        json_raw(&source->stream->line, key, term->text);
    return term;
}

bool jsonl_write_stack(struct jsonl_source *source, uint32_t id)
{
    struct buf *out = &source->stream->line;
    json_open(out, "stack", '[');
    while (id >= FIRST_STACK_ID) {
        const struct term *node = jsonl_find(source, TERM_STACK, id);
        if (!node || !jsonl_write_term(source, NULL, TERM_FRAME, node->number >> 32))
            return false;
        id = out->size < JSONL_LONGEST_STACK ? (uint32_t)node->number : PB__STACK_END__STACK_END_DEPTH_LIMIT;
    }
    buf_append_byte(out, ']');
    json_enum(out, "stack_end", &pb__stack_end__descriptor, (int)id);
    return true;
}
