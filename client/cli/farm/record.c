// sonde farm record: its flags, and the verdict on a run.
#include "client/cli/farm/rounds.h"
#include "client/cli/record/config.h"
#include "client/cli/trace_files.h"
#include "common/log.h"
#include "common/units.h"

#define DEFAULT_PATIENCE (2 * NS_PER_S)

enum {
    REPEAT = 0x400,
    WARMUP,
    REQUIRE,
    PATIENCE,
    RESUME
};

enum {
    MOST_REPEATS = 10000,
    MOST_NAMED = 20 // In the summary.
};

#define ALL_REQUIRED UINT32_MAX

static const struct option farm_options[] = {
    FLEET_OPTIONS,
    { "repeat", required_argument, NULL, REPEAT },
    { "warmup", required_argument, NULL, WARMUP },
    { "require", required_argument, NULL, REQUIRE },
    { "patience", required_argument, NULL, PATIENCE },
    { "resume", no_argument, NULL, RESUME },
    { 0 },
};

static void print_help(void)
{
    fputs(
        "usage: sonde farm record -o RUN [NAME...] [DEVICES] [TARGET] [SOURCES] [OPTION...] [-- COMMAND...]\n"
        "       sonde farm record -o RUN --resume\n"
        "\n"
        "Prepares every device, starts them together, and writes a trace for each and a manifest into the folder\n"
        "RUN. A device that fails is named, and the others go on.\n"
        "\n" FLEET_HELP "\n"
        "Options:\n"
        "  -t, --time SECONDS    stop after that long\n"
        "  --repeat N            record N times\n"
        "  --warmup N            first do it N times, and keep nothing\n"
        "  --label K=V           stored with the run and its traces; may repeat\n"
        "  --require N           succeed if N devices have recorded every repeat (default: all)\n"
        "  --patience 2s         how long those that are ready wait for the next; a slower one starts late\n"
        "  --keep-alive T        how long a session survives without us, and we without its link (default: 1m)\n"
        "  --resume              pick up a run's sessions and its remaining repeats, as it was asked for then\n"
        "  --process, --pid, --wait, --cwd, --env, --config, --name, --buffer, --compress and --symbols are those of\n"
        "  'sonde record'. Each device runs COMMAND itself, which needs 'sonded --allow-launch'.\n"
        "\n",
        stdout);
    sources_print_help();
}

struct job {
    struct fleet fleet;
    struct manifest manifest;
    struct run_shape shape;
    uint64_t patience;
    bool resume;
};

static void job_deinit(struct job *job)
{
    fleet_deinit(&job->fleet);
    manifest_deinit(&job->manifest);
}

static struct sonde_error *parse_number(const char *text, uint64_t least, uint64_t most, uint32_t *ret)
{
    uint64_t number = 0;
    TRY(units_parse_count(text, least, most, &number));
    *ret = (uint32_t)number;
    return NULL;
}

static struct sonde_error *take_option(void *context, int option, const char *value)
{
    struct job *job = context;
    switch (option) {
    case REPEAT:
        return parse_number(value, 1, MOST_REPEATS, &job->shape.repeats);
    case WARMUP:
        return parse_number(value, 0, MOST_REPEATS, &job->shape.warmup);
    case REQUIRE:
        return parse_number(value, 0, INT32_MAX, &job->shape.required);
    case PATIENCE:
        return units_parse_duration(value, &job->patience);
    case RESUME:
        job->resume = true;
        return NULL;
    default:
        fleet_take_option(&job->fleet, option, value);
        return NULL;
    }
}

static int begin_run(struct job *job, struct record_options *options, struct config_file *file)
{
    for (int i = 0; i < options->file_count; i++)
        fleet_take_option(&job->fleet, FLEET_OPTION_DEVICE, options->files[i]);
    options->name = options->name ? options->name : "farm";
    int status = record_plan(options, file);
    if (status != EXIT_DONE)
        return status;
    const struct plan *plan = &options->plan;
    if ((job->shape.repeats > 1 || job->shape.warmup) && !plan->session.sample_duration && !plan->argv.count &&
        !(plan->from_file && plan->from_file->target && plan->from_file->target->launch))
        return cli_usage("--repeat and --warmup need a recording that ends by itself; give -t or a command");
    struct sonde_error *err = fleet_open(&job->fleet);
    if (err)
        return cli_fail(err);
    size_t count = job->fleet.members.count;
    if (job->shape.required == ALL_REQUIRED)
        job->shape.required = (uint32_t)count;
    if (job->shape.required > count)
        return cli_usage("--require %u is more than the %zu picked", job->shape.required, count);
    Pb__CreateSessionRequest *request = NULL;
    err = plan_request(plan, 0, &request);
    return cli_fail(err ? err : manifest_create(&job->manifest, options->output, job->shape, &job->fleet, request));
}

