// Copies the start of a transfer's bodies through libcurl's debug callback, if the session asks for them.
#pragma once

#include "plugins/http/program/libcurl.h"
#include "plugins/http/program/transfers.h"

void bodies_begin(const struct libcurl *curl, struct transfer *transfer);

// The texts are valid until bodies_end().
void bodies_describe(const struct transfer *transfer, struct http_event *ret);

// Puts the handle's options back.
void bodies_end(const struct libcurl *curl, struct transfer *transfer);

// The program wants the callback or verbose output itself. Options cannot be read back, so no handle is touched again.
void bodies_give_way(void);
