#include "client/cli/record/options.h"

#include <stdio.h>

#include "client/cli/trace_files.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"

enum {
    PID = 256,
    PROCESS,
    WAIT,
    CWD,
    ENV,
    NAME,
    KEEP_ALIVE,
    BUFFER,
    DETACH,
    LABEL,
    FORMAT,
    MAX_SIZE,
    SPLIT,
    KEEP_PARTS,
    RING,
    TRIGGER,
    BEFORE,
    AFTER,
    MAX_SNAPSHOTS
};

static const struct option own_options[] = {
    REMOTE_OPTIONS,
    { "pid", required_argument, NULL, PID },
    { "process", required_argument, NULL, PROCESS },
    { "wait", no_argument, NULL, WAIT },
    { "cwd", required_argument, NULL, CWD },
    { "env", required_argument, NULL, ENV },
    { "name", required_argument, NULL, NAME },
    { "keep-alive", required_argument, NULL, KEEP_ALIVE },
    { "buffer", required_argument, NULL, BUFFER },
    { "detach", no_argument, NULL, DETACH },
    { "nonblock", no_argument, NULL, DETACH },
    { "label", required_argument, NULL, LABEL },
    { "format", required_argument, NULL, FORMAT },
    { "max-size", required_argument, NULL, MAX_SIZE },
    { "split", required_argument, NULL, SPLIT },
    { "keep-parts", required_argument, NULL, KEEP_PARTS },
    { "ring", required_argument, NULL, RING },
    { "trigger", required_argument, NULL, TRIGGER },
    { "before", required_argument, NULL, BEFORE },
    { "after", required_argument, NULL, AFTER },
    { "max-snapshots", required_argument, NULL, MAX_SNAPSHOTS },
    { "symbols", required_argument, NULL, OPTION_SYMBOLS },
    { "config", required_argument, NULL, 'c' },
    { "out", required_argument, NULL, 'o' },
    { "time", required_argument, NULL, 't' },
    { "start", no_argument, NULL, 's' },
    { "kill", no_argument, NULL, 'k' },
    { "list", no_argument, NULL, 'l' },
    { "getport", no_argument, NULL, 'q' },
    { 0 },
};

void record_options_print_help(void)
{
    fputs("usage: sonde record [DEVICE] [TARGET] [SOURCES] [OPTION...] [-- COMMAND...]\n"
          "\n"
          "Records until the time is up, the command or the processes exit, or Ctrl-C.\n"
          "\n" REMOTE_HELP "\n"
          "Target (default: the whole system):\n"
          "  --pid N               a running process; may repeat\n"
          "  --process NAME        every process of that name, across restarts; may repeat\n"
          "  --wait                the name need not be running yet\n"
          "  -- COMMAND...         launch this, once every source is ready\n"
          "  --cwd DIR, --env K=V  its folder, and a variable for it\n"
          "\n",
          stdout);
    sources_print_help();
    fputs("  -c, --config FILE     plugins from a hiprofiler text config; - is standard input\n"
          "\n"
          "Options:\n"
          "  -o, --out FILE        the trace (default: sonde.htrace)\n"
          "  -t, --time SECONDS    stop after that long\n"
          "  --format jsonl        also print everything as it happens, as lines of JSON (default: text)\n"
          "  --name NAME           the session's name\n"
          "  --label K=V           stored with the recording; may repeat\n"
          "  --symbols DIR         afterwards, store names and lines from these debug files in the trace\n"
          "  --buffer SIZE         the ring of each source on the device\n"
          "  --keep-alive T        how long the session survives without us (default: 1m)\n"
          "\n"
          "Flight recorder, which saves only snapshots (see 'sonde snapshot'):\n"
          "  --ring SIZE           keep this much of each source's recent past, in the device's memory\n"
          "  --trigger RULE        save a snapshot when it is broken: 'duration draw < 20ms'; may repeat\n"
          "  --before T, --after T what a snapshot holds around that moment (default: 5s and 1s)\n"
          "  --max-snapshots N     save no more than that; a command runs on (default: 10)\n"
          "\n"
          "On the device (see 'sonde sessions', 'stop', 'pull' and 'rm'):\n"
          "  --detach              record there, print the recording's name and return at once\n"
          "  --max-size SIZE       stop at that size\n"
          "  --split SIZE          write parts of that size, each a whole trace\n"
          "  --keep-parts N        remove all but the newest N parts (default: 10)\n"
          "\n"
          "As in hiprofiler_cmd:\n"
          "  --nonblock            --detach\n"
          "  -s, --start           first start a background server of your own\n"
          "  -k, --kill            afterwards stop that server\n"
          "  -l, --list            print the device's plugins as protobuf text\n"
          "  -q, --getport         print where the server is\n",
          stdout);
}

