#include "plugins/support/timing_judge.h"

#include <stdio.h>

#include "common/procfs.h"
#include "plugins/support/bridge.h"
#include "proto/pb.h"
#include "proto/timing.pb-c.h"

#define KIND(name) PB__TIMING_BATCH__KIND__##name
#define TYPE(name) PB__TIMING_BATCH__TYPE__##name

enum {
    MOST_OPEN = 4096, // Beyond that, the oldest is no longer watched.
    MOST_SERIES = 4096,
};

struct judged_name {
    char text[104];
    uint64_t hash; // Of all of it.
    uint32_t durations, counters, frames;
};

struct judged_thread {
    int32_t pid, tid;
    char name[16], process[64];
};

struct open_slice {
    struct judged_name name; // Its `durations` are the rules that it has not broken yet.
    struct judged_thread thread;
    uint64_t begin;
    bool is_async;
    uint64_t cookie;
    uint64_t inside;     // The open slices in it that no rule is about.
    uint64_t next_event; // The number of its thread's.
};

struct early_end {
    uint64_t name_hash, cookie, time;
    int32_t pid;
};

// One batch.
struct reading {
    struct timing_judge *judge;
    const struct judged_thread *thread;
    struct trigger_task task;
    struct open_slice *innermost; // Of this thread, or NULL.
    uint64_t time;
};

void timing_judge_deinit(struct timing_judge *judge)
{
    triggers_deinit(&judge->triggers);
    vec_deinit(&judge->names);
    vec_deinit(&judge->threads);
    map_deinit(&judge->name_of_string);
    map_deinit(&judge->name_of_frame);
    map_deinit(&judge->thread_of_id);
    vec_deinit(&judge->open);
    vec_deinit(&judge->early);
    map_deinit(&judge->last_marks);
}

void timing_judge_forget_ids(struct timing_judge *judge)
{
    judge->names.count = judge->threads.count = 0;
    map_clear(&judge->name_of_string);
    map_clear(&judge->name_of_frame);
    map_clear(&judge->thread_of_id);
}

static bool define_name(struct timing_judge *judge, uint32_t id, const char *text)
{
    struct judged_name name = {
        .hash = hash_bytes(text, strlen(text)),
        .durations = triggers_find(&judge->triggers, RULE_DURATION, text),
        .counters = triggers_find(&judge->triggers, RULE_COUNTER, text),
        .frames = triggers_find(&judge->triggers, RULE_FRAME, text),
    };
    snprintf(name.text, sizeof name.text, "%s", text);
    return !(name.durations | name.counters | name.frames) ||
           (vec_push(&judge->names, name) && map_put(&judge->name_of_string, id, judge->names.count - 1));
}

static struct sonde_error *define(struct timing_judge *judge, struct bytes encoded)
{
    AUTO_PB(Pb__StackDefinitions) all = NULL;
    TRY(message_unpack(&pb__stack_definitions__descriptor, encoded, &all));
    bool added = true;
    for (uint32_t i = 0; all->strings && i < all->strings->n_texts; i++)
        added &= define_name(judge, all->strings->first_id + i, all->strings->texts[i]);
    for (uint32_t i = 0; all->frames && i < all->frames->n_names; i++) {
        const uint64_t *name = map_find(&judge->name_of_string, all->frames->names[i]);
        added &= !name || map_put(&judge->name_of_frame, all->frames->first_id + i, *name);
    }
    for (size_t i = 0; i < all->n_threads; i++) {
        struct judged_thread thread = { all->threads[i]->pid, all->threads[i]->tid };
        snprintf(thread.name, sizeof thread.name, "%s", all->threads[i]->name);
        snprintf(thread.process, sizeof thread.process, "%s", all->threads[i]->process_name);
        added &= vec_push(&judge->threads, thread) &&
                 map_put(&judge->thread_of_id, all->threads[i]->id, judge->threads.count - 1);
    }
    return added ? NULL : sonde_error_no_memory();
}

static struct trigger_task task_of(const struct judged_thread *thread)
{
    return (struct trigger_task){ thread->pid, thread->tid, thread->process, thread->name };
}

static const struct judged_name *find_name(const struct timing_judge *judge, const struct map *names, uint64_t id)
{
    const uint64_t *index = map_find(names, id);
    return index ? &judge->names.items[*index] : NULL;
}

static void find_innermost(struct reading *reading)
{
    reading->innermost = NULL;
    for (size_t i = reading->judge->open.count; i-- > 0 && !reading->innermost;) {
        struct open_slice *slice = &reading->judge->open.items[i];
        if (!slice->is_async && slice->thread.tid == reading->task.tid && slice->thread.pid == reading->task.pid)
            reading->innermost = slice;
    }
}

static void forget_slice(struct reading *reading, const struct open_slice *slice)
{
    size_t index = (size_t)(slice - reading->judge->open.items);
    vec_remove(&reading->judge->open, index);
    find_innermost(reading);
}

