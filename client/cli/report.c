#include "client/cli/request.h"
#include "client/cli/trace_files.h"
#include "common/units.h"

struct report_command_line {
    struct request_parser parser;
    const char *kind;
    enum sonde_format format;
};

static void report_command_line_deinit(struct report_command_line *line)
{
    request_parser_deinit(&line->parser);
}

static struct sonde_error *parse(int argc, char **argv, struct report_command_line *line)
{
    static const struct option own[] = { { "format", required_argument, NULL, 'f' },
                                         { "limit", required_argument, NULL, 'n' },
                                         { 0 } };
    struct sonde_request *request = &line->parser.request;
    request_parser_begin(&line->parser, own, sonde_report_kind);
    for (int option; (option = request_parser_next(&line->parser, argc, argv, "n:")) != -1;)
        TRY(option == 'f' ? cli_parse_format(optarg, &line->format)
                          : units_parse_count(optarg, 1, INT64_MAX, &request->limit));
    if (optind == argc)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name the report and the trace");
    line->kind = argv[optind++];
    const struct sonde_kind *kind = request_find_kind(sonde_report_kind, line->kind);
    int words = kind ? kind->word_count : 0;
    if (kind && argc - optind <= words)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name the trace%s",
                                  words ? ", then the report's arguments" : "");
    request->words = (const char *const *)argv + argc - words;
    request->word_count = (size_t)words;
    return sonde_report_check(line->kind, request);
}

static int run_report(int argc, char **argv)
{
    SCOPED(report_command_line) line = { 0 };
    struct sonde_error *err = parse(argc, argv, &line);
    if (err)
        return cli_usage_error(err);
    AUTO(sonde_reader) trace = NULL;
    AUTO(sonde_run) run = NULL;
    int count = argc - optind - (int)line.parser.request.word_count;
    if ((err = trace_files_open_run(argv + optind, count, &run)) || run)
        return cli_fail(err ? err : sonde_run_report(run, line.kind, &line.parser.request, line.format, stdout));
    err = trace_files_load(argv + optind, count, &trace);
    return cli_fail(err ? err : sonde_report(trace, line.kind, &line.parser.request, line.format, stdout));
}

const struct command report_command = {
    .name = "report",
    .summary = "Answer a common question about a trace",
    .help =
        "usage: sonde report KIND FILE... [OPTION...]\n\nEvery report opens with the capture's health.\n\n" REQUEST_HELP
        "      --format FORMAT     table (default), csv or json\n"
        "  -n, --limit N           rows in a list (default: 40 in a table, otherwise all)\n\n" TRACE_FILES_HELP RUN_HELP
        "\nKIND is one of:\n",
    .run = run_report,
};
