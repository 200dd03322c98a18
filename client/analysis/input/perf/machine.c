#include "client/analysis/input/perf/machine.h"

#include <sys/mman.h>

#include "client/analysis/input/perf/callchain.h"
#include "client/analysis/module.h"
#include "client/analysis/track/tasks.h"
#include "common/units.h"

// These are newer than some systems' headers.
enum {
    MISC_MMAP_BUILD_ID = 1 << 14,
    MISC_LOST_BY_FILTER = 1 << 15,
};

struct task {
    string_id name;
    int64_t born;               // 0 if it was there from the start.
    struct address_space space; // Of a main thread.
};

struct perf_machine {
    struct trace *trace;
    struct perf_header *header;
    struct source *source;
    struct sorter_sink *sink;
    struct callchains *callchains;
    VEC(struct task) tasks;
    struct map task_of_tid;
    struct map counter_values; // By id.
    uint64_t lost, lost_samples, throttles;
};

// A sample in the trace's sorter, where it waits for other sources' events.
struct waiting_sample {
    struct sample sample;
    int32_t pid, tid;
    string_id name, process_name;
    int64_t process_born;
    struct probe_hit hit;
};

static void add_sample(void *context, int64_t ts, struct bytes event)
{
    struct samples *samples = context;
    struct trace *trace = samples->trace;
    struct waiting_sample waiting;
    memcpy(&waiting, event.data, sizeof waiting);
    row_id ipid = tasks_process_started(trace, waiting.pid, waiting.process_born);
    waiting.sample.itid = tasks_thread(trace, waiting.tid, waiting.pid);
    tasks_name_thread(trace, waiting.sample.itid, waiting.name);
    if (waiting.pid != waiting.tid && !tasks_thread_is_named(trace, tasks_find_thread(trace, waiting.pid)))
        tasks_name_thread(trace, tasks_main_thread(trace, ipid), waiting.process_name);
    samples_add(samples, &waiting.sample);
    if (waiting.hit.present)
        heap_probes_add(trace, &waiting.hit, ts, waiting.sample.itid, waiting.sample.stack);
}

static void perf_data_init(void *state, struct trace *trace)
{
    *(struct sorter_sink *)state = (struct sorter_sink){ add_sample, samples_of(trace) };
}

// The sink outlives the import of a file, so it is a module's state.
const struct module perf_data_module = { sizeof(struct sorter_sink), perf_data_init };

struct perf_machine *perf_machine_create(struct perf_header *header)
{
    struct trace *trace = header->trace;
    AUTO(perf_machine) machine = malloc(sizeof *machine);
    if (!machine)
        return NULL;
    *machine = (struct perf_machine){ trace, header, health_source(trace, bytes_of_string("perf.data")),
                                      trace_module(trace, &perf_data_module), callchains_create(header) };
    if (!machine->source || !machine->callchains ||
        !vec_push(&machine->tasks, (struct task){ trace_intern_string(trace, "swapper") }))
        return NULL;
    machine->source->decoded = true;
    return TAKE(machine);
}

void perf_machine_destroy(struct perf_machine *machine)
{
    if (!machine)
        return;
    VEC_EACH(task, &machine->tasks)
        address_space_deinit(&task->space);
    vec_deinit(&machine->tasks);
    map_deinit(&machine->task_of_tid);
    map_deinit(&machine->counter_values);
    callchains_destroy(machine->callchains);
    free(machine);
}

// Finds or adds it, which may move the others. Task 0 is the idle one, and also stands in when memory runs out.
static struct task *task_of(struct perf_machine *machine, uint32_t tid)
{
    uint64_t *index = tid ? map_slot(&machine->task_of_tid, tid) : NULL;
    if (index && !*index && vec_add(&machine->tasks))
        *index = machine->tasks.count - 1;
    machine->trace->failed |= tid && !(index && *index);
    return &machine->tasks.items[index ? *index : 0];
}

