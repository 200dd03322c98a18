// watch-plugin: records each write to a variable with one of the CPU's watchpoints.
#include <errno.h>
#include <inttypes.h>
#include <linux/hw_breakpoint.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "plugins/builtin.h"
#include "plugins/probe/observer.h"
#include "plugins/probe/stored_value.h"
#include "plugins/support/bridge.h"

#define READING(name) PB__TIMING_BATCH__READING__##name

enum {
    MAX_WATCHPOINTS = 16, // No CPU has more.
    MAX_PENDING = 4096,
    MAX_WRITERS = 4096,
    MAX_VARIABLES = 4096,
};

// A watch in one process, and in those that it forks.
struct variable {
    const char *name;
    uint64_t address;
    uint32_t size;
};

// It waits for the end of the round, when it is known whether another has followed.
struct write {
    struct lane *lane;
    uint64_t time, value;
    uint32_t variable, frame;
    Pb__TimingBatch__Reading reading;
};

struct watcher {
    struct observer observer;
    Pb__WatchConfig *config;
    VEC(struct variable) variables;
    VEC(struct write) pending;
    VEC(struct store) writers; // Their code only.
    struct map writer_by_place;
};

static bool is_x86(void)
{
    static const enum stack_arch native = STACK_ARCH_NATIVE;
    return native == STACK_ARCH_X86_64;
}

static struct perf_event_attr watchpoint(struct perf_event_attr attr, uint64_t address, uint32_t size)
{
    attr.type = PERF_TYPE_BREAKPOINT;
    attr.config = 0;
    attr.bp_type = HW_BREAKPOINT_W;
    attr.bp_addr = address;
    attr.bp_len = size;
    attr.sample_period = 1;
    return attr;
}

// Asks the kernel, by taking as many as it gives on this thread.
static struct sonde_error *count_watchpoints(size_t *ret)
{
    static uint32_t unused;
    struct perf_event_attr attr = watchpoint(perf_event_dummy(), (uintptr_t)&unused, sizeof unused);
    int fds[MAX_WATCHPOINTS];
    size_t count = 0;
    while (count < MAX_WATCHPOINTS && (fds[count] = perf_event_open(&attr, 0, -1, 0)) >= 0)
        count++;
    *ret = count;
    if (!count && (errno == EACCES || errno == EPERM || errno == ENOSYS))
        return perf_event_refusal("set a watchpoint", 2);
    if (!count)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "this CPU has no free watchpoint, or the kernel lacks CONFIG_HAVE_HW_BREAKPOINT");
    while (count)
        close(fds[--count]);
    return NULL;
}

static bool read_variable(struct watcher *watcher, struct write *write)
{
    const struct variable *variable = &watcher->variables.items[write->variable];
    struct perf_tasks *tasks = &watcher->observer.collector.tasks;
    struct process *process = perf_tasks_find_process(tasks, write->lane->thread.pid);
    if (!process)
        return false;
    AUTO_FD folder = process_visit(process);
    AUTO_FD memory = folder < 0 ? -1 : openat(folder, "mem", O_RDONLY | O_CLOEXEC);
    // The right to memory is checked anew each time, and after opening: the descriptor does not follow an exec.
    process->checked_at = 0;
    return perf_tasks_admit(tasks, process, write->time) && memory >= 0 &&
           pread(memory, &write->value, variable->size, (off_t)variable->address) == (ssize_t)variable->size;
}

static int64_t sign_extend(uint64_t value, uint32_t size)
{
    uint64_t sign = UINT64_C(1) << (8 * size - 1);
    return (int64_t)((value ^ sign) - sign);
}

// Memory shows only what a variable's last write has left.
static struct sonde_error *end_round(struct observer *observer)
{
    struct watcher *watcher = CONTAINER_OF(observer, struct watcher, observer);
    SCOPED(map) written = { 0 };
    for (size_t i = watcher->pending.count; i-- > 0;) {
        struct write *write = &watcher->pending.items[i];
        uint64_t *later = map_slot(&written, (uint64_t)write->lane->thread.pid << 32 | write->variable);
        if (!later)
            return sonde_error_no_memory();
        if (!(*later)++ && write->reading == READING(UNREAD) && read_variable(watcher, write))
            write->reading = READING(LATER);
    }
    VEC_EACH(write, &watcher->pending) {
        const struct variable *variable = &watcher->variables.items[write->variable];
        timing_writer_select(&observer->writer, &write->lane->thread);
        timing_put_write(&observer->writer, write->time, variable->name, write->frame,
                         sign_extend(write->value, variable->size), write->reading);
    }
    watcher->pending.count = 0;
    return timing_writer_is_full(&observer->writer) ? timing_writer_flush(&observer->writer) : NULL;
}

