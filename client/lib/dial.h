// Connects a TCP or Unix socket without blocking, name lookup included.
#pragma once

#include <event2/event.h>

#include "client/lib/device.h"

struct dial;

// Called once, from the loop, with a descriptor or an error; the callee owns either. It may destroy the dial.
typedef void dial_callback(void *context, int fd, struct sonde_error *err);

// `device` must outlive the dial.
struct sonde_error *dial_create(struct event_base *base, const struct device *device, dial_callback *done,
                                void *context, struct dial **ret);
void dial_destroy(struct dial *dial);
DEFINE_AUTO(dial)

// False while the host's name is being looked up, and if that has failed.
bool dial_has_address(const struct dial *dial);
