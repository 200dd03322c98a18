// The traces of a run as one trace. Its tables have the rows of all, with the columns `device` and `repeat`, times on
// the host's clock, and ids that are unique in the run. Strings, stacks and kinds of events are shared.
#pragma once

#include "client/analysis/run/survey.h"

// Only the tables that `sql` may read get rows; with NULL, all do.
struct sonde_error *merge_create(const struct sonde_run *run, const char *sql, struct trace **ret);

// `from` is the member's trace, or NULL. It can be destroyed afterwards.
struct sonde_error *merge_add(struct trace *trace, struct sonde_run *run, const struct run_member *member,
                              struct trace *from, bool with_figures);
struct sonde_error *merge_finish(struct trace *trace);

// All three steps.
struct sonde_error *merge_members(struct sonde_run *run, struct run_member *members, size_t count, const char *sql,
                                  struct trace **ret);

// In views.c.

// The statements that give the views their device column.
void merge_append_views(struct buf *sql);

// Appends `sql` to `out`, with the text of every view that it may read.
struct sonde_error *merge_expand_views(struct trace *merged, const char *sql, struct buf *out);

// Whether `name` is a word of `sql`.
bool merge_mentions(const char *sql, const char *name);
