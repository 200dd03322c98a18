// What there is to say about a run's traces side by side: outcomes, health, figures and outliers, as tables of a trace.
#pragma once

#include "client/analysis/run/outliers.h"
#include "client/analysis/run/run.h"

struct survey {
    struct trace *trace;
    struct table traces, labels, findings, figure_table, outlier_table;
    struct figures figures;
    struct outliers outliers;
};

// Adds the tables to `trace`. `survey` starts as zero, and lives as long as the trace.
void survey_init(struct survey *survey, struct trace *trace, const struct sonde_run *run);
void survey_deinit(struct survey *survey);

// `from` is the member's trace, or NULL.
struct sonde_error *survey_add(struct survey *survey, struct sonde_run *run, const struct run_member *member,
                               struct trace *from, bool with_figures);

// A warning, or else a note, in the run's health.
void survey_remark(struct survey *survey, const struct run_member *member, bool warns, const char *kind,
                   const char *text);

struct sonde_error *survey_finish(struct survey *survey);
