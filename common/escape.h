// Untrusted text as a CSV field, a JSON string or XML. Bytes that are not UTF-8 are spelled \xNN in all.
#pragma once

#include "common/buf.h"

// Quoted where needed. Text that a spreadsheet would run as a formula gets an apostrophe in front.
void csv_append_text(struct buf *out, struct bytes text);

// With its quotes. Holds nothing that steers a terminal or ends an HTML script element.
void json_append_text(struct buf *out, struct bytes text);

// Fit for an element and for an attribute. Control characters are spelled as on a terminal.
void xml_append_text(struct buf *out, const char *text);

// The same for at most so many characters of a text that text_append_printable() has made.
void xml_append_printable(struct buf *out, struct bytes text, size_t most_characters);

// Numbers, without printf's cost. A real reads back as the same double, and always has a point or an exponent.
void number_append_int(struct buf *out, int64_t value);
void number_append_real(struct buf *out, double value);
