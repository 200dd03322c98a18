// One-line messages on stderr. They may quote untrusted text: control characters are escaped.
#pragma once

#include "common/error.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
};

// Call before any thread starts. `program` opens each line and must outlive the log.
void log_init(const char *program, enum log_level most_verbose);

void log_error(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_info(const char *format, ...) PRINTF_LIKE(1);

// Logs and destroys an error that nobody else can act on. Accepts NULL.
void log_and_drop(struct sonde_error *err);
