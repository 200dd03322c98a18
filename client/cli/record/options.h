// The command line of `sonde record`.
#pragma once

#include "client/cli/record/sources.h"
#include "client/cli/remote.h"

#define NOT_GIVEN UINT32_MAX

// For a command that builds on these options. It also takes files, so its COMMAND must stand behind "--".
struct more_options {
    const struct option *options; // Numbered from 0x400.
    struct sonde_error *(*take)(void *context, int option, const char *value);
    void *context;
};

struct record_options {
    struct more_options more; // Set it before parsing, or leave it zero.
    char **files;
    int file_count;

    struct remote remote;
    struct sources sources;
    struct plan plan; // With the targets. The rest below is applied once the config is read.

    const char *config_path, *output, *name; // NULL if not given, as is `command`.
    char **command;
    uint32_t duration_ms, keep_alive_ms;
    uint32_t max_size_kib, part_size_mib, parts_kept;
    // A flight recorder's. Times are NOT_GIVEN, and the rest zero, unless a flag has set them.
    VEC(char *) triggers;
    uint32_t before_ms, after_ms, max_snapshots;
    Pb__FlightRecorderConfig flight; // What they and the config come to.
    bool has_ring, jsonl, detach, start_server, kill_server, list_plugins, print_port;
    bool asks_to_record; // Something was given that only a recording has a use for.
};

// Errors are those of usage.
struct sonde_error *record_options_parse(int argc, char **argv, struct record_options *options);
void record_options_deinit(struct record_options *options);

void record_options_print_help(void);
