#include "client/cli/trace_files.h"

#include <stdio.h>
#include <sys/stat.h>

#include "client/analysis/input/load.h"
#include "client/analysis/sql/database.h"
#include "client/analysis/symbols/store.h"
#include "client/cli/cli.h"
#include "common/log.h"
#include "common/units.h"

#define QUIET_BYTES (16 * MIB)

enum {
    MOST_WARNINGS = 10
};

struct progress {
    bool terminal, shown;
    uint64_t last;
};

static struct import_options options;

bool trace_files_take_option(int option, const char *value)
{
    if (option != OPTION_SYMBOLS && option != OPTION_SYSROOT)
        return false;
    struct stat status;
    if (stat(value, &status) < 0)
        exit(cli_bad_input(sonde_error_errno("--%s %s", option == OPTION_SYMBOLS ? "symbols" : "sysroot", value)));
    if (option == OPTION_SYSROOT && !S_ISDIR(status.st_mode))
        exit(cli_usage("--sysroot %s is not a folder", value));
    if (option == OPTION_SYSROOT)
        options.sysroot = value;
    else if (!vec_push(&options.symbol_paths, value))
        exit(cli_fail(sonde_error_no_memory()));
    return true;
}

const struct import_options *trace_files_options(void)
{
    return &options;
}

// A terminal gets one line that changes; a log gets a line now and then.
static void show_progress(void *context, uint64_t done, uint64_t total)
{
    struct progress *progress = context;
    uint64_t now = clock_boottime();
    if (done < QUIET_BYTES || now - progress->last < (progress->terminal ? 200 * NS_PER_MS : 2 * NS_PER_S))
        return;
    progress->last = now;
    progress->shown = true;
    fprintf(stderr, "%ssonde: importing, %s", progress->terminal ? "\r\033[K" : "", units_size(done).text);
    if (total >= done)
        fprintf(stderr, " of %s (%d%%)", units_size(total).text, (int)(100 * done / total));
    fputs(progress->terminal ? "" : "\n", stderr);
}

struct sonde_error *trace_files_load(char **paths, int count, struct trace **ret)
{
    struct progress progress = { .terminal = isatty(STDERR_FILENO), .last = clock_boottime() };
    struct sonde_error *err =
        trace_load((const char *const *)paths, (size_t)count, &options, show_progress, &progress, ret);
    if (progress.shown && progress.terminal)
        fputs("\r\033[K", stderr);
    return err;
}

struct sonde_error *trace_files_warn(struct trace *trace)
{
    AUTO(sqlite3) db = NULL;
    AUTO(sqlite3_stmt) warnings = NULL;
    TRY(database_open(trace, &db));
    TRY(database_prepare(db, "SELECT detail FROM health WHERE severity = 'warning'", &warnings));
    for (int count = 0; count <= MOST_WARNINGS && sqlite3_step(warnings) == SQLITE_ROW; count++)
        log_warning("%s", count < MOST_WARNINGS ? (const char *)sqlite3_column_text(warnings, 0)
                                                : "'sonde info' lists the rest");
    return NULL;
}

struct sonde_error *trace_files_symbolize(const char *path, const char *output)
{
    AUTO(trace) trace = NULL;
    struct stored_symbols stored;
    TRY(trace_files_load((char *[]){ (char *)path }, 1, &trace));
    TRY(trace_files_warn(trace));
    TRY(symbols_store(trace, path, output, &stored));
    log_info("%s now has the symbols of %s addresses in %zu module%s", output, units_count(stored.addresses).text,
             stored.modules, stored.modules == 1 ? "" : "s");
    return NULL;
}
