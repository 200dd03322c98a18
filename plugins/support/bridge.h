// Between the plugin ABI's status codes and the error values that built-in plugins use inside.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"
#include "proto/message.h"

// Opens the descriptor of a built-in plugin.
#define PLUGIN_BUILTIN(plugin_name)                                                                                    \
    .size = sizeof(struct sonde_plugin), .abi = SONDE_PLUGIN_ABI, .name = (plugin_name), .version = SONDE_VERSION

// What a verb returns for `err`, which this consumes: OK for NULL, else a failure with its message.
int plugin_status(const struct sonde_host *host, struct sonde_error *err);

static inline bool plugin_is_in_flight_recorder(const struct sonde_host *host)
{
    return SONDE_HOST_HAS(host, is_flight_recorder) && host->is_flight_recorder(host);
}

// Like message_unpack(), with an error that says whose config it was.
struct sonde_error *plugin_unpack_config(const ProtobufCMessageDescriptor *descriptor, const void *config, size_t size,
                                         void *ret);

// Opens a folder such as "/proc" below the host's root. Like open(), it gives -1 and errno on failure.
int plugin_open_dir(const struct sonde_host *host, const char *path);

// Emits a finished payload and empties the buffer. Fails if building it ran out of memory.
struct sonde_error *plugin_emit(const struct sonde_host *host, struct buf *payload, uint32_t events);

// Tells the user, if the config sets `field`, that it does nothing and why.
void plugin_note_ignored(const struct sonde_host *host, bool is_set, const char *field, const char *reason);
