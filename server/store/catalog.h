// The SQLite catalog of a state folder: its recordings, and who did what. One thread at a time may use it.
// The files are the truth, so a catalog that is lost costs only the history.
#pragma once

#include "common/error.h"
#include "proto/recordings.pb-c.h"

#define CATALOG_FILE "catalog.sqlite"

struct catalog;

// Creates or migrates it. This and every other call give SONDE_DATA_LOSS if it is damaged.
struct sonde_error *catalog_open(const char *dir, struct catalog **ret);
void catalog_destroy(struct catalog *catalog);
DEFINE_AUTO(catalog)

// A change failed, and so did its rollback. Only closing it helps.
bool catalog_is_stuck(const struct catalog *catalog);

// Renames a damaged catalog, which must not be open, and gives its new name. Free that.
struct sonde_error *catalog_set_aside(const char *dir, char **ret);

// Adds or replaces a recording. Its `files` are not stored.
struct sonde_error *catalog_put(struct catalog *catalog, const Pb__RecordingInfo *recording);
struct sonde_error *catalog_remove(struct catalog *catalog, const char *name);

// Oldest first. `name` and `owner` narrow it down unless they are NULL. Free the result with message_destroy().
struct sonde_error *catalog_list(struct catalog *catalog, const char *name, const char *owner,
                                 Pb__ListRecordingsResponse **ret);

// Only the newest 10,000 entries are kept.
struct sonde_error *catalog_log(struct catalog *catalog, const Pb__HistoryEntry *entry);
struct sonde_error *catalog_history(struct catalog *catalog, const char *client, Pb__ListHistoryResponse **ret);
