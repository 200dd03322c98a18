// The names of recordings and of their files. A valid name is one harmless path component.
#pragma once

#include "common/error.h"

enum {
    RECORDING_NAME_MAX = 100
};

#define RECORDING_SUFFIX ".htrace"

struct recording_name {
    char text[RECORDING_NAME_MAX + 1];
};

struct file_name {
    char text[RECORDING_NAME_MAX + 48];
};

struct sonde_error *recording_name_check(const char *name);

// A valid name after the last component of a path, such as hiprofiler's `result_file`, without its extension.
struct recording_name recording_name_from_path(const char *path);

// "NAME-2", and so on.
struct recording_name recording_name_numbered(const char *name, unsigned number);

// NAME.htrace for part 0, and otherwise NAME_<date>_<time>_<part>.htrace in local time.
struct file_name file_name_of_part(const char *recording, uint32_t part, uint64_t realtime);

// NAME.snapshot-<number>.htrace
struct file_name file_name_of_snapshot(const char *recording, uint32_t number);

// For a name that file_name_parse() takes.
bool file_name_is_snapshot(const char *recording, const char *file);

// False if this is not the name of one of that recording's files.
bool file_name_parse(const char *recording, const char *file, uint32_t *part);
