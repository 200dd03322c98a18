// --cpu: samples with call stacks.
#include "client/cli/record/sources.h"
#include "common/units.h"
#include "proto/perf.pb-c.h"

enum {
    CPU,
    FREQUENCY,
    PERIOD,
    EVENT,
    CALL_GRAPH,
    OFF_CPU,
    ALL_PROCESSES,

    MAX_EVENTS = 16,
};

struct cpu {
    uint64_t frequency, period, stack_bytes;
    Pb__PerfConfig__CallGraph call_graph;
    bool off_cpu, whole_system;
    Pb__PerfEventConfig events[MAX_EVENTS]; // They own their names.
    size_t event_count;
};

static void deinit(void *state)
{
    struct cpu *cpu = state;
    for (size_t i = 0; i < cpu->event_count; i++)
        free(cpu->events[i].name);
}

static struct sonde_error *take_event_rate(Pb__PerfEventConfig *event, char *term)
{
    const char *key = strsep(&term, "=");
    uint64_t frequency;
    if (term && strcmp(key, "period") == 0)
        return units_parse_count(strsep(&term, "/"), 1, INT64_MAX, &event->period);
    if (!term || strcmp(key, "freq") != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "an event's own rate is NAME/period=N or NAME/freq=N");
    TRY(units_parse_count(strsep(&term, "/"), 1, UINT32_MAX, &frequency));
    event->frequency = (uint32_t)frequency;
    return NULL;
}

static struct sonde_error *take_events(struct cpu *cpu, const char *list)
{
    for (const char *end; list; list = *end ? end + 1 : NULL) {
        end = strchrnul(list, ',');
        if (cpu->event_count == MAX_EVENTS)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "there can be at most %d events", MAX_EVENTS);
        char *term = strndup(list, (size_t)(end - list));
        if (!term)
            return sonde_error_no_memory();
        Pb__PerfEventConfig *event = &cpu->events[cpu->event_count++];
        pb__perf_event_config__init(event);
        event->name = strsep(&term, "/");
        if (term)
            TRY(take_event_rate(event, term));
    }
    return NULL;
}

static struct sonde_error *take_call_graph(struct cpu *cpu, const char *value)
{
    static const char *const methods[] = { "dwarf", "fp", "lbr", "none" }; // In the order of the schema.
    static const char sized[] = "dwarf,";
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(value, methods[i]) == 0) {
            cpu->call_graph = (Pb__PerfConfig__CallGraph)i;
            return NULL;
        }
    }
    if (strncmp(value, sized, strlen(sized)) != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it takes dwarf, dwarf,SIZE, fp, lbr or none");
    const char *size = value + strlen(sized);
    bool is_bare = !size[strspn(size, "0123456789")]; // As perf has it.
    TRY(is_bare ? units_parse_count(size, 0, UINT32_MAX, &cpu->stack_bytes)
                : units_parse_size(size, &cpu->stack_bytes));
    if (cpu->stack_bytes < 8 || cpu->stack_bytes > 64 * KIB)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the kernel copies from 8B to 64K of a stack");
    cpu->call_graph = PB__PERF_CONFIG__CALL_GRAPH__DWARF;
    return NULL;
}

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct cpu *cpu = state;
    cpu->off_cpu |= option == OFF_CPU;
    cpu->whole_system |= option == ALL_PROCESSES;
    switch (option) {
    case FREQUENCY:
        return units_parse_count(value, 1, UINT32_MAX, &cpu->frequency);
    case PERIOD:
        return units_parse_count(value, 1, INT64_MAX, &cpu->period);
    case EVENT:
        return take_events(cpu, value);
    case CALL_GRAPH:
        return take_call_graph(cpu, value);
    default:
        return NULL;
    }
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    struct cpu *cpu = state;
    if (cpu->frequency && cpu->period)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "give --cpu-hz or --cpu-period, not both");
    Pb__PerfEventConfig *events[MAX_EVENTS];
    for (size_t i = 0; i < cpu->event_count; i++)
        events[i] = &cpu->events[i];
    Pb__PerfConfig config = PB__PERF_CONFIG__INIT;
    config.events = events;
    config.n_events = cpu->event_count;
    config.frequency = (uint32_t)cpu->frequency;
    config.period = cpu->period;
    config.call_graph = cpu->call_graph;
    config.stack_bytes = (uint32_t)cpu->stack_bytes;
    config.off_cpu = cpu->off_cpu;
    config.whole_system = cpu->whole_system;
    return plan_add_plugin(plan, "perf-plugin", 0, &config.base);
}

const struct source_family cpu_family = {
    .help = "* --cpu                 samples with call stacks: of the target, or else of the whole system\n"
            "  --cpu-hz N            how many a second (default: 499), or\n"
            "  --cpu-period N        one in N events\n"
            "  --cpu-event E         what to sample, such as page-faults, LLC-load-misses or sched:sched_wakeup;\n"
            "                        repeats, and E/period=N or E/freq=N has its own rate (default: cycles)\n"
            "  --call-graph METHOD   dwarf (default), dwarf,SIZE (default: 32K), fp, lbr or none\n"
            "  --off-cpu             also the time that threads wait, with the stack that waits\n"
            "  --cpu-system          sample the whole system even with a target\n",
    .options =
        (const struct option[]){
            { "cpu", no_argument, NULL, CPU },
            { "cpu-hz", required_argument, NULL, FREQUENCY },
            { "cpu-period", required_argument, NULL, PERIOD },
            { "cpu-event", required_argument, NULL, EVENT },
            { "call-graph", required_argument, NULL, CALL_GRAPH },
            { "off-cpu", no_argument, NULL, OFF_CPU },
            { "cpu-system", no_argument, NULL, ALL_PROCESSES },
            { 0 },
        },
    .by_default = true,
    .state_size = sizeof(struct cpu),
    .take_option = take_option,
    .add_plugins = add_plugins,
    .deinit = deinit,
};
