// Invites a running process through its door.
#pragma once

#include "common/error.h"
#include "plugins/agent/protocol.h"

struct knock {
    int fd; // The door is at `offset` in this file.
    off_t offset;
    struct agent_door door; // As it was when it was found.
};

// False unless the process has the source's library, and we can reach its door. Call knock_deinit() either way.
bool knock_find(struct knock *knock, int proc_fd, enum agent_source source);
void knock_deinit(struct knock *knock);

// Whether the door holds the invitation of a session that is still running, other than `ours`.
bool knock_is_taken(const struct knock *knock, enum agent_source source, struct agent_invitation ours);

// False, with errno, on failure.
bool knock_invite(const struct knock *knock, enum agent_source source, struct agent_invitation invitation);
