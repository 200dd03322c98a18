// The terminal on standard output: taking it over, and giving it back as it was. Zero is one that is not taken.
#pragma once

#include <termios.h>

#include "common/buf.h"
#include "common/error.h"

struct terminal {
    bool is_taken;
    struct termios saved;
    struct buf shown; // The last frame.
};

// Whether standard output can show a full screen.
bool terminal_is_usable(void);

// Does nothing while the program is in the background.
struct sonde_error *terminal_take(struct terminal *terminal);
void terminal_release(struct terminal *terminal);
void terminal_deinit(struct terminal *terminal);

void terminal_size(int *width, int *height);

// In one write, unless it is there already.
struct sonde_error *terminal_show(struct terminal *terminal, struct bytes frame);

// The next frame is written even if it is the same.
void terminal_invalidate(struct terminal *terminal);
