#include "common/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static struct sonde_error no_memory = { SONDE_RESOURCE_EXHAUSTED, ENOMEM, "out of memory" };

struct sonde_error *sonde_error_no_memory(void)
{
    return &no_memory;
}

struct sonde_error *sonde_error_vcreate(enum sonde_code code, const char *format, va_list args)
{
    struct sonde_error *err = calloc(1, sizeof *err);
    if (!err || vasprintf(&err->message, format, args) < 0) {
        free(err);
        return &no_memory;
    }
    err->code = code;
    return err;
}

struct sonde_error *sonde_error_create(enum sonde_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    struct sonde_error *err = sonde_error_vcreate(code, format, args);
    va_end(args);
    return err;
}

// An error like `model` whose message is the three parts in a row.
static struct sonde_error *join(const struct sonde_error *model, const char *left, const char *glue, const char *right)
{
    struct sonde_error *err = sonde_error_create(model->code, "%s%s%s", left, glue, right);
    if (err != &no_memory)
        err->errno_value = model->errno_value;
    return err;
}

struct sonde_error *sonde_error_copy(const struct sonde_error *err)
{
    return join(err, err->message, "", "");
}

static enum sonde_code code_for_errno(int value)
{
    switch (value) {
    case ENOENT:
    case ESRCH:
        return SONDE_NOT_FOUND;
    case EEXIST:
    case EADDRINUSE:
        return SONDE_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return SONDE_PERMISSION_DENIED;
    case EAGAIN:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
        return SONDE_RESOURCE_EXHAUSTED;
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
        return SONDE_INVALID_ARGUMENT;
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTUNREACH:
    case ENETDOWN:
    case ENETUNREACH:
    case ENOTCONN:
    case EPIPE:
    case ETIMEDOUT:
        return SONDE_UNAVAILABLE;
    case ENOSYS:
    case EOPNOTSUPP:
        return SONDE_UNIMPLEMENTED;
    default:
        return SONDE_INTERNAL;
    }
}

struct sonde_error *sonde_error_errno(const char *format, ...)
{
    const struct sonde_error model = { .code = code_for_errno(errno), .errno_value = errno };
    va_list args;
    va_start(args, format);
    AUTO(sonde_error) what = sonde_error_vcreate(model.code, format, args);
    va_end(args);
    return join(&model, what->message, ": ", strerror(model.errno_value));
}

struct sonde_error *sonde_error_wrap(struct sonde_error *err, const char *format, ...)
{
    if (!err)
        return NULL;
    AUTO(sonde_error) cause = err;
    va_list args;
    va_start(args, format);
    AUTO(sonde_error) context = sonde_error_vcreate(cause->code, format, args);
    va_end(args);
    return join(cause, context->message, ": ", cause->message);
}

struct sonde_error *sonde_error_hint(struct sonde_error *err, const char *format, ...)
{
    if (!err)
        return NULL;
    AUTO(sonde_error) cause = err;
    va_list args;
    va_start(args, format);
    AUTO(sonde_error) hint = sonde_error_vcreate(cause->code, format, args);
    va_end(args);
    return join(cause, cause->message, "; ", hint->message);
}

void sonde_error_destroy(struct sonde_error *err)
{
    if (!err || err == &no_memory)
        return;
    free(err->message);
    free(err);
}
