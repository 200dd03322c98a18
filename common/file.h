// Whole-file reads and writes. `dir_fd` is as for openat(): a folder, or AT_FDCWD.
#pragma once

#include <fcntl.h>

#include "common/buf.h"
#include "common/error.h"

// Replaces the contents of `out`. A file of more than `limit` bytes is an error.
struct sonde_error *file_read(int dir_fd, const char *path, size_t limit, struct buf *out);

// The same for the rest of an open file; `name` is for errors.
struct sonde_error *file_read_fd(int fd, const char *name, size_t limit, struct buf *out);

// Opens for reading what an O_PATH descriptor has found, without ever waiting. Like open(), it gives -1 and errno.
int file_reopen(int found_fd);

// Retries short and interrupted writes, and waits on a non-blocking descriptor. False, with errno, on failure.
bool file_write_all(int fd, const void *data, size_t size);

// Creates or replaces a file so that a reader, or a power cut, finds the old contents or the new.
struct sonde_error *file_replace(int dir_fd, const char *path, const void *data, size_t size, mode_t mode);

// Like open() with O_CREAT and the mode 0600. Under sudo, a file that this call has made is given to the user who ran
// sudo; one that was there, or is behind a link, never changes hands. `created` may be NULL.
int file_open_private(const char *path, int flags, bool *created);

// Like `mkdir -p`.
struct sonde_error *file_make_dirs(const char *path, mode_t mode);
