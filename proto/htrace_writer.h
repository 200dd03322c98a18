// Writes an .htrace of one section. After every write the file is whole and its header's length is true.
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "proto/htrace.h"

struct htrace_writer;

// Empties the file and takes `fd` over, also on failure. `name` is for errors.
struct sonde_error *htrace_writer_create(int fd, const char *name, const struct clock_snapshot *clocks,
                                         struct htrace_writer **ret);

// The same for a file that has these prefixed `records` behind its header. They stay, and what follows them goes.
struct sonde_error *htrace_writer_reopen(int fd, const char *name, const struct clock_snapshot *clocks,
                                         struct bytes records, struct htrace_writer **ret);

// Closes the file as it is: without htrace_writer_finish() it reads as cut.
void htrace_writer_destroy(struct htrace_writer *writer);
DEFINE_AUTO(htrace_writer)

// Appends the size prefix of a record to a batch; the encoded record follows.
void htrace_put_prefix(struct buf *batch, size_t size);
void htrace_put_record(struct buf *batch, struct bytes encoded);

// Appends a batch of prefixed records. If the disk fills up, the records that fitted stay and the rest is taken back.
struct sonde_error *htrace_writer_append(struct htrace_writer *writer, struct bytes batch);

struct sonde_error *htrace_writer_sync(struct htrace_writer *writer);

// Stores the hash and the duration, which mark the file as finished, and syncs. Needs no new space.
struct sonde_error *htrace_writer_finish(struct htrace_writer *writer, uint64_t duration);

uint64_t htrace_writer_size(const struct htrace_writer *writer);

// For a whole trace in memory: writes its finished header into the room that was left in front of the records.
void htrace_seal(struct buf *file, const struct clock_snapshot *clocks, uint64_t duration);
