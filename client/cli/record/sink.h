// Where the records of a live recording go: into one trace or, from a flight recorder, into a file for each snapshot.
#pragma once

#include <sonde/writer.h>

#include "client/cli/record/snapshots.h"
#include "proto/service.pb-c.h"

struct sink {
    const char *path;
    struct sonde_writer *trace; // NULL for snapshots.
    struct snapshot_files snapshots;
};

// `sink` starts as zero, and needs deinit also after an error. `path` must outlive it.
struct sonde_error *sink_init(struct sink *sink, const char *path, const Pb__ProfilerSessionConfig *config);
void sink_deinit(struct sink *sink);

struct sonde_error *sink_add(struct sink *sink, const struct sonde_record *record);
struct sonde_error *sink_commit(struct sink *sink);
struct sonde_error *sink_finish(struct sink *sink);

// Of the trace. Snapshots do not count.
uint64_t sink_size(const struct sink *sink);

// Tell the user what has begun, and what has come of it.
void sink_announce(const struct sink *sink, struct sonde_recording *recording, const char *device, bool ends_by_itself);
void sink_sum_up(const struct sink *sink, struct sonde_recording *recording, bool failed);
