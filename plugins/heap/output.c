#include "plugins/heap/output.h"

#include "common/clock.h"

#define BATCH_SIZE (48 * KIB)

void heap_output_deinit(struct heap_output *output)
{
    buf_deinit(&output->definitions);
    buf_deinit(&output->events);
}

static void send_definitions(struct heap_output *output)
{
    struct buf *definitions = &output->definitions;
    if (definitions->size && !definitions->failed)
        output->is_store_full |= !output->host->define(output->host, definitions->data, definitions->size);
    definitions->size = 0;
}

static void send_batch(struct heap_output *output)
{
    send_definitions(output);
    if (output->event_count && !output->events.failed)
        output->host->emit(output->host, output->events.data, output->events.size, output->event_count);
    output->events.size = output->event_count = 0;
    output->generation += output->host->renew(output->host);
}

struct heap_entry heap_begin_definition(struct heap_output *output, Pb__NativeHookData__EventCase member)
{
    size_t data = pb_begin(&output->definitions, 1);
    return (struct heap_entry){ data, pb_begin(&output->definitions, member) };
}

void heap_end_definition(struct heap_output *output, struct heap_entry entry)
{
    pb_end(&output->definitions, entry.member);
    pb_end(&output->definitions, entry.data);
    if (output->definitions.size >= BATCH_SIZE)
        send_definitions(output);
}

struct heap_entry heap_begin_event(struct heap_output *output, uint64_t time, Pb__NativeHookData__EventCase member)
{
    size_t data = pb_begin(&output->events, 1);
    time += output->realtime_offset;
    pb_put_uint(&output->events, 1, time / NS_PER_S);
    pb_put_uint(&output->events, 2, time % NS_PER_S);
    return (struct heap_entry){ data, pb_begin(&output->events, member) };
}

void heap_end_event(struct heap_output *output, struct heap_entry entry)
{
    pb_end(&output->events, entry.member);
    pb_end(&output->events, entry.data);
    output->event_count++;
    if (output->events.size >= BATCH_SIZE)
        send_batch(output);
}

struct sonde_error *heap_output_flush(struct heap_output *output)
{
    if (output->event_count || output->definitions.size)
        send_batch(output);
    if (output->is_store_full)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the stacks do not fit the store; lower max_stack_depth");
    return output->events.failed || output->definitions.failed ? sonde_error_no_memory() : NULL;
}
