#include "client/analysis/sources/stack_ids.h"

#include "client/analysis/track/samples.h"
#include "client/analysis/track/tasks.h"
#include "proto/message.h"

enum {
    FIRST_STACK_ID = 16
};

void stack_ids_deinit(struct stack_ids *ids)
{
    map_deinit(&ids->strings);
    map_deinit(&ids->modules);
    map_deinit(&ids->locations);
    map_deinit(&ids->stacks);
    map_deinit(&ids->thread_numbers);
    vec_deinit(&ids->threads);
}

static bool look_up(const struct map *map, uint32_t id, uint32_t *ret)
{
    const uint64_t *value = map_find(map, id);
    *ret = value ? (uint32_t)*value : 0;
    return value;
}

static void define_module(struct stack_ids *ids, struct trace *trace, const Pb__StackModule *module)
{
    static const enum module_kind kinds[] = {
        [PB__STACK_MODULE__KIND__FILE] = MODULE_USER,
        [PB__STACK_MODULE__KIND__KERNEL] = MODULE_KERNEL,
        [PB__STACK_MODULE__KIND__JIT] = MODULE_JIT,
        [PB__STACK_MODULE__KIND__UNREAD] = MODULE_UNREAD,
    };
    row_id row = NO_ROW;
    if ((size_t)module->kind < COUNT_OF(kinds)) {
        struct code_module added = {
            .path = trace_intern_string(trace, module->path),
            .build_id = stacks_intern_build_id(trace, bytes_of_binary(module->build_id)),
            .kind = kinds[module->kind],
            .debuglink = trace_intern_string(trace, module->debuglink),
            .debuglink_crc = module->debuglink_crc,
        };
        row = stacks_add_module(trace, &added);
    }
    trace->failed |= !map_put(&ids->modules, module->id, row);
}

static bool define_frames(struct stack_ids *ids, struct trace *trace, const Pb__StackFrames *frames)
{
    size_t count = frames->n_modules;
    if (frames->n_addresses != count || frames->n_names != count || frames->n_offsets != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        struct code_location location = { .module = NO_ROW, .address = frames->addresses[i] };
        if ((frames->modules[i] && !look_up(&ids->modules, frames->modules[i], &location.module)) ||
            (frames->names[i] && !look_up(&ids->strings, frames->names[i], &location.symbol)))
            return false;
        if (location.symbol || frames->offsets[i])
            location.start = location.address - frames->offsets[i];
        trace->failed |= !map_put(&ids->locations, frames->first_id + i, stacks_location(trace, &location));
    }
    return true;
}

bool stack_ids_stack(const struct stack_ids *ids, struct trace *trace, uint32_t id, struct defined_stack *ret)
{
    if (UNLIKELY(id < FIRST_STACK_ID)) {
        ret->end = id < STACK_END_COUNT ? (enum stack_end)id : STACK_END_UNKNOWN;
        ret->stack = samples_stack_root(trace, ret->end);
        return true;
    }
    const uint64_t *value = map_find(&ids->stacks, id);
    if (value)
        *ret = (struct defined_stack){ (row_id)*value, (enum stack_end)(*value >> 32) };
    return value;
}

static bool define_stacks(struct stack_ids *ids, struct trace *trace, const Pb__StackNodes *nodes)
{
    if (nodes->n_frames != nodes->n_caller_distances)
        return false;
    for (size_t i = 0; i < nodes->n_frames; i++) {
        uint32_t id = nodes->first_id + (uint32_t)i, distance = nodes->caller_distances[i];
        struct defined_stack caller;
        row_id location;
        if (!distance || distance > id || !stack_ids_stack(ids, trace, id - distance, &caller) ||
            !look_up(&ids->locations, nodes->frames[i], &location))
            return false;
        trace->failed |=
            !map_put(&ids->stacks, id, (uint64_t)caller.end << 32 | stacks_push(trace, caller.stack, location));
    }
    return true;
}

static void define_thread(struct stack_ids *ids, struct trace *trace, const Pb__StackThread *thread)
{
    struct defined_thread added = {
        .pid = thread->pid,
        .tid = thread->tid,
        .name = trace_intern_string(trace, thread->name),
        .process_name = trace_intern_string(trace, thread->process_name),
        .process_start = trace_time(trace, CLOCK_BOOTTIME, thread->process_start_time),
        .itid = NO_ROW,
    };
    trace->failed |=
        !vec_push(&ids->threads, added) || !map_put(&ids->thread_numbers, thread->id, ids->threads.count - 1);
}

bool stack_ids_define(struct stack_ids *ids, struct trace *trace, const Pb__StackDefinitions *definitions)
{
    const Pb__StackStrings *strings = definitions->strings;
    for (size_t i = 0; strings && i < strings->n_texts; i++)
        trace->failed |= !map_put(&ids->strings, strings->first_id + i, trace_intern_string(trace, strings->texts[i]));
    for (size_t i = 0; i < definitions->n_modules; i++)
        define_module(ids, trace, definitions->modules[i]);
    for (size_t i = 0; i < definitions->n_threads; i++)
        define_thread(ids, trace, definitions->threads[i]);
    return (!definitions->frames || define_frames(ids, trace, definitions->frames)) &&
           (!definitions->stacks || define_stacks(ids, trace, definitions->stacks));
}

bool stack_ids_thread_number(const struct stack_ids *ids, uint32_t id, uint32_t *ret)
{
    return look_up(&ids->thread_numbers, id, ret);
}

row_id stack_ids_itid(struct stack_ids *ids, struct trace *trace, uint32_t number)
{
    struct defined_thread *thread = &ids->threads.items[number];
    if (LIKELY(thread->itid != NO_ROW))
        return thread->itid;
    row_id ipid = tasks_process_started(trace, thread->pid, thread->process_start);
    thread->itid = tasks_thread(trace, thread->tid, thread->pid);
    tasks_name_thread(trace, thread->itid, thread->name);
    tasks_name_process(trace, ipid, thread->process_name);
    return thread->itid;
}
