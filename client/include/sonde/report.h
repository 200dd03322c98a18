// The reports of `sonde report` and the formats of `sonde export`. They go by name, so a later library brings its new
// ones to a program that is already built. Remarks that the output has no place for go to stderr.
#ifndef SONDE_REPORT_H
#define SONDE_REPORT_H

#include <sonde/reader.h>

// An option that only some kinds take.
struct sonde_option {
    const char *name;  // As on the command line, without the dashes.
    const char *value; // What its value is called in the help; NULL if it takes none.
    const char *help;
};

// A report or an export format.
struct sonde_kind {
    const char *name, *summary;
    const struct sonde_option *options; // Ends with a NULL name.
    int word_count;                     // How many `words` it takes.
    bool is_binary;                     // Not for a terminal.
};

// Behind the last comes NULL. The results stay valid.
SONDE_API const struct sonde_kind *sonde_report_kind(size_t index);
SONDE_API const struct sonde_kind *sonde_export_kind(size_t index);

struct sonde_setting {
    const char *name, *value; // "" for an option without a value.
};

// The part of a trace to look at, and how. Zero means all of it.
struct sonde_request {
    size_t size;
    const char *process, *thread;         // A number, a whole name, or else a part of a name in any case.
    uint64_t from, to;                    // Nanoseconds from the trace's start.
    const struct sonde_setting *settings; // For the kind's own options, such as { "metric", "leaked" }.
    size_t setting_count;
    const char *const *words; // A report's arguments, which follow FILE on the command line.
    size_t word_count;
    uint64_t limit; // Rows in a report's list. The default is a screenful in a table, and otherwise all.
};

// Whether there is such a kind and it takes this request, which can be known before a long import.
SONDE_FALLIBLE struct sonde_error *sonde_report_check(const char *kind, const struct sonde_request *request);
SONDE_FALLIBLE struct sonde_error *sonde_export_check(const char *kind, const struct sonde_request *request);

// Prints the capture's health, and then the report.
SONDE_FALLIBLE struct sonde_error *sonde_report(struct sonde_reader *reader, const char *kind,
                                                const struct sonde_request *request, enum sonde_format format,
                                                FILE *out);

// `path` is NULL for stdout.
SONDE_FALLIBLE struct sonde_error *sonde_export(struct sonde_reader *reader, const char *kind,
                                                const struct sonde_request *request, const char *path);

#endif
