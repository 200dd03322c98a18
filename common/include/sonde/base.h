// What all of libsonde shares: errors and bytes.
//
// A function that can fail gives NULL, or an error that its caller then owns. Results come last, in `ret`, and are set
// only on success. Every _destroy() accepts NULL.
//
// A struct of options or callbacks begins with its size, so that later versions can add members. Zero is each member's
// default, and NULL stands for all defaults:
//
//     struct sonde_client_options options = { .size = sizeof options, .device = "rig7" };
//
// A struct that the library hands out by pointer may grow at its end: read it, and never allocate one for the library.
#ifndef SONDE_BASE_H
#define SONDE_BASE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define SONDE_API extern "C" __attribute__((visibility("default")))
#else
#define SONDE_API __attribute__((visibility("default")))
#endif
#define SONDE_FALLIBLE SONDE_API __attribute__((warn_unused_result))
#define SONDE_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// gRPC's status codes, so an error crosses the wire unchanged.
enum sonde_code {
    SONDE_OK = 0,
    SONDE_CANCELLED = 1,
    SONDE_UNKNOWN = 2,
    SONDE_INVALID_ARGUMENT = 3,
    SONDE_DEADLINE_EXCEEDED = 4,
    SONDE_NOT_FOUND = 5,
    SONDE_ALREADY_EXISTS = 6,
    SONDE_PERMISSION_DENIED = 7,
    SONDE_RESOURCE_EXHAUSTED = 8,
    SONDE_FAILED_PRECONDITION = 9,
    SONDE_ABORTED = 10,
    SONDE_OUT_OF_RANGE = 11,
    SONDE_UNIMPLEMENTED = 12,
    SONDE_INTERNAL = 13,
    SONDE_UNAVAILABLE = 14,
    SONDE_DATA_LOSS = 15,
    SONDE_UNAUTHENTICATED = 16,
};

struct sonde_error {
    enum sonde_code code;
    int errno_value; // 0 unless a system call failed.
    char *message;   // One line: what failed and, where known, what to do. May quote untrusted text.
};

// None of these returns NULL: without memory they give the shared out-of-memory error.
SONDE_FALLIBLE struct sonde_error *sonde_error_create(enum sonde_code code, const char *format, ...) SONDE_PRINTF(2);
SONDE_FALLIBLE struct sonde_error *sonde_error_vcreate(enum sonde_code code, const char *format, va_list args);
SONDE_FALLIBLE struct sonde_error *sonde_error_no_memory(void);
SONDE_FALLIBLE struct sonde_error *sonde_error_copy(const struct sonde_error *err);

// "<format>: <strerror(errno)>", with the code that fits errno.
SONDE_FALLIBLE struct sonde_error *sonde_error_errno(const char *format, ...) SONDE_PRINTF(1);

// "<format>: <err>" and "<err>; <format>". Both consume `err`, and pass NULL through.
SONDE_FALLIBLE struct sonde_error *sonde_error_wrap(struct sonde_error *err, const char *format, ...) SONDE_PRINTF(2);
SONDE_FALLIBLE struct sonde_error *sonde_error_hint(struct sonde_error *err, const char *format, ...) SONDE_PRINTF(2);

SONDE_API void sonde_error_destroy(struct sonde_error *err);

// Most often an encoded message of the installed .proto files. They are borrowed, unless they come through `ret`.
struct sonde_bytes {
    const uint8_t *data;
    size_t size;
};

// Frees bytes that came through `ret`, and leaves them empty.
SONDE_API void sonde_bytes_deinit(struct sonde_bytes *bytes);

// Of the library that is loaded, such as "0.1.0".
SONDE_API const char *sonde_version(void);

#endif
