#include "plugins/perf/taps.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/units.h"
#include "plugins/support/cpu_list.h"

#define SMALLEST_RING (128 * KIB)
#define USUAL_RING (512 * KIB)
#define LARGEST_RING (32 * MIB)
#define ALL_RINGS (128 * MIB)

enum {
    RING_FILLS_PER_SECOND = 5, // A ring outlasts that part of a second without its reader.
    GUESSED_RATE = 4000,       // For events whose rate is not known.
    RECORD_OVERHEAD = 512,
};

// What read() gives, by the read_format of our events.
struct reading {
    uint64_t count, time_enabled, time_running, lost;
};

static struct reading read_outlet(const struct tap_outlet *outlet)
{
    struct reading reading = { 0 };
    return read(outlet->fd, &reading, sizeof reading) > 0 ? reading : (struct reading){ 0 };
}

static void add_to_tally(struct tally *tally, const struct tap *tap)
{
    // A thread's event is enabled on every CPU while the thread runs on any, and is running on that one.
    uint64_t enabled[COUNT_OF(tally->enabled)] = { 0 };
    VEC_EACH(outlet, &tap->outlets) {
        struct reading reading = read_outlet(outlet);
        tally->lost += reading.lost;
        if (outlet->event < COUNT_OF(enabled)) {
            enabled[outlet->event] = MAX(enabled[outlet->event], reading.time_enabled);
            tally->running[outlet->event] += reading.time_running;
        }
    }
    for (size_t i = 0; i < COUNT_OF(enabled); i++)
        tally->enabled[i] += enabled[i];
}

static void close_tap(struct taps *taps, struct tap *tap)
{
    add_to_tally(&taps->of_closed, tap);
    VEC_EACH(outlet, &tap->outlets) {
        map_remove(&taps->by_id, outlet->id);
        close(outlet->fd);
    }
    vec_deinit(&tap->outlets);
}

static void close_rings(struct taps *taps)
{
    VEC_EACH(slot, &taps->cpus) {
        perf_ring_unmap(&slot->ring);
        close_fd(&slot->ring_fd);
    }
}

void taps_deinit(struct taps *taps)
{
    VEC_EACH(tap, &taps->of_threads)
        close_tap(taps, tap);
    VEC_EACH(slot, &taps->cpus)
        close_tap(taps, &slot->tap);
    close_rings(taps);
    vec_deinit(&taps->of_threads);
    vec_deinit(&taps->cpus);
    map_deinit(&taps->by_id);
}

// Offline CPUs too: a thread's events work on them as soon as they are back.
static struct sonde_error *list_cpus(struct taps *taps)
{
    const Pb__PerfConfig *config = taps->settings->config;
    SCOPED(cpu_list) present = { 0 };
    if (!cpu_list_read(AT_FDCWD, "/sys/devices/system/cpu/present", &present)) {
        for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) {
            if (!vec_push(&present, (uint32_t)cpu))
                return sonde_error_no_memory();
        }
    }
    for (size_t i = 0; i < config->n_cpus; i++) {
        if (!cpu_list_has(&present, config->cpus[i]))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "this device has no CPU %u", config->cpus[i]);
    }
    const struct cpu_list wanted = { config->cpus, config->n_cpus };
    VEC_EACH(cpu, &present) {
        struct cpu_slot slot = { .cpu = *cpu,
                                 .is_sampled = !wanted.count || cpu_list_has(&wanted, *cpu),
                                 .ring_fd = -1 };
        slot.core_type = perf_event_core_type("", *cpu);
        if (!vec_push(&taps->cpus, slot))
            return sonde_error_no_memory();
    }
    return NULL;
}

static size_t wanted_ring_size(const struct taps *taps)
{
    const struct perf_settings *settings = taps->settings;
    uint64_t bytes_per_second = 0;
    for (const struct perf_event *event = settings->events; event < settings->events + settings->event_count; event++) {
        uint64_t rate = perf_settings_expected_rate(event);
        bytes_per_second += (rate ? rate : GUESSED_RATE) * (event->attr.sample_stack_user + RECORD_OVERHEAD);
    }
    uint64_t wanted = (uint64_t)settings->config->ring_pages * (uint64_t)getpagesize();
    if (!wanted)
        wanted = MAX(bytes_per_second / RING_FILLS_PER_SECOND, USUAL_RING);
    size_t size = SMALLEST_RING;
    while (size < wanted && size < LARGEST_RING && 2 * size <= ALL_RINGS / taps->cpus.count)
        size *= 2;
    return size;
}

