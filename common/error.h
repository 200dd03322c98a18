// An error is a value that explains itself: a function returns NULL, or an error that its caller then owns.
#pragma once

#include <stdarg.h>

#include "common/base.h"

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
MUST_USE struct sonde_error *sonde_error_create(enum sonde_code code, const char *format, ...) PRINTF_LIKE(2);
MUST_USE struct sonde_error *sonde_error_vcreate(enum sonde_code code, const char *format, va_list args);
MUST_USE struct sonde_error *sonde_error_no_memory(void);
MUST_USE struct sonde_error *sonde_error_copy(const struct sonde_error *err);

// "<format>: <strerror(errno)>", with the code that fits errno.
MUST_USE struct sonde_error *sonde_error_errno(const char *format, ...) PRINTF_LIKE(1);

// "<format>: <err>" and "<err>; <format>". Both consume `err`, and pass NULL through.
MUST_USE struct sonde_error *sonde_error_wrap(struct sonde_error *err, const char *format, ...) PRINTF_LIKE(2);
MUST_USE struct sonde_error *sonde_error_hint(struct sonde_error *err, const char *format, ...) PRINTF_LIKE(2);

void sonde_error_destroy(struct sonde_error *err);
DEFINE_AUTO(sonde_error)

// Returns from the calling function if `call` gives an error.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        struct sonde_error *try_err_ = (call);                                                                         \
        if (try_err_)                                                                                                  \
            return try_err_;                                                                                           \
    } while (0)
