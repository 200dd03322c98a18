#include "client/cli/cli.h"
#include "client/cli/trace_files.h"

static int run_info(int argc, char **argv)
{
    static const struct option options[] = { { "format", required_argument, NULL, 'f' }, TRACE_FILES_OPTIONS, { 0 } };
    enum sonde_format format = SONDE_FORMAT_TABLE;
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        if (trace_files_take_option(option, optarg))
            continue;
        struct sonde_error *err = cli_parse_format(optarg, &format);
        if (err)
            return cli_usage_error(err);
    }
    if (optind == argc)
        return cli_usage("name the trace");
    AUTO(sonde_reader) trace = NULL;
    AUTO(sonde_run) run = NULL;
    struct sonde_error *err = trace_files_open_run(argv + optind, argc - optind, &run);
    if (err || run)
        return cli_fail(err ? err : sonde_run_print_info(run, format, stdout));
    err = trace_files_load(argv + optind, argc - optind, &trace);
    return cli_fail(err ? err : sonde_reader_print_info(trace, format, stdout));
}

const struct command info_command = {
    .name = "info",
    .summary = "Show a trace's health, device, span and sources",
    .help = "usage: sonde info FILE... [--format table|csv|json]\n\n"
            "Shows what was lost or damaged, where and when the trace was recorded, and what each source "
            "delivered.\n\n" TRACE_FILES_HELP RUN_HELP,
    .run = run_info,
};