// A ring belongs to an idle event on this thread, so it outlives every tap.
static struct sonde_error *open_rings(struct taps *taps, size_t size, bool *fits)
{
    struct perf_event_attr attr = perf_event_dummy();
    attr.disabled = attr.watermark = true;
    attr.wakeup_watermark = (uint32_t)(size / 4);
    VEC_EACH(slot, &taps->cpus) {
        if ((slot->ring_fd = perf_event_open(&attr, 0, (int)slot->cpu, 0)) < 0)
            return perf_event_refusal("open a perf event for a ring", 2);
        if (!(*fits = perf_ring_map(&slot->ring, slot->ring_fd, size)))
            return errno == EPERM || errno == ENOMEM ? NULL : sonde_error_errno("map the ring of CPU %u", slot->cpu);
    }
    return NULL;
}

struct sonde_error *taps_init(struct taps *taps, const struct sonde_host *host, const struct perf_settings *settings)
{
    static const char remedy[] = "raise `ulimit -l` or kernel.perf_event_mlock_kb";
    *taps = (struct taps){ .settings = settings };
    TRY(list_cpus(taps));
    if (!taps->cpus.count)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "/sys/devices/system/cpu lists no CPU");
    size_t wanted = wanted_ring_size(taps);
    for (size_t size = wanted; size >= SMALLEST_RING; size /= 2) {
        bool fits = false;
        TRY(open_rings(taps, size, &fits));
        if (fits && size < wanted)
            host->note(host,
                       "the locked-memory limit leaves each CPU a ring of %s in place of %s; if samples are lost, %s",
                       units_size(size).text, units_size(wanted).text, remedy);
        if (fits)
            return NULL;
        close_rings(taps);
    }
    return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "this user may lock no memory for another perf ring; %s",
                              remedy);
}

// False, with errno, on failure.
static bool open_outlet(struct taps *taps, struct tap *tap, struct perf_event_attr attr, uint32_t event,
                        const struct cpu_slot *slot, int32_t tid)
{
    // It must not count before it has a ring and an id.
    attr.disabled = true;
    AUTO_FD fd = perf_event_open(&attr, tid, (int)slot->cpu, slot->core_type);
    // The kernel lowers its highest rate by itself when sampling takes too long, and then refuses the old one.
    if (fd < 0 && errno == EINVAL && attr.freq) {
        attr.sample_freq = MIN(attr.sample_freq, (uint64_t)perf_event_sysctl("max_sample_rate", INT64_MAX));
        fd = perf_event_open(&attr, tid, (int)slot->cpu, slot->core_type);
    }
    uint64_t id;
    if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, slot->ring_fd) != 0 || ioctl(fd, PERF_EVENT_IOC_ID, &id) != 0)
        return false;
    errno = ENOMEM;
    return vec_reserve(&tap->outlets, 1) && map_put(&taps->by_id, id, (uint64_t)tap->serial << 32 | event) &&
           vec_push(&tap->outlets, (struct tap_outlet){ take_fd(&fd), id, event });
}

// The first event also reports what stacks are made sense of with: mappings, names, forks and exits.
static bool open_on_cpu(struct taps *taps, struct tap *tap, const struct cpu_slot *slot, int32_t tid, bool at_exec)
{
    const struct perf_settings *settings = taps->settings;
    for (uint32_t i = 0; i < (slot->is_sampled ? settings->event_count : 1); i++) {
        struct perf_event_attr attr = slot->is_sampled ? settings->events[i].attr : perf_event_dummy();
        attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task =
            i == 0 && (tid >= 0 || settings->whole_system);
        attr.context_switch |= !slot->is_sampled && settings->config->off_cpu; // A wait may end on any CPU.
        attr.inherit = tid >= 0 && !settings->config->no_inherit;
        attr.enable_on_exec = at_exec;
        if (!open_outlet(taps, tap, attr, i, slot, tid))
            return false;
    }
    return true;
}

static void control(const struct tap *tap, unsigned long request)
{
    VEC_EACH(outlet, &tap->outlets)
        ioctl(outlet->fd, request, 0);
}

