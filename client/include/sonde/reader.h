// A trace as SQL tables, from files or from a live recording. Use a reader, and its connections, from one thread at a
// time; different readers are independent.
#ifndef SONDE_READER_H
#define SONDE_READER_H

#include <sonde/base.h>
#include <stdio.h>

struct sonde_reader;
struct sqlite3;

struct sonde_reader_options {
    size_t size;
    const char *const *symbol_paths; // Folders of debug files, or single ones, ending with NULL.
    const char *sysroot;             // The files of the machine that recorded a perf.data.
    // Called often while files are read. `total` is 0 where it is not known.
    void (*progress)(void *context, uint64_t done, uint64_t total);
    void *context;
};

// Imports files into one trace. Each path is an .htrace or another format that `sonde` reads, "-" for stdin, a folder,
// or the name that a split recording was given. What is lost or damaged is no error: it is in the table `health`.
SONDE_FALLIBLE struct sonde_error *sonde_reader_open(const char *const *paths, size_t count,
                                                     const struct sonde_reader_options *options,
                                                     struct sonde_reader **ret);

// It takes `reader` over, also on failure.
typedef struct sonde_error *sonde_reader_visitor(void *context, const char *name, struct sonde_reader *reader);

// Imports each path, and each file in a folder, as a trace of its own, one after the other. The parts of a split
// recording stay one trace.
SONDE_FALLIBLE struct sonde_error *sonde_reader_open_each(const char *const *paths, size_t count,
                                                          const struct sonde_reader_options *options,
                                                          sonde_reader_visitor *visit, void *context);

// An empty trace, for a live recording.
SONDE_FALLIBLE struct sonde_error *sonde_reader_create(const struct sonde_reader_options *options,
                                                       struct sonde_reader **ret);

// Finalise the statements on its connection first.
SONDE_API void sonde_reader_destroy(struct sonde_reader *reader);

// Live: add each record's `encoded`. Publishing moves the events that nothing older can follow into the tables, and
// finishing, at the end, moves the rest. Call none of the three while a statement is being stepped.
SONDE_API void sonde_reader_add(struct sonde_reader *reader, struct sonde_bytes record);
SONDE_FALLIBLE struct sonde_error *sonde_reader_publish(struct sonde_reader *reader);
SONDE_FALLIBLE struct sonde_error *sonde_reader_finish(struct sonde_reader *reader);

// The reader's SQLite connection, with every table and view, for SQLite's own API. It stays the reader's.
SONDE_FALLIBLE struct sonde_error *sonde_reader_database(struct sonde_reader *reader, struct sqlite3 **ret);

// Without a scan. -1 for a view, or any other name that is not one of the trace's tables.
SONDE_API int64_t sonde_reader_row_count(const struct sonde_reader *reader, const char *table);

// Text is escaped for the format, so any name in a trace is safe.
enum sonde_format {
    SONDE_FORMAT_TABLE,
    SONDE_FORMAT_CSV,
    SONDE_FORMAT_JSON,
};

// Runs statements on that connection and prints each result, as `sonde sql` does.
SONDE_FALLIBLE struct sonde_error *sonde_reader_print_sql(struct sonde_reader *reader, const char *sql,
                                                          enum sonde_format format, FILE *out);

// What `sonde info` prints.
SONDE_FALLIBLE struct sonde_error *sonde_reader_print_info(struct sonde_reader *reader, enum sonde_format format,
                                                           FILE *out);

#endif
