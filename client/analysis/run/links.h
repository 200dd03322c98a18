// What the numbers in a column mean, so that they still do when its rows move into the tables of a whole run.
#pragma once

#include "client/analysis/store/table.h"

enum link_kind {
    LINK_NONE,
    LINK_TEXT,
    LINK_TIME,
    LINK_DURATION, // From the row's time on.
    LINK_ROW,      // Of `table`, which may be the column's own.
    LINK_STACK,
    LINK_FRAME,
    LINK_EVENT,
    LINK_CALLCHAIN, // As SmartPerf's heap tables number them.
};

struct link {
    enum link_kind kind;
    const char *table;
};

struct link link_of(const struct table_spec *spec, unsigned column);

// Whether the link of a column can differ from row to row, and what it then is.
bool link_varies(const struct table_spec *spec, unsigned column);
struct link link_at(const struct table *table, row_id row, unsigned column);
