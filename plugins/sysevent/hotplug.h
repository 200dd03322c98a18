// The domain DEVICE, from the kernel's uevents.
#pragma once

#include "plugins/sysevent/broadcast.h"
#include "plugins/sysevent/events.h"

// Takes the `system` grant.
struct sonde_error *hotplug_open(struct broadcast *uevents, const struct sonde_host *host);

// Handles one message. False if there is none now.
bool hotplug_read(const struct broadcast *uevents, struct events *events);