static struct sonde_error *reopen_run(struct job *job, const char *folder)
{
    job->fleet.tags.count = job->fleet.names.count = 0;
    job->fleet.skips_unknown = true;
    TRY(manifest_reopen(&job->manifest, folder, &job->fleet));
    if (job->manifest.request && !job->manifest.request->session_config)
        return sonde_error_create(SONDE_DATA_LOSS, "the request that is kept in %s is damaged", folder);
    if (job->shape.required != ALL_REQUIRED)
        job->manifest.shape.required = job->shape.required;
    return fleet_open(&job->fleet);
}

// The run stays a success without its symbols.
static void add_symbols(const struct manifest *manifest, const json_t *trace)
{
    const char *file = trace_text(trace, "file");
    if (!trace_files_options()->symbol_paths || !*file || strchr(file, '/') || trace_is_open(trace))
        return;
    SCOPED(buf) path = { 0 };
    buf_printf(&path, "%s/%s", manifest->folder, file);
    log_and_drop(sonde_error_hint(trace_files_symbolize(buf_string(&path), buf_string(&path)),
                                  "the trace is kept, and 'sonde symbolize' can add symbols later"));
}

struct totals {
    size_t ok, command_failed, other; // Devices.
    uint64_t events, lost;
    struct buf failures;
};

static void add_device(struct totals *totals, const struct manifest *manifest, const char *name)
{
    const char *worst = "ok";
    for (uint32_t repeat = 1; repeat <= manifest->shape.repeats; repeat++) {
        const json_t *trace = manifest_find_trace(manifest, name, repeat);
        const char *outcome = trace ? trace_text(trace, "outcome") : "interrupted";
        if (strcmp(outcome, "ok") != 0 && (strcmp(worst, "ok") == 0 || strcmp(worst, "command_failed") == 0))
            worst = outcome;
        totals->events += (uint64_t)json_integer_value(json_object_get(trace, "events"));
        totals->lost += (uint64_t)json_integer_value(json_object_get(trace, "lost_events"));
        add_symbols(manifest, trace);
    }
    if (strcmp(worst, "ok") == 0) {
        totals->ok++;
        return;
    }
    size_t named = totals->command_failed + totals->other;
    if (named < MOST_NAMED)
        buf_printf(&totals->failures, "%s %s (%s)", named ? "," : "; not", name, worst);
    else if (named == MOST_NAMED)
        buf_append_string(&totals->failures, " and more");
    ++*(strcmp(worst, "command_failed") == 0 ? &totals->command_failed : &totals->other);
}

static int judge(const struct manifest *manifest, bool can_resume)
{
    const json_t *devices = json_object_get(manifest->root, "devices");
    struct totals totals = { 0 };
    for (size_t i = 0; i < json_array_size(devices); i++)
        add_device(&totals, manifest, json_string_value(json_array_get(devices, i)) ?: "");
    log_info("wrote %s: %s events, %s lost; %zu of %zu devices are ok%s", manifest->folder,
             units_count(totals.events).text, units_count(totals.lost).text, totals.ok, json_array_size(devices),
             buf_string(&totals.failures));
    buf_deinit(&totals.failures);
    if (can_resume)
        log_info("'sonde farm record -o %s --resume' goes on with what is left", manifest->folder);
    if (totals.ok >= manifest->shape.required)
        return EXIT_DONE;
    return totals.ok + totals.command_failed >= manifest->shape.required ? EXIT_COMMAND_FAILED : EXIT_FAILED;
}

static int run(int argc, char **argv)
{
    SCOPED(job) job = { .manifest.lock_fd = -1, .shape = { 1, 0, ALL_REQUIRED }, .patience = DEFAULT_PATIENCE };
    SCOPED(record_options) options = { .more = { farm_options, take_option, &job } };
    SCOPED(config_file) file = { 0 };
    struct sonde_error *err = record_options_parse(argc, argv, &options);
    if (err)
        return cli_usage_error(err);
    if (options.detach || options.start_server || options.kill_server || options.list_plugins || options.print_port ||
        options.remote.options.plugin_dir)
        return cli_usage("--detach, --plugin-dir, -s, -k, -l and -q are for 'sonde record'");
    if (job.resume && !options.output && options.file_count == 1)
        options.output = options.files[0];
    if (!options.output || !*options.output)
        return cli_usage("give the run's folder with -o");
    job.fleet.compression = options.remote.options.compression;
    int status = job.resume ? cli_fail(reopen_run(&job, options.output)) : begin_run(&job, &options, &file);
    if (status != EXIT_DONE)
        return status;

    bool can_resume = false;
    if (job.manifest.request)
        err = rounds_record(&job.fleet, &job.manifest, job.patience);
    else
        log_info("note: nothing of %s is left to resume", options.output);
    if (!err)
        err = manifest_finish(&job.manifest, &can_resume);
    return err ? cli_fail(err) : judge(&job.manifest, can_resume);
}

const struct command farm_record_command = {
    .name = "farm record",
    .summary = "Record the devices together, into one run",
    .print_help = print_help,
    .run = run,
};
