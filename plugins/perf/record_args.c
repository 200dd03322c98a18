#include "plugins/perf/record_args.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/text.h"
#include "common/units.h"
#include "plugins/perf/settings.h"
#include "plugins/support/bridge.h"
#include "plugins/support/cpu_list.h"

enum {
    HIPERF_FREQUENCY = 4000,
};

// Its strings point into the copy of the command line.
struct draft {
    Pb__PerfConfig config;
    Pb__PerfEventConfig events[MAX_EVENTS], *event_pointers[MAX_EVENTS];
    struct pid_vec pids, tids;
    struct cpu_list cpus;
    char *app;
};

static void draft_deinit(struct draft *draft)
{
    vec_deinit(&draft->pids);
    vec_deinit(&draft->tids);
    vec_deinit(&draft->cpus);
}

static struct sonde_error *parse_uint32(const char *text, uint32_t *ret)
{
    uint64_t value;
    TRY(units_parse_count(text, 1, UINT32_MAX, &value));
    *ret = (uint32_t)value;
    return NULL;
}

static struct sonde_error *parse_ids(char *list, struct pid_vec *ids)
{
    for (const char *item; (item = strsep(&list, ","));) {
        uint64_t id;
        TRY(units_parse_count(item, 1, INT32_MAX, &id));
        if (!vec_push(ids, (int32_t)id))
            return sonde_error_no_memory();
    }
    return NULL;
}

static struct sonde_error *take_pids(struct draft *draft, char *value)
{
    return parse_ids(value, &draft->pids);
}

static struct sonde_error *take_tids(struct draft *draft, char *value)
{
    return parse_ids(value, &draft->tids);
}

static struct sonde_error *take_app(struct draft *draft, char *value)
{
    draft->app = value;
    return NULL;
}

static struct sonde_error *take_cpus(struct draft *draft, char *value)
{
    if (!cpu_list_parse(bytes_of_string(value), &draft->cpus))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not a list of CPUs such as 0,2-3", value);
    return NULL;
}

static struct sonde_error *take_events(struct draft *draft, char *value)
{
    for (char *name; (name = strsep(&value, ","));) {
        size_t index = draft->config.n_events;
        if (index == MAX_EVENTS)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "there can be at most %d events", MAX_EVENTS);
        pb__perf_event_config__init(&draft->events[index]);
        draft->events[index].name = name;
        draft->event_pointers[draft->config.n_events++] = &draft->events[index];
    }
    return NULL;
}

static struct sonde_error *take_frequency(struct draft *draft, char *value)
{
    return parse_uint32(value, &draft->config.frequency);
}

static struct sonde_error *take_period(struct draft *draft, char *value)
{
    return units_parse_count(value, 1, INT64_MAX, &draft->config.period);
}

static struct sonde_error *take_pages(struct draft *draft, char *value)
{
    return parse_uint32(value, &draft->config.ring_pages);
}

static struct sonde_error *take_duration(struct draft *draft, char *value)
{
    char text[32];
    uint64_t ns;
    snprintf(text, sizeof text, "%.30ss", value);
    AUTO(sonde_error) err = units_parse_duration(text, &ns);
    if (err || ns < NS_PER_MS || ns / NS_PER_MS > UINT32_MAX)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not a number of seconds", value);
    draft->config.duration_ms = (uint32_t)(ns / NS_PER_MS);
    return NULL;
}

static struct sonde_error *take_call_stack(struct draft *draft, char *value)
{
    const char *method = strsep(&value, ",");
    bool is_dwarf = strcmp(method, "dwarf") == 0;
    if (!is_dwarf && (value || strcmp(method, "fp") != 0))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it takes fp, dwarf or dwarf,BYTES");
    draft->config.call_graph = is_dwarf ? PB__PERF_CONFIG__CALL_GRAPH__DWARF : PB__PERF_CONFIG__CALL_GRAPH__FP;
    return value ? parse_uint32(value, &draft->config.stack_bytes) : NULL;
}

#define SETS(field) .flag = offsetof(Pb__PerfConfig, field)

