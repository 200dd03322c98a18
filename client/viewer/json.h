// The JSON that the page is sent: results of queries, and profiles.
#pragma once

#include "client/analysis/profile/profile.h"

// Ends a list whose items were each followed by a comma.
void json_close(struct buf *json, char bracket);

void json_put_string(struct buf *json, const char *string);

// { columns, rows, more }, with the first rows of one statement. Cells are text or null, so 64-bit numbers stay exact.
struct sonde_error *json_put_query(struct buf *json, sqlite3 *db, const char *sql);

// [{ name, what, flag, unit, recorded }] for every metric of stacks.
void json_put_metrics(struct buf *json, const struct trace *trace);

// [stack, weight, stack, weight, ...]. This can add stacks to the trace, which the page needs to read it.
struct sonde_error *json_put_profile(struct buf *json, struct trace *trace, const struct selection *selection,
                                     const char *metric);
