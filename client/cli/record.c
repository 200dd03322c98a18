// sonde record
#include "client/cli/own_server.h"
#include "client/cli/record/detach.h"
#include "client/cli/record/live.h"
#include "client/cli/record/options.h"
#include "client/cli/trace_files.h"
#include "common/file.h"
#include "common/log.h"
#include "proto/plugin_schemas.h"
#include "proto/session_config.h"
#include "proto/textproto.h"

#define DEFAULT_OUTPUT "sonde.htrace"

struct config_file {
    const char *name;
    struct buf text;
};

static void config_file_deinit(struct config_file *file)
{
    buf_deinit(&file->text);
}

static void warn(void *context, const char *message)
{
    log_warning("%s", message);
}

static struct sonde_error *load_config(const char *path, struct config_file *file, struct plan *plan)
{
    bool from_stdin = strcmp(path, "-") == 0;
    file->name = from_stdin ? "<stdin>" : path;
    TRY(from_stdin ? file_read_fd(STDIN_FILENO, file->name, MIB, &file->text)
                   : file_read(AT_FDCWD, path, MIB, &file->text));
    Pb__CreateSessionRequest *request;
    TRY(session_config_parse(file->name, buf_bytes(&file->text), &(struct session_config_options){ .warn = warn },
                             &request));
    plan_use_file(plan, request);
    return NULL;
}

static bool names_unknown_plugin(const Pb__CreateSessionRequest *request)
{
    for (size_t i = 0; request && i < request->n_plugin_configs; i++)
        if (!plugin_config_schema(request->plugin_configs[i]->name))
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
    return cli_bad_input(session_config_parse(file->name, buf_bytes(&file->text),
                                              &(struct session_config_options){ .plugin_names = names }, &again));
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
    if (options->detach && trace_files_options()->symbol_paths.count)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a detached recording stays on the device; pull it, "
                                                          "then give --symbols to 'sonde symbolize'");
    return sources_add_plugins(&options->sources, &options->plan);
}

// The recording has succeeded by now, and stays a success without its symbols.
static int add_symbols(const char *path, int status)
{
    bool wanted = trace_files_options()->symbol_paths.count && (status == EXIT_DONE || status == EXIT_COMMAND_FAILED);
    AUTO(sonde_error) err = wanted ? trace_files_symbolize(path, path) : NULL;
    if (err)
        log_warning("%s; the trace is kept, and 'sonde symbolize' can add symbols later", err->message);
    return status;
}

static int record(struct record_options *options, const struct config_file *file)
{
    // The command is forked before we have any descriptor or handler that it should not inherit.
    SCOPED(local_command) command = { 0 };
    struct sonde_error *err = NULL;
    if (options->command && !options->detach && remote_is_this_machine(&options->remote))
        err = local_command_hold(&command, options->command, &options->plan);
    if (err || (err = remote_open(&options->remote)))
        return cli_fail(err);
    int status = names_unknown_plugin(options->plan.from_file) ? check_plugin_names(&options->remote, file) : EXIT_DONE;
    if (status != EXIT_DONE)
        return status;
    if (options->detach)
        return cli_fail(detach_recording(options));
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    if ((err = plan_request(&options->plan, command.launch.pid, &request)))
        return cli_fail(err);
    const char *path = options->output ? options->output : DEFAULT_OUTPUT;
    return add_symbols(path, live_record(&options->remote, request, path, &command));
}

static struct sonde_error *list_plugins(struct remote *remote)
{
    TRY(remote_open(remote));
    AUTO_PB(Pb__GetCapabilitiesResponse) plugins = NULL;
    TRY(remote_capabilities(remote, &plugins));
    SCOPED(buf) text = { 0 };
    textproto_print(&plugins->base, &text);
    fputs(buf_string(&text), stdout);
    return text.failed ? sonde_error_no_memory() : NULL;
}

// In the words of hiprofiler_cmd, which scripts look for.
static int print_port(struct remote *remote)
{
    AUTO_PB(Pb__GetCapabilitiesResponse) plugins = NULL;
    struct sonde_error *err = remote_is_named(remote) ? remote_open(remote) : NULL;
    if (!err && remote->client)
        err = remote_capabilities(remote, &plugins);
    if (!plugins) {
        puts("Service not started");
        cli_fail(err);
        return EXIT_FAILED;
    }
    const struct sonde_device *device = sonde_client_info(remote->client).device;
    if (device->transport == SONDE_TCP)
        printf("OK\nip:%s\nport:%u\n", device->where.host, device->where.port);
    else
        printf("OK\n%s\n", device->label);
    return EXIT_DONE;
}

static int do_the_job(struct record_options *options, const struct config_file *file)
{
    if (options->print_port)
        return print_port(&options->remote);
    if (options->list_plugins)
        return cli_fail(list_plugins(&options->remote));
    bool only_the_server = (options->start_server || options->kill_server) && !options->asks_to_record;
    return only_the_server ? EXIT_DONE : record(options, file);
}

static int with_own_server(struct record_options *options, const struct config_file *file)
{
    struct remote *remote = &options->remote;
    if (remote_is_named(remote)) {
        if (options->start_server || options->kill_server)
            log_info("note: -s and -k are for a server on this machine; %s is left as it is", remote->options.device);
        return do_the_job(options, file);
    }
    struct sonde_error *err = options->start_server ? own_server_start(remote->options.plugin_dir) : NULL;
    if (err)
        return cli_fail(err);
    if (options->start_server || options->kill_server || options->list_plugins || options->print_port)
        remote_prefer_own_server(remote);
    remote->options.prefer_running = options->detach;
    int status = do_the_job(options, file);
    if (options->kill_server && options->detach && status == EXIT_DONE) {
        log_info("note: the server runs on for the recording; 'sonde record -k' stops it later");
    } else if (options->kill_server) {
        remote_deinit(remote);
        log_and_drop(own_server_stop());
    }
    return status;
}

static int run(int argc, char **argv)
{
    SCOPED(record_options) options = { 0 };
    SCOPED(config_file) file = { 0 };
    struct sonde_error *err = record_options_parse(argc, argv, &options);
    if (err)
        return cli_usage_error(err);
    if (options.config_path && (err = load_config(options.config_path, &file, &options.plan)))
        return cli_bad_input(err);
    if ((err = complete_plan(&options)))
        return cli_usage_error(err);
    return with_own_server(&options, &file);
}

const struct command record_command = {
    .name = "record",
    .summary = "Record a device, a process or a command into a trace",
    .print_help = record_options_print_help,
    .run = run,
};
