// Judges traces by a file of rules, as `sonde check` does.
#ifndef SONDE_CHECK_H
#define SONDE_CHECK_H

#include <sonde/reader.h>

struct sonde_check;

enum sonde_verdict {
    SONDE_VERDICT_PASS,
    SONDE_VERDICT_UNDECIDED, // Nothing matched, or data is missing.
    SONDE_VERDICT_FAIL,
};

// A mistake in `rules`, their SQL included, is reported as NAME:LINE:COLUMN.
SONDE_FALLIBLE struct sonde_error *sonde_check_create(const char *name, struct sonde_bytes rules,
                                                      struct sonde_check **ret);
SONDE_API void sonde_check_destroy(struct sonde_check *check);

// Judges one more trace. The outcomes stay when its reader is gone.
SONDE_FALLIBLE struct sonde_error *sonde_check_add(struct sonde_check *check, const char *name,
                                                   struct sonde_reader *reader);

// The same, and it also fills the trace's tables `rule` and `violation`, which the viewer shows.
SONDE_FALLIBLE struct sonde_error *sonde_check_mark(struct sonde_check *check, const char *name,
                                                    struct sonde_reader *reader);

// How many outcomes have that verdict. There is one for each rule in each trace.
SONDE_API size_t sonde_check_count(const struct sonde_check *check, enum sonde_verdict verdict);

// `limit` is how many violations of each outcome are listed, the worst first; 0 is the format's default.
SONDE_FALLIBLE struct sonde_error *sonde_check_print(const struct sonde_check *check, enum sonde_format format,
                                                     uint64_t limit, FILE *out);
SONDE_FALLIBLE struct sonde_error *sonde_check_print_junit(const struct sonde_check *check, uint64_t limit, FILE *out);

#endif
