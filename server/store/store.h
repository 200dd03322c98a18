// The state folder: recordings, their catalog and their quota.
//
//     STATE/catalog.sqlite
//     STATE/recordings/NAME/NAME.htrace, or its split parts or snapshots
//
// Any thread may call these. All but the first four touch the disk, and so are not for the loop's thread.
#pragma once

#include "proto/recordings.pb-c.h"
#include "server/policy.h"
#include "server/store/names.h"

// The least that is worth beginning a recording for.
#define STORE_SMALLEST_RECORDING (32 * KIB)

struct store;

// `dir` is NULL for this user's usual place. Nothing is opened before it is needed.
struct sonde_error *store_create(const char *dir, uint64_t quota, struct store **ret);
void store_destroy(struct store *store);
uint64_t store_quota(const struct store *store);

// This user's usual place. Free it.
char *store_usual_dir(void);

// Makes the folder, and locks it against other servers.
struct sonde_error *store_claim(struct store *store);

// Also opens the catalog, and repairs what a crash has left. Every call below does this first.
struct sonde_error *store_recover(struct store *store);

// Makes a recording's folder and marks it as being written. Without `exact`, a name that is taken gets a number.
struct sonde_error *store_begin(struct store *store, const char *wanted, bool exact, struct recording_name *name,
                                int *dir_fd);

// Enters or updates a recording that is being written. In any state but RECORDING, it no longer is.
struct sonde_error *store_update(struct store *store, const Pb__RecordingInfo *info);

// Takes back store_begin(), with whatever has been written.
void store_abandon(struct store *store, const char *name);

// For a recording that is being written: its files are to take `size` bytes from now on. False if the quota, of which
// one recording may take `share`, does not allow that.
bool store_resize(struct store *store, const char *name, uint64_t size, uint64_t share);

// The largest size that store_resize() would allow now.
uint64_t store_largest_size(struct store *store, const char *name, uint64_t share);

// What `caller` may see: all of it, or only `name`. Free the results with message_destroy().
struct sonde_error *store_list(struct store *store, const struct grant *caller, const char *name,
                               Pb__ListRecordingsResponse **ret);
struct sonde_error *store_history(struct store *store, const struct grant *caller, Pb__ListHistoryResponse **ret);

// A finished file of a recording that `caller` controls.
struct sonde_error *store_open_file(struct store *store, const struct grant *caller, const char *name, const char *file,
                                    int *ret);
struct sonde_error *store_remove(struct store *store, const struct grant *caller, const char *name);

struct sonde_error *store_log(struct store *store, const Pb__HistoryEntry *entry);
