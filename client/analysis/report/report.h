// Reports are queries with a title. A new one is a file here and a row in report.c.
#pragma once

#include "client/analysis/selection.h"
#include "client/analysis/sql/database.h"

// An option that only some reports or exports take. The command line accepts those of all, and refuses the others'.
struct extra_option {
    const char *name;  // Without the dashes.
    const char *value; // What its value is called in the help; NULL if it takes none.
    const char *help;
};

struct given_option {
    const char *name, *value; // "" for an option without a value.
};

// What was asked for on the command line, besides the files.
struct request {
    struct selection_options selection;
    VEC(struct given_option) extras;
    char **words; // The arguments behind FILE, for a report that has `words`.
};

void request_deinit(struct request *request);

// The last value given, or NULL.
const char *request_option(const struct request *request, const char *name);

struct report {
    struct trace *trace;
    sqlite3 *db;
    const struct request *request;
    struct selection selection;
    struct sheet *sheet;
    int64_t limit; // Rows in a list; -1 for all.
};

struct report_kind {
    const char *name, *summary;
    struct sonde_error *(*run)(struct report *report);
    const struct extra_option *options; // Ends with a NULL name. May be NULL.
    int words;                          // How many arguments follow FILE.
    bool chooses_process;               // It needs --process, and reads it by a rule of its own.
};

extern const struct report_kind *const report_kinds[]; // Ends with NULL.

// Opens `db` and makes the selection. The other fields are the caller's.
struct sonde_error *report_open(struct report *report, const struct selection_options *options);
void report_deinit(struct report *report);

// Prints the capture's health and then the report. With CSV, whose reader wants one table, the health goes to stderr.
// `limit` 0 is the default: a screenful for people, and everything for programs.
struct sonde_error *report_run(const struct report_kind *kind, struct trace *trace, const struct request *request,
                               int64_t limit, struct sheet *sheet);

// What `sonde info` prints.
struct sonde_error *report_info(struct trace *trace, struct sheet *sheet);

// For reports. Their SQL can use :from, :to, :start and :end (times on the timeline), :limit, any extra option as
// :NAME, chosen_thread(itid), chosen_process(ipid), and the units of database_print().
struct sonde_error *report_prepare(struct report *report, const char *sql, sqlite3_stmt **ret);
struct sonde_error *report_table(struct report *report, const char *name, const char *title, const char *sql);

// The same, but only JSON shows an empty table.
struct sonde_error *report_table_if_any(struct report *report, const char *name, const char *title, const char *sql);

// An error that names the flag which records it, unless that table has rows.
struct sonde_error *report_require(const struct report *report, const char *table, const char *what, const char *flag);

// For rows with `ts` and `dur`: whether one reaches into the time range, and how far. Open ones last to the trace's
// end.
#define REPORT_OVERLAPS "ts < :to AND (dur IS NULL OR ts >= :from OR ts + dur > :from)"
#define REPORT_CLIPPED_DUR "max(min(coalesce(ts + dur, :end), :to) - max(ts, :from), 0)"

// Shares of a CPU are of the time in which the kernel was watched, which other sources of the trace may exceed.
#define REPORT_SCHED_SPAN "SELECT min(:to, max(coalesce(ts + dur, :end))) - max(:from, min(ts)) FROM sched_slice"
