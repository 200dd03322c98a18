#include <signal.h>
#include <sqlite3.h>

#include "client/cli/cli.h"
#include "client/cli/trace_files.h"
#include "common/file.h"
#include "common/log.h"
#include "common/sheet.h"

#define MAX_SCRIPT (16 * MIB)

struct shell {
    struct sonde_reader *trace;
    sqlite3 *db; // The reader's.
    enum sonde_format format;
    bool quit;
};

static sqlite3 *volatile interruptible;

static void shell_deinit(struct shell *shell)
{
    interruptible = NULL;
    sonde_reader_destroy(shell->trace);
}

static struct sonde_error *print_schema(struct shell *shell, const char *table)
{
    char *sql =
        sqlite3_mprintf("SELECT name, (SELECT group_concat(c.name, ', ') FROM pragma_table_info(m.name) c) AS columns"
                        " FROM sqlite_master m WHERE type IN ('table', 'view') AND %Q IN ('', name) ORDER BY name",
                        table);
    struct sonde_error *err =
        sql ? sonde_reader_print_sql(shell->trace, sql, shell->format, stdout) : sonde_error_no_memory();
    sqlite3_free(sql);
    return err;
}

static struct sonde_error *print_tables(struct shell *shell)
{
    static const char sql[] =
        "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY type, name";
    sqlite3_stmt *names;
    if (sqlite3_prepare_v2(shell->db, sql, -1, &names, NULL) != SQLITE_OK)
        return sonde_error_create(SONDE_INTERNAL, "%s", sqlite3_errmsg(shell->db));
    SCOPED(sheet) sheet = { .out = stdout, .format = (enum sheet_format)shell->format };
    sheet_begin(&sheet, NULL, NULL, SHEET_COLUMNS("name", "type", "rows"));
    while (sqlite3_step(names) == SQLITE_ROW) {
        const char *name = (const char *)sqlite3_column_text(names, 0);
        int64_t rows = name ? sonde_reader_row_count(shell->trace, name) : -1;
        sheet_string(&sheet, name);
        sheet_string(&sheet, (const char *)sqlite3_column_text(names, 1));
        rows >= 0 ? sheet_count(&sheet, rows) : sheet_null(&sheet);
    }
    sqlite3_finalize(names);
    return sheet_finish(&sheet);
}

static struct sonde_error *run_dot_command(struct shell *shell, const char *line)
{
    char command[32] = "", argument[128] = "";
    sscanf(line, "%31[^; \t\r\n] %127[^; \t\r\n]", command, argument);
    if (strcmp(command, ".tables") == 0)
        return print_tables(shell);
    if (strcmp(command, ".schema") == 0)
        return print_schema(shell, argument);
    if (strcmp(command, ".format") == 0)
        return cli_parse_format(argument, &shell->format);
    shell->quit = strcmp(command, ".quit") == 0 || strcmp(command, ".exit") == 0;
    return shell->quit
               ? NULL
               : sonde_error_create(SONDE_INVALID_ARGUMENT,
                                    "the commands are .tables, .schema [NAME], .format table|csv|json and .quit");
}

static struct sonde_error *run_text(struct shell *shell, const char *text)
{
    return *text == '.' ? run_dot_command(shell, text)
                        : sonde_reader_print_sql(shell->trace, text, shell->format, stdout);
}

static void interrupt(int signal_number)
{
    if (interruptible)
        sqlite3_interrupt(interruptible); // NOLINT(bugprone-signal-handler): SQLite made it for this.
}

