#include "plugins/support/bridge.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

static int status_of(enum sonde_code code)
{
    switch (code) {
    case SONDE_INVALID_ARGUMENT:
    case SONDE_OUT_OF_RANGE:
        return SONDE_PLUGIN_BAD_CONFIG;
    case SONDE_NOT_FOUND:
        return SONDE_PLUGIN_NOT_FOUND;
    case SONDE_PERMISSION_DENIED:
        return SONDE_PLUGIN_DENIED;
    case SONDE_RESOURCE_EXHAUSTED:
        return SONDE_PLUGIN_EXHAUSTED;
    case SONDE_FAILED_PRECONDITION:
    case SONDE_UNIMPLEMENTED:
        return SONDE_PLUGIN_UNSUPPORTED;
    default:
        return SONDE_PLUGIN_FAILED;
    }
}

int plugin_status(const struct sonde_host *host, struct sonde_error *err)
{
    if (!err)
        return SONDE_PLUGIN_OK;
    int status = host->fail(host, status_of(err->code), "%s", err->message);
    sonde_error_destroy(err);
    return status;
}

struct sonde_error *plugin_unpack_config(const ProtobufCMessageDescriptor *descriptor, const void *config, size_t size,
                                         void *ret)
{
    return sonde_error_wrap(message_unpack(descriptor, (struct bytes){ config, size }, ret), "config_data");
}

int plugin_open_dir(const struct sonde_host *host, const char *path)
{
    char rooted[PATH_MAX];
    if (snprintf(rooted, sizeof rooted, "%s%s", host->root, path) >= (int)sizeof rooted) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return open(rooted, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

struct sonde_error *plugin_emit(const struct sonde_host *host, struct buf *payload, uint32_t events)
{
    bool failed = payload->failed;
    if (!failed)
        host->emit(host, payload->size ? (const void *)payload->data : "", payload->size, events);
    buf_clear(payload);
    return failed ? sonde_error_no_memory() : NULL;
}

void plugin_note_ignored(const struct sonde_host *host, bool is_set, const char *field, const char *reason)
{
    if (is_set)
        host->note(host, "%s does nothing here: %s", field, reason);
}
