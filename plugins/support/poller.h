// The frame of a plugin that turns files of /proc into one record per sample.
//
// The plugin's state starts with a `struct poller`. Its prepare calls poller_prepare(); POLLER_VERBS are the rest.
#pragma once

#include "common/procfs.h"
#include "plugins/support/bridge.h"

struct poller;

struct poller_type {
    size_t size; // Of the state, which starts out zero.
    const ProtobufCMessageDescriptor *config;

    // Acts on the config, and returns a plugin status. Optional.
    int (*configure)(struct poller *poller);

    // Appends one sample to `out`. After one that failed for want of a descriptor, it is called again as usual.
    struct sonde_error *(*sample)(struct poller *poller);

    // Releases the rest of the state, also after configure has failed.
    void (*deinit)(struct poller *poller);
};

struct poller {
    const struct poller_type *type;
    const struct sonde_host *host;
    void *config; // Unpacked.
    int proc_fd;
    uint64_t samples; // Finished or lost so far.
    struct buf text;  // The file that was read last.
    struct buf out;
    bool noted_split, noted_skip;
};

int poller_prepare(const struct poller_type *type, const struct sonde_host *host, const void *config, size_t size,
                   void **state);
int poller_sample(void *state);
int poller_flush(void *state);
void poller_stop(void *state);

#define POLLER_VERBS .sample = poller_sample, .flush = poller_flush, .stop = poller_stop

// For probe: fails unless this file of /proc can be read.
int poller_probe(const struct sonde_host *host, const char *name);

// For probe: whether it can.
bool poller_has_file(const struct sonde_host *host, const char *name);

// Adds the pids of a config to the targets. 0 stands for none, as it does in hiprofiler's configs.
int poller_authorize(struct poller *poller, const int32_t *pids, size_t count);

// Reads a file of /proc that the plugin cannot do without. `ret` is valid until the next read.
struct sonde_error *poller_read(struct poller *poller, const char *name, struct bytes *ret);

// A sample too large for one record goes on in the next. Call poller_split() between its top-level fields.
bool poller_is_full(const struct poller *poller);
struct sonde_error *poller_split(struct poller *poller);