// A mistake costs one statement, and Ctrl-C stops one.
static void run_prompt(struct shell *shell)
{
    interruptible = shell->db;
    sigaction(SIGINT, &(struct sigaction){ .sa_handler = interrupt, .sa_flags = SA_RESTART }, NULL);
    fputs("End a query with ';'. There are also .tables, .schema [NAME], .format FORMAT and .quit.\n", stderr);
    SCOPED(buf) text = { 0 };
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; !shell->quit;) {
        fputs(text.size ? "  ...> " : "sonde> ", stderr);
        shell->quit = getline(&line, &capacity, stdin) < 0;
        if (shell->quit)
            fputc('\n', stderr);
        else
            buf_append_string(&text, text.size ? line : line + strspn(line, " \t\r\n"));
        if (shell->quit || *buf_string(&text) == '.' || sqlite3_complete(buf_string(&text))) {
            log_and_drop(run_text(shell, buf_string(&text)));
            buf_clear(&text);
        }
    }
}

static struct sonde_error *read_script(const char *path, struct buf *script)
{
    TRY(strcmp(path, "-") == 0 ? file_read_fd(STDIN_FILENO, "stdin", MAX_SCRIPT, script)
                               : file_read(AT_FDCWD, path, MAX_SCRIPT, script));
    if (strlen(buf_string(script)) != script->size)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not SQL in UTF-8", path);
    return NULL;
}

// `query` and `script_path` are both NULL for the prompt.
static struct sonde_error *run_shell(struct shell *shell, char **paths, int count, const char *query,
                                     const char *script_path)
{
    SCOPED(buf) script = { 0 };
    if (script_path) {
        TRY(read_script(script_path, &script));
        query = buf_string(&script);
    }
    AUTO(sonde_run) run = NULL;
    TRY(trace_files_open_run(paths, count, &run));
    TRY(run ? sonde_run_read(run, query && !strstr(query, ".tables") ? query : NULL, &shell->trace)
            : trace_files_load(paths, count, &shell->trace));
    TRY(trace_files_warn(shell->trace));
    TRY(sonde_reader_database(shell->trace, &shell->db));
    if (query)
        return sonde_error_wrap(run_text(shell, query), "%s",
                                script_path && strcmp(script_path, "-") != 0 ? script_path : "query");
    run_prompt(shell);
    return NULL;
}

static int run_sql(int argc, char **argv)
{
    static const struct option options[] = {
        { "format", required_argument, NULL, 'F' }, { "file", required_argument, NULL, 'f' }, TRACE_FILES_OPTIONS, { 0 }
    };
    SCOPED(shell) shell = { 0 };
    const char *query = NULL, *script_path = NULL;
    for (int option; (option = cli_next_option(argc, argv, "f:", options)) != -1;) {
        if (trace_files_take_option(option, optarg))
            continue;
        struct sonde_error *err = option == 'F' ? cli_parse_format(optarg, &shell.format) : NULL;
        if (err)
            return cli_usage_error(err);
        script_path = option == 'f' ? optarg : script_path;
    }
    if (optind == argc)
        return cli_usage("name the trace");
    if (!script_path && argc - optind > 1) {
        const char *last = argv[argc - 1], *extension = strrchr(last, '.');
        if (strcmp(last, "-") == 0 || (extension && strcmp(extension, ".sql") == 0))
            script_path = argv[--argc];
        else if (access(last, F_OK) != 0)
            query = argv[--argc];
    }
    if (!query && !script_path && !isatty(STDIN_FILENO))
        script_path = "-";
    for (int i = optind; i < argc; i++)
        if (strcmp(argv[i], "-") == 0 && !query && (!script_path || strcmp(script_path, "-") == 0))
            return cli_usage("stdin holds the trace, so give the query as an argument or with --file");
    return cli_fail(run_shell(&shell, argv + optind, argc - optind, query, script_path));
}

const struct command sql_command = {
    .name = "sql",
    .summary = "Query a trace with SQL",
    .help = "usage: sonde sql FILE... [QUERY | QUERIES.sql] [OPTION...]\n\n"
            "Runs SQLite queries on the trace's tables. Without a query it reads them from stdin, with a prompt on a\n"
            "terminal. The queries .tables and .schema list what there is.\n\n"
            "  -f, --file QUERIES     take the queries from this file\n"
            "      --format FORMAT    table (default), csv or json\n\n" TRACE_FILES_HELP RUN_HELP,
    .run = run_sql,
};