// False if no rule is about it.
static bool begin_slice(struct reading *reading, const struct judged_name *name, bool is_async, uint64_t cookie)
{
    struct timing_judge *judge = reading->judge;
    uint32_t rules = name ? triggers_narrow(&judge->triggers, name->durations, &reading->task) : 0;
    if (rules && judge->open.count == MOST_OPEN)
        forget_slice(reading, judge->open.items);
    if (!rules ||
        !vec_push(&judge->open, (struct open_slice){ *name, *reading->thread, reading->time, is_async, cookie }))
        return false;
    judge->open.items[judge->open.count - 1].name.durations = rules;
    find_innermost(reading);
    return true;
}

static void end_slice(struct reading *reading, const struct open_slice *slice)
{
    triggers_judge_time(&reading->judge->triggers, slice->name.durations, slice->name.text, &reading->task,
                        slice->begin, reading->time, false);
    forget_slice(reading, slice);
}

static void begin_span(struct reading *reading, const struct judged_name *name, uint64_t cookie)
{
    struct timing_judge *judge = reading->judge;
    for (size_t i = 0; i < judge->early.count; i++) {
        struct early_end end = judge->early.items[i];
        if (end.cookie != cookie || end.name_hash != name->hash || end.pid != reading->task.pid ||
            end.time < reading->time)
            continue;
        vec_remove(&judge->early, i);
        triggers_judge_time(&judge->triggers, triggers_narrow(&judge->triggers, name->durations, &reading->task),
                            name->text, &reading->task, reading->time, end.time, false);
        return;
    }
    if (reading->time > judge->forgotten_end)
        begin_slice(reading, name, true, cookie);
}

static void end_span(struct reading *reading, const struct judged_name *name, uint64_t cookie)
{
    struct timing_judge *judge = reading->judge;
    VEC_EACH(slice, &judge->open) {
        if (slice->is_async && slice->cookie == cookie && slice->name.hash == name->hash &&
            slice->thread.pid == reading->task.pid && slice->begin <= reading->time) {
            end_slice(reading, slice);
            return;
        }
    }
    struct early_end end = { name->hash, cookie, reading->time, reading->task.pid };
    if (name->durations && (judge->early.count == MOST_OPEN || !vec_push(&judge->early, end)))
        judge->forgotten_end = MAX(judge->forgotten_end, end.time);
}

static void mark_frame(struct reading *reading, const struct judged_name *name)
{
    struct timing_judge *judge = reading->judge;
    uint32_t rules = triggers_narrow(&judge->triggers, name->frames, &reading->task);
    uint64_t *last =
        rules && !judge->has_gap ? map_slot(&judge->last_marks, name->hash + (uint64_t)reading->task.pid) : NULL;
    if (last && *last)
        triggers_judge_time(&judge->triggers, rules, name->text, &reading->task, *last, reading->time, false);
    if (last)
        *last = MAX(*last, reading->time);
}

static void sample(struct reading *reading, const struct judged_name *name, double value)
{
    struct triggers *triggers = &reading->judge->triggers;
    triggers_judge_level(triggers, triggers_narrow(triggers, name->counters, &reading->task), name->text,
                         &reading->task, reading->time, value);
}

// The writer gives every text as an id, so each operand is one number.
static void read_operands(struct pb_reader *events, uint64_t *operands, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pb_next_varint(events, &operands[i]);
}

static void read_other(struct reading *reading, struct pb_reader *events)
{
    static const uint8_t counts[] = {
        [TYPE(INSTANT)] = 2,       [TYPE(ASYNC_BEGIN)] = 3, [TYPE(ASYNC_END)] = 3, [TYPE(COUNTER)] = 2,
        [TYPE(REAL_COUNTER)] = 2,  [TYPE(FRAME)] = 1,       [TYPE(ARGUMENT)] = 2,  [TYPE(REAL_ARGUMENT)] = 2,
        [TYPE(TEXT_ARGUMENT)] = 2, [TYPE(WRITE)] = 4,
    };
    uint64_t type = 0, operands[4] = { 0 };
    pb_next_varint(events, &type);
    read_operands(events, operands, type < COUNT_OF(counts) ? counts[type] : 0);
    const struct judged_name *name = find_name(reading->judge, &reading->judge->name_of_string, operands[0] >> 1);
    if (!name)
        return;
    if (type == TYPE(ASYNC_BEGIN))
        begin_span(reading, name, operands[2]);
    else if (type == TYPE(ASYNC_END))
        end_span(reading, name, operands[2]);
    else if (type == TYPE(FRAME))
        mark_frame(reading, name);
    else if (type == TYPE(COUNTER))
        sample(reading, name, (double)pb_unzigzag(operands[1]));
    else if (type == TYPE(REAL_COUNTER))
        sample(reading, name, pb_field_double(&(struct pb_field){ .type = PB_FIXED64, .value = operands[1] }));
    else if (type == TYPE(WRITE) && operands[3] != PB__TIMING_BATCH__READING__UNREAD)
        sample(reading, name, (double)pb_unzigzag(operands[2]));
}