static int64_t timeline_of(const struct perf_machine *machine, uint64_t time)
{
    const struct perf_event_attr *attr = &machine->header->events.items[0].attr;
    return trace_time(machine->trace, attr->use_clockid ? attr->clockid : CLOCK_BOOTTIME, time);
}

static bool replay_fork(struct perf_machine *machine, uint16_t misc, uint64_t time, struct cursor body)
{
    uint32_t pid = take_u32(&body), parent_pid = take_u32(&body), tid = take_u32(&body), parent_tid = take_u32(&body);
    if (body.failed || tid == parent_tid)
        return !body.failed;
    // perf also describes the tasks that it finds at its start in this way.
    bool is_real = !(misc & PERF_RECORD_MISC_FORK_EXEC);
    string_id name = task_of(machine, parent_tid)->name;
    struct address_space inherited = { 0 };
    if (is_real && pid == tid)
        machine->trace->failed |= !address_space_copy(&inherited, &task_of(machine, parent_pid)->space);
    struct task *child = task_of(machine, tid);
    address_space_deinit(&child->space);
    *child = (struct task){ name, is_real ? timeline_of(machine, time) : 0, inherited };
    return true;
}

static bool replay_comm(struct perf_machine *machine, uint16_t misc, struct cursor body)
{
    uint32_t pid = take_u32(&body), tid = take_u32(&body);
    if (body.failed)
        return false;
    task_of(machine, tid)->name = trace_intern(machine->trace, padded_text(body));
    if (misc & PERF_RECORD_MISC_COMM_EXEC)
        address_space_deinit(&task_of(machine, pid)->space);
    return true;
}

// False if the mapping holds no code.
static bool take_identity(struct trace *trace, struct perf_event_header head, struct cursor *body,
                          struct binary_identity *identity)
{
    if (head.type == PERF_RECORD_MMAP)
        return !(head.misc & PERF_RECORD_MISC_MMAP_DATA);
    struct cursor file = cursor_take(body, 3 * sizeof(uint64_t));
    if (head.misc & MISC_MMAP_BUILD_ID) {
        uint8_t size = (uint8_t)take_u32(&file);
        identity->build_id = stacks_intern_build_id(trace, cursor_rest(cursor_take(&file, size)));
    } else {
        take_u64(&file); // The device.
        identity->inode = take_u64(&file);
        identity->generation = take_u64(&file);
    }
    uint32_t protection = (uint32_t)take_u64(body);
    return !protection || protection & PROT_EXEC;
}

