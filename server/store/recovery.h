// Brings the catalog in line with the files, after a crash or for a catalog that is new.
#pragma once

#include "server/store/catalog.h"

// `recordings_fd` is the folder of folders. `is_active` tells the recordings that are being written, which are left
// alone. `used` gets the size of all others.
struct recovery {
    struct catalog *catalog;
    int recordings_fd;
    bool (*is_active)(void *context, const char *name);
    void *context;
    uint64_t used;
};

struct sonde_error *recovery_run(struct recovery *recovery);
