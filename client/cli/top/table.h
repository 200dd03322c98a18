// The list of processes or threads on the screen.
#pragma once

#include "client/cli/top/canvas.h"
#include "client/cli/top/view.h"

void table_draw(struct canvas *canvas, struct area area, struct view *view);
