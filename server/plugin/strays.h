// The instances that were abandoned and whose threads have not returned. Any thread may call these.
#pragma once

#include "server/plugin/source.h"

void strays_add(struct source *source);
void strays_remove(struct source *source);

// Refuses an instance whose plugin has left too many behind, so that a dead driver cannot use up the device's threads.
struct sonde_error *strays_check_room(const struct source *source);
