// sonde view
#include "client/cli/check.h"
#include "client/cli/record/options.h"
#include "client/cli/trace_files.h"
#include "client/cli/view/live_view.h"
#include "common/loop.h"
#include "common/units.h"

enum {
    OPTION_PORT = 0x400,
    OPTION_NO_BROWSER,
    OPTION_EDITOR,
    OPTION_WINDOW,
    OPTION_RULES
};

static const struct option own_options[] = {
    { "port", required_argument, NULL, OPTION_PORT },       { "no-browser", no_argument, NULL, OPTION_NO_BROWSER },
    { "editor", required_argument, NULL, OPTION_EDITOR },   { "window", required_argument, NULL, OPTION_WINDOW },
    { "sysroot", required_argument, NULL, OPTION_SYSROOT }, { "only", required_argument, NULL, OPTION_ONLY },
    { "rules", required_argument, NULL, OPTION_RULES },     { 0 },
};

struct sonde_error *view_parse_port(const char *text, struct view_options *view)
{
    uint64_t port;
    TRY(units_parse_count(text, 0, UINT16_MAX, &port));
    view->viewer.port = (uint16_t)port;
    return NULL;
}

static struct sonde_error *take_option(void *context, int option, const char *value)
{
    struct view_options *view = context;
    if (option == OPTION_PORT) {
        TRY(view_parse_port(value, view));
    } else if (option == OPTION_RULES) {
        view->rules = value;
    } else if (option == OPTION_NO_BROWSER) {
        view->no_browser = true;
    } else if (option == OPTION_EDITOR) {
        view->viewer.editor = value;
    } else if (option == OPTION_WINDOW) {
        TRY(units_parse_duration(value, &view->viewer.window));
        if (view->viewer.window < NS_PER_S || view->viewer.window > 86400 * NS_PER_S)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "it must be from 1s to 1d");
    } else {
        trace_files_take_option(option, value);
    }
    return NULL;
}

struct sonde_error *view_trace(const struct view_options *view, struct sonde_reader *given)
{
    AUTO(event_base) base = event_base_create();
    AUTO(sonde_viewer) viewer = NULL;
    AUTO(sonde_reader) trace = given;
    if (!base)
        return sonde_error_errno("create the event loop");
    TRY(sonde_viewer_create(base, &view->viewer, &viewer));
    TRY(sonde_viewer_show(viewer, TAKE(trace)));
    view_announce(view, viewer);
    view_serve(base);
    return NULL;
}

static struct sonde_error *load(char **paths, int count, struct sonde_check *check, struct sonde_reader **ret)
{
    AUTO(sonde_run) run = NULL;
    TRY(trace_files_open_run(paths, count, &run));
    if (run)
        return check ? sonde_run_read_marked(run, check, ret) : sonde_run_read(run, NULL, ret);
    TRY(trace_files_load(paths, count, ret));
    return check ? sonde_check_mark(check, paths[0], *ret) : NULL;
}

static int view_files(struct view_options *view, char **paths, int count)
{
    AUTO(sonde_check) check = NULL;
    AUTO(sonde_reader) trace = NULL;
    struct sonde_error *err = view->rules ? check_read_rules(view->rules, &check) : NULL;
    if (err)
        return cli_bad_input(err);
    if ((err = load(paths, count, check, &trace)))
        return cli_fail(err);
    view->viewer.title = paths[0];
    return cli_fail(view_trace(view, TAKE(trace)));
}

static int run(int argc, char **argv)
{
    struct view_options view = { .viewer = { .size = sizeof view.viewer, .editor = getenv("SONDE_EDITOR") } };
    SCOPED(record_options) options = { .more = { own_options, take_option, &view } };
    struct sonde_error *err = record_options_parse(argc, argv, &options);
    if (err)
        return cli_usage_error(err);
    if (options.detach || options.start_server || options.kill_server || options.list_plugins || options.print_port)
        return cli_usage("--detach, -s, -k, -l and -q are for 'sonde record'");
    if (options.file_count && (options.asks_to_record || options.remote.options.device))
        return cli_usage("give either a trace to open or something to record; a command goes behind --");
    if (!options.file_count && !options.asks_to_record && !remote_is_named(&options.remote))
        return cli_usage("name a trace, or what to record: a --device, a source such as --stats, or a command");
    if (!options.file_count && view.rules)
        return cli_usage("--rules judges a finished trace; record first, and then name the file");
    return options.file_count ? view_files(&view, options.files, options.file_count) : view_live(&view, &options);
}

const struct command view_command = {
    .name = "view",
    .summary = "Show a trace, or a recording as it happens, in the browser",
    .help = "usage: sonde view FILE... [OPTION...]\n"
            "       sonde view [DEVICE] [TARGET] [SOURCES] [OPTION...] [-- COMMAND...]\n"
            "\n"
            "Prints an address on loopback and serves it until Ctrl-C. The second form takes the options of\n"
            "'sonde record', and writes a trace as that does.\n"
            "\n"
            "      --rules RULES       mark where a trace breaks the rules of 'sonde check'\n"
            "      --port N            to listen on (default: any free one)\n"
            "      --no-browser        only print the address\n"
            "      --editor LINK       opens source lines (default: SONDE_EDITOR, or vscode://file{file}:{line})\n"
            "      --window T          how much of a live recording the page keeps (default: 2m)\n"
            "\n" TRACE_FILES_HELP RUN_HELP,
    .run = run,
};
