// Boxes, meters and graphs on a canvas.
#pragma once

#include "client/cli/top/canvas.h"
#include "client/cli/top/history.h"

// Green, yellow or red.
enum style style_of_load(double percent);

// Gives the inside. `title` gets a pen behind the name in the top edge.
struct area widget_box(struct canvas *canvas, struct area area, const char *name, struct pen *title);

// Faint text at the right end of what is left to `pen`, if it fits.
void widget_remark(struct pen pen, const char *text);

void widget_meter(struct pen *pen, enum style style, double percent, int width);

// One cell that is filled to `percent` of its height.
void widget_level(struct pen *pen, enum style style, double percent);

// The latest value is on the right, and `scale` at the top. STYLE_GOOD colours each value by its load.
void widget_graph(struct canvas *canvas, struct area area, enum style style, const struct history *history,
                  double scale);

// Breaks lines between words.
void widget_paragraph(struct canvas *canvas, struct area area, enum style style, const char *text);
