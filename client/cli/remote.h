// What the commands that talk to a device share: its options, and the connection.
#pragma once

#include <event2/event.h>

#include "client/cli/cli.h"
#include "common/sheet.h"
#include "proto/message.h"
#include "proto/service.pb-c.h"

// A command numbers its own long options below these.
enum {
    OPTION_DEVICE = 0x1000,
    OPTION_CERTS,
    OPTION_COMPRESS,
    OPTION_PLUGIN_DIR,
    OPTION_REMOTE_FORMAT
};

// clang-format off
#define REMOTE_OPTIONS                                                                                                 \
    { "device", required_argument, NULL, OPTION_DEVICE },                                                              \
    { "certs", required_argument, NULL, OPTION_CERTS },                                                                \
    { "compress", required_argument, NULL, OPTION_COMPRESS },                                                          \
    { "plugin-dir", required_argument, NULL, OPTION_PLUGIN_DIR }
// clang-format on

#define REMOTE_HELP                                                                                                    \
    "Device (default: SONDE_DEVICE, or else this machine):\n"                                                          \
    "  --device DEVICE       [NAME@]HOST[:PORT], unix:PATH, ssh://HOST, or a name from 'sonde farm add'\n"             \
    "  --certs DIR           a folder from 'sonde certs client' (default: SONDE_CERTS)\n"                              \
    "  --compress zstd|none  on the link (default: zstd, unless the device is this machine)\n"                         \
    "  --plugin-dir DIR      more plugins, when the device is this machine\n"

struct remote {
    struct sonde_client_options options;
    char *owned_device;
    struct event_base *base;
    struct sonde_client *client;
};

// Takes one of REMOTE_OPTIONS, and exits if its value is wrong. False for any other option.
bool remote_take_option(struct remote *remote, int option, const char *value);

// Reads the options of a command that has none but REMOTE_OPTIONS and, with a `format`, --format. Exits on a mistake.
void remote_parse_options(struct remote *remote, int argc, char **argv, enum sheet_format *format);

// Whether --device or a default names one. Otherwise it is this machine.
bool remote_is_named(struct remote *remote);

bool remote_is_this_machine(struct remote *remote);

// If no device is named and the server of `sonde record -s` is running, makes that the device.
void remote_prefer_own_server(struct remote *remote);

// Makes `base` and `client`. The first call dials.
struct sonde_error *remote_open(struct remote *remote);

void remote_deinit(struct remote *remote);

const char *remote_label(const struct remote *remote);

// A call that waits. `ret` is as for message_unpack(), or NULL. Errors name the device.
struct sonde_error *remote_call(struct remote *remote, const char *method, const ProtobufCMessage *request,
                                const ProtobufCMessageDescriptor *response_type, void *ret);

struct sonde_error *remote_capabilities(struct remote *remote, Pb__GetCapabilitiesResponse **ret);

struct sonde_error *remote_sessions(struct remote *remote, Pb__ListSessionsResponse **ret);

// By its name or its id. `ret` becomes NULL if there is none.
struct sonde_error *remote_find_session(const Pb__ListSessionsResponse *live, const char *word,
                                        const Pb__SessionInfo **ret);

// All of them for the name "".
struct sonde_error *remote_recordings(struct remote *remote, const char *name, Pb__ListRecordingsResponse **ret);

// The whole of a command that does one thing with each session or recording that it is given. Gives the exit status.
int remote_for_each_name(int argc, char **argv, struct sonde_error *(*act)(struct remote *remote, const char *name));

// Puts the device's name in front of an error, unless it is this machine.
struct sonde_error *remote_blame(const struct remote *remote, struct sonde_error *err);

// remote_call() without the device's name in an error.
struct sonde_error *remote_call_plainly(struct remote *remote, const char *method, const ProtobufCMessage *request,
                                        const ProtobufCMessageDescriptor *response_type, void *ret);
