#include "client/analysis/input/input.h"

#include "client/analysis/track/health.h"

#define READ_SIZE (256 * KIB)

void input_deinit(struct input *input)
{
    buf_deinit(&input->window);
    sonde_error_destroy(TAKE(input->error));
}

void input_fill(struct input *input, size_t wanted)
{
    struct buf *window = &input->window;
    // Only once half is used up, so that short steps through a wide window do not move it each time.
    if (input->at >= window->size / 2) {
        buf_consume(window, input->at);
        input->at = 0;
    }
    while (window->size - input->at < wanted && !input->ended) {
        uint8_t *end = buf_reserve(window, READ_SIZE);
        size_t size = end ? input->read(input, end, READ_SIZE) : 0;
        window->size += size;
        input->ended = !size;
        if (!end)
            input->error = sonde_error_no_memory();
    }
}

uint64_t input_discard(struct input *input, uint64_t size)
{
    uint64_t left = size;
    for (size_t step = 1; left && step; left -= step) {
        size_t there = input_peek(input, 1).size;
        input_skip(input, step = (size_t)MIN(left, there));
    }
    return size - left;
}

void input_mark_place(const struct input *input, const char *unit, uint64_t position)
{
    input->trace->health->place = (struct place){ input->name, unit, position };
}

static size_t read_part(struct input *input, uint8_t *to, size_t size)
{
    struct input_part *part = CONTAINER_OF(input, struct input_part, input);
    struct bytes there = input_peek(input->outer, 1);
    size = (size_t)MIN(MIN(size, there.size), part->left);
    if (size)
        memcpy(to, there.data, size);
    input_skip(input->outer, size);
    part->left -= size;
    return size;
}

void input_part_init(struct input_part *part, struct input *outer, uint64_t size)
{
    *part = (struct input_part){ { outer->trace, read_part, outer, outer->name }, size };
}