struct sonde_error *taps_open_thread(struct taps *taps, int process_fd, int32_t tid, bool at_exec)
{
    struct tap *tap = vec_add(&taps->of_threads);
    if (!tap)
        return sonde_error_no_memory();
    tap->serial = ++taps->last_serial;
    char text[32];
    snprintf(text, sizeof text, "task/%d", tid);
    int cause = 0;
    VEC_EACH(slot, &taps->cpus) {
        if (!cause && !open_on_cpu(taps, tap, slot, tid, at_exec) && errno != ENODEV)
            cause = errno;
    }
    if (faccessat(process_fd, text, F_OK, 0) != 0)
        cause = ESRCH;
    if (!cause && !at_exec)
        control(tap, PERF_EVENT_IOC_ENABLE);
    if (!cause)
        return NULL;
    close_tap(taps, tap);
    taps->of_threads.count--;
    snprintf(text, sizeof text, "sample thread %d", tid);
    errno = cause;
    return cause == ESRCH ? NULL : perf_event_refusal(text, 2);
}

bool taps_open_other(struct taps *taps, const struct perf_event_attr *attr, uint32_t event, int32_t tid)
{
    struct tap tap = { .serial = ++taps->last_serial };
    int cause = vec_reserve(&taps->of_threads, 1) ? 0 : ENOMEM;
    VEC_EACH(slot, &taps->cpus) {
        if (!cause && !open_outlet(taps, &tap, *attr, event, slot, tid) && errno != ENODEV)
            cause = errno;
    }
    if (cause) {
        close_tap(taps, &tap);
    } else {
        control(&tap, PERF_EVENT_IOC_ENABLE);
        taps->of_threads.items[taps->of_threads.count++] = tap;
    }
    errno = cause;
    return !cause;
}

static bool has_hung_up(const struct tap *tap)
{
    VEC_EACH(outlet, &tap->outlets) {
        struct pollfd polled = { .fd = outlet->fd };
        if (poll(&polled, 1, 0) != 1)
            return false;
    }
    return true;
}

void taps_close_spent(struct taps *taps)
{
    for (size_t i = taps->of_threads.count; i-- > 0;) {
        struct tap *tap = &taps->of_threads.items[i];
        if (!tap->is_spent) {
            tap->is_spent = has_hung_up(tap);
        } else {
            close_tap(taps, tap);
            *tap = taps->of_threads.items[--taps->of_threads.count];
        }
    }
}

struct sonde_error *taps_tend_cpu(struct taps *taps, struct cpu_slot *slot, uint64_t now, uint64_t *gap_start)
{
    *gap_start = 0;
    if (slot->tap.outlets.count) {
        // A CPU that goes offline ends its events for good, however briefly it is gone. Their clock then stands still.
        uint64_t enabled = read_outlet(&slot->tap.outlets.items[0]).time_enabled;
        if (enabled != slot->time_enabled) {
            slot->alive_at = now;
            slot->time_enabled = enabled;
            return NULL;
        }
        close_tap(taps, &slot->tap);
    }
    slot->tap.serial = 1; // No thread is seen by two of these at once.
    if (!open_on_cpu(taps, &slot->tap, slot, -1, false)) {
        struct sonde_error *err = errno == ENODEV ? NULL : perf_event_refusal("sample the whole system", 0);
        close_tap(taps, &slot->tap);
        slot->alive_at = slot->alive_at ? slot->alive_at : now;
        return err;
    }
    control(&slot->tap, PERF_EVENT_IOC_ENABLE);
    *gap_start = slot->alive_at;
    slot->alive_at = now;
    slot->time_enabled = 0;
    return NULL;
}

bool taps_identify(const struct taps *taps, uint64_t id, uint32_t *serial, uint32_t *event)
{
    const uint64_t *found = map_find(&taps->by_id, id);
    if (found) {
        *serial = (uint32_t)(*found >> 32);
        *event = (uint32_t)*found;
    }
    return found;
}

struct tally taps_tally(const struct taps *taps)
{
    struct tally tally = taps->of_closed;
    VEC_EACH(tap, &taps->of_threads)
        add_to_tally(&tally, tap);
    VEC_EACH(slot, &taps->cpus)
        add_to_tally(&tally, &slot->tap);
    return tally;
}

void taps_disable(struct taps *taps)
{
    VEC_EACH(tap, &taps->of_threads)
        control(tap, PERF_EVENT_IOC_DISABLE);
    VEC_EACH(slot, &taps->cpus)
        control(&slot->tap, PERF_EVENT_IOC_DISABLE);
}
