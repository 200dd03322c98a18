// sonde record
#include "client/cli/record/config.h"
#include "client/cli/record/detach.h"
#include "client/cli/record/jsonl.h"
#include "client/cli/trace_files.h"
#include "common/log.h"

// The recording has succeeded by now, and stays a success without its symbols.
static int add_symbols(const char *path, int status)
{
    bool wanted = trace_files_options()->symbol_paths && (status == EXIT_DONE || status == EXIT_COMMAND_FAILED);
    AUTO(sonde_error) err = wanted ? trace_files_symbolize(path, path) : NULL;
    if (err)
        log_warning("%s; the trace is kept, and 'sonde symbolize' can add symbols later", err->message);
    return status;
}

static int record_with(struct record_options *options, const struct config_file *file, struct local_command *command,
                       struct jsonl_format *format)
{
    // The command is forked before we have any descriptor or handler that it should not inherit.
    struct sonde_error *err = NULL;
    if (options->command && !options->detach && remote_is_this_machine(&options->remote))
        err = local_command_hold(command, options->command, &options->plan);
    int status = err ? cli_fail(err) : record_connect(options, file);
    if (status != EXIT_DONE)
        return status;
    if (options->detach)
        return cli_fail(sources_blame(&options->sources, detach_recording(options)));
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    struct live_observer *observer = NULL;
    if ((err = plan_request(&options->plan, command->launch.pid, &request)) ||
        (err = jsonl_format_start(format, options->remote.base, &observer)))
        return cli_fail(err);
    const char *path = record_output_path(options);
    return add_symbols(path, live_record(&options->remote, &options->sources, request, path, command, observer));
}

static int record(struct record_options *options, const struct config_file *file)
{
    SCOPED(local_command) command = { 0 };
    struct jsonl_format format = { 0 };
    const char *path = record_output_path(options);
    struct sonde_error *err = options->jsonl ? jsonl_format_open(&format, path, &command) : NULL;
    return err ? cli_fail(err)
               : jsonl_format_finish(&format, path, &command, record_with(options, file, &command, &format));
}

static struct sonde_error *list_plugins(struct remote *remote)
{
    TRY(remote_open(remote));
    AUTO_FREE char *text = NULL;
    TRY(remote_blame(remote, sonde_client_call_text(remote->client, "GetCapabilities", "", &text)));
    fputs(text, stdout);
    return NULL;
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
    const struct sonde_link_info *link = sonde_client_info(remote->client);
    if (link->transport == SONDE_TCP)
        printf("OK\nip:%s\nport:%u\n", link->host, link->port);
    else
        printf("OK\n%s\n", link->label);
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
    struct sonde_error *err = options->start_server ? sonde_local_server_start(remote->options.plugin_dir) : NULL;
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
        log_and_drop(sonde_local_server_stop());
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
    int status = record_plan(&options, &file);
    return status == EXIT_DONE ? with_own_server(&options, &file) : status;
}

const struct command record_command = {
    .name = "record",
    .summary = "Record a device, a process or a command into a trace",
    .print_help = record_options_print_help,
    .run = run,
};
