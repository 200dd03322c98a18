// The .htrace that a live recording goes into.
#pragma once

#include "client/lib/recording.h"

struct sonde_trace_file;

// Makes sure that `path` can be written. What it holds is replaced only when the first record is committed.
struct sonde_error *sonde_trace_file_create(const char *path, struct sonde_trace_file **ret);

// Removes a file that it has created and never written.
void sonde_trace_file_destroy(struct sonde_trace_file *file);
DEFINE_AUTO(sonde_trace_file)

// For the recording's callbacks. A launched command's output is not part of the trace.
struct sonde_error *sonde_trace_file_add(struct sonde_trace_file *file, const struct sonde_record *record);
struct sonde_error *sonde_trace_file_commit(struct sonde_trace_file *file);

// Completes the header. Also right after a failure: the file then reads as cut, up to its last whole record.
struct sonde_error *sonde_trace_file_finish(struct sonde_trace_file *file);

// Both are 0 until something has been written.
uint64_t sonde_trace_file_size(const struct sonde_trace_file *file);
uint64_t sonde_trace_file_duration(const struct sonde_trace_file *file);
