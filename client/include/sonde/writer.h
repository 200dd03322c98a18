// The .htrace that a live recording goes into.
#ifndef SONDE_WRITER_H
#define SONDE_WRITER_H

#include <sonde/recording.h>

struct sonde_writer;

// Makes sure that `path` can be written. What it holds is replaced only when the first record is committed.
// A new file has the mode 0600, and under sudo it belongs to the user who ran sudo.
SONDE_FALLIBLE struct sonde_error *sonde_writer_create(const char *path, struct sonde_writer **ret);

// Goes on behind the last whole record of a file, for a recording that has just adopted that file's session. The
// recording learns what is there. A file that is missing or has no record is begun anew.
SONDE_FALLIBLE struct sonde_error *sonde_writer_reopen(const char *path, struct sonde_recording *recording,
                                                       struct sonde_writer **ret);

// Removes a file that it has created and never written.
SONDE_API void sonde_writer_destroy(struct sonde_writer *writer);

// For the recording's `record` and `commit`. A launched command's output is not part of the trace.
SONDE_FALLIBLE struct sonde_error *sonde_writer_add(struct sonde_writer *writer, const struct sonde_record *record);
SONDE_FALLIBLE struct sonde_error *sonde_writer_commit(struct sonde_writer *writer);

// Behind the first batch, and as often as you like: a reader takes the last. It is written with the next commit.
SONDE_FALLIBLE struct sonde_error *sonde_writer_add_clock(struct sonde_writer *writer,
                                                          const struct sonde_clock_estimate *clock);

// Completes the header. Also right after a failure: the file then reads as cut, up to its last whole record.
SONDE_FALLIBLE struct sonde_error *sonde_writer_finish(struct sonde_writer *writer);

// Bytes and nanoseconds. Both are 0 until something has been written.
SONDE_API uint64_t sonde_writer_size(const struct sonde_writer *writer);
SONDE_API uint64_t sonde_writer_duration(const struct sonde_writer *writer);

#endif