static void read_event(struct reading *reading, Pb__TimingBatch__Kind kind, struct pb_reader *events)
{
    struct timing_judge *judge = reading->judge;
    if (kind == KIND(OTHER)) {
        read_other(reading, events);
    } else if (kind != KIND(END)) {
        uint64_t operands[2] = { 0 };
        read_operands(events, operands, kind == KIND(CALL) ? 1 : 2);
        const struct judged_name *name = kind == KIND(CALL)
                                             ? find_name(judge, &judge->name_of_frame, operands[0])
                                             : find_name(judge, &judge->name_of_string, operands[0] >> 1);
        if (!begin_slice(reading, name, false, 0) && reading->innermost)
            reading->innermost->inside++;
    } else if (reading->innermost && reading->innermost->inside) {
        reading->innermost->inside--;
    } else if (reading->innermost) {
        end_slice(reading, reading->innermost);
    }
}

static void read_batch(struct timing_judge *judge, struct bytes encoded)
{
    enum {
        THREAD = 1,
        START_TIME,
        EVENT_NUMBER,
        EVENTS,
        FIELDS
    };
    struct pb_field fields[FIELDS] = { 0 };
    const uint64_t *thread =
        pb_gather(encoded, fields, FIELDS) ? map_find(&judge->thread_of_id, fields[THREAD].value) : NULL;
    if (!thread)
        return;
    struct reading reading = { judge, &judge->threads.items[*thread], .time = fields[START_TIME].value };
    reading.task = task_of(reading.thread);
    uint64_t number = fields[EVENT_NUMBER].value;
    find_innermost(&reading);
    // After a loss nobody knows whether they have ended.
    if (reading.innermost && reading.innermost->next_event != number)
        while (reading.innermost)
            forget_slice(&reading, reading.innermost);
    struct pb_reader events = pb_read(fields[EVENTS].bytes);
    for (uint64_t head; pb_next_varint(&events, &head); number++) {
        reading.time += head >> 2;
        read_event(&reading, (Pb__TimingBatch__Kind)(head & 3), &events);
    }
    if (reading.innermost)
        reading.innermost->next_event = number;
}

struct sonde_error *timing_judge_read(struct timing_judge *judge, struct bytes record)
{
    enum {
        FIELD_DEFINITIONS = 1
    };
    if (judge->has_gap || judge->last_marks.count > MOST_SERIES)
        map_clear(&judge->last_marks);
    struct pb_reader reader = pb_read(record);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if (field.number == FIELD_DEFINITIONS)
            TRY(define(judge, field.bytes));
        else
            read_batch(judge, field.bytes);
    }
    return NULL;
}

// A thread that has exited inside a section is not stuck in it. In a container, only its process can be looked for.
static bool is_alive(const struct sonde_host *host, const struct open_slice *slice)
{
    AUTO_FD proc_fd = plugin_open_dir(host, "/proc");
    char path[64];
    SCOPED(buf) status = { 0 };
    struct bytes ids;
    snprintf(path, sizeof path, "%d/status", slice->thread.pid);
    bool is_nested = proc_read(proc_fd, path, &status) && proc_value(buf_bytes(&status), "NSpid", &ids) &&
                     memchr(ids.data, '\t', ids.size);
    bool by_thread = !slice->is_async && !is_nested;
    snprintf(path, sizeof path, "%d/task/%d/stat", slice->thread.pid,
             by_thread ? slice->thread.tid : slice->thread.pid);
    struct proc_stat stat;
    return proc_stat_read(proc_fd, path, &stat) && (stat.state != 'Z' || (!by_thread && stat.threads > 1));
}

static bool is_overdue(struct triggers *triggers, const struct open_slice *slice, uint64_t now)
{
    for (size_t i = 0; i < triggers->all.count; i++)
        if (slice->name.durations >> i & 1 &&
            rule_is_overdue(&triggers->all.items[i].rule, (double)(now - slice->begin)))
            return true;
    return false;
}

void timing_judge_review(struct timing_judge *judge, uint64_t now)
{
    size_t kept = 0;
    VEC_EACH(end, &judge->early)
        if (end->time >= now)
            judge->early.items[kept++] = *end;
    judge->early.count = kept;
    for (size_t i = judge->open.count; i-- > 0;) {
        struct open_slice *slice = &judge->open.items[i];
        if (now <= slice->begin)
            continue;
        struct trigger_task task = task_of(&slice->thread);
        if (is_overdue(&judge->triggers, slice, now) && !is_alive(judge->triggers.host, slice))
            vec_remove(&judge->open, i);
        else
            slice->name.durations &= ~triggers_judge_time(&judge->triggers, slice->name.durations, slice->name.text,
                                                          &task, slice->begin, now, true);
    }
}
