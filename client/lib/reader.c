#include "client/lib/reader.h"

#include "client/analysis/input/load.h"
#include "client/analysis/input/trace_set.h"
#include "client/analysis/report/report.h"

static struct sonde_error *create_without_trace(const struct sonde_reader_options *options, struct sonde_reader **ret)
{
    AUTO(sonde_reader) reader = calloc(1, sizeof *reader);
    if (!reader || (options->sysroot && !(reader->options.sysroot = strdup(options->sysroot))))
        return sonde_error_no_memory();
    for (const char *const *path = options->symbol_paths; path && *path; path++) {
        const char **copy = vec_add(&reader->options.symbol_paths);
        if (!copy || !(*copy = strdup(*path)))
            return sonde_error_no_memory();
    }
    *ret = TAKE(reader);
    return NULL;
}

// As the parts of one trace, or as repeats, a run's files would mix its devices up.
static struct sonde_error *refuse_runs(const char *const *paths, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (sonde_is_run(paths[i]))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is a run of several devices; name one of its traces",
                                      paths[i]);
    return NULL;
}

struct sonde_error *sonde_reader_open(const char *const *paths, size_t count, const struct sonde_reader_options *given,
                                      struct sonde_reader **ret)
{
    struct sonde_reader_options options;
    TRY(API_READ(&options, given));
    AUTO(sonde_reader) reader = NULL;
    TRY(refuse_runs(paths, count));
    TRY(create_without_trace(&options, &reader));
    TRY(trace_load(paths, count, &reader->options, options.progress, options.context, &reader->trace));
    *ret = TAKE(reader);
    return NULL;
}

struct sonde_error *sonde_reader_open_each(const char *const *paths, size_t count,
                                           const struct sonde_reader_options *options, sonde_reader_visitor *visit,
                                           void *context)
{
    SCOPED(trace_set) set = { 0 };
    TRY(refuse_runs(paths, count));
    for (size_t i = 0; i < count; i++)
        TRY(trace_set_add(&set, paths[i]));
    VEC_EACH(member, &set.traces) {
        struct sonde_reader *reader = NULL;
        TRY(sonde_reader_open((const char *const *)member->paths.items, member->paths.count, options, &reader));
        TRY(visit(context, member->name, reader));
    }
    return NULL;
}

struct sonde_error *sonde_reader_create(const struct sonde_reader_options *given, struct sonde_reader **ret)
{
    struct sonde_reader_options options;
    TRY(API_READ(&options, given));
    AUTO(sonde_reader) reader = NULL;
    TRY(create_without_trace(&options, &reader));
    TRY(trace_create(&reader->trace));
    reader->trace->options = reader->options;
    *ret = TAKE(reader);
    return NULL;
}

void sonde_reader_destroy(struct sonde_reader *reader)
{
    if (!reader)
        return;
    sqlite3_close_v2(reader->db);
    trace_destroy(reader->trace);
    VEC_EACH(path, &reader->options.symbol_paths)
        free((char *)*path);
    vec_deinit(&reader->options.symbol_paths);
    free((char *)reader->options.sysroot);
    free(reader);
}

void sonde_reader_add(struct sonde_reader *reader, struct sonde_bytes record)
{
    trace_add_record(reader->trace, bytes_of_public(record));
}

struct sonde_error *sonde_reader_publish(struct sonde_reader *reader)
{
    return trace_publish(reader->trace);
}

struct sonde_error *sonde_reader_finish(struct sonde_reader *reader)
{
    return trace_finish(reader->trace);
}

struct sonde_error *sonde_reader_database(struct sonde_reader *reader, sqlite3 **ret)
{
    if (!reader->db)
        TRY(database_open(reader->trace, &reader->db));
    *ret = reader->db;
    return NULL;
}

int64_t sonde_reader_row_count(const struct sonde_reader *reader, const char *name)
{
    const struct table *table = trace_table(reader->trace, name);
    return table ? (int64_t)table->count : -1;
}

struct sonde_error *reader_sheet_init(struct sheet *sheet, enum sonde_format format, FILE *out)
{
    _Static_assert((int)SHEET_CSV == SONDE_FORMAT_CSV && (int)SHEET_JSON == SONDE_FORMAT_JSON, "they are converted");
    if ((unsigned)format > SONDE_FORMAT_JSON)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no format %d", format);
    *sheet = (struct sheet){ .out = out, .format = (enum sheet_format)format };
    return NULL;
}

struct sonde_error *sonde_reader_print_sql(struct sonde_reader *reader, const char *sql, enum sonde_format format,
                                           FILE *out)
{
    SCOPED(sheet) sheet = { 0 };
    sqlite3 *db = NULL;
    TRY(reader_sheet_init(&sheet, format, out));
    TRY(sonde_reader_database(reader, &db));
    AUTO(sonde_error) err = database_run_script(db, reader->trace, sql, &sheet);
    TRY(sheet_finish(&sheet));
    return TAKE(err);
}

struct sonde_error *sonde_reader_print_info(struct sonde_reader *reader, enum sonde_format format, FILE *out)
{
    SCOPED(sheet) sheet = { 0 };
    TRY(reader_sheet_init(&sheet, format, out));
    return report_info(reader->trace, &sheet);
}
