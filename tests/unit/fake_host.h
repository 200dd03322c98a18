// A `struct sonde_host` that drives one plugin on the test's thread, over a fixture tree that the test writes.
#pragma once

#include <sonde/plugin.h>

#include "common/vec.h"
#include "proto/message.h"
#include "tests/unit/unit.h"

struct fake_host {
    struct sonde_host table; // Set `root` to "" for the real /proc.
    char root[64];

    // The client's rights. It starts with all of them.
    bool lacks_system_grant;
    uint32_t denied_uid; // Unless it is 0, may_profile() refuses this user.

    struct sonde_target targets[8];
    size_t target_count;

    // What the plugin has said.
    VEC(struct buf) records;
    struct buf notes; // One a line.
    struct buf failure;

    const struct sonde_plugin *plugin;
    void *state;
    const struct sonde_target *target_pointers[8];
    VEC(void *) messages;
};

// A cmocka test whose state is a new host with an empty tree.
#define fake_host_test(function) cmocka_unit_test_setup_teardown(function, fake_host_setup, fake_host_teardown)
int fake_host_setup(void **state);
int fake_host_teardown(void **state);

// These take paths inside the tree, such as "/proc/stat", and make the folders on the way.
void fake_host_write(struct fake_host *host, const char *path, const char *format, ...) PRINTF_LIKE(3);
void fake_host_link(struct fake_host *host, const char *path, const char *destination);
void fake_host_remove(struct fake_host *host, const char *path);

struct fake_process {
    int32_t pid;
    int32_t tid; // If it is set, only this thread of the process is written.
    const char *comm;
    const char *argv0;
    char state; // 'S' if it is not set.
    uint32_t uid;
    unsigned utime, stime, cutime, start_ticks, resident_pages;
};

// Writes stat, status and cmdline.
void fake_host_write_process(struct fake_host *host, struct fake_process process);

// Adds a target, as the session's own --pid would.
struct sonde_target *fake_host_target(struct fake_host *host, int32_t pid);

// Stops the last instance, if any. Then prepares and starts a new one with a config in protobuf text.
int fake_host_start(struct fake_host *host, const struct sonde_plugin *plugin, const ProtobufCMessageDescriptor *config,
                    const char *text);

// Takes a sample, which must succeed, and gives its last record.
void *fake_host_sample(struct fake_host *host, const ProtobufCMessageDescriptor *data);

// Decodes a record. The host frees the message.
void *fake_host_record(struct fake_host *host, const ProtobufCMessageDescriptor *data, size_t index);

#define assert_contains(buffer, part)                                                                                  \
    do {                                                                                                               \
        if (!strstr(buf_string(buffer), part))                                                                         \
            fail_msg("wanted '%s' in: %s", part, buf_string(buffer));                                                  \
    } while (0)