static bool replay_mmap(struct perf_machine *machine, struct perf_event_header head, struct cursor body)
{
    struct binary_identity identity = { .pid = (uint32_t)take_u64(&body) };
    struct mapping mapping = { .start = take_u64(&body) };
    uint64_t size = take_u64(&body);
    mapping.end = mapping.start + MIN(size, UINT64_MAX - mapping.start);
    mapping.offset = take_u64(&body);
    bool is_code = take_identity(machine->trace, head, &body, &identity);
    if (body.failed)
        return false;
    if ((head.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL)
        callchains_map_kernel(machine->callchains, mapping, padded_text(body), identity);
    else if (is_code)
        callchains_map(machine->callchains, &task_of(machine, identity.pid)->space, mapping, padded_text(body),
                       identity);
    return true;
}

static void push(struct perf_machine *machine, struct waiting_sample *waiting, const struct perf_event *event,
                 uint64_t weight)
{
    if (event->row == NO_ROW)
        perf_header_publish_events(machine->header);
    waiting->sample.event = event->row;
    waiting->sample.weight = (int64_t)MIN(weight, TIME_LIMIT);
    machine->source->events++;
    sorter_push(&machine->trace->sorter, machine->sink, waiting->sample.ts, waiting, sizeof *waiting);
}

// A group's leader samples for all its members: each has a sample of what it has counted since the last one.
static void push_counters(struct perf_machine *machine, struct waiting_sample *waiting, struct perf_sample *sample)
{
    while (cursor_left(&sample->counters)) {
        struct cursor counter = cursor_take(&sample->counters, sample->counter_size);
        uint64_t value = take_u64(&counter);
        cursor_take(&counter, sample->counter_id_offset - sizeof value);
        uint64_t id = take_u64(&counter), *before = map_slot(&machine->counter_values, id);
        const uint64_t *event = map_find(&machine->header->event_of_id, id);
        machine->trace->failed |= !before;
        if (before && event && value > *before)
            push(machine, waiting, &machine->header->events.items[*event], value - *before);
        if (before)
            *before = value;
    }
}

static bool replay_sample(struct perf_machine *machine, uint16_t misc, struct cursor body)
{
    const struct perf_event *event = perf_header_event_of(machine->header, PERF_RECORD_SAMPLE, body);
    struct perf_sample sample;
    if (!event || !perf_sample_parse(&event->attr, body, &sample))
        return false;
    struct waiting_sample waiting = {
        .sample = { .ts = timeline_of(machine, sample.time),
                    .raw_time = sample.time,
                    .cpu = event->attr.sample_type & PERF_SAMPLE_CPU ? sample.cpu : NO_VALUE },
        .pid = (int32_t)sample.pid,
        .tid = (int32_t)sample.tid,
        .name = task_of(machine, sample.tid)->name,
    };
    const struct task *process = task_of(machine, sample.pid);
    waiting.process_name = process->name;
    waiting.process_born = process->born;
    if (event->attr.type == PERF_TYPE_TRACEPOINT)
        waiting.hit = probe_formats_decode(&machine->header->probes, event->attr.config, sample.raw);
    callchains_resolve(machine->callchains, &process->space, &event->attr, misc, &sample, &waiting.sample);
    if (cursor_left(&sample.counters))
        push_counters(machine, &waiting, &sample);
    else
        push(machine, &waiting, event, sample.period);
    return true;
}

static bool replay_lost(struct perf_machine *machine, uint64_t time, struct cursor body)
{
    take_u64(&body); // The event's id.
    uint32_t count = (uint32_t)take_u64(&body);
    int64_t ts = timeline_of(machine, time);
    machine->lost += count;
    if (count)
        health_loss(machine->trace, machine->source, ts, ts, NO_VALUE, count, "perf's ring was full");
    return !body.failed;
}

bool perf_machine_replay(struct perf_machine *machine, struct perf_event_header head, uint64_t time, struct cursor body)
{
    machine->source->records++;
    machine->source->bytes += head.size;
    switch (head.type) {
    case PERF_RECORD_SAMPLE:
        return replay_sample(machine, head.misc, body);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return replay_mmap(machine, head, body);
    case PERF_RECORD_COMM:
        return replay_comm(machine, head.misc, body);
    case PERF_RECORD_FORK:
        return replay_fork(machine, head.misc, time, body);
    case PERF_RECORD_LOST:
        return replay_lost(machine, time, body);
    case PERF_RECORD_LOST_SAMPLES:
        machine->lost_samples += head.misc & MISC_LOST_BY_FILTER ? 0 : (uint32_t)take_u64(&body);
        return !body.failed;
    case PERF_RECORD_THROTTLE:
        machine->throttles++;
        return true;
    default:
        return true;
    }
}

void perf_machine_finish(struct perf_machine *machine)
{
    perf_header_publish_events(machine->header);
    // perf ends with the total of what was lost, most of which the kernel has reported on the way.
    if (machine->lost_samples > machine->lost)
        health_loss(machine->trace, machine->source, NO_VALUE, NO_VALUE, NO_VALUE,
                    (int64_t)(machine->lost_samples - machine->lost), "the kernel dropped samples");
    if (machine->throttles)
        health_note(machine->trace, "loss", "the kernel throttled sampling %s times; record at a lower frequency",
                    units_count(machine->throttles).text);
}
