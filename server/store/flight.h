// A flight recorder: where the loop's thread, which fires it and has the sources flush, meets the recorder's thread,
// which takes the snapshots.
#pragma once

#include "server/store/parts.h"

struct flight;

// `config` and both others must outlive it. `stream` gets the snapshots, unless it is NULL and they go to the disk.
// `state_bell` is rung whenever flight_report() changes.
struct sonde_error *flight_create(const Pb__FlightRecorderConfig *config, struct outbox *stream,
                                  struct bell *state_bell, struct flight **ret);
void flight_destroy(struct flight *flight);

// The loop's thread.

// Before each recorder's thread is started.
void flight_begin(struct flight *flight);

// What has happened began at `since`. Gives the number of the snapshot that will show it: while one is being taken,
// that one's.
uint32_t flight_fire(struct flight *flight, const char *reason, uint64_t since);

struct flight_report {
    uint32_t saved;
    uint64_t flushes_wanted; // When it rises, have every source flush, and then call flight_flushed() with it.
};

struct flight_report flight_report(struct flight *flight);
void flight_flushed(struct flight *flight, uint64_t flushes);

// Once the outboxes are closed. A snapshot for the stream waits `patience` at most for the reader to make room.
void flight_end(struct flight *flight, uint64_t patience);

// The recorder's thread: saves snapshots of the feed of `parts` until flight_end(). Errors are as from parts_write().
struct sonde_error *flight_run(struct flight *flight, struct parts *parts);
