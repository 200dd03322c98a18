// The one place where a client's choice of path is opened.
#pragma once

#include "server/policy.h"

// Whether `log_files` has that path. It never has one with an empty, "." or ".." component.
bool log_file_is_listed(const struct grant *grant, const char *path);

// Opens a regular file for reading, and nothing that could block or act on being opened. Unless `follow_links`, no
// symbolic link is followed, and a file with a second name is refused.
struct sonde_error *log_file_open(const char *path, bool follow_links, int *ret);
