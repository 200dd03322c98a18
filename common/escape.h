// Untrusted text as a CSV field or a JSON string. Bytes that are not UTF-8 are spelled \xNN in both.
#pragma once

#include "common/buf.h"

// Quoted where needed. Text that a spreadsheet would run as a formula gets an apostrophe in front.
void csv_append_text(struct buf *out, struct bytes text);

// With its quotes. Holds nothing that steers a terminal or ends an HTML script element.
void json_append_text(struct buf *out, struct bytes text);

// Numbers, without printf's cost. A real reads back as the same double, and always has a point or an exponent.
void number_append_int(struct buf *out, int64_t value);
void number_append_real(struct buf *out, double value);
