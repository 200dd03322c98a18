// The SQL aggregate percentile(value, p): the least value that p percent of the values do not exceed.
#pragma once

#include <sqlite3.h>

int percentile_register(sqlite3 *db);
