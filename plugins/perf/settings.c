#include "plugins/perf/settings.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>

#include "common/clock.h"
#include "proto/message.h"

enum {
    DEFAULT_STACK_BYTES = 32768,
    MAX_STACK_BYTES = 65528,
    DEFAULT_DEPTH = 1024,
    MAX_DEPTH = 8192,
    SHORTEST_CLOCK_PERIOD = 10000, // The kernel's timer goes no faster, whatever it is asked.
    FORMAT_LOST = 1 << 4,          // PERF_FORMAT_LOST, since Linux 6.0.
    RECORD_EVENTS = 1,
};

// What the kernel lets this server do.
struct abilities {
    bool kernel, hardware, counts_lost;
};

// On this thread, or on all of one CPU. Leaves errno.
static bool can_open(struct perf_event_attr attr, bool whole_system)
{
    attr.disabled = true;
    AUTO_FD fd = perf_event_open(&attr, whole_system ? -1 : 0, whole_system ? MAX(sched_getcpu(), 0) : -1, 0);
    return fd >= 0;
}

static struct sonde_error *find_abilities(struct abilities *ret)
{
    struct perf_event_attr attr = perf_event_dummy();
    if (!can_open(attr, false)) {
        bool is_old = errno == EINVAL || errno == E2BIG;
        struct sonde_error *err = perf_event_refusal("open a perf event", 2);
        return is_old ? sonde_error_hint(err, "sampling needs Linux 4.1, for its choice of clock") : err;
    }
    attr.read_format |= FORMAT_LOST;
    ret->counts_lost = can_open(attr, false);
    attr = perf_event_dummy();
    attr.exclude_kernel = attr.exclude_hv = false;
    ret->kernel = can_open(attr, false);
    attr.type = PERF_TYPE_HARDWARE;
    attr.config = PERF_COUNT_HW_CPU_CYCLES;
    attr.sample_period = 1000000;
    attr.exclude_kernel = !ret->kernel;
    ret->hardware = can_open(attr, false);
    return NULL;
}

static struct sonde_error *check_whole_system(const struct sonde_host *host)
{
    if (!host->has_system_grant(host))
        return sonde_error_create(SONDE_PERMISSION_DENIED, "sampling the whole system needs the `system` grant; name a "
                                                           "process or a command, or connect as an admin");
    if (!can_open(perf_event_dummy(), true))
        return sonde_error_hint(perf_event_refusal("sample the whole system", 0), "a process or a command needs less");
    return NULL;
}

static struct sonde_error *check_ranges(const Pb__PerfConfig *config)
{
    const char *fault = NULL;
    if (config->n_events > MAX_EVENTS)
        fault = "there can be at most 16 events";
    else if ((unsigned)config->call_graph > PB__PERF_CONFIG__CALL_GRAPH__NONE)
        fault = "call_graph must be DWARF, FP, LBR or NONE";
    else if (config->stack_bytes > MAX_STACK_BYTES + 8)
        fault = "stack_bytes can be at most 64 KiB, which is all that the kernel copies";
    else if (config->max_depth > MAX_DEPTH)
        fault = "max_depth can be at most 8192";
    else if (config->ring_pages & (config->ring_pages - 1))
        fault = "ring_pages must be a power of two";
    else if (config->call_graph == PB__PERF_CONFIG__CALL_GRAPH__DWARF && STACK_ARCH_NATIVE == STACK_ARCH_UNKNOWN)
        fault = "DWARF call graphs need x86-64 or ARM; use frame pointers";
    return fault ? sonde_error_create(SONDE_INVALID_ARGUMENT, "%s", fault) : NULL;
}

static struct sonde_error *set_rate(const struct perf_settings *settings, const struct sonde_host *host,
                                    const Pb__PerfEventConfig *wanted, struct perf_event *event)
{
    bool is_own = wanted->frequency || wanted->period;
    uint64_t frequency = is_own ? wanted->frequency : settings->config->frequency;
    uint64_t period = is_own ? wanted->period : settings->config->period;
    if (frequency && period)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "give %s a frequency or a period, not both", event->name);
    if (period > INT64_MAX)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the period of %s is too large", event->name);
    if (event->attr.type == PERF_TYPE_TRACEPOINT && !is_own && !period)
        period = 1;
    if (period && period < SHORTEST_CLOCK_PERIOD && perf_event_counts_time(event)) {
        host->note(host, "the period of %s is raised to %d ns, the kernel's shortest", event->name,
                   SHORTEST_CLOCK_PERIOD);
        period = SHORTEST_CLOCK_PERIOD;
    }
    if (!period && !frequency)
        frequency = MIN(EVENT_DEFAULT_FREQUENCY, settings->max_rate);
    if (!period && frequency > settings->max_rate) {
        frequency = settings->max_rate;
        host->note(host, "%s is sampled at %u Hz, which is kernel.perf_event_max_sample_rate", event->name,
                   (unsigned)frequency);
    }
    event->attr.freq = !period;
    event->attr.sample_period = period ? period : frequency;
    return NULL;
}

