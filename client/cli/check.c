// sonde check
#include "client/cli/check.h"

#include "client/cli/trace_files.h"
#include "common/file.h"
#include "common/log.h"
#include "common/units.h"

#define LARGEST_RULES (4 * MIB)

struct check_command_line {
    const char *rules;
    enum sonde_format format;
    bool junit;
    uint64_t limit;
};

struct sonde_error *check_read_rules(const char *path, struct sonde_check **ret)
{
    SCOPED(buf) text = { 0 };
    bool is_stdin = strcmp(path, "-") == 0;
    TRY(is_stdin ? file_read_fd(STDIN_FILENO, "stdin", LARGEST_RULES, &text)
                 : file_read(AT_FDCWD, path, LARGEST_RULES, &text));
    return sonde_check_create(is_stdin ? "stdin" : path, (struct sonde_bytes){ text.data, text.size }, ret);
}

static struct sonde_error *parse(int argc, char **argv, struct check_command_line *line)
{
    static const struct option options[] = {
        { "rules", required_argument, NULL, 'r' },
        { "format", required_argument, NULL, 'f' },
        { "limit", required_argument, NULL, 'n' },
        TRACE_FILES_OPTIONS,
        { 0 },
    };
    for (int option; (option = cli_next_option(argc, argv, "r:n:", options)) != -1;) {
        if (option == 'r' && line->rules)
            return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                      "give --rules once; 'cat A B | sonde check --rules -' joins files");
        if (option == 'r') {
            line->rules = optarg;
        } else if (option == 'n') {
            TRY(units_parse_count(optarg, 1, INT64_MAX, &line->limit));
        } else if (option == 'f') {
            line->junit = strcmp(optarg, "junit") == 0;
            TRY(line->junit ? NULL : sonde_error_hint(cli_parse_format(optarg, &line->format), "here also junit"));
        } else {
            trace_files_take_option(option, optarg);
        }
    }
    if (!line->rules || optind == argc)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  line->rules ? "name the trace" : "name a file of rules with --rules");
    return NULL;
}

static struct sonde_error *add_trace(void *check, const char *name, struct sonde_reader *given)
{
    AUTO(sonde_reader) reader = given;
    return sonde_check_add(check, name, reader);
}

static struct sonde_error *judge(char **paths, int count, struct sonde_check *check, struct sonde_run **run)
{
    TRY(trace_files_open_run(paths, count, run));
    if (!*run)
        return trace_files_each(paths, count, add_trace, check);
    TRY(sonde_run_check(*run, check));
    trace_files_name_failures(*run);
    return NULL;
}

static int run(int argc, char **argv)
{
    struct check_command_line line = { 0 };
    AUTO(sonde_run) farm_run = NULL;
    AUTO(sonde_check) check = NULL;
    struct sonde_error *err = parse(argc, argv, &line);
    if (err)
        return cli_usage_error(err);
    if ((err = check_read_rules(line.rules, &check)))
        return cli_bad_input(err);
    if ((err = judge(argv + optind, argc - optind, check, &farm_run)) ||
        (err = line.junit ? sonde_check_print_junit(check, line.limit, stdout)
                          : sonde_check_print(check, line.format, line.limit, stdout)))
        return cli_fail(err);
    size_t failed = sonde_check_count(check, SONDE_VERDICT_FAIL);
    size_t undecided = sonde_check_count(check, SONDE_VERDICT_UNDECIDED);
    log_info("%zu passed, %zu failed, %zu undecided", sonde_check_count(check, SONDE_VERDICT_PASS), failed, undecided);
    return failed ? EXIT_VIOLATION : undecided ? EXIT_UNDECIDED : EXIT_DONE;
}

const struct command check_command = {
    .name = "check",
    .summary = "Judge traces by a file of rules",
    .help = "usage: sonde check --rules RULES FILE... [OPTION...]\n"
            "\n"
            "Exits with 3 if a rule is broken, and otherwise with 4 if one matched no event or lacks data.\n"
            "\n"
            "  -r, --rules RULES       the file of rules, or '-' for stdin\n"
            "      --format FORMAT     table (default), csv, json or junit\n"
            "  -n, --limit N           violations listed for each rule, the worst first (default: 5 in a table)\n"
            "\n"
            "A rule is a line that says what must hold:\n"
            "  duration draw < 16ms                  \"Budget\": p99 duration draw < 8ms in thread render\n"
            "  period tick between 9ms and 11ms      jitter tick < 500us from 1s\n"
            "  deadline request to reply:end < 5ms   order open then repeated read then close within thread\n"
            "  counter queue <= 100                  memory < 200M in process game\n"
            "  heap < 64M                            leaked <= 4K\n"
            "  wakeup < 2ms in thread audio          frame < 20ms\n"
            "  no crash                              sql \"SELECT count(*) FROM syscalls\" < 1000\n"
            "\n" TRACE_SET_HELP RUN_HELP,
    .run = run,
};
