// Judges traces by rules. The outcomes outlive the traces, so any number can be checked one after the other.
#pragma once

#include "client/analysis/trace.h"
#include "common/sheet.h"
#include "common/units.h"
#include "proto/rule.h"

enum verdict {
    VERDICT_PASS,
    VERDICT_UNDECIDED,
    VERDICT_FAIL,
};

enum {
    MOST_VIOLATIONS = 10000 // Kept of one rule in one trace: the worst.
};

// Texts are in the check's pool, and may be NULL. Numbers may be NO_VALUE.
struct violation {
    double value;
    int64_t at, dur; // From the trace's start.
    int64_t pid, tid;
    row_id itid;
    const char *process, *thread, *name;
    bool is_open;
};

struct outcome {
    const char *trace;
    const struct rule *rule;
    enum verdict verdict;
    const char *reason; // Why it is undecided.
    uint64_t events;
    double measured; // The statistic, or else the worst value. NaN if there is none.
    uint64_t violation_count;
    VEC(struct violation) violations; // Worst first.
};

struct check {
    const struct rules *rules; // The rest starts as zero.
    VEC(struct outcome) outcomes;
    struct strings strings;
};

void check_deinit(struct check *check);

// Finds the mistakes in the rules' SQL without a trace.
struct sonde_error *check_queries(const struct rules *rules);

// Adds an outcome for each rule.
struct sonde_error *check_trace(struct check *check, const char *name, struct trace *trace);

// `limit` is how many violations of each outcome are listed; 0 is the format's default.
struct sonde_error *check_print(const struct check *check, size_t limit, struct sheet *sheet);
struct sonde_error *check_print_junit(const struct check *check, size_t limit, FILE *out);

// Fills the tables `rule` and `violation` of the trace that was checked last, for the viewer.
struct sonde_error *check_mark(const struct check *check, struct trace *trace);

// For the printers.
const char *verdict_name(enum verdict verdict);
const char *check_title(const struct rule *rule); // Its label, or else its text.

// A value with the rule's unit. Empty for NaN and for a truth.
struct units_text check_spell(const struct rule *rule, double value);