static void fall_back_to_clock(const struct sonde_host *host, struct perf_event *event)
{
    struct perf_event_attr *attr = &event->attr;
    host->note(host, "this device has no hardware counters, so cpu-clock is sampled in place of %s", event->name);
    snprintf(event->name, sizeof event->name, "cpu-clock%s",
             attr->exclude_user     ? ":k"
             : attr->exclude_kernel ? ":u"
                                    : "");
    attr->type = PERF_TYPE_SOFTWARE;
    attr->config = PERF_COUNT_SW_CPU_CLOCK;
    if (!attr->freq) { // A period of other events means nothing to a clock.
        attr->freq = true;
        attr->sample_freq = EVENT_DEFAULT_FREQUENCY;
    }
}

static bool fires_only_in_kernel(const struct perf_event_attr *attr)
{
    return attr->exclude_user || attr->type == PERF_TYPE_TRACEPOINT ||
           (attr->type == PERF_TYPE_SOFTWARE &&
            (attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES || attr->config == PERF_COUNT_SW_CPU_MIGRATIONS));
}

static bool is_listed(const struct perf_settings *settings, const struct perf_event *event)
{
    for (uint32_t i = 0; i < settings->event_count; i++) {
        if (strcmp(settings->events[i].name, event->name) == 0)
            return true;
    }
    return false;
}

static struct sonde_error *check_event(const struct perf_event *event)
{
    if (can_open(event->attr, false))
        return NULL;
    if (errno == EACCES || errno == EPERM || errno == EMFILE) {
        char what[sizeof event->name + 16];
        snprintf(what, sizeof what, "sample %s", event->name);
        return perf_event_refusal(what, event->attr.exclude_kernel ? 2 : 1);
    }
    if (event->call_graph == PB__PERF_CONFIG__CALL_GRAPH__LBR)
        return sonde_error_create(SONDE_UNIMPLEMENTED,
                                  "this device gives no last branch records (LBR) with %s; they "
                                  "need a hardware event on an Intel CPU. Use the dwarf or fp call graph",
                                  event->name);
    return sonde_error_create(SONDE_UNIMPLEMENTED, "this device cannot sample %s: %s", event->name, strerror(errno));
}

static struct sonde_error *add_event(struct perf_settings *settings, const struct abilities *can,
                                     struct perf_event *event)
{
    const Pb__PerfConfig *config = settings->config;
    struct perf_event_attr *attr = &event->attr;
    if (is_listed(settings, event))
        return NULL;
    bool lacks_branches = event->is_off_cpu && config->call_graph == PB__PERF_CONFIG__CALL_GRAPH__LBR;
    perf_event_choose_fields(event, lacks_branches ? PB__PERF_CONFIG__CALL_GRAPH__DWARF : config->call_graph,
                             config->stack_bytes ? MIN(roundup(config->stack_bytes, 8), MAX_STACK_BYTES)
                                                 : DEFAULT_STACK_BYTES);
    attr->exclude_kernel |= !can->kernel && !fires_only_in_kernel(attr);
    attr->exclude_callchain_kernel = !settings->kernel_frames;
    attr->exclude_idle = perf_event_counts_time(event);
    attr->read_format |= can->counts_lost ? FORMAT_LOST : 0;
    TRY(check_event(event));
    settings->events[settings->event_count++] = *event;
    return NULL;
}

