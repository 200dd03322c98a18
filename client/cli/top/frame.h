// One whole picture: the device and its link, the panels, the list, and the keys.
#pragma once

#include "client/cli/top/canvas.h"
#include "client/cli/top/view.h"

void frame_draw(struct canvas *canvas, struct view *view);
