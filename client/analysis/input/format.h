// The kinds of file that can be imported. A new one is a file here and a row in format.c.
#pragma once

#include "client/analysis/input/input.h"

struct format {
    const char *name;
    bool (*recognise)(struct bytes head); // `head` is the first 64 KiB, or all that there is. Never empty.
    struct sonde_error *(*read)(struct input *input);
    bool wraps; // It holds another input, which it gives to format_read().
};

// NULL if the content is no trace.
const struct format *format_recognise(struct input *input);

// Imports by content. The error says what the input is instead, if that is known.
struct sonde_error *format_read(struct input *input);
