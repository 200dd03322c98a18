// --heap and its kin: nativehook.
#include "client/cli/record/sources.h"
#include "common/clock.h"
#include "common/units.h"
#include "proto/native_hook.pb-c.h"

enum {
    HEAP,
    EVENTS,
    FRAME_POINTERS,
    STARTUP,
    SAMPLE,
    INTERVAL,
    DEPTH,
    OPTION_COUNT,
};

enum {
    DEFAULT_DEPTH = 256,
    MAX_DEPTH = 1024,
};

#define FIRST_INTERVAL (100 * NS_PER_MS)

// By option; 1 for one that takes no value.
struct heap_flags {
    uint64_t values[OPTION_COUNT];
};

static struct sonde_error *take_option(void *state, int option, const char *text)
{
    uint64_t *value = &((struct heap_flags *)state)->values[option];
    *value = 1;
    if (option == SAMPLE) {
        TRY(units_parse_size(text, value));
        if (*value < 2 || *value > 1024 * MIB)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "give a size from 2 bytes to 1G, such as 64K");
    } else if (option == INTERVAL) {
        TRY(units_parse_duration(text, value));
        if (*value < 10 * NS_PER_MS || *value > 86400 * NS_PER_S)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "give an interval from 10ms to 24h");
    } else if (option == DEPTH) {
        TRY(units_parse_count(text, 5, MAX_DEPTH, value));
    }
    return NULL;
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const uint64_t *values = ((const struct heap_flags *)state)->values;
    if (!plan_has_target(plan))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--heap needs a target: -- COMMAND, --pid or --process");
    if (values[EVENTS] && values[INTERVAL])
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--heap-events has no intervals; leave --heap-interval out");
    Pb__NativeHookConfig config = PB__NATIVE_HOOK_CONFIG__INIT;
    config.blocked = true;
    config.js_stack_report = 1;
    config.fp_unwind = (bool)values[FRAME_POINTERS];
    config.startup_mode = (bool)values[STARTUP];
    config.sample_interval = (uint32_t)values[SAMPLE];
    config.max_stack_depth = values[DEPTH] ? (int32_t)values[DEPTH] : DEFAULT_DEPTH;
    if (!values[EVENTS]) {
        uint64_t interval = values[INTERVAL] ? values[INTERVAL] : FIRST_INTERVAL;
        config.statistics_interval = (uint32_t)howmany(interval, NS_PER_S);
        config.statistics_interval_ms = (uint32_t)(interval / NS_PER_MS);
        config.statistics_backoff = !values[INTERVAL];
    }
    plan->target.wait |= config.startup_mode;
    return plan_add_plugin(plan, "nativehook", NS_PER_S, &config.base);
}

const struct source_family heap_family = {
    .help = "  --heap                every allocation and mapping, counted by stack on the device\n"
            "  --heap-events         the same, but each one is kept\n"
            "  --heap-sample SIZE    only one allocation in about that many bytes, such as 64K\n"
            "  --heap-interval TIME  between counts (default: 100ms, growing to 1m in a long capture)\n"
            "  --heap-depth N        frames kept of each stack (default: 256)\n"
            "  --heap-fp             unwind by frame pointers, not by DWARF tables\n"
            "  --heap-startup        wait for --process to start with libsonde-heap.so preloaded\n",
    .options =
        (const struct option[]){
            { "heap", no_argument, NULL, HEAP },
            { "heap-events", no_argument, NULL, EVENTS },
            { "heap-sample", required_argument, NULL, SAMPLE },
            { "heap-interval", required_argument, NULL, INTERVAL },
            { "heap-depth", required_argument, NULL, DEPTH },
            { "heap-fp", no_argument, NULL, FRAME_POINTERS },
            { "heap-startup", no_argument, NULL, STARTUP },
            { 0 },
        },
    .state_size = sizeof(struct heap_flags),
    .take_option = take_option,
    .add_plugins = add_plugins,
};
