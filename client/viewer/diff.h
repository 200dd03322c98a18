// A comparison for the page. page/panels/diff.ts reads it.
#pragma once

#include "client/analysis/diff/diff.h"

struct sonde_error *json_put_diff(struct buf *json, const struct diff *diff);
