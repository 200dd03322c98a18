#include "common/log.h"

#include <stdio.h>

#include "common/buf.h"
#include "common/text.h"

static const char *program_name = "sonde";
static enum log_level threshold = LOG_LEVEL_INFO;

void log_init(const char *program, enum log_level most_verbose)
{
    program_name = program;
    threshold = most_verbose;
}

static void log_line(enum log_level level, const char *format, va_list args)
{
    if (level > threshold)
        return;
    SCOPED(buf) message = { 0 };
    SCOPED(buf) line = { 0 };
    buf_vprintf(&message, format, args);
    buf_printf(&line, "%s: %s", program_name, level == LOG_LEVEL_WARNING ? "warning: " : "");
    text_append_printable(&line, message.data, message.size);
    if (message.failed || line.failed)
        fprintf(stderr, "%s: out of memory\n", program_name);
    else
        fprintf(stderr, "%s\n", buf_string(&line));
}

#define DEFINE_LEVEL(function, level)                                                                                  \
    void function(const char *format, ...)                                                                             \
    {                                                                                                                  \
        va_list args;                                                                                                  \
        va_start(args, format);                                                                                        \
        log_line(level, format, args);                                                                                 \
        va_end(args);                                                                                                  \
    }

DEFINE_LEVEL(log_error, LOG_LEVEL_ERROR)
DEFINE_LEVEL(log_warning, LOG_LEVEL_WARNING)
DEFINE_LEVEL(log_info, LOG_LEVEL_INFO)

void log_and_drop(struct sonde_error *err)
{
    if (err)
        log_warning("%s", err->message);
    sonde_error_destroy(err);
}
