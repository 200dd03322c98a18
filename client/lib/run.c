// Behind sonde/run.h. Its reports, checks and comparisons are beside those of single traces.
#include "client/analysis/run/commands.h"
#include "client/analysis/run/merge.h"
#include "client/lib/reader.h"

bool sonde_is_run(const char *path)
{
    return run_is_folder(path);
}

struct sonde_error *sonde_run_open(const char *path, const char *only, const struct sonde_reader_options *given,
                                   struct sonde_run **ret)
{
    struct sonde_reader_options options;
    TRY(API_READ(&options, given));
    AUTO(sonde_run) run = malloc(sizeof *run);
    if (!run)
        return sonde_error_no_memory();
    *run = (struct sonde_run){ .options.sysroot = options.sysroot, .progress = options.progress, options.context };
    for (const char *const *folder = options.symbol_paths; folder && *folder; folder++)
        if (!vec_push(&run->options.symbol_paths, *folder))
            return sonde_error_no_memory();
    TRY(run_init(run, path, only));
    *ret = TAKE(run);
    return NULL;
}

void sonde_run_destroy(struct sonde_run *run)
{
    if (run)
        run_deinit(run);
    free(run);
}

const struct sonde_run_info *sonde_run_info(const struct sonde_run *run)
{
    return &run->info;
}

const struct sonde_run_trace *sonde_run_trace(const struct sonde_run *run, size_t index)
{
    return index < run->members.count ? &run->members.items[index].facts : NULL;
}

static struct sonde_error *read_members(struct sonde_run *run, size_t first, size_t count, const char *sql,
                                        struct sonde_reader **ret)
{
    AUTO(sonde_reader) reader = calloc(1, sizeof *reader);
    TRY(reader ? merge_members(run, run->members.items + first, count, sql, &reader->trace) : sonde_error_no_memory());
    *ret = TAKE(reader);
    return NULL;
}

struct sonde_error *sonde_run_read(struct sonde_run *run, const char *sql, struct sonde_reader **ret)
{
    return read_members(run, 0, run->members.count, sql, ret);
}

struct sonde_error *sonde_run_read_trace(struct sonde_run *run, size_t index, const char *sql,
                                         struct sonde_reader **ret)
{
    return index < run->members.count ? read_members(run, index, 1, sql, ret)
                                      : sonde_error_create(SONDE_OUT_OF_RANGE, "the run has no trace %zu", index);
}

struct sonde_error *sonde_run_print_info(struct sonde_run *run, enum sonde_format format, FILE *out)
{
    SCOPED(sheet) sheet = { 0 };
    TRY(reader_sheet_init(&sheet, format, out));
    return run_info(run, &sheet);
}
