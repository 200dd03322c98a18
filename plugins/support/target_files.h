// Opens the files of a profiled process as that process would: inside its root, and with its rights.
//
// It takes two steps, so that nothing is ever opened that could block or act on being opened, as a FIFO or a device
// would: first find the file, which gives an O_PATH descriptor, then read that. Like open(), both give -1 and errno.
#pragma once

#include <sys/stat.h>

#include "common/base.h"

enum {
    TARGET_MAX_GROUPS = 32, // Further ones give no rights here.
};

struct target_rights {
    uint32_t uid, gid;
    uint32_t group_count;
    uint32_t groups[TARGET_MAX_GROUPS];
};

// From the text of /proc/PID/status.
bool target_rights_parse(struct bytes status, struct target_rights *ret);

// `root_fd` is /proc/PID/root, opened. No link and no ".." leads out of it. Only a regular file is found.
int target_file_find(int root_fd, const struct target_rights *rights, const char *path, struct stat *status);

// The same for one of the links in /proc/PID, such as "exe", which reach even a deleted file.
int target_file_find_link(int process_fd, const char *name, struct stat *status);

int target_file_read(int found_fd, const struct target_rights *rights);
