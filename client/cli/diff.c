// sonde diff
#include <ctype.h>
#include <math.h>

#include "client/cli/request.h"
#include "client/cli/trace_files.h"
#include "client/cli/view/live_view.h"
#include "common/file.h"
#include "common/log.h"
#include "common/units.h"

DEFINE_AUTO(sonde_diff)

struct diff_command_line {
    struct request_parser parser;
    struct sonde_diff_options options;
    enum sonde_format format;
    double fail_over; // NaN if it was not given.
    const char *flame_graph;
    bool shows;
    struct view_options view;
};

struct loading {
    struct sonde_diff *diff;
    enum sonde_side side;
    bool keeps_one;
    struct sonde_reader *kept; // For the viewer's timeline.
};

static void diff_command_line_deinit(struct diff_command_line *line)
{
    request_parser_deinit(&line->parser);
}

static void loading_deinit(struct loading *loading)
{
    sonde_reader_destroy(loading->kept);
}

static struct sonde_error *parse_percent(const char *text, bool may_be_zero, double *ret)
{
    char *end;
    *ret = strtod(text, &end);
    if (!isdigit((uint8_t)*text) || (*end && strcmp(end, "%") != 0) || !isfinite(*ret) || (*ret == 0 && !may_be_zero))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not a percentage%s, such as 5 or 2.5%%", text,
                                  may_be_zero ? "" : " above 0");
    return NULL;
}

static struct sonde_error *take_option(struct diff_command_line *line, int option)
{
    switch (option) {
    case 'f':
        return cli_parse_format(optarg, &line->format);
    case 'n':
        return units_parse_count(optarg, 1, INT64_MAX, &line->parser.request.limit);
    case 'F':
        return parse_percent(optarg, true, &line->fail_over);
    case 'c':
        return parse_percent(optarg, false, &line->options.confidence);
    case 'N':
        return parse_percent(optarg, false, &line->options.noise);
    case 'P':
        return view_parse_port(optarg, &line->view);
    case 'm':
        line->options.metrics = optarg;
        break;
    case 'p':
        line->options.per = optarg;
        break;
    case 'g':
        line->flame_graph = optarg;
        break;
    default:
        *(option == 'r' ? &line->options.raw : option == 'v' ? &line->shows : &line->view.no_browser) = true;
    }
    return NULL;
}

static struct sonde_error *parse(int argc, char **argv, struct diff_command_line *line)
{
    static const struct option own[] = {
        { "format", required_argument, NULL, 'f' },
        { "limit", required_argument, NULL, 'n' },
        { "fail-over", required_argument, NULL, 'F' },
        { "confidence", required_argument, NULL, 'c' },
        { "noise", required_argument, NULL, 'N' },
        { "metric", required_argument, NULL, 'm' },
        { "per", required_argument, NULL, 'p' },
        { "raw", no_argument, NULL, 'r' },
        { "flamegraph", required_argument, NULL, 'g' },
        { "view", no_argument, NULL, 'v' },
        { "port", required_argument, NULL, 'P' },
        { "no-browser", no_argument, NULL, 'b' },
        { 0 },
    };
    request_parser_begin(&line->parser, own, NULL);
    for (int option; (option = request_parser_next(&line->parser, argc, argv, "n:")) != -1;)
        TRY(take_option(line, option));
    if (argc - optind != 2)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name two traces, or two folders of repeats");
    const struct sonde_request *request = &line->parser.request;
    line->options.process = request->process;
    line->options.thread = request->thread;
    line->options.from = request->from;
    line->options.to = request->to;
    return NULL;
}

static struct sonde_error *add_trace(void *context, const char *name, struct sonde_reader *given)
{
    struct loading *loading = context;
    AUTO(sonde_reader) reader = given;
    TRY(sonde_diff_add(loading->diff, loading->side, name, reader));
    if (loading->keeps_one && loading->side == SONDE_AFTER && !loading->kept)
        loading->kept = TAKE(reader);
    return NULL;
}

static struct sonde_error *write_flame_graph(const struct sonde_diff *diff, const char *path)
{
    SCOPED(sonde_bytes) svg = { 0 };
    TRY(sonde_diff_flame_graph(diff, &svg));
    AUTO_FD fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return fd >= 0 && file_write_all(fd, svg.data, svg.size) ? NULL : sonde_error_errno("write %s", path);
}

static struct sonde_error *add_run(const struct sonde_run *run, struct loading *loading)
{
    if (trace_files_name_failures(run))
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "the device has failed; name the traces to compare");
    const struct sonde_run_trace *trace;
    for (size_t i = 0; (trace = sonde_run_trace(run, i)); i++)
        TRY(trace_files_each((char *[]){ (char *)trace->path }, 1, add_trace, loading));
    return NULL;
}

