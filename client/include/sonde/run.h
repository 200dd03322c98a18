// Reads a run: the folder that `sonde farm record` writes, with a trace for each device and repeat.
#ifndef SONDE_RUN_H
#define SONDE_RUN_H

#include <sonde/diff.h>
#include <sonde/report.h>

struct sonde_run;

// The library owns these two, and later versions may add fields. Lists end with NULL.
struct sonde_run_info {
    const char *id;
    int64_t started; // Seconds since 1970.
    const char *const *label_names, *const *label_values;
    const char *const *command;
    size_t trace_count, device_count;
};

struct sonde_run_trace {
    const char *device;
    uint32_t repeat;     // From 1.
    const char *name;    // For people: the device, with "#REPEAT" if the run has several.
    const char *outcome; // "ok", or what went wrong. It becomes "unreadable" when the file turns out to be.
    const char *error;   // May be NULL.
    const char *path;    // NULL if nothing was recorded.
    uint64_t size;
    const char *const *tags;
};

// Whether `path` is a folder with a run's manifest.
SONDE_API bool sonde_is_run(const char *path);

// Reads the manifest only. `only` may choose devices: names, tags or shell patterns, with commas. The strings and the
// context in `options` must outlive the run.
SONDE_FALLIBLE struct sonde_error *sonde_run_open(const char *path, const char *only,
                                                  const struct sonde_reader_options *options, struct sonde_run **ret);
SONDE_API void sonde_run_destroy(struct sonde_run *run);

SONDE_API const struct sonde_run_info *sonde_run_info(const struct sonde_run *run);

// By device, and then by repeat. Behind the last comes NULL.
SONDE_API const struct sonde_run_trace *sonde_run_trace(const struct sonde_run *run, size_t index);

// All traces as one set of tables, with a device column and on the host's clock. The reader serves SQL and the viewer,
// and may outlive the run. If `sql` is not NULL, the tables that it does not need stay empty, which saves memory.
SONDE_FALLIBLE struct sonde_error *sonde_run_read(struct sonde_run *run, const char *sql, struct sonde_reader **ret);

// The same for one trace.
SONDE_FALLIBLE struct sonde_error *sonde_run_read_trace(struct sonde_run *run, size_t index, const char *sql,
                                                        struct sonde_reader **ret);

// The rest have one trace in memory at a time.

SONDE_FALLIBLE struct sonde_error *sonde_run_print_info(struct sonde_run *run, enum sonde_format format, FILE *out);
SONDE_FALLIBLE struct sonde_error *sonde_run_report(struct sonde_run *run, const char *kind,
                                                    const struct sonde_request *request, enum sonde_format format,
                                                    FILE *out);

// No rule passes on a device that has failed. `check` takes nothing else, and the run must outlive it.
SONDE_FALLIBLE struct sonde_error *sonde_run_check(struct sonde_run *run, struct sonde_check *check);

// As sonde_run_read(), after such a check, and with its violations marked for the viewer.
SONDE_FALLIBLE struct sonde_error *sonde_run_read_marked(struct sonde_run *run, struct sonde_check *check,
                                                         struct sonde_reader **ret);

// Compares each device with itself, and prints the result. `percent` and `limit` are as for sonde_diff_judge() and
// sonde_diff_print(). `counts` gets the number of devices for each enum sonde_verdict.
SONDE_FALLIBLE struct sonde_error *sonde_run_diff(struct sonde_run *before, struct sonde_run *after,
                                                  const struct sonde_diff_options *options, double percent,
                                                  enum sonde_format format, uint64_t limit, FILE *out,
                                                  size_t counts[3]);

#endif
