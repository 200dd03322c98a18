// The whole system at a glance: CPU, memory, disk and network.
#pragma once

#include "client/cli/top/canvas.h"
#include "client/cli/top/model.h"

// Draws at the top of `area`, in a form that leaves about half of it. Gives the rows that it took.
int panels_draw(struct canvas *canvas, struct area area, const struct model *model);