#define invalid(...) sonde_error_create(SONDE_INVALID_ARGUMENT, __VA_ARGS__)

static struct sonde_error *parse_milliseconds(const char *text, uint64_t least, uint64_t most, uint32_t *ret)
{
    uint64_t ns;
    TRY(units_parse_duration(text, &ns));
    if (ns < least || ns > most)
        return invalid("it must be from %s to %s", units_duration(least).text, units_duration(most).text);
    *ret = (uint32_t)(ns / NS_PER_MS);
    return NULL;
}

// Seconds, as in hiprofiler_cmd, unless it has a unit.
static struct sonde_error *parse_time(const char *text, uint32_t *ret)
{
    char with_unit[64];
    bool bare = *text && !text[strspn(text, "0123456789.")];
    snprintf(with_unit, sizeof with_unit, "%s%s", text, bare ? "s" : "");
    return parse_milliseconds(with_unit, NS_PER_MS, UINT32_MAX * NS_PER_MS, ret);
}

static struct sonde_error *parse_pids(const char *text, struct plan *plan)
{
    for (const char *next = text;; next += strcspn(next, ",") + 1) {
        char word[32];
        uint64_t pid;
        snprintf(word, sizeof word, "%.*s", (int)strcspn(next, ","), next);
        TRY(sonde_error_hint(units_parse_count(word, 1, INT32_MAX, &pid), "--process takes a name"));
        if (!vec_push(&plan->pids, (int32_t)pid))
            return sonde_error_no_memory();
        if (!strchr(next, ','))
            return NULL;
    }
}

static struct sonde_error *parse_buffer(const char *text, struct plan *plan)
{
    uint64_t size;
    TRY(units_parse_size(text, &size));
    if (size < 4 * KIB || size > 512 * MIB)
        return invalid("it must be from 4K to 512M");
    plan->ring_size = (size_t)size;
    return NULL;
}

// As a number of `unit`, from `least` on.
static struct sonde_error *parse_size_in(const char *text, uint64_t unit, uint64_t least, uint32_t *ret)
{
    uint64_t size;
    TRY(units_parse_size(text, &size));
    if (size < least || size / unit > UINT32_MAX)
        return invalid("it must be from %s to %s", units_size(least).text, units_size(UINT32_MAX * unit).text);
    *ret = (uint32_t)(size / unit);
    return NULL;
}

static struct sonde_error *parse_file_count(const char *text, uint32_t *ret)
{
    uint64_t count;
    TRY(units_parse_count(text, 1, 1000, &count));
    *ret = (uint32_t)count;
    return NULL;
}

