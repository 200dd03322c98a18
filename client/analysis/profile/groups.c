#include "client/analysis/profile/groups.h"

#include <inttypes.h>

#include "client/analysis/track/tasks.h"

enum key_kind {
    KEY_CODE,
    KEY_TASK,
    KEY_MARK,
};

static const char *const grouping_names[] = {
    [BY_FUNCTION] = "function", [BY_LINE] = "line",       [BY_MODULE] = "module",
    [BY_THREAD] = "thread",     [BY_PROCESS] = "process",
};

struct sonde_error *groups_init(struct groups *groups, const struct profile *profile)
{
    *groups = (struct groups){ profile };
    const char *by = request_option(profile->request, "by");
    while (by && strcmp(by, grouping_names[groups->by]) != 0)
        if (++groups->by == COUNT_OF(grouping_names))
            return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                      "--by takes function, module, thread, process or line, not '%s'", by);
    groups->of_frame.count = profile->trace->stacks->frames.count;
    groups->of_frame.items = calloc(groups->of_frame.count + 1, sizeof *groups->of_frame.items);
    // With this room, a path always fits and id 0 can always be read.
    if (!groups->of_frame.items || !vec_reserve(&groups->path, MAX_STACK_DEPTH + 1) || !vec_reserve(&groups->all, 1))
        return sonde_error_no_memory();
    groups->all.items[0] = (struct group){ "", .module = NO_ROW, .task = NO_ROW };
    return NULL;
}

void groups_deinit(struct groups *groups)
{
    vec_deinit(&groups->all);
    vec_deinit(&groups->path);
    vec_deinit(&groups->of_frame);
    map_deinit(&groups->of_key);
}

static uint32_t find_or_add(struct groups *groups, enum key_kind kind, uint64_t identity, struct group group)
{
    uint64_t key = hash_u64(hash_u64(hash_u64(identity) + kind) ^ ((uint64_t)group.file << 32 | group.line));
    uint64_t *number = map_slot(&groups->of_key, key);
    group.name = group.name ? group.name : "[unknown]";
    if (!number || (!*number && !vec_push(&groups->all, group))) {
        groups->failed = true;
        return 0;
    }
    if (!*number)
        *number = groups->all.count;
    return (uint32_t)*number - 1;
}

static uint32_t classify_frame(struct groups *groups, row_id id)
{
    const struct trace *trace = groups->profile->trace;
    const struct stack_frame *frame = &trace->stacks->frames.items[id];
    const struct stack_function *function = stacks_function_of(trace, id);
    struct group group = { strings_get(&trace->strings, function->name), function->module, .task = NO_ROW };
    if (groups->by == BY_MODULE && function->module != NO_ROW) {
        group.name = strings_get(&trace->strings, stacks_module_at(trace, function->module)->name);
        return find_or_add(groups, KEY_CODE, (uint64_t)1 << 32 | function->module, group);
    }
    if (groups->by == BY_LINE) {
        group.file = frame->file;
        group.line = frame->line;
    }
    return find_or_add(groups, KEY_CODE, frame->function, group);
}

uint32_t groups_of_frame(struct groups *groups, row_id frame)
{
    if (UNLIKELY(!groups->of_frame.items[frame]))
        groups->of_frame.items[frame] = classify_frame(groups, frame) + 1;
    return groups->of_frame.items[frame] - 1;
}

static const struct table *task_table(const struct groups *groups)
{
    const struct tasks *tasks = groups->profile->trace->tasks;
    return groups->by == BY_PROCESS ? &tasks->processes : &tasks->threads;
}

uint32_t groups_of_task(struct groups *groups, row_id itid)
{
    const struct trace *trace = groups->profile->trace;
    row_id task = groups->by == BY_PROCESS ? tasks_process_of(trace, itid) : itid;
    string_id name = table_get_text(task_table(groups), task, groups->by == BY_PROCESS ? PROCESS_NAME : THREAD_NAME);
    return find_or_add(groups, KEY_TASK, task,
                       (struct group){ strings_get(&trace->strings, name), NO_ROW, .task = task });
}

uint32_t groups_of_mark(struct groups *groups, const char *name)
{
    return find_or_add(groups, KEY_MARK, hash_bytes(name, strlen(name)),
                       (struct group){ name, NO_ROW, .task = NO_ROW });
}

int64_t groups_task_number(const struct groups *groups, const struct group *group)
{
    return table_get(task_table(groups), group->task, groups->by == BY_PROCESS ? PROCESS_PID : THREAD_TID);
}

void groups_frames(struct groups *groups, row_id stack)
{
    const struct stack_node *nodes = groups->profile->trace->stacks->nodes.items;
    groups->path.count = nodes[stack].depth + 1;
    for (; stack != NO_ROW; stack = nodes[stack].parent)
        groups->path.items[nodes[stack].depth] = nodes[stack].frame;
}

void groups_path(struct groups *groups, const struct profile_entry *entry)
{
    groups_frames(groups, entry->stack);
    uint32_t *path = groups->path.items;
    size_t count = 0;
    for (size_t i = 0; i < groups->path.count; i++) {
        uint32_t group = groups_of_frame(groups, path[i]);
        if (groups->by != BY_MODULE || !count || path[count - 1] != group)
            path[count++] = group;
    }
    if (groups_are_tasks(groups)) {
        memmove(path + 1, path, count++ * sizeof *path);
        path[0] = groups_of_task(groups, entry->itid);
    }
    groups->path.count = count;
}

void groups_append_label(const struct groups *groups, uint32_t id, struct buf *out)
{
    const struct group *group = &groups->all.items[id];
    const char *file = strings_get(&groups->profile->trace->strings, group->file);
    buf_append_string(out, group->name);
    if (group->task != NO_ROW)
        buf_printf(out, " (%s %" PRId64 ")", groups->by == BY_PROCESS ? "pid" : "tid",
                   groups_task_number(groups, group));
    else if (file)
        buf_printf(out, " (%s:%" PRIu32 ")", strrchr(file, '/') ? strrchr(file, '/') + 1 : file, group->line);
}

int groups_compare(const struct groups *groups, uint32_t a, uint32_t b)
{
    const struct group *first = &groups->all.items[a], *second = &groups->all.items[b];
    int order = strcmp(first->name, second->name);
    if (order)
        return order;
    if (first->line != second->line)
        return first->line < second->line ? -1 : 1;
    return (a > b) - (a < b);
}
