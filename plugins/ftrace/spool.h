// Shares the top-level buffer between sessions, in any process. Reading it empties it, so whoever reads puts each page
// into the inbox of every session: a file for each CPU in /run/sonde/markers, on which its owner keeps a flock.
#pragma once

#include "plugins/ftrace/kernel_ring.h"

struct spool {
    int dir_fd; // -1 until it has joined.
    uint8_t *page;
};

// Gives each lane an inbox, which it reads from then on. Call spool_deinit() even if it fails.
struct sonde_error *spool_join(struct spool *spool, struct kernel_ring *top, const char *root);

// Moves what the kernel holds now into all inboxes.
struct sonde_error *spool_pull(struct spool *spool, struct kernel_ring *top);

// Call it once the lanes are closed.
void spool_deinit(struct spool *spool);

// Removes the inboxes that a crash has left.
void spool_recover(const char *root);