// The code before `address`. It comes from the file, since the process may be gone by now.
static const struct store *find_writer(struct watcher *watcher, struct process *process, uint64_t address)
{
    const struct mapping *mapping = address_space_find(&process->space, address - STORE_MAX_LENGTH);
    if (!mapping)
        return NULL;
    uint64_t key = hash_mix(process->space.version) ^ address, *known = map_find(&watcher->writer_by_place, key);
    if (known)
        return &watcher->writers.items[*known];
    if (watcher->writers.count == MAX_WRITERS) {
        watcher->writers.count = 0;
        map_clear(&watcher->writer_by_place);
    }
    struct store store = { .next_address = address };
    AUTO_FD fd = module_open(mapping->module, process, mapping);
    off_t offset = (off_t)(address - STORE_MAX_LENGTH - mapping->start + mapping->offset);
    if (fd < 0 || pread(fd, store.code, sizeof store.code, offset) != sizeof store.code)
        memset(store.code, 0, sizeof store.code);
    if (!vec_push(&watcher->writers, store) || !map_put(&watcher->writer_by_place, key, watcher->writers.count - 1))
        return NULL;
    return &watcher->writers.items[watcher->writers.count - 1];
}

static bool find_exact_value(struct watcher *watcher, const struct hit *hit, uint64_t *ret)
{
    const struct store *writer =
        hit->sample.abi == PERF_SAMPLE_REGS_ABI_64 ? find_writer(watcher, hit->process, hit->sample.ip) : NULL;
    if (!writer)
        return false;
    struct store store = *writer;
    store.registers = hit->sample.registers;
    store.address = watcher->variables.items[hit->event].address;
    store.size = watcher->variables.items[hit->event].size;
    return stored_value(&store, ret);
}

static struct sonde_error *take_hit(struct observer *observer, const struct hit *hit)
{
    struct watcher *watcher = CONTAINER_OF(observer, struct watcher, observer);
    bool traps_after = is_x86();
    uint64_t value;
    bool is_exact = traps_after && find_exact_value(watcher, hit, &value);
    struct write write = { hit->lane,
                           hit->time,
                           is_exact ? value : 0,
                           hit->event,
                           observer_frame(observer, hit->process, hit->sample.ip - traps_after, NULL),
                           is_exact ? READING(EXACT) : READING(UNREAD) };
    if (!vec_push(&watcher->pending, write))
        return sonde_error_no_memory();
    return watcher->pending.count == MAX_PENDING ? end_round(observer) : NULL;
}

static struct sonde_error *locate(const Pb__WatchConfig__Watch *watch, const struct match *match, struct variable *ret)
{
    const struct elf_definition *symbol = match->definition;
    uint64_t size = watch->size ? watch->size : symbol ? symbol->size : 4;
    *ret = (struct variable){ watch->name, watch->offset + (symbol ? symbol->address + match->binary->bias : 0),
                              (uint32_t)size };
    if (symbol && symbol->type == STT_TLS)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is thread-local; watch one thread's by its address",
                                  watch->name);
    if (size != 1 && size != 2 && size != 4 && size != 8)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "%s has %" PRIu64
                                  " bytes, and a watchpoint covers 1, 2, 4 or 8; choose a part, as in "
                                  "SYMBOL+16/4",
                                  watch->name, size);
    if (ret->address % size)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not aligned to its %" PRIu64 " bytes; watch fewer",
                                  watch->name, size);
    return NULL;
}

