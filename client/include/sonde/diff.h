// Compares runs before a change with runs after it, as `sonde diff` does.
#ifndef SONDE_DIFF_H
#define SONDE_DIFF_H

#include <sonde/check.h>

struct sonde_diff;

struct sonde_diff_options {
    size_t size;
    const char *metrics;          // Names with commas. The default is the usual ones that the traces hold.
    const char *per;              // "run", "second" or a slice's name. The default depends on how the runs ended.
    const char *process, *thread; // As in a struct sonde_request, and so are `from` and `to`.
    uint64_t from, to;
    double confidence; // In percent, for all rows together: 99.
    double noise;      // In percent: how much runs are assumed to vary while they are too few to show it: 10.
    bool raw;          // No correction for the machine's speed.
};

enum sonde_side {
    SONDE_BEFORE,
    SONDE_AFTER,
};

// The strings in `options` must outlive the result.
SONDE_FALLIBLE struct sonde_error *sonde_diff_create(const struct sonde_diff_options *options, struct sonde_diff **ret);
SONDE_API void sonde_diff_destroy(struct sonde_diff *diff);

// Adds one run. What is needed of it stays when its reader is gone.
SONDE_FALLIBLE struct sonde_error *sonde_diff_add(struct sonde_diff *diff, enum sonde_side side, const char *name,
                                                  struct sonde_reader *reader);

// Call it once, after the last run and before the functions below.
SONDE_FALLIBLE struct sonde_error *sonde_diff_compare(struct sonde_diff *diff);

// It fails if a row is worse beyond the noise, and by more than `percent`. `reason` gets a line for people, which is
// valid as long as `diff`.
SONDE_API enum sonde_verdict sonde_diff_judge(struct sonde_diff *diff, double percent, const char **reason);

// `limit` is the rows of each metric; 0 is the format's default.
SONDE_FALLIBLE struct sonde_error *sonde_diff_print(const struct sonde_diff *diff, enum sonde_format format,
                                                    uint64_t limit, FILE *out);

// As SVG, of the first metric that has stacks. Free the result with sonde_bytes_deinit().
SONDE_FALLIBLE struct sonde_error *sonde_diff_flame_graph(const struct sonde_diff *diff, struct sonde_bytes *ret);

#endif
