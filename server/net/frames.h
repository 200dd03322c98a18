// The framed door: turns a connection's frames into calls, and their answers into frames.
#pragma once

#include "server/net/connection.h"

// As link callbacks.
size_t frames_receive(void *argument, struct bytes input);
void frames_drained(void *argument);

void frames_cancel_calls(struct connection *connection);

// An error about the whole connection, under the call id 0.
void frames_send_refusal(struct connection *connection, const struct sonde_error *err);
