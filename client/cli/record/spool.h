// A queue of byte strings from one thread to another. It is kept in a nameless file, so the giver never waits for the
// taker, and a long queue costs no memory.
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "common/buf.h"
#include "common/error.h"

struct spool {
    FILE *file;           // NULL until it is opened.
    pthread_mutex_t lock; // Guards the rest.
    off_t begin, end;
};

// The file goes into the folder of `neighbour` if it can, as the temporary folder is often in memory.
struct sonde_error *spool_init(struct spool *spool, const char *neighbour);
void spool_deinit(struct spool *spool);

// `was_empty`: the taker may be asleep.
struct sonde_error *spool_push(struct spool *spool, struct bytes item, bool *was_empty);

// Leaves `item` empty if there is none.
struct sonde_error *spool_take(struct spool *spool, struct buf *item);
