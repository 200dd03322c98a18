// A stream of bytes that a reader can look ahead in: a file, or something unpacked from another input.
#pragma once

#include "client/analysis/input/scan.h"
#include "client/analysis/trace.h"

struct input {
    struct trace *trace;
    size_t (*read)(struct input *input, uint8_t *to, size_t size); // 0 at the end, and after setting `error`.
    struct input *outer;                                           // What this is unpacked from, or NULL.
    string_id name;
    int (*descriptor)(const struct input *input); // Only where `read` reads a file as it is.

    uint64_t offset;   // Of the next unread byte.
    bool ended;        // The window holds all that is left.
    uint64_t unpacked; // In the outermost input: all that has come out of it so far.
    struct sonde_error *error;
    struct buf window;
    size_t at;
};

void input_deinit(struct input *input);
void input_fill(struct input *input, size_t wanted);

// The unread bytes: at least `wanted` of them unless the input has ended. Valid until the next peek.
static inline struct bytes input_peek(struct input *input, size_t wanted)
{
    if (UNLIKELY(input->window.size - input->at < wanted && !input->ended))
        input_fill(input, wanted);
    return (struct bytes){ input->window.data ? input->window.data + input->at : NULL, input->window.size - input->at };
}

// No more than the last peek gave.
static inline void input_skip(struct input *input, size_t size)
{
    input->at += size;
    input->offset += size;
}

// Any amount. Gives how much there was.
uint64_t input_discard(struct input *input, uint64_t size);

// Tells the trace's health where the importer is.
void input_mark_place(const struct input *input, const char *unit, uint64_t position);

static inline const char *input_name(const struct input *input)
{
    return strings_get(&input->trace->strings, input->name);
}

// The next `size` bytes of `outer`, as an input of their own.
struct input_part {
    struct input input;
    uint64_t left;
};

void input_part_init(struct input_part *part, struct input *outer, uint64_t size);

static inline void input_part_deinit(struct input_part *part)
{
    input_deinit(&part->input);
}
