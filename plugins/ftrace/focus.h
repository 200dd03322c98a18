// The processes whose system calls are wanted: the session's targets, and all that those start.
//
// They are picked out here, because the kernel's own list of pids would hold for every event of the instance.
#pragma once

#include <sonde/plugin.h>

#include "plugins/ftrace/threads.h"

// Zero wants every process.
struct focus {
    uint8_t *chosen; // A bit for each pid.
    const struct sonde_target *const *targets;
    size_t target_count;
};

// False when memory runs out.
bool focus_init(struct focus *focus);
void focus_deinit(struct focus *focus);

// Call it before each round of events.
void focus_update(struct focus *focus, const struct sonde_host *host);

// Learns of births. False for a system call that is not wanted. `thread` is the one that caused the event.
bool focus_follow(struct focus *focus, const struct plan *plan, struct bytes event, const struct thread *thread);
