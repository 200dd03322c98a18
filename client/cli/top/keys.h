// Turns what a terminal sends into keys.
#pragma once

#include "common/base.h"

// Any other key is its code point.
enum {
    KEY_REDRAW = 'L' - '@',
    KEY_ENTER = '\r',
    KEY_CLEAR = 'U' - '@',
    KEY_ESCAPE = 0x1b,
    KEY_BACKSPACE = 0x7f,
    KEY_UNKNOWN = 0x110000,
    KEY_UP,
    KEY_DOWN,
    KEY_LEFT,
    KEY_RIGHT,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
    KEY_HOME,
    KEY_END,
    KEY_HELP,
};

struct key {
    uint32_t code;
    struct bytes text; // What was sent for it.
};

// Takes a key off the front of `input`. False if that is empty or, unless `is_all`, may be the start of a longer one.
bool keys_next(struct bytes *input, bool is_all, struct key *ret);
