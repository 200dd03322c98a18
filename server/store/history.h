// Who did what. An entry that cannot be stored goes to the log instead.
#pragma once

#include "server/store/store.h"
#include "server/store/worker.h"

// Waits for the disk.
void history_write(struct store *store, const char *client, const char *action, const char *subject,
                   const char *detail);

// For the loop's thread. Does nothing without a worker.
void history_add(struct worker *worker, struct store *store, const char *client, const char *action,
                 const char *subject, const char *detail);
