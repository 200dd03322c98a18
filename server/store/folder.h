// The folder of one recording. Nothing here follows a symbolic link.
#pragma once

#include "common/vec.h"
#include "server/store/names.h"

// What a recorder leaves in the folder while it works.
#define FOLDER_RESERVE_FILE ".reserve"
#define FOLDER_NEW_FILE ".new"

struct folder_file {
    struct file_name name;
    uint32_t part; // Or the number of a snapshot.
    uint64_t size;
    bool is_snapshot;
};

VEC_TYPE(folder_files, struct folder_file)

// -1, with errno, on failure.
int folder_open(int parent_fd, const char *recording);

// Its trace files, oldest first.
struct sonde_error *folder_list(int parent_fd, const char *recording, struct folder_files *files);
uint64_t folder_files_size(const struct folder_files *files);

// Only a regular file is opened.
struct sonde_error *folder_open_file(int parent_fd, const char *recording, const char *file, int flags, int *ret);

void folder_remove_leftovers(int parent_fd, const char *recording);

// With every file in it. A folder that is not there is no error.
struct sonde_error *folder_remove(int parent_fd, const char *recording);

// Calls `visit` with each entry of an open folder but "." and "..", until it gives an error.
struct sonde_error *folder_each(int dir_fd, struct sonde_error *(*visit)(void *context, const char *entry),
                                void *context);