static struct sonde_error *take_recording_option(struct record_options *options, int option, char *value)
{
    struct plan *plan = &options->plan;
    options->asks_to_record = true;
    switch (option) {
    case PID:
        return parse_pids(value, plan);
    case PROCESS:
        return vec_push(&plan->process_names, value) ? NULL : sonde_error_no_memory();
    case WAIT:
        plan->target.wait = true;
        return NULL;
    case CWD:
        plan->launch.cwd = binary_of_bytes(bytes_of_string(value));
        return NULL;
    case ENV:
        if (*value == '=' || !strchr(value, '='))
            return invalid("'%s' is not of the form NAME=value", value);
        return vec_push(&plan->env, binary_of_bytes(bytes_of_string(value))) ? NULL : sonde_error_no_memory();
    case NAME:
        options->name = value;
        return NULL;
    case KEEP_ALIVE:
        return parse_milliseconds(value, NS_PER_S, 3600 * NS_PER_S, &options->keep_alive_ms);
    case BUFFER:
        return parse_buffer(value, plan);
    case DETACH:
        options->detach = true;
        return NULL;
    case LABEL:
        return plan_add_label(plan, value);
    case FORMAT:
        options->jsonl = strcmp(value, "jsonl") == 0;
        return options->jsonl || strcmp(value, "text") == 0 ? NULL : invalid("it is text or jsonl, not '%s'", value);
    case MAX_SIZE:
        return parse_size_in(value, KIB, 32 * KIB, &options->max_size_kib);
    case SPLIT:
        return parse_size_in(value, MIB, MIB, &options->part_size_mib);
    case KEEP_PARTS:
        return parse_file_count(value, &options->parts_kept);
    case RING:
        options->has_ring = true;
        return parse_buffer(value, plan);
    case TRIGGER:
        TRY(sonde_trigger_check(value));
        return vec_push(&options->triggers, value) ? NULL : sonde_error_no_memory();
    case BEFORE:
        return parse_milliseconds(value, NS_PER_MS, 30 * 86400 * NS_PER_S, &options->before_ms);
    case AFTER:
        return parse_milliseconds(value, 0, 3600 * NS_PER_S, &options->after_ms);
    case MAX_SNAPSHOTS:
        return parse_file_count(value, &options->max_snapshots);
    case 'c':
        options->config_path = value;
        return NULL;
    case 'o':
        options->output = value;
        return strcmp(value, "-") == 0 ? invalid("a trace's header is rewritten as it grows; give a file") : NULL;
    case 't':
        return parse_time(value, &options->duration_ms);
    default:
        return sources_take_option(&options->sources, option, value);
    }
}

static struct sonde_error *take_option(struct record_options *options, int option, char *value)
{
    for (const struct option *more = options->more.options; more && more->name; more++)
        if (more->val == option)
            return options->more.take(options->more.context, option, value);
    if (option == 's')
        options->start_server = true;
    else if (option == 'k')
        options->kill_server = true;
    else if (option == 'l')
        options->list_plugins = true;
    else if (option == 'q')
        options->print_port = true;
    else if (!remote_take_option(&options->remote, option, value) && !trace_files_take_option(option, value))
        return take_recording_option(options, option, value);
    return NULL;
}

static const char *name_of(const struct option *all, int number)
{
    while (all->name && all->val != number)
        all++;
    return all->name;
}

struct sonde_error *record_options_parse(int argc, char **argv, struct record_options *options)
{
    struct plan *plan = &options->plan;
    plan_init(plan);
    options->before_ms = options->after_ms = NOT_GIVEN;
    TRY(sources_init(&options->sources, own_options, options->more.options));
    int command_words = 0;
    for (int i = argc - 1; i > 0; i--)
        command_words = strcmp(argv[i], "--") == 0 ? argc - 1 - i : command_words;
    const char *letters = options->more.options ? "c:o:t:sklq" : "+c:o:t:sklq";
    const struct option *all = options->sources.options.items;
    for (int option; (option = cli_next_option(argc, argv, letters, all)) != -1;)
        TRY(sonde_error_wrap(take_option(options, option, optarg), "--%s", name_of(all, option)));

    if (options->more.options) {
        options->files = argv + optind;
        options->file_count = MAX(argc - optind - command_words, 0);
        optind += options->file_count;
    }
    if (optind < argc) {
        options->command = argv + optind;
        options->asks_to_record = true;
    }
    for (int i = optind; i < argc; i++)
        if (!vec_push(&plan->argv, binary_of_bytes(bytes_of_string(argv[i]))))
            return sonde_error_no_memory();
    if (!options->command && (plan->env.count || plan->launch.cwd.data))
        return invalid("--cwd and --env are for a command, which goes behind --");
    if (!options->detach && (options->max_size_kib || options->part_size_mib || options->parts_kept))
        return invalid("--max-size, --split and --keep-parts are for --detach");
    if (options->detach && options->keep_alive_ms)
        return invalid("a detached recording does not wait for us, so it has no --keep-alive; -t ends it");
    if (options->jsonl && (options->detach || options->list_plugins || options->print_port || options->more.options))
        return invalid("--format jsonl is for a live 'sonde record', without --detach, -l and -q");
    if (plan->target.wait && !plan->process_names.count)
        return invalid("--wait needs a --process to wait for");
    return NULL;
}

void record_options_deinit(struct record_options *options)
{
    vec_deinit(&options->triggers);
    plan_deinit(&options->plan);
    sources_deinit(&options->sources);
    remote_deinit(&options->remote);
}
