// --sections and --calls: sections-plugin and calls-plugin.
#include "client/cli/record/sources.h"
#include "common/clock.h"
#include "common/units.h"
#include "proto/timing.pb-c.h"

// The lists come first, so that an option is also its list's index.
enum {
    CATEGORY,
    INCLUDE,
    EXCLUDE,
    LISTS,
    SECTIONS = LISTS,
    CALLS,
    DEPTH,
    MIN_DURATION,
};

struct timing_flags {
    bool sections, calls;
    VEC(char *) lists[LISTS];
    uint64_t depth, min_duration;
};

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct timing_flags *flags = state;
    *(option == SECTIONS || option == CATEGORY ? &flags->sections : &flags->calls) = true;
    if (option == DEPTH)
        return units_parse_count(value, 1, UINT16_MAX, &flags->depth);
    if (option == MIN_DURATION)
        return units_parse_duration(value, &flags->min_duration);
    return option >= LISTS || vec_push(&flags->lists[option], (char *)value) ? NULL : sonde_error_no_memory();
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const struct timing_flags *flags = state;
    if (!plan_has_target(plan))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s needs --pid, --process or a command",
                                  flags->calls ? "--calls" : "--sections");
    Pb__SectionsConfig sections = PB__SECTIONS_CONFIG__INIT;
    sections.categories = flags->lists[CATEGORY].items;
    sections.n_categories = flags->lists[CATEGORY].count;
    if (flags->sections)
        TRY(plan_add_plugin(plan, "sections-plugin", NS_PER_S, &sections.base));

    Pb__CallsConfig calls = PB__CALLS_CONFIG__INIT;
    calls.include = flags->lists[INCLUDE].items;
    calls.n_include = flags->lists[INCLUDE].count;
    calls.exclude = flags->lists[EXCLUDE].items;
    calls.n_exclude = flags->lists[EXCLUDE].count;
    calls.max_depth = (uint32_t)flags->depth;
    calls.min_duration_ns = flags->min_duration;
    return flags->calls ? plan_add_plugin(plan, "calls-plugin", NS_PER_S, &calls.base) : NULL;
}

static void deinit(void *state)
{
    struct timing_flags *flags = state;
    for (size_t i = 0; i < LISTS; i++)
        vec_deinit(&flags->lists[i]);
}

const struct source_family timing_family = {
    .help = "  --sections            what the program marks with sonde/trace.h\n"
            "  --category PATTERN    only sections of these categories; repeats\n"
            "  --calls               every call in a program built with -finstrument-functions\n"
            "  --calls-include RULE  only these: FUNCTION, MODULE: or MODULE:FUNCTION, with wildcards; repeats\n"
            "  --calls-exclude RULE  not these\n"
            "  --calls-depth N       only the outer N levels of calls\n"
            "  --calls-min DURATION  only calls that last this long\n",
    .options =
        (const struct option[]){
            { "sections", no_argument, NULL, SECTIONS },
            { "category", required_argument, NULL, CATEGORY },
            { "calls", no_argument, NULL, CALLS },
            { "calls-include", required_argument, NULL, INCLUDE },
            { "calls-exclude", required_argument, NULL, EXCLUDE },
            { "calls-depth", required_argument, NULL, DEPTH },
            { "calls-min", required_argument, NULL, MIN_DURATION },
            { 0 },
        },
    .state_size = sizeof(struct timing_flags),
    .take_option = take_option,
    .add_plugins = add_plugins,
    .deinit = deinit,
};
