// The tasks that are shown: which, in what order, and the text of their columns.
#pragma once

#include "client/cli/top/figures.h"
#include "client/cli/top/model.h"

// From left to right.
enum column_id {
    COLUMN_PID,
    COLUMN_USER,
    COLUMN_STATE,
    COLUMN_THREADS,
    COLUMN_CPU,
    COLUMN_SHARE,
    COLUMN_MEMORY,
    COLUMN_READ,
    COLUMN_WRITE,
    COLUMN_TIME,
    COLUMN_NAME,
    COLUMN_COUNT
};

struct column {
    const char *word; // For --sort. NULL if it orders as another column does.
    const char *heading;
    int width;
    int narrowest_window;
    bool is_text;       // Aligned left.
    bool largest_first; // Unless reversed.
    bool for_threads;
};

extern const struct column columns[COLUMN_COUNT];

enum {
    LONGEST_FILTER = 127
};

struct user_name {
    uint32_t uid;
    struct units_text name;
};

struct listing {
    enum column_id sort;
    bool reversed;
    char filter[LONGEST_FILTER + 1]; // Part of a name in any case, or a whole pid or user.
    bool has_our_users;              // The device is this machine, so its uids can be looked up.

    // From listing_update(), and valid until the model changes.
    VEC(const struct task *) rows;
    bool of_threads;
    uint64_t memory_total;

    VEC(struct user_name) users;
};

void listing_deinit(struct listing *listing);

struct sonde_error *listing_parse_sort(const char *word, enum column_id *ret);
struct sonde_error *listing_update(struct listing *listing, const struct model *model, bool of_threads);

bool listing_has_column(const struct listing *listing, enum column_id column);
const char *listing_heading(const struct listing *listing, enum column_id column);

// `sort`, unless the tasks lack that column.
enum column_id listing_order(const struct listing *listing);

// The figure behind a cell. NAN if it is unknown, or text.
double listing_value(const struct listing *listing, const struct task *task, enum column_id column);

// Of any column but the name.
struct units_text listing_cell(struct listing *listing, const struct task *task, enum column_id column);
