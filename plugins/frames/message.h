// What a program posts at the end of a frame. The layout is the same for 32- and 64-bit programs.
#pragma once

#include "common/base.h"

enum frame_origin {
    FRAME_MARK, // Its name follows.
    FRAME_EGL,
    FRAME_GLX,
    FRAME_DISPLAY, // Never from a program.
};

struct frame_message {
    uint64_t surface;
    uint64_t swap_ns;
    uint64_t origin;
    char name[];
};
