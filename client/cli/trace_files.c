#include "client/cli/trace_files.h"

#include <sqlite3.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/units.h"
#include "common/vec.h"

#define QUIET_BYTES (16 * MIB)

enum {
    MOST_WARNINGS = 10
};

struct progress {
    bool terminal, shown;
    uint64_t last;
};

static VEC(const char *) symbol_paths;
static const char *only;
static bool has_run;
static struct sonde_reader_options options = { .size = sizeof options };

static void add_symbol_path(const char *path)
{
    if (!vec_reserve(&symbol_paths, 2))
        exit(cli_fail(sonde_error_no_memory()));
    symbol_paths.items[symbol_paths.count++] = path;
    symbol_paths.items[symbol_paths.count] = NULL;
    options.symbol_paths = symbol_paths.items;
}

bool trace_files_take_option(int option, const char *value)
{
    if (option == OPTION_ONLY) {
        if (only)
            exit(cli_usage("give --only once, with commas between the devices"));
        only = value;
        return true;
    }
    if (option != OPTION_SYMBOLS && option != OPTION_SYSROOT)
        return false;
    struct stat status;
    if (stat(value, &status) < 0)
        exit(cli_bad_input(sonde_error_errno("--%s %s", option == OPTION_SYMBOLS ? "symbols" : "sysroot", value)));
    if (option == OPTION_SYSROOT && !S_ISDIR(status.st_mode))
        exit(cli_usage("--sysroot %s is not a folder", value));
    if (option == OPTION_SYSROOT)
        options.sysroot = value;
    else
        add_symbol_path(value);
    return true;
}

const struct sonde_reader_options *trace_files_options(void)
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

static struct sonde_reader_options progress_begin(struct progress *progress)
{
    *progress = (struct progress){ .terminal = isatty(STDERR_FILENO), .last = clock_boottime() };
    struct sonde_reader_options shown = options;
    shown.progress = show_progress;
    shown.context = progress;
    return shown;
}

static void progress_deinit(struct progress *progress)
{
    if (progress->shown && progress->terminal)
        fputs("\r\033[K", stderr);
}

// A run imports and prints in one call, so the line goes as soon as the last file is read.
static void show_run_progress(void *context, uint64_t done, uint64_t total)
{
    struct progress *progress = context;
    if (done < total) {
        show_progress(progress, done, total);
    } else {
        progress_deinit(progress);
        progress->shown = false;
    }
}

struct sonde_error *trace_files_open_run(char **paths, int count, struct sonde_run **ret)
{
    static struct progress progress;
    for (int i = 0; i < count; i++) {
        if (!sonde_is_run(paths[i]))
            continue;
        if (count > 1)
            exit(cli_usage("%s is a run, which takes no other file beside it", paths[i]));
        struct sonde_reader_options shown = progress_begin(&progress);
        shown.progress = show_run_progress;
        has_run = true;
        return sonde_run_open(paths[i], only, &shown, ret);
    }
    return NULL;
}

size_t trace_files_name_failures(const struct sonde_run *run)
{
    size_t count = 0;
    const struct sonde_run_trace *trace;
    for (size_t i = 0; (trace = sonde_run_trace(run, i)); i++) {
        if (strcmp(trace->outcome, "ok") == 0)
            continue;
        log_warning("%s: %s%s%s", trace->name, trace->outcome, trace->error ? ": " : "", trace->error ?: "");
        count++;
    }
    return count;
}

static void refuse_only(void)
{
    if (only && !has_run)
        exit(cli_usage("--only chooses the devices of a run, and here is none"));
}

struct sonde_error *trace_files_load(char **paths, int count, struct sonde_reader **ret)
{
    refuse_only();
    SCOPED(progress) progress = { 0 };
    struct sonde_reader_options shown = progress_begin(&progress);
    return sonde_reader_open((const char *const *)paths, (size_t)count, &shown, ret);
}

struct sonde_error *trace_files_each(char **paths, int count, sonde_reader_visitor *visit, void *context)
{
    refuse_only();
    SCOPED(progress) progress = { 0 };
    struct sonde_reader_options shown = progress_begin(&progress);
    return sonde_reader_open_each((const char *const *)paths, (size_t)count, &shown, visit, context);
}

static int show_warning(void *shown, int count, char **values, char **names)
{
    bool is_last = ++*(int *)shown > MOST_WARNINGS;
    (*values[1] == '1' ? log_warning : log_info)("%s", is_last ? "'sonde info' lists the rest" : values[0]);
    return is_last;
}

struct sonde_error *trace_files_warn(struct sonde_reader *trace)
{
    static const char sql[] = "SELECT iif(kind = 'outlier', 'outlier: ', '') || detail, severity = 'warning'"
                              " FROM health WHERE severity = 'warning' OR kind = 'outlier'";
    sqlite3 *db = NULL;
    TRY(sonde_reader_database(trace, &db));
    sqlite3_exec(db, sql, show_warning, &(int){ 0 }, NULL);
    return NULL;
}

struct sonde_error *trace_files_symbolize(const char *path, const char *output)
{
    AUTO(sonde_reader) trace = NULL;
    size_t addresses = 0, modules = 0;
    TRY(trace_files_load((char *[]){ (char *)path }, 1, &trace));
    TRY(trace_files_warn(trace));
    TRY(sonde_symbols_store(trace, path, output, &addresses, &modules));
    log_info("%s now has the symbols of %s addresses in %zu module%s", output, units_count(addresses).text, modules,
             modules == 1 ? "" : "s");
    return NULL;
}