static struct sonde_error *add_events(struct perf_settings *settings, const struct sonde_host *host,
                                      const struct abilities *can)
{
    const Pb__PerfConfig *config = settings->config;
    Pb__PerfEventConfig cycles = PB__PERF_EVENT_CONFIG__INIT;
    cycles.name = "cycles";
    struct perf_event event;
    for (size_t i = 0; i < MAX(config->n_events, 1); i++) {
        const Pb__PerfEventConfig *wanted = config->n_events ? config->events[i] : &cycles;
        TRY(perf_event_parse(host->has_system_grant(host) ? host->root : NULL, wanted->name, &event));
        TRY(set_rate(settings, host, wanted, &event));
        if (perf_event_is_hardware(&event) && !can->hardware) {
            // The default event's period was given for whatever this device has.
            bool keeps_period = !config->n_events && config->period;
            fall_back_to_clock(host, &event);
            if (keeps_period)
                TRY(set_rate(settings, host, wanted, &event));
        }
        TRY(add_event(settings, can, &event));
    }
    if (!config->off_cpu)
        return NULL;
    TRY(perf_event_parse(NULL, "context-switches", &event));
    strcpy(event.name, "off-cpu");
    event.is_off_cpu = true;
    event.attr.context_switch = true;
    event.attr.sample_period = 1;
    return add_event(settings, can, &event);
}

static void note_kernel_limits(const struct sonde_host *host, const struct abilities *can)
{
    if (!can->kernel)
        host->note(host,
                   "time in the kernel is not sampled: that, off-CPU time and tracepoints need root, CAP_PERFMON "
                   "or kernel.perf_event_paranoid=1 (it is %d)",
                   (int)perf_event_sysctl("paranoid", 2));
    else if (!host->has_system_grant(host))
        host->note(host, "the kernel is shown as one frame: its functions need the `system` grant");
}

struct sonde_error *perf_settings_init(struct perf_settings *settings, const struct sonde_host *host,
                                       Pb__PerfConfig *config)
{
    *settings = (struct perf_settings){
        .config = config,
        .max_depth = config->max_depth ? config->max_depth : DEFAULT_DEPTH,
        .max_chain = (uint32_t)perf_event_sysctl("max_stack", PERF_MAX_STACK_DEPTH),
        .max_rate = (uint64_t)perf_event_sysctl("max_sample_rate", 100000),
        .whole_system = config->whole_system || !host->is_targeted(host),
    };
    struct abilities can = { 0 };
    TRY(check_ranges(config));
    TRY(find_abilities(&can));
    if (settings->whole_system)
        TRY(check_whole_system(host));
    settings->kernel_frames = can.kernel && host->has_system_grant(host);
    TRY(add_events(settings, host, &can));
    note_kernel_limits(host, &can);
    return NULL;
}

void perf_settings_deinit(struct perf_settings *settings)
{
    message_destroy(TAKE(settings->config));
}

struct sonde_error *perf_settings_probe(const struct sonde_host *host)
{
    struct abilities can = { 0 };
    TRY(find_abilities(&can));
    struct perf_event branches;
    TRY(perf_event_parse(NULL, "cycles:u", &branches));
    branches.attr.sample_period = 1000000;
    perf_event_choose_fields(&branches, PB__PERF_CONFIG__CALL_GRAPH__LBR, 0);
    if (!can.hardware)
        host->note(host,
                   "no hardware counters, as in most virtual machines: cpu-clock is sampled, and there is no LBR");
    else if (!can_open(branches.attr, false))
        host->note(host, "this CPU keeps no call stack in its last branch records: there is no lbr call graph");
    note_kernel_limits(host, &can);
    AUTO(sonde_error) err = check_whole_system(host);
    if (err)
        host->note(host, "%s", err->message);
    return NULL;
}

uint64_t perf_settings_expected_rate(const struct perf_event *event)
{
    if (event->attr.freq)
        return event->attr.sample_freq;
    return perf_event_counts_time(event) && !event->is_off_cpu ? NS_PER_S / event->attr.sample_period + 1 : 0;
}

void perf_settings_put_events(const struct perf_settings *settings, struct buf *out)
{
    for (uint32_t i = 0; i < settings->event_count; i++) {
        const struct perf_event *event = &settings->events[i];
        Pb__PerfEvent message = PB__PERF_EVENT__INIT;
        message.id = i;
        message.name = (char *)event->name;
        message.type = event->attr.type;
        message.config = event->attr.config;
        message.frequency = event->attr.freq ? (uint32_t)event->attr.sample_freq : 0;
        message.period = event->attr.freq ? 0 : event->attr.sample_period;
        message.nanoseconds = perf_event_counts_time(event);
        message.off_cpu = event->is_off_cpu;
        message.call_graph = event->call_graph;
        message.stack_bytes = event->attr.sample_stack_user;
        message.user_only = event->attr.exclude_kernel;
        message_put(out, RECORD_EVENTS, &message.base);
    }
}
