// Turns the records of a session into lines of JSON, as `sonde record --format jsonl` prints them.
#ifndef SONDE_JSONL_H
#define SONDE_JSONL_H

#include <sonde/base.h>

#define SONDE_JSONL_VERSION 1

// For one thread at a time.
struct sonde_jsonl;

// `write` gets each whole line, with its newline. The text is valid until it returns.
SONDE_FALLIBLE struct sonde_error *sonde_jsonl_create(void (*write)(void *context, const char *line, size_t size),
                                                      void *context, struct sonde_jsonl **ret);

// Accepts NULL.
SONDE_API void sonde_jsonl_destroy(struct sonde_jsonl *jsonl);

// Takes each encoded record of the session, in order. A damaged payload is no error, but a line that says so.
SONDE_FALLIBLE struct sonde_error *sonde_jsonl_add_record(struct sonde_jsonl *jsonl, const void *record, size_t size);

// What a command that the caller runs itself has written to `fd`, 1 or 2.
SONDE_FALLIBLE struct sonde_error *sonde_jsonl_add_output(struct sonde_jsonl *jsonl, int fd, const void *data,
                                                          size_t size);

// How that command has ended. `signal` is 0 if it exited.
SONDE_API void sonde_jsonl_set_command_exit(struct sonde_jsonl *jsonl, int exit_code, int signal);

// Writes the `ended` line. `error` and `trace_path` may be NULL.
SONDE_FALLIBLE struct sonde_error *sonde_jsonl_end(struct sonde_jsonl *jsonl, int status, const char *error,
                                                   const char *trace_path);

#endif
