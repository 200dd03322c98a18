// Finding devices in /sys. These read only what the kernel answers by itself; values that ask hardware are nodes.h's.
#pragma once

#include <dirent.h>
#include <limits.h>

#include "common/base.h"

// Both are returned by value, so that they fit in an argument list.
struct sysfs_path {
    char text[PATH_MAX];
};

struct sysfs_name {
    char text[96]; // Valid UTF-8. Empty if there is none.
};

struct sysfs_path sysfs_path(const char *format, ...) PRINTF_LIKE(1);
struct sysfs_name sysfs_name(const char *format, ...) PRINTF_LIKE(1);

bool sysfs_has(const char *folder, const char *file);

// The first line of a file.
struct sysfs_name sysfs_label(const char *folder, const char *file);
bool sysfs_constant(const char *folder, const char *file, int64_t *value);

// The last part of what a link points at.
struct sysfs_name sysfs_link(const char *folder, const char *file);

// Whether a device is powered down for now. Asking it for a value could wake it.
bool sysfs_is_asleep(const char *device);

// The entries of a folder that match a shell pattern, with 2 before 10. A missing folder has none.
//
//     for (SCOPED(sysfs_list) zones = sysfs_list(folder, "thermal_zone*"); sysfs_next(&zones);)
struct sysfs_list {
    const char *name;       // Of the present entry,
    struct sysfs_path path; // and its whole path.

    const char *pattern;
    struct dirent **entries;
    int count, next;
    size_t folder_size;
};

struct sysfs_list sysfs_list(const char *folder, const char *pattern);
bool sysfs_next(struct sysfs_list *list);
void sysfs_list_deinit(struct sysfs_list *list);
