#include "client/analysis/input/perf/heap_probes.h"

#include <stdio.h>

#include "client/analysis/module.h"
#include "client/analysis/track/heap.h"
#include "client/analysis/track/tasks.h"
#include "common/procfs.h"

enum {
    MAX_NESTING = 4
};

static const char *const field_names[PROBE_FIELDS] = {
    [PROBE_AMOUNT] = "requested_amount", [PROBE_BLOCKS] = "requested_blocks", [PROBE_RELEASED] = "released_id",
    [PROBE_OBTAINED] = "obtained_id",    [PROBE_MOVED] = "moved_id",
};

// A call that has not returned yet.
struct request {
    uint64_t size;
    uint64_t old_address;
    row_id old_row;
    uint64_t inner_result; // realloc() may leave its work to malloc(), and one function may have two probed names.
};

struct caller {
    struct request requests[MAX_NESTING];
    size_t depth;
};

struct heap_probes {
    VEC(struct caller) callers; // By itid.
};

extern const struct module heap_probes_module;

// What follows the first `mark`; empty if there is none.
static struct bytes behind(struct bytes text, const char *mark)
{
    const uint8_t *found = text.size ? memmem(text.data, text.size, mark, strlen(mark)) : NULL;
    size_t used = found ? (size_t)(found - text.data) + strlen(mark) : 0;
    return found ? (struct bytes){ text.data + used, text.size - used } : (struct bytes){ 0 };
}

static uint64_t number_at(struct bytes text)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.size && text.data[i] >= '0' && text.data[i] <= '9'; i++)
        value = value * 10 + (uint64_t)(text.data[i] - '0');
    return value;
}

// A line is "field:u64 NAME; offset:16; size:8; signed:0;". False if it is none of ours.
static bool read_field(struct bytes line, struct probe_format *format)
{
    for (size_t i = 0; i < PROBE_FIELDS; i++) {
        char mark[32];
        snprintf(mark, sizeof mark, " %s;", field_names[i]);
        struct bytes rest = behind(line, mark);
        uint64_t size = number_at(behind(rest, "size:"));
        if (size == sizeof(uint32_t) || size == sizeof(uint64_t)) {
            format->fields[i].offset = (uint16_t)number_at(behind(rest, "offset:"));
            format->fields[i].size = (uint16_t)size;
            return true;
        }
    }
    return false;
}

// The data holds the text of each event's `format` file, among much else.
bool probe_formats_read(struct probe_formats *formats, struct bytes data)
{
    while ((data = behind(data, "\nID: ")).size) {
        uint64_t tracepoint = number_at(data);
        struct probe_format format = { 0 };
        bool is_ours = false;
        for (struct bytes line; proc_next_line(&data, &line) && !behind(line, "print fmt").size;)
            is_ours |= read_field(line, &format);
        if (is_ours &&
            (!vec_push(&formats->all, format) || !map_put(&formats->of_tracepoint, tracepoint, formats->all.count - 1)))
            return false;
    }
    return true;
}

void probe_formats_deinit(struct probe_formats *formats)
{
    vec_deinit(&formats->all);
    map_deinit(&formats->of_tracepoint);
}

struct probe_hit probe_formats_decode(const struct probe_formats *formats, uint64_t tracepoint, struct cursor raw)
{
    struct probe_hit hit = { 0 };
    const uint64_t *index = map_find(&formats->of_tracepoint, tracepoint);
    for (size_t i = 0; index && i < PROBE_FIELDS; i++) {
        const struct probe_format *format = &formats->all.items[*index];
        struct cursor field = raw;
        cursor_take(&field, format->fields[i].offset);
        hit.values[i] = format->fields[i].size ? cursor_uint(&field, format->fields[i].size) : 0;
        hit.present |= (uint32_t)(format->fields[i].size && !field.failed) << i;
    }
    return hit;
}

static bool has(const struct probe_hit *hit, enum probe_field field)
{
    return hit->present >> field & 1;
}

static void enter(struct trace *trace, struct caller *caller, const struct probe_hit *hit, row_id ipid)
{
    // The oldest request has lost its return.
    if (caller->depth == MAX_NESTING)
        memmove(caller->requests, caller->requests + 1, --caller->depth * sizeof *caller->requests);
    uint64_t old = hit->values[PROBE_RELEASED];
    caller->requests[caller->depth++] =
        (struct request){ hit->values[PROBE_AMOUNT] * (has(hit, PROBE_BLOCKS) ? hit->values[PROBE_BLOCKS] : 1), old,
                          heap_holder(trace, HEAP_MALLOC, ipid, old) };
}

static void leave(struct trace *trace, struct caller *caller, uint64_t result, struct heap_event *event)
{
    if (!caller->depth) {
        health_count_one(trace, "perf.data", "an allocator's return without its call", TALLY_NOT_MATCH);
        return;
    }
    struct request request = caller->requests[--caller->depth];
    if (caller->depth)
        caller->requests[caller->depth - 1].inner_result = result;
    // By now another thread may have been given the old address. A realloc() that fails keeps it.
    event->address = request.old_address;
    if (request.old_row != NO_ROW && (result || !request.size) &&
        heap_holder(trace, HEAP_MALLOC, event->ipid, request.old_address) == request.old_row)
        heap_release(trace, event);
    event->address = result;
    event->size = request.size;
    if (result && result != request.inner_result)
        heap_take(trace, event);
}

// At a return the stack ends in the caller, even where frame pointers at an entry would skip that.
void heap_probes_add(struct trace *trace, const struct probe_hit *hit, int64_t ts, row_id itid, row_id stack)
{
    struct heap_probes *probes = trace_module(trace, &heap_probes_module);
    struct caller *caller = TRACE_SLOT(trace, &probes->callers, itid);
    if (!caller)
        return;
    struct heap_event event = { ts,
                                HEAP_MALLOC,
                                tasks_process_of(trace, itid),
                                itid,
                                hit->values[PROBE_RELEASED],
                                .weight = 1,
                                .site = { NO_ROW, heap_trim_stack(trace, stack) } };
    if (event.site.stack != NO_ROW) {
        const struct stack_function *leaf =
            stacks_function_of(trace, trace->stacks->nodes.items[event.site.stack].frame);
        event.site.file = stacks_module_at(trace, leaf->module)->path;
        event.site.symbol = leaf->name;
    }
    if (has(hit, PROBE_AMOUNT))
        enter(trace, caller, hit, event.ipid);
    else if (has(hit, PROBE_OBTAINED) || has(hit, PROBE_MOVED))
        leave(trace, caller, hit->values[PROBE_OBTAINED] | hit->values[PROBE_MOVED], &event);
    else if (event.address)
        heap_release(trace, &event); // Often unknown: free() is probed under two names.
}

static void probes_deinit(void *state)
{
    struct heap_probes *probes = state;
    vec_deinit(&probes->callers);
}

const struct module heap_probes_module = { sizeof(struct heap_probes), .deinit = probes_deinit };