// Threads and processes that these start inherit it.
static struct sonde_error *set_on_threads(struct watcher *watcher, const struct sonde_target *target, uint32_t index)
{
    const struct variable *variable = &watcher->variables.items[index];
    struct perf_event_attr attr = watchpoint(watcher->observer.attr, variable->address, variable->size);
    attr.inherit = attr.remove_on_exec = true;
    attr.wakeup_events = 1;
    SCOPED(pid_vec) tids = { 0 };
    if (!proc_list_ids(target->proc_fd, "task", &tids))
        return NULL;
    VEC_EACH(tid, &tids) {
        bool is_set = observer_open(&watcher->observer, &attr, index, *tid);
        if (!is_set && errno == EINVAL && attr.remove_on_exec) { // It is new in Linux 5.13.
            attr.remove_on_exec = false;
            is_set = observer_open(&watcher->observer, &attr, index, *tid);
        }
        if (!is_set && errno == ENOSPC)
            return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                      "no watchpoint is left for %s: a debugger or another session has the rest",
                                      variable->name);
        if (!is_set && errno != ESRCH)
            return sonde_error_wrap(perf_event_refusal("set a watchpoint", 2), "%s", variable->name);
    }
    return NULL;
}

static struct sonde_error *place(struct search *search, struct match *match)
{
    struct watcher *watcher = CONTAINER_OF(search, struct watcher, observer.search);
    struct observer *observer = &watcher->observer;
    if (match->definition && match->definition->type != STT_OBJECT && match->definition->type != STT_TLS)
        return NULL;
    if (watcher->variables.count == MAX_VARIABLES)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "a session sets at most %d watches", MAX_VARIABLES);
    struct variable variable;
    TRY(locate(watcher->config->watches[match->request], match, &variable));
    struct write first = { observer_lane(observer, match->target->pid, match->target->pid), clock_boottime(),
                           .variable = (uint32_t)watcher->variables.count, .reading = READING(INITIAL) };
    if (!first.lane || !vec_push(&watcher->variables, variable) ||
        (read_variable(watcher, &first) && !vec_push(&watcher->pending, first)))
        return sonde_error_no_memory();
    match->is_taken = true;
    return set_on_threads(watcher, match->target, first.variable);
}

static void watcher_destroy(struct watcher *watcher)
{
    if (!watcher)
        return;
    observer_deinit(&watcher->observer);
    vec_deinit(&watcher->variables);
    vec_deinit(&watcher->pending);
    vec_deinit(&watcher->writers);
    map_deinit(&watcher->writer_by_place);
    message_destroy(watcher->config);
    free(watcher);
}
DEFINE_AUTO(watcher)

static struct sonde_error *watcher_create(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    AUTO(watcher) watcher = calloc(1, sizeof *watcher);
    if (!watcher)
        return sonde_error_no_memory();
    TRY(plugin_unpack_config(&pb__watch_config__descriptor, data, size, &watcher->config));
    const Pb__WatchConfig *config = watcher->config;
    struct observer *observer = &watcher->observer;
    size_t available;
    TRY(count_watchpoints(&available));
    if (!config->n_watches)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name a variable to watch");
    if (config->n_watches > available)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "%zu watches were asked for, and this CPU has %zu watchpoints; watch fewer at a time",
                                  config->n_watches, available);
    observer->search =
        (struct search){ "variable", true, .known = config->known, .known_count = config->n_known, .place = place };
    for (size_t i = 0; i < config->n_watches; i++) {
        if (!*config->watches[i]->name)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "each watch needs a name");
        observer->search.requests[observer->search.count++] = config->watches[i]->symbol;
    }
    observer->take_hit = take_hit;
    observer->end_round = end_round;
    TRY(observer_init(observer, host));
    TRY(triggers_init(&observer->writer.judge.triggers, host, TRIGGER_ON(RULE_COUNTER)));
    observer->attr.sample_regs_user = is_x86() ? STORE_REGISTER_MASK : 1;
    *state = TAKE(watcher);
    return NULL;
}

static int watch_prepare(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    return plugin_status(host, watcher_create(host, data, size, state));
}

static int watch_probe(const struct sonde_host *host)
{
    size_t available;
    struct sonde_error *err = count_watchpoints(&available);
    if (!err)
        host->note(host, "this CPU watches at most %zu variables at a time", available);
    return plugin_status(host, err);
}

static void watch_stop(void *state)
{
    watcher_destroy(state);
}

const struct sonde_plugin watch_plugin = {
    PLUGIN_BUILTIN("watch-plugin"), .summary = "Each write to a variable, through hardware watchpoints",
    .probe = watch_probe,           .prepare = watch_prepare,
    .start = observer_start,        .run = observer_run,
    .flush = observer_flush,        .stop = watch_stop,
};
