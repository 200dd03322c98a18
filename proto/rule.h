// Rules say what must hold, such as `p99 duration draw < 8ms`. `sonde check` judges traces by them, and a trigger fires
// when its rule is broken. docs/rules.md has the syntax. Nothing here does I/O.
#pragma once

#include "common/vec.h"
#include "proto/text_lexer.h"

// What is measured. The comments say what a rule's `names` are.
enum rule_subject {
    RULE_DURATION, // Slices: sections, calls, probes and markers.
    RULE_PERIOD,   // An event.
    RULE_JITTER,   // An event.
    RULE_DEADLINE, // Two events.
    RULE_ORDER,    // Two events or more.
    RULE_FRAME,    // A series of frames, or none for all.
    RULE_COUNTER,  // Counters.
    RULE_MEMORY,
    RULE_HEAP,
    RULE_LEAKED, // A function, or none for all.
    RULE_WAKEUP,
    RULE_SQL, // A query.
    RULE_NO_CRASH,
    RULE_SUBJECT_COUNT,
};

enum rule_unit {
    RULE_NUMBER,
    RULE_NANOSECONDS,
    RULE_BYTES,
};

// What the limit applies to.
enum rule_statistic {
    RULE_EACH,
    RULE_MEAN,
    RULE_PERCENTILE, // Also `min` and `max`, unless they mean the same as RULE_EACH.
    RULE_TOTAL,
};

enum rule_comparison {
    RULE_BELOW,
    RULE_AT_MOST,
    RULE_ABOVE,
    RULE_AT_LEAST,
    RULE_EQUAL,
    RULE_UNEQUAL, // To 0, for a rule that states no limit: its values are truths.
    RULE_BETWEEN, // `limit` and `upper_limit` are both allowed.
};

struct rule_name {
    char *text;
    struct text_place place;
    bool repeats; // In an order.
};

struct rule {
    struct text_place place; // Its `file` is the caller's string.
    char *label;             // NULL if it has none.
    char *text;              // As it was written, without its label.

    enum rule_subject subject;
    VEC(struct rule_name) names;
    enum rule_statistic statistic;
    double percentile;

    bool has_limit;
    enum rule_comparison comparison;
    enum rule_unit unit;
    double limit, upper_limit;

    char *process, *thread; // NULL for all.
    uint64_t from, to;      // Nanoseconds from the trace's start. A `to` of 0 is its end.
    bool within_thread;
};

struct rules {
    VEC(struct rule) all;
};

// `ret` starts as zero, and needs deinit also after an error. Errors start with FILE:LINE:COLUMN, and having no rule is
// one. `file_name` must outlive the result.
struct sonde_error *rules_parse(const char *file_name, struct bytes text, struct rules *ret);
void rules_deinit(struct rules *rules);

// The same for exactly one rule. `origin`, such as "--trigger", stands for the file.
struct sonde_error *rule_parse(const char *origin, const char *text, struct rule *ret);
void rule_deinit(struct rule *rule);

// Refuses a rule that a single plugin cannot judge from each event as it comes.
struct sonde_error *rule_require_trigger(const struct rule *rule);

// rule_parse() and rule_require_trigger().
struct sonde_error *rule_parse_trigger(const char *text, struct rule *ret);

// Whether a value, in the rule's unit, keeps to the limit.
bool rule_allows(const struct rule *rule, double value);

// For something that has not ended: whether it breaks the limit however much longer it lasts.
bool rule_is_overdue(const struct rule *rule, double so_far);

// Whether the rule's first name is `name`, or a pattern for it. True for a rule without names.
bool rule_matches(const struct rule *rule, const char *name);

// Whether a process that this signal has ended breaks `no crash`.
bool rule_is_crash(int signal_number);
