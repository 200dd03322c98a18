#include <sys/stat.h>

#include "client/analysis/export/export.h"
#include "client/cli/request.h"
#include "client/cli/trace_files.h"

struct export_command_line {
    struct request_parser parser;
    const struct export_kind *kind;
    const char *path;
    struct buf help;
};

static void export_command_line_deinit(struct export_command_line *line)
{
    request_parser_deinit(&line->parser);
    buf_deinit(&line->help);
}

extern const struct export_kind html_export;

// Those of the analysis, then the viewer's, then NULL.
static const struct export_kind *kind_at(size_t index)
{
    size_t count = 0;
    while (export_kinds[count])
        count++;
    return index < count ? export_kinds[index] : index == count ? &html_export : NULL;
}

static struct sonde_error *find_kind(const char *name, const struct export_kind **ret)
{
    SCOPED(buf) names = { 0 };
    for (size_t i = 0; kind_at(i); i++) {
        const struct export_kind *kind = kind_at(i);
        *ret = kind;
        if (name && strcmp(kind->name, name) == 0)
            return NULL;
        buf_printf(&names, "%s%s", names.size ? ", " : "", kind->name);
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "choose a --format out of %s", buf_string(&names));
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static struct sonde_error *parse(int argc, char **argv, struct export_command_line *line)
{
    static const struct option own[] = { { "format", required_argument, NULL, 'f' },
                                         { "output", required_argument, NULL, 'o' },
                                         { 0 } };
    request_parser_add_own(&line->parser, own);
    for (size_t i = 0; kind_at(i); i++) {
        const struct export_kind *kind = kind_at(i);
        request_parser_add_extras(&line->parser, kind->options);
        request_describe(&line->help, kind->name, kind->summary, kind->options);
    }
    cli_more_help = buf_string(&line->help);
    const char *format = NULL;
    for (int option; (option = request_parser_next(&line->parser, argc, argv, "o:")) != -1;)
        *(option == 'f' ? &format : &line->path) = optarg;
    if (line->path && strcmp(line->path, "-") == 0)
        line->path = NULL;
    if (optind == argc)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name the trace");
    TRY(find_kind(format, &line->kind));
    if (line->kind->binary && !line->path && isatty(STDOUT_FILENO))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not text; name a file with -o", format);
    for (int i = optind; line->path && i < argc; i++)
        if (is_same_file(argv[i], line->path))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "-o %s would overwrite the trace", line->path);
    return request_check_extras(&line->parser.request, line->kind->name, line->kind->options);
}

static int run_export(int argc, char **argv)
{
    SCOPED(export_command_line) line = { 0 };
    struct sonde_error *err = parse(argc, argv, &line);
    if (err)
        return cli_usage_error(err);
    AUTO(trace) trace = NULL;
    err = trace_files_load(argv + optind, argc - optind, &trace);
    err = err ? err : trace_files_warn(trace);
    return cli_fail(err ? err : export_run(line.kind, trace, &line.parser.request, line.path));
}

const struct command export_command = {
    .name = "export",
    .summary = "Write a trace in another tool's format",
    .help = "usage: sonde export FILE... --format FORMAT [-o OUT] [OPTION...]\n\n"
            "  -o, --output OUT        where to write (default: stdout)\n" REQUEST_HELP "\n" TRACE_FILES_HELP
            "\nFORMAT is one of:\n",
    .run = run_export,
};
