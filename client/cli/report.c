#include "client/cli/request.h"
#include "client/cli/trace_files.h"
#include "common/units.h"

static struct sonde_error *find_kind(const char *name, const struct report_kind **ret)
{
    struct nearest nearest = { .wanted = name };
    for (const struct report_kind *const *kind = report_kinds; *kind; kind++) {
        if (strcmp((*ret = *kind)->name, name) == 0)
            return NULL;
        nearest_offer(&nearest, (*kind)->name);
    }
    struct sonde_error *err = sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no report '%s'", name);
    return nearest_is_close(&nearest) ? sonde_error_hint(err, "did you mean '%s'?", nearest.best) : err;
}

struct report_command_line {
    struct request_parser parser;
    const struct report_kind *kind;
    struct sheet sheet;
    struct buf help;
    uint64_t limit;
};

static void report_command_line_deinit(struct report_command_line *line)
{
    request_parser_deinit(&line->parser);
    sheet_deinit(&line->sheet);
    buf_deinit(&line->help);
}

static struct sonde_error *parse(int argc, char **argv, struct report_command_line *line)
{
    static const struct option own[] = { { "format", required_argument, NULL, 'f' },
                                         { "limit", required_argument, NULL, 'n' },
                                         { 0 } };
    request_parser_add_own(&line->parser, own);
    for (const struct report_kind *const *kind = report_kinds; *kind; kind++) {
        request_parser_add_extras(&line->parser, (*kind)->options);
        request_describe(&line->help, (*kind)->name, (*kind)->summary, (*kind)->options);
    }
    cli_more_help = buf_string(&line->help);
    for (int option; (option = request_parser_next(&line->parser, argc, argv, "n:")) != -1;)
        TRY(option == 'f' ? sheet_parse_format(optarg, &line->sheet.format)
                          : units_parse_count(optarg, 1, INT64_MAX, &line->limit));
    if (optind == argc)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name the report and the trace");
    TRY(find_kind(argv[optind++], &line->kind));
    if (argc - optind <= line->kind->words)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name the trace%s",
                                  line->kind->words ? ", then the report's arguments" : "");
    if (line->kind->chooses_process && !line->parser.request.selection.process)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' needs --process", line->kind->name);
    line->parser.request.words = argv + argc - line->kind->words;
    return request_check_extras(&line->parser.request, line->kind->name, line->kind->options);
}

static int run_report(int argc, char **argv)
{
    SCOPED(report_command_line) line = { .sheet = { .out = stdout } };
    struct sonde_error *err = parse(argc, argv, &line);
    if (err)
        return cli_usage_error(err);
    AUTO(trace) trace = NULL;
    err = trace_files_load(argv + optind, argc - optind - line.kind->words, &trace);
    return cli_fail(err ? err : report_run(line.kind, trace, &line.parser.request, (int64_t)line.limit, &line.sheet));
}

const struct command report_command = {
    .name = "report",
    .summary = "Answer a common question about a trace",
    .help =
        "usage: sonde report KIND FILE... [OPTION...]\n\nEvery report opens with the capture's health.\n\n" REQUEST_HELP
        "      --format FORMAT     table (default), csv or json\n"
        "  -n, --limit N           rows in a list (default: 40 in a table, otherwise all)\n\n" TRACE_FILES_HELP
        "\nKIND is one of:\n",
    .run = run_report,
};
