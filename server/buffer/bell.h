// Lets any thread wake one other, which waits for `fd` to become readable.
#pragma once

#include <stdatomic.h>

#include "common/error.h"

struct bell {
    int fd;
    atomic_bool armed;
};

// A new bell is armed. bell_deinit() accepts one that failed, or that is all zero.
struct sonde_error *bell_init(struct bell *bell);
void bell_deinit(struct bell *bell);

// Makes a system call only if the bell is armed, and disarms it. So a busy listener costs the ringers nothing.
void bell_ring(struct bell *bell);

// For the listener: quiets the descriptor after a ring. The bell stays disarmed.
void bell_quiet(struct bell *bell);

// For the listener, before it looks for work: whatever it misses then will ring.
void bell_arm(struct bell *bell);