// `runs` are NULL, or have one device.
static struct sonde_error *compare(struct diff_command_line *line, char **paths, struct sonde_run *const *runs,
                                   struct sonde_diff *diff)
{
    SCOPED(loading) loading = { diff, .keeps_one = line->shows };
    for (loading.side = SONDE_BEFORE; loading.side <= SONDE_AFTER; loading.side++)
        TRY(runs[loading.side] ? add_run(runs[loading.side], &loading)
                               : trace_files_each(&paths[loading.side], 1, add_trace, &loading));
    TRY(sonde_diff_compare(diff));
    if (!line->shows)
        TRY(sonde_diff_print(diff, line->format, line->parser.request.limit, stdout));
    if (line->flame_graph)
        TRY(write_flame_graph(diff, line->flame_graph));
    line->view.viewer = (struct sonde_viewer_options){ sizeof line->view.viewer, line->view.viewer.port,
                                                       paths[SONDE_AFTER], getenv("SONDE_EDITOR"), .diff = diff };
    return line->shows ? view_trace(&line->view, TAKE(loading.kept)) : NULL;
}

static int compare_by_device(const struct diff_command_line *line, struct sonde_run *before, struct sonde_run *after)
{
    size_t counts[SONDE_VERDICT_FAIL + 1];
    struct sonde_error *err = sonde_run_diff(before, after, &line->options, fmax(line->fail_over, 0), line->format,
                                             line->parser.request.limit, stdout, counts);
    if (err || isnan(line->fail_over))
        return cli_fail(err);
    log_info("devices: %zu passed, %zu failed, %zu undecided", counts[SONDE_VERDICT_PASS], counts[SONDE_VERDICT_FAIL],
             counts[SONDE_VERDICT_UNDECIDED]);
    return counts[SONDE_VERDICT_FAIL] ? EXIT_VIOLATION : counts[SONDE_VERDICT_UNDECIDED] ? EXIT_UNDECIDED : EXIT_DONE;
}

static int run(int argc, char **argv)
{
    SCOPED(diff_command_line) line = { .options.size = sizeof line.options, .fail_over = NAN };
    AUTO(sonde_diff) diff = NULL;
    struct sonde_error *err = parse(argc, argv, &line);
    if (err || (err = sonde_diff_create(&line.options, &diff)))
        return cli_usage_error(err);
    AUTO(sonde_run) before = NULL;
    AUTO(sonde_run) after = NULL;
    if ((err = trace_files_open_run(argv + optind, 1, &before)) ||
        (err = trace_files_open_run(argv + optind + 1, 1, &after)))
        return cli_fail(err);
    if (!before != !after)
        return cli_usage("a run can only be compared with another run; name one of its traces");
    if (before && !line.shows && !line.flame_graph)
        return compare_by_device(&line, before, after);
    if (before && sonde_run_info(before)->device_count + sonde_run_info(after)->device_count > 2)
        return cli_usage("--view and --flamegraph show one device; choose it with --only");
    if ((err = compare(&line, argv + optind, (struct sonde_run *[]){ before, after }, diff)) || isnan(line.fail_over))
        return cli_fail(err);
    const char *reason;
    enum sonde_verdict verdict = sonde_diff_judge(diff, line.fail_over, &reason);
    log_info("%s", reason);
    return verdict == SONDE_VERDICT_FAIL ? EXIT_VIOLATION : verdict == SONDE_VERDICT_PASS ? EXIT_DONE : EXIT_UNDECIDED;
}

const struct command diff_command = {
    .name = "diff",
    .summary = "Compare two traces, two folders of repeats, or two runs",
    .help =
        "usage: sonde diff BEFORE AFTER [OPTION...]\n"
        "\n"
        "Compares CPU by function, heap by stack and the durations of slices. Each side is a FILE, or a folder of\n"
        "repeats: four or more, recorded in turns with those of the other side.\n"
        "\n"
        "      --fail-over PERCENT exit with 3 if a row is worse beyond the noise and by more than this, and\n"
        "                          otherwise with 4 if a regression could have gone unseen\n"
        "      --metric A,B        of cpu, allocated, leaked and slices (the default), off-cpu, allocations, peak,\n"
        "                          slices-mean and slices-p99\n"
        "      --per WHAT          run, second, or the name of a slice (default: run if each command ran to its end)\n"
        "      --confidence PERCENT  that no row at all is misjudged (default: 99)\n"
        "      --noise PERCENT     how much runs vary, where they are too few to show it (default: 10)\n"
        "      --raw               no correction for the machine's speed\n" REQUEST_HELP
        "      --format FORMAT     table (default), csv or json\n"
        "  -n, --limit N           rows of each metric\n"
        "      --flamegraph FILE   also write a differential flame graph, as SVG\n"
        "      --view              show it in the browser instead; takes --port and --no-browser as 'sonde view' does\n"
        "\n" TRACE_SET_HELP RUN_HELP,
    .run = run,
};
