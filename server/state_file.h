// Changing a small file in the state folder. Servers for one ssh connection each may share that folder.
#pragma once

#include "common/buf.h"
#include "common/error.h"

struct state_lock {
    const char *dir;
    int dir_fd, lock_fd;
};

#define STATE_LOCK_INIT                                                                                                \
    {                                                                                                                  \
        NULL, -1, -1                                                                                                   \
    }

// Makes the folder if need be, and waits until no other process is changing a file.
struct sonde_error *state_lock_take(struct state_lock *lock, const char *dir);
void state_lock_deinit(struct state_lock *lock);

// Once it returns, the new contents survive a power cut.
struct sonde_error *state_file_replace(const struct state_lock *lock, const char *name, const struct buf *contents);
