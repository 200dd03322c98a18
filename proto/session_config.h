// A session's config in the dialect of hiprofiler_cmd: a CreateSessionRequest as protobuf text, except that
//
//   - `plugin_name` may stand for a plugin's `name`, and
//   - `config_data { ... }` holds the plugin's own config. It is sent encoded if plugin_schemas.c knows the plugin,
//     and otherwise as text with one `name: value` a line.
#pragma once

#include "proto/message.h"
#include "proto/service.pb-c.h"

struct session_config_options {
    // As in textproto_options.
    void (*warn)(void *context, const char *message);
    void *context;
    // What the device has, ending with NULL. Without the list, any plugin may be named.
    const char *const *plugin_names;
};

// `options` may be NULL. Free the result with message_destroy().
struct sonde_error *session_config_parse(const char *file_name, struct bytes text,
                                         const struct session_config_options *options, Pb__CreateSessionRequest **ret);
