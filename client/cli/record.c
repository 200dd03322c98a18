// sonde record
#include "client/cli/own_server.h"
#include "client/cli/record/config.h"
#include "client/cli/record/detach.h"
#include "client/cli/record/live.h"
#include "client/cli/trace_files.h"
#include "common/log.h"
#include "proto/textproto.h"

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
    int status = err ? cli_fail(err) : record_connect(options, file);
    if (status != EXIT_DONE)
        return status;
    if (options->detach)
        return cli_fail(detach_recording(options));
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    if ((err = plan_request(&options->plan, command.launch.pid, &request)))
        return cli_fail(err);
    const char *path = record_output_path(options);
    return add_symbols(path, live_record(&options->remote, request, path, &command, NULL));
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
    int status = record_plan(&options, &file);
    return status == EXIT_DONE ? with_own_server(&options, &file) : status;
}

const struct command record_command = {
    .name = "record",
    .summary = "Record a device, a process or a command into a trace",
    .print_help = record_options_print_help,
    .run = run,
};
