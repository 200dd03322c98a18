// Reports, checks and comparisons of runs. Each has one trace in memory at a time.
#pragma once

#include "client/analysis/check/check.h"
#include "client/analysis/diff/diff.h"
#include "client/analysis/run/run.h"

// As report_run() and report_info().
struct sonde_error *run_report(struct sonde_run *run, const struct report_kind *kind, const struct request *request,
                               int64_t limit, struct sheet *sheet);
struct sonde_error *run_info(struct sonde_run *run, struct sheet *sheet);

// Adds the outcomes of each member in turn to an empty check. With `merged`, the traces go there, marked.
struct sonde_error *run_check(struct sonde_run *run, struct check *check, struct trace *merged);
struct sonde_error *run_check_print(const struct sonde_run *run, const struct check *check, size_t limit,
                                    struct sheet *sheet);

struct run_diff_options {
    struct diff_options diff;
    double percent; // By which a row must be worse for its device to fail.
    size_t limit;
};

// `counts` gets the number of devices for each enum verdict.
struct sonde_error *run_diff(struct sonde_run *const runs[SIDES], const struct run_diff_options *options,
                             struct sheet *sheet, size_t *counts);
