#include "client/cli/top/tasks.h"

// A sample is stamped when it is complete, so it can miss a task that is a little older than its stamp.
#define SCAN_TIME (100 * NS_PER_MS)

void tasks_deinit(struct tasks *tasks)
{
    vec_deinit(&tasks->now);
    vec_deinit(&tasks->before);
    map_deinit(&tasks->before_index);
    *tasks = (struct tasks){ 0 };
}

struct sonde_error *tasks_begin(struct tasks *tasks, uint64_t time)
{
    struct task_vec spare = tasks->before;
    tasks->before = tasks->now;
    tasks->now = spare;
    tasks->now.count = 0;
    tasks->time_before = tasks->time;
    tasks->time = time;
    map_clear(&tasks->before_index);
    for (size_t i = 0; i < tasks->before.count; i++)
        if (!map_put(&tasks->before_index, (uint32_t)tasks->before.items[i].key.id, i))
            return sonde_error_no_memory();
    return NULL;
}

// What the task's totals were in the sample before, or NULL if that is not known.
static const struct task *baseline(const struct tasks *tasks, struct task_key key)
{
    static const struct task unborn = { .has_io = true };
    const uint64_t *index = map_find(&tasks->before_index, (uint32_t)key.id);
    if (index && tasks->before.items[*index].key.start_time == key.start_time)
        return &tasks->before.items[*index];
    return key.start_time + SCAN_TIME >= tasks->time_before ? &unborn : NULL;
}

struct sonde_error *tasks_add(struct tasks *tasks, struct task task)
{
    const struct task *before = baseline(tasks, task.key);
    task.cpu = task.read_rate = task.write_rate = NAN;
    if (before)
        task.cpu = rate_between(before->cpu_ms, task.cpu_ms, tasks->time_before, tasks->time) * 100 / 1000;
    if (before && before->has_io && task.has_io) {
        task.read_rate = rate_between(before->read_bytes, task.read_bytes, tasks->time_before, tasks->time);
        task.write_rate = rate_between(before->written_bytes, task.written_bytes, tasks->time_before, tasks->time);
    }
    return vec_push(&tasks->now, task) ? NULL : sonde_error_no_memory();
}

const struct task *tasks_find(const struct tasks *tasks, struct task_key key)
{
    VEC_EACH(task, &tasks->now)
        if (task_is(task, key))
            return task;
    return NULL;
}
