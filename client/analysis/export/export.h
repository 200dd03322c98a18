// Other tools' formats. A new one is a file here and a row in export.c.
#pragma once

#include "client/analysis/report/report.h"

struct exporter {
    struct report report; // The trace, its database, the request and the selection. It has no sheet.
    const char *path;     // NULL for stdout.
    FILE *out;            // For a kind that streams: append to `pending`, and call export_flush() now and then.
    struct buf pending;
};

struct export_kind {
    const char *name, *summary;
    struct sonde_error *(*run)(struct exporter *exporter);
    const struct extra_option *options; // Ends with a NULL name. May be NULL.
    bool binary;                        // Not for a terminal.
    bool opens_path;                    // It gets no `out`.
};

extern const struct export_kind *const export_kinds[]; // Ends with NULL.

struct sonde_error *export_run(const struct export_kind *kind, struct trace *trace, const struct request *request,
                               const char *path);

// Writes `pending` once there is enough of it. A failure is reported when the export ends.
void export_flush(struct exporter *exporter);

// Appends a SELECT for the rows of a table or view that the selection covers, for report_prepare().
struct sonde_error *export_select(struct exporter *exporter, const char *name, struct buf *sql);

// Every selected counter sample, with the system's tables as counters too.
enum {
    SAMPLE_TS,
    SAMPLE_NAME,
    SAMPLE_VALUE,
    SAMPLE_IPID
};
struct sonde_error *export_prepare_samples(struct exporter *exporter, sqlite3_stmt **ret);

// Every selected frame that has ended and that no slice marks. Those of a series come in order.
enum {
    SHOWN_ID,
    SHOWN_TS,
    SHOWN_DUR,
    SHOWN_SERIES,
    SHOWN_IPID,
    SHOWN_NUMBER,
    SHOWN_LATE
};
struct sonde_error *export_prepare_frames(struct exporter *exporter, sqlite3_stmt **ret);

// Whether a row of `callstack` is selected.
bool export_has_slice(const struct exporter *exporter, row_id row);

// The pid to file a thread under: its own tid if its process is not known.
int64_t export_pid_of(const struct trace *trace, row_id itid);
