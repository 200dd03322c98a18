// The framed door: turns a connection's frames into calls, and their answers into frames.
#pragma once

#include "server/net/connection.h"

extern const struct protocol frames_protocol;
