// What a rule looks at in a trace, as values with their places.
#pragma once

#include "client/analysis/report/report.h"
#include "proto/rule.h"

struct measurement {
    double value;
    int64_t ts, dur;   // `ts` is NO_VALUE if it has no time.
    row_id itid, ipid; // Either may be NO_ROW.
    string_id name;    // In the trace's pool.
    bool is_open;      // It had not ended, so the true value is higher.
};

struct measurements {
    VEC(struct measurement) all;
    struct buf absent; // Why the rule has nothing to go by. There may be values even so.
};

void measurements_deinit(struct measurements *measurements);

// How lost events can mislead about a violation.
enum loss_effect {
    LOSS_ONLY_HIDES,   // A value that arrived is true.
    LOSS_SPOILS_NEAR,  // A value is made of two events, between which none may be missing.
    LOSS_SPOILS_EVERY, // A value is made of all events.
};

// The set of enum data_kind that the rule reads.
unsigned measure_data(const struct rule *rule);
enum loss_effect measure_loss_effect(const struct rule *rule);

// Within the report's selection. A query that is wrong gives an error with its place in the rule file.
struct sonde_error *measure(struct report *report, const struct rule *rule, struct measurements *ret);

// For measure(): a value for each stack and thread.
struct sonde_error *measure_leaks(struct report *report, const struct rule *rule, struct measurements *ret);