// One that neither takes, sets nor is ignored asks for what is done anyway.
static const struct option_row {
    const char *name;
    bool has_value;
    struct sonde_error *(*take)(struct draft *draft, char *value);
    size_t flag;
    const char *ignored;
} options[] = {
    { "--app", true, take_app },
    { "--call-stack", true, take_call_stack },
    { "--callchain-useronly", .ignored = "kernel frames are kept where they are permitted" },
    { "--chkms", true },
    { "--clockid", true, .ignored = "all sources share BOOTTIME" },
    { "--cmdline-size", true },
    { "--cpu-limit", true, .ignored = "the kernel's own limit stays as it is" },
    { "--data-limit", true, .ignored = "the session's config limits the trace" },
    { "--dedup_stack" },
    { "--delay-unwind", .ignored = "stacks are unwound as they are sampled" },
    { "--disable-callstack-expand" },
    { "--disable-unwind", .ignored = "stacks are unwound as they are sampled" },
    { "--enable-debuginfo-symbolic", .ignored = "give debug files to --symbols on the host" },
    { "--exclude-hiperf", SETS(exclude_server) },
    { "--kernel-callchain" },
    { "--no-inherit", SETS(no_inherit) },
    { "--offcpu", SETS(off_cpu) },
    { "--period", true, take_period },
    { "--symbol-dir", true, .ignored = "give that folder to --symbols on the host" },
    { "--verbose" },
    { "-a", SETS(whole_system) },
    { "-c", true, take_cpus },
    { "-d", true, take_duration },
    { "-e", true, take_events },
    { "-f", true, take_frequency },
    { "-g", true, take_events },
    { "-m", true, take_pages },
    { "-o", true, .ignored = "the samples go into the trace" },
    { "-p", true, take_pids },
    { "-s", true, take_call_stack },
    { "-t", true, take_tids },
    { "-z" },
};

static char *next_word(char **rest)
{
    char *word;
    while ((word = strsep(rest, " \t\n")) && !*word)
        continue;
    return word;
}

static struct sonde_error *take_option(const struct sonde_host *host, struct draft *draft, const char *name,
                                       char **rest)
{
    const struct option_row *option = options;
    while (option < options + COUNT_OF(options) && strcmp(option->name, name) != 0)
        option++;
    if (option == options + COUNT_OF(options) && name[0] != '-')
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "'%s' is no option, and no command is run from here; give it "
                                  "to `sonde record` after --",
                                  name);
    if (option == options + COUNT_OF(options))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not supported; docs/cpu.md lists what is", name);
    char *value = option->has_value ? next_word(rest) : NULL;
    if (option->has_value && !value)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s needs a value", name);
    if (option->flag)
        *(protobuf_c_boolean *)((char *)&draft->config + option->flag) = true;
    plugin_note_ignored(host, option->ignored, name, option->ignored);
    return option->take ? sonde_error_wrap(option->take(draft, value), "%s", name) : NULL;
}

struct sonde_error *record_args_translate(const struct sonde_host *host, const Pb__HiperfPluginConfig *hiperf,
                                          Pb__PerfConfig **ret)
{
    SCOPED(draft) draft = { .config = PB__PERF_CONFIG__INIT };
    Pb__PerfConfig *config = &draft.config;
    config->call_graph = PB__PERF_CONFIG__CALL_GRAPH__NONE;
    config->duration_ms = (uint32_t)MIN((uint64_t)hiperf->duration * 1000, UINT32_MAX);
    AUTO_FREE char *line = strdup(hiperf->record_args);
    if (!line)
        return sonde_error_no_memory();
    char *rest = line;
    for (const char *word; (word = next_word(&rest));)
        TRY(sonde_error_wrap(take_option(host, &draft, word, &rest), "record_args"));
    plugin_note_ignored(host, *hiperf->outfile_name, "outfile_name", "the samples go into the trace");
    plugin_note_ignored(host, *hiperf->split_outfile_name, "split_outfile_name", "the samples go into the trace");

    if (!config->frequency && !config->period)
        config->frequency = HIPERF_FREQUENCY;
    config->events = draft.event_pointers;
    config->pids = draft.pids.items;
    config->n_pids = draft.pids.count;
    config->tids = draft.tids.items;
    config->n_tids = draft.tids.count;
    config->cpus = draft.cpus.items;
    config->n_cpus = draft.cpus.count;
    config->process_names = &draft.app;
    config->n_process_names = draft.app != NULL;
    return message_copy(&config->base, ret);
}
