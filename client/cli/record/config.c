#include "client/cli/record/config.h"

#include "client/cli/trace_files.h"
#include "common/file.h"
#include "common/log.h"

void config_file_deinit(struct config_file *file)
{
    buf_deinit(&file->text);
}

static void warn(void *context, const char *message)
{
    log_warning("%s", message);
}

static struct sonde_error *parse(const struct config_file *file, struct sonde_config_options options,
                                 Pb__CreateSessionRequest **ret)
{
    options.size = sizeof options;
    options.file_name = file->name;
    SCOPED(sonde_bytes) encoded = { 0 };
    TRY(sonde_config_parse((const char *)file->text.data, file->text.size, &options, &encoded));
    return message_unpack(&pb__create_session_request__descriptor, bytes_of_public(encoded), ret);
}

static struct sonde_error *load_config(const char *path, struct config_file *file, struct plan *plan)
{
    bool from_stdin = strcmp(path, "-") == 0;
    file->name = from_stdin ? "<stdin>" : path;
    TRY(from_stdin ? file_read_fd(STDIN_FILENO, file->name, MIB, &file->text)
                   : file_read(AT_FDCWD, path, MIB, &file->text));
    Pb__CreateSessionRequest *request = NULL;
    TRY(parse(file, (struct sonde_config_options){ .warn = warn }, &request));
    plan_use_file(plan, request);
    return NULL;
}

static bool names_unknown_plugin(const Pb__CreateSessionRequest *request)
{
    for (size_t i = 0; request && i < request->n_plugin_configs; i++)
        if (!sonde_payload_type(request->plugin_configs[i]->name))
            return true;
    return false;
}

// A plugin that we do not know is the device's own, or a typo. Reading the config again with the device's list tells
// which, with the line and the column.
static int check_plugin_names(struct remote *remote, const struct config_file *file)
{
    AUTO_PB(Pb__GetCapabilitiesResponse) plugins = NULL;
    struct sonde_error *err = remote_capabilities(remote, &plugins);
    if (err)
        return cli_fail(err);
    AUTO_FREE const char **names = calloc(plugins->n_capabilities + 1, sizeof *names);
    if (!names)
        return cli_fail(sonde_error_no_memory());
    for (size_t i = 0; i < plugins->n_capabilities; i++)
        names[i] = plugins->capabilities[i]->name;
    AUTO_PB(Pb__CreateSessionRequest) again = NULL;
    return cli_bad_input(parse(file, (struct sonde_config_options){ .plugin_names = names }, &again));
}

static struct sonde_error *plan_flight_recorder(struct record_options *options)
{
    Pb__FlightRecorderConfig *flight = &options->flight, *from_file = options->plan.session.flight_recorder;
    if (!from_file && !options->has_ring && !options->triggers.count)
        return options->before_ms == NOT_GIVEN && options->after_ms == NOT_GIVEN && !options->max_snapshots
                   ? NULL
                   : sonde_error_create(SONDE_INVALID_ARGUMENT, "--before, --after and --max-snapshots are for --ring");
    if (options->jsonl || options->more.options || options->part_size_mib || options->parts_kept)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a flight recorder gives only snapshots, so it is for 'sonde "
                                                          "record', without --format jsonl and --split");
    pb__flight_recorder_config__init(flight);
    flight->before_ms = 5000;
    flight->after_ms = 1000;
    if (from_file)
        *flight = *from_file;
    for (size_t i = 0; i < flight->n_triggers; i++)
        if (!vec_push(&options->triggers, flight->triggers[i]))
            return sonde_error_no_memory();
    flight->triggers = options->triggers.items;
    flight->n_triggers = options->triggers.count;
    if (options->before_ms != NOT_GIVEN)
        flight->before_ms = options->before_ms;
    if (options->after_ms != NOT_GIVEN)
        flight->after_ms = options->after_ms;
    if (options->max_snapshots)
        flight->max_snapshots = options->max_snapshots;
    options->plan.session.flight_recorder = flight;
    return NULL;
}

static struct sonde_error *complete_plan(struct record_options *options)
{
    Pb__ProfilerSessionConfig *session = &options->plan.session;
    if (options->duration_ms)
        session->sample_duration = options->duration_ms;
    if (options->keep_alive_ms)
        session->keep_alive_time = options->keep_alive_ms;
    if (options->name)
        session->name = (char *)options->name;
    if (options->config_path && !plan_plugin_count(&options->plan) && !sources_any_chosen(&options->sources))
        log_info("note: the config names no plugin, so the default sources are recorded");
    if (options->detach && trace_files_options()->symbol_paths)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a detached recording stays on the device; pull it, "
                                                          "then give --symbols to 'sonde symbolize'");
    TRY(plan_flight_recorder(options));
    if (session->flight_recorder && trace_files_options()->symbol_paths)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "give --symbols to 'sonde symbolize', with a snapshot");
    return sources_add_plugins(&options->sources, &options->plan);
}

int record_plan(struct record_options *options, struct config_file *file)
{
    struct sonde_error *err = options->config_path ? load_config(options->config_path, file, &options->plan) : NULL;
    return err ? cli_bad_input(err) : cli_usage_error(complete_plan(options));
}

int record_connect(struct record_options *options, const struct config_file *file)
{
    struct sonde_error *err = remote_open(&options->remote);
    if (err)
        return cli_fail(err);
    return names_unknown_plugin(options->plan.from_file) ? check_plugin_names(&options->remote, file) : EXIT_DONE;
}

const char *record_output_path(const struct record_options *options)
{
    return options->output ? options->output : "sonde.htrace";
}
