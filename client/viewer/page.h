// The viewer as one HTML document, served or exported.
#pragma once

#include "common/buf.h"
#include "common/error.h"

// The content policy: nothing runs but our own script, and nothing is loaded. Only a served page may ask for data.
void page_put_policy(struct buf *out, bool served);

// With an `update` (see feed.h) the page holds that, and works offline.
struct sonde_error *page_put(struct buf *out, const struct bytes *update);
