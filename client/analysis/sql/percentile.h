// The SQL aggregate percentile(value, p): the least value that p percent of the values do not exceed.
#pragma once

#include <sqlite3.h>
#include <stddef.h>

int percentile_register(sqlite3 *db);

// Where the percentile `rank` lies among `count` sorted values, of which there is at least one.
size_t percentile_index(double rank, size_t count);
