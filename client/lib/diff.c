#include "client/lib/diff.h"

#include "client/analysis/run/commands.h"
#include "client/lib/reader.h"

DEFINE_AUTO(sonde_diff)

struct sonde_error *sonde_diff_create(const struct sonde_diff_options *given, struct sonde_diff **ret)
{
    struct sonde_diff_options options;
    TRY(API_READ(&options, given));
    AUTO(sonde_diff) diff = calloc(1, sizeof *diff);
    if (!diff)
        return sonde_error_no_memory();
    struct selection_options selection = { options.process, options.thread, options.from, options.to, options.to != 0 };
    TRY(diff_init(&diff->diff, &(struct diff_options){ options.metrics, options.per, selection, options.confidence,
                                                       options.noise, options.raw }));
    *ret = TAKE(diff);
    return NULL;
}

void sonde_diff_destroy(struct sonde_diff *diff)
{
    if (diff)
        diff_deinit(&diff->diff);
    free(diff);
}

static struct sonde_error *require_open(const struct sonde_diff *diff)
{
    return diff->diff.per ? sonde_error_create(SONDE_FAILED_PRECONDITION, "these runs have been compared already")
                          : NULL;
}

struct sonde_error *sonde_diff_add(struct sonde_diff *diff, enum sonde_side side, const char *name,
                                   struct sonde_reader *reader)
{
    TRY(require_open(diff));
    return diff_add(&diff->diff, side == SONDE_BEFORE ? BEFORE : AFTER, name, reader->trace);
}

struct sonde_error *sonde_diff_compare(struct sonde_diff *diff)
{
    TRY(require_open(diff));
    return diff_compare(&diff->diff);
}

enum sonde_verdict sonde_diff_judge(struct sonde_diff *diff, double percent, const char **reason)
{
    size_t count = diff_count_regressions(&diff->diff, percent);
    const char *doubt = diff_doubt(&diff->diff), *line;
    if (count)
        line = diff_keep(&diff->diff, "%zu %s worse by more than %g%%", count, count == 1 ? "row is" : "rows are",
                         percent);
    else if (doubt)
        line = diff_keep(&diff->diff, "undecided: %s", doubt);
    else
        line = diff_keep(&diff->diff, "no row is worse beyond the noise and by more than %g%%", percent);
    *reason = line ? line : "";
    return count ? SONDE_VERDICT_FAIL : doubt ? SONDE_VERDICT_UNDECIDED : SONDE_VERDICT_PASS;
}

struct sonde_error *sonde_diff_print(const struct sonde_diff *diff, enum sonde_format format, uint64_t limit, FILE *out)
{
    SCOPED(sheet) sheet = { 0 };
    TRY(reader_sheet_init(&sheet, format, out));
    return diff_print(&diff->diff, (size_t)MIN(limit, SIZE_MAX), &sheet);
}

struct sonde_error *sonde_diff_flame_graph(const struct sonde_diff *diff, struct sonde_bytes *ret)
{
    SCOPED(buf) svg = { 0 };
    TRY(diff_put_flame_graph(&diff->diff, &svg));
    return api_give_bytes(&svg, ret);
}

struct sonde_error *sonde_run_diff(struct sonde_run *before, struct sonde_run *after,
                                   const struct sonde_diff_options *options, double percent, enum sonde_format format,
                                   uint64_t limit, FILE *out, size_t counts[3])
{
    SCOPED(sheet) sheet = { 0 };
    AUTO(sonde_diff) model = NULL;
    TRY(reader_sheet_init(&sheet, format, out));
    TRY(sonde_diff_create(options, &model));
    memset(counts, 0, 3 * sizeof *counts);
    return run_diff((struct sonde_run *const[]){ before, after },
                    &(struct run_diff_options){ model->diff.options, percent, (size_t)MIN(limit, SIZE_MAX) }, &sheet,
                    counts);
}
