#pragma once

#include "common/base.h"

// Does nothing unless hidump-plugin records the program.
void frame_mark_post(struct bytes name);
