// Finds the files that one name on the command line stands for.
#pragma once

#include "common/error.h"
#include "common/vec.h"

struct set_member {
    char *path;
    uint64_t size; // 0 if it is no regular file.
    bool optional; // It only lay in a folder, so it may be something other than a trace.
};

struct file_set {
    VEC(struct set_member) members;
};

void file_set_deinit(struct file_set *set);

// Appends them in the order in which they were written.
struct sonde_error *file_set_add(struct file_set *set, const char *path);
