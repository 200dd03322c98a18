// --sysevents and --log: what happens on the device, and what its programs and its kernel say.
#include <stdio.h>
#include <strings.h>

#include "client/cli/record/sources.h"
#include "common/units.h"
#include "proto/hilog.pb-c.h"
#include "proto/hisysevent.pb-c.h"

enum {
    SYSEVENTS,
    DOMAINS,
    NAMES,
};

enum {
    LOG,
    LOG_FILE,
    LOG_LEVEL,
    LOG_SKIP,
    LOG_RATE,
};

struct event_flags {
    struct buf domains, names;
};

struct log_flags {
    VEC(char *) files;
    int level;
    bool no_kernel, no_output;
    uint64_t rate;
};

static struct sonde_error *take_event_option(void *state, int option, const char *value)
{
    struct event_flags *flags = state;
    struct buf *list = option == DOMAINS ? &flags->domains : &flags->names;
    if (option != SYSEVENTS)
        buf_printf(list, "%s%s", list->size ? "," : "", value);
    return list->failed ? sonde_error_no_memory() : NULL;
}

static struct sonde_error *add_event_plugin(void *state, struct plan *plan)
{
    struct event_flags *flags = state;
    Pb__HisyseventConfig config = PB__HISYSEVENT_CONFIG__INIT;
    config.subscribe_domain = (char *)buf_string(&flags->domains);
    config.subscribe_event = (char *)buf_string(&flags->names);
    return plan_add_plugin(plan, "hisysevent-plugin", 0, &config.base);
}

static void deinit_events(void *state)
{
    struct event_flags *flags = state;
    buf_deinit(&flags->domains);
    buf_deinit(&flags->names);
}

const struct source_family sysevents_family = {
    .help = "  --sysevents           starts, exits and crashes of processes, OOM kills, kernel warnings, hotplug\n"
            "  --sysevent-domain D   only these, with commas: process, memory, kernel, device\n"
            "  --sysevent-name N     only these events, such as process_crash,oom_kill\n",
    .options =
        (const struct option[]){
            { "sysevents", no_argument, NULL, SYSEVENTS },
            { "sysevent-domain", required_argument, NULL, DOMAINS },
            { "sysevent-name", required_argument, NULL, NAMES },
            { 0 },
        },
    .state_size = sizeof(struct event_flags),
    .take_option = take_event_option,
    .add_plugins = add_event_plugin,
    .deinit = deinit_events,
};

static struct sonde_error *take_file(struct log_flags *flags, const char *path)
{
    if (!*path)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it takes the path of a file on the device");
    AUTO_FREE char *folder = *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole;
    if (!vec_reserve(&flags->files, 1) || asprintf(&whole, "%s%s%s", folder ? folder : "", folder ? "/" : "", path) < 0)
        return sonde_error_no_memory();
    flags->files.items[flags->files.count++] = whole;
    return NULL;
}

static struct sonde_error *take_level(struct log_flags *flags, const char *name)
{
    const ProtobufCEnumDescriptor *levels = &pb__hilog_config__level__descriptor;
    for (unsigned i = 1; i < levels->n_values; i++) {
        if (strcasecmp(levels->values[i].name, name) == 0) {
            flags->level = levels->values[i].value;
            return NULL;
        }
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "it takes debug, info, warn, error or fatal");
}

static struct sonde_error *take_log_option(void *state, int option, const char *value)
{
    struct log_flags *flags = state;
    switch (option) {
    case LOG_FILE:
        return take_file(flags, value);
    case LOG_LEVEL:
        return take_level(flags, value);
    case LOG_RATE:
        return units_parse_count(value, 1, 10000000, &flags->rate);
    case LOG_SKIP:
        if (strcmp(value, "kernel") != 0 && strcmp(value, "output") != 0)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "it takes kernel or output");
        *(*value == 'k' ? &flags->no_kernel : &flags->no_output) = true;
        return NULL;
    default:
        return NULL;
    }
}

static struct sonde_error *add_log_plugin(void *state, struct plan *plan)
{
    struct log_flags *flags = state;
    Pb__HilogConfig config = PB__HILOG_CONFIG__INIT;
    config.files = flags->files.items;
    config.n_files = flags->files.count;
    config.log_level = flags->level;
    config.no_kernel = flags->no_kernel;
    config.no_output = flags->no_output;
    config.max_per_second = (uint32_t)flags->rate;
    return plan_add_plugin(plan, "hilog-plugin", 0, &config.base);
}

static void deinit_log(void *state)
{
    struct log_flags *flags = state;
    VEC_EACH(path, &flags->files)
        free(*path);
    vec_deinit(&flags->files);
}

const struct source_family log_family = {
    .help = "  --log                 lines of the kernel's log and of the command's output\n"
            "  --log-file PATH       also follow this file on the device, through rotation; repeats\n"
            "  --log-skip WHAT       leave out: kernel or output; repeats\n"
            "  --log-level LEVEL     only from this level on: debug, info, warn, error or fatal\n"
            "  --log-rate N          lines a second from each log; more are counted as lost (default 10000)\n",
    .options =
        (const struct option[]){
            { "log", no_argument, NULL, LOG },
            { "log-file", required_argument, NULL, LOG_FILE },
            { "log-level", required_argument, NULL, LOG_LEVEL },
            { "log-skip", required_argument, NULL, LOG_SKIP },
            { "log-rate", required_argument, NULL, LOG_RATE },
            { 0 },
        },
    .state_size = sizeof(struct log_flags),
    .take_option = take_log_option,
    .add_plugins = add_log_plugin,
    .deinit = deinit_log,
};
