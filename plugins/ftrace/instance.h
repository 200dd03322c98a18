// A session's own tracefs instance, and the top-level switches that it borrows.
//
// All bookkeeping is in tracefs itself, so it holds across processes, containers and kill -9. The owner keeps a flock
// on its instance; one without a lock is an orphan. An instance's name lists the switches that were off before Sonde
// came, and whoever removes the last instance that lists one turns it off again.
#pragma once

#include "common/error.h"

enum {
    SWITCH_MARKERS = 1,    // options/markers
    SWITCH_TRACING_ON = 2, // tracing_on
};

struct instance {
    int top_fd; // The caller's.
    int fd;     // -1 while there is no instance.
    char name[96];
};

// Removes orphans, makes an empty instance and turns `switches` on. Call instance_deinit() even if it fails.
struct sonde_error *instance_init(struct instance *instance, int top_fd, unsigned switches);

// Every file in the instance must have been closed.
void instance_deinit(struct instance *instance);

struct sonde_error *instance_remove_orphans(int top_fd);
