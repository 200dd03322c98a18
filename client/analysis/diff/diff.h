// Compares runs before a change with runs after it. docs/diff.md has the method.
//
// Give each trace to diff_add(), which keeps only readings by name, and then call diff_compare().
#pragma once

#include "client/analysis/profile/profile.h"

enum diff_side {
    BEFORE,
    AFTER,
    SIDES,
};

// Zero means the default.
struct diff_options {
    const char *metrics; // With commas.
    const char *per;     // "run", "second", or the name of a slice.
    struct selection_options selection;
    double confidence; // In percent, for all rows together.
    double noise;      // In percent: how much runs are taken to vary where they are too few to show it.
    bool raw;          // No correction for the machine's speed.
};

struct diff_metric {
    const char *name;
    const char *profile; // The metric of stacks that it compares; NULL for slices.
    const char *title;
    double percentile; // Of slices; 0 for their mean.
    unsigned data;     // A set of enum data_kind.
    bool is_default;
    bool is_timed;    // It depends on the machine's speed.
    bool accumulates; // It grows with the length of a run.
    bool by_stack;
};

enum item_kind {
    ITEM_NAME,  // A function's own weight, or a slice.
    ITEM_STACK, // The own weight of the node `parent`.
    ITEM_NODE,  // A frame of the flame graph, with all that it calls.
};

enum change_verdict {
    CHANGE_UNJUDGED, // Too small a share, or too few readings.
    CHANGE_NONE,
    CHANGE_BETTER,
    CHANGE_WORSE,
};

// The means over the runs, normalised. NaN for a slice that a side lacks.
struct change {
    double before, after;
    double margin; // The confidence interval of after - before reaches this far to both sides.
    enum change_verdict verdict;
    bool is_corrected;
};

// Of stacks, item 0 is the root node, and so the total. A parent comes before its children.
struct diff_item {
    enum item_kind kind;
    uint32_t parent;
    string_id name; // In the diff's pool.
    struct change change;
};

struct reading {
    double value;
    double variance; // From sampling alone. Infinite if one run cannot tell.
};

struct diff_run {
    VEC(struct reading) readings; // By item. It ends before the items that later runs have brought.
    double seconds, slices;       // What it can be divided by.
    double scale;                 // The normalisation.
    double speed;                 // The correction: the readings are divided by it.
};

// One metric in all runs.
struct diff_section {
    const struct diff_metric *metric;
    enum metric_unit unit;
    const char *what; // As its profile says.
    VEC(struct diff_item) items;
    struct map item_of;
    VEC(struct diff_run) runs[SIDES];
    const char *gap; // Why its data is incomplete, or NULL.

    bool is_compared;
    bool feels_speed; // It is a time, or is divided by one.
    bool is_corrected;
    double drift, drift_variance; // The logarithm of how much slower the machine was after than before.
    VEC(uint32_t) rows;           // The items of its table, in order.
};

struct diff {
    struct diff_options options;
    VEC(struct diff_section) sections;
    size_t runs[SIDES];
    bool has_ended;      // Some run ended with its command.
    const char *unended; // The first that did not.
    const char *doubt;   // The first thing, other than a gap, that could hide a regression.
    size_t judged;       // Rows.
    const char *per;     // What was chosen.
    VEC(const char *) notes;
    struct strings strings;
};

// `diff` starts as zero, and needs deinit also after an error. The strings of `options` must outlive it.
struct sonde_error *diff_init(struct diff *diff, const struct diff_options *options);
void diff_deinit(struct diff *diff);

struct sonde_error *diff_add(struct diff *diff, enum diff_side side, const char *name, struct trace *trace);
struct sonde_error *diff_compare(struct diff *diff);

// How many rows are surely worse, and by more than `percent`.
size_t diff_count_regressions(const struct diff *diff, double percent);

// Why the absence of regressions would prove nothing, or NULL.
const char *diff_doubt(const struct diff *diff);

// `limit` is the rows of each metric; 0 is the format's default.
struct sonde_error *diff_print(const struct diff *diff, size_t limit, struct sheet *sheet);

// Of the first metric that has stacks.
struct sonde_error *diff_put_flame_graph(const struct diff *diff, struct buf *out);

// For the files of this folder and the viewer.

const char *diff_keep(struct diff *diff, const char *format, ...) PRINTF_LIKE(2); // NULL without memory.
struct sonde_error *diff_read(struct diff *diff, struct diff_section *section, struct report *report,
                              struct diff_run *run);
bool diff_is_row(const struct diff_section *section, size_t item);

// In percent of `before`. Infinite for something new.
double change_percent(const struct change *change, double difference);
const char *change_verdict_name(const struct change *change);

// "+9.8%, from +7.1% to +12.5%"
void change_append_text(const struct change *change, struct buf *out);
struct units_text diff_spell(const struct diff_section *section, double value);
void diff_append_title(const struct diff *diff, const struct diff_section *section, struct buf *out);

// A stack is "root;...;leaf" or, with `brief`, its innermost frames as "leaf < caller < ...".
void diff_append_name(const struct diff *diff, const struct diff_section *section, uint32_t item, bool brief,
                      struct buf *out);
