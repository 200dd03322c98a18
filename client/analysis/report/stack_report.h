// The tables that any profile can be shown as: a flat list, a function's callers or callees, and a call tree.
#pragma once

#include "client/analysis/profile/call_tree.h"

// The rows of a report_kind's options, besides its --metric.
// clang-format off
#define STACK_REPORT_OPTIONS                                                                                           \
    GROUPING_OPTIONS,                                                                                                  \
    { "sort", "COLUMN", "self (default) or total" },                                                                   \
    { "callers", "FUNCTION", "who calls it" },                                                                         \
    { "callees", "FUNCTION", "what it calls" },                                                                        \
    { "tree", NULL, "the call tree" },                                                                                 \
    { "min-percent", "N", "leave smaller branches out of a tree (0.5 in a table, else 0)" }
// clang-format on

// For the summary: the functions with the most self weight, under `title`.
struct sonde_error *stack_report_print_hottest(struct report *report, const struct profile *profile, const char *title);

// Prints the one that the request asks for.
struct sonde_error *stack_report_print(struct report *report, const struct profile *profile);
