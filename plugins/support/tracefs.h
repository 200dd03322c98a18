// The kernel's tracing file system, and its small control files.
#pragma once

#include <sys/file.h>

#include "common/clock.h"
#include "common/file.h"

// Opens its top level below `root`. If it is not mounted, the descriptor is the only way into a mount of our own.
struct sonde_error *tracefs_open(const char *root, int *ret);

struct sonde_error *tracefs_write(int dir_fd, const char *path, const char *text);

// Whether the file starts with `text`. False if it cannot be read.
bool tracefs_says(int dir_fd, const char *path, const char *text);

static inline bool tracefs_has(int dir_fd, const char *path)
{
    return faccessat(dir_fd, path, F_OK, AT_EACCESS) == 0;
}

static inline int tracefs_open_dir(int dir_fd, const char *path)
{
    return openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

// Sleeps a moment, unless the deadline has passed.
bool may_retry(uint64_t deadline);

// An exclusive flock that gives up after `patience` nanoseconds, with EWOULDBLOCK.
bool lock_within(int fd, uint64_t patience);
