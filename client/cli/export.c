#include <sys/stat.h>

#include "client/cli/request.h"
#include "client/cli/trace_files.h"

struct export_command_line {
    struct request_parser parser;
    const char *format, *path;
};

static void export_command_line_deinit(struct export_command_line *line)
{
    request_parser_deinit(&line->parser);
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// "" unless the name's ending leaves no doubt.
static const char *format_of(const char *path)
{
    static const char *const endings[][2] = {
        { ".csv", "csv" },     { ".db", "sqlite" },     { ".folded", "folded" },
        { ".html", "html" },   { ".json", "chrome" },   { ".pftrace", "perfetto" },
        { ".pprof", "pprof" }, { ".sqlite", "sqlite" }, { ".svg", "flamegraph" },
    };
    const char *ending = path ? strrchr(path, '.') : NULL;
    for (size_t i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcmp(ending, endings[i][0]) == 0)
            return endings[i][1];
    return "";
}

static struct sonde_error *parse(int argc, char **argv, struct export_command_line *line)
{
    static const struct option own[] = { { "format", required_argument, NULL, 'f' },
                                         { "output", required_argument, NULL, 'o' },
                                         { 0 } };
    request_parser_begin(&line->parser, own, sonde_export_kind);
    for (int option; (option = request_parser_next(&line->parser, argc, argv, "o:")) != -1;)
        *(option == 'f' ? &line->format : &line->path) = optarg;
    if (line->path && strcmp(line->path, "-") == 0)
        line->path = NULL;
    if (optind == argc)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name the trace");
    line->format = *line->format ? line->format : format_of(line->path);
    TRY(sonde_export_check(line->format, &line->parser.request));
    if (request_find_kind(sonde_export_kind, line->format)->is_binary && !line->path && isatty(STDOUT_FILENO))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not text; name a file with -o", line->format);
    for (int i = optind; line->path && i < argc; i++)
        if (is_same_file(argv[i], line->path))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "-o %s would overwrite the trace", line->path);
    return NULL;
}

static int run_export(int argc, char **argv)
{
    SCOPED(export_command_line) line = { .format = "" };
    struct sonde_error *err = parse(argc, argv, &line);
    if (err)
        return cli_usage_error(err);
    AUTO(sonde_reader) trace = NULL;
    err = trace_files_load(argv + optind, argc - optind, &trace);
    err = err ? err : trace_files_warn(trace);
    return cli_fail(err ? err : sonde_export(trace, line.format, &line.parser.request, line.path));
}

const struct command export_command = {
    .name = "export",
    .summary = "Write a trace in another tool's format",
    .help = "usage: sonde export FILE... [--format FORMAT] [-o OUT] [OPTION...]\n\n"
            "      --format FORMAT     needless if OUT ends in .csv, .db, .folded, .html, .json, .pftrace, .pprof,\n"
            "                          .sqlite or .svg\n"
            "  -o, --output OUT        where to write (default: stdout)\n" REQUEST_HELP "\n" TRACE_FILES_HELP
            "\nFORMAT is one of:\n",
    .run = run_export,
};
