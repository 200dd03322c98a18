// Devices that a farm command has picked from the inventory, and calls to all of them on one loop.
#pragma once

#include "client/cli/cli.h"
#include "common/loop.h"
#include "common/sheet.h"
#include "proto/message.h"

DEFINE_AUTO(sonde_inventory)

// A command numbers its own long options below these.
enum {
    FLEET_OPTION_TAG = 0x800,
    FLEET_OPTION_DEVICE,
    FLEET_OPTION_CERTS,
    FLEET_OPTION_TIMEOUT,
    FLEET_OPTION_FORMAT
};

// clang-format off
#define FLEET_OPTIONS                                                                                                  \
    { "tag", required_argument, NULL, FLEET_OPTION_TAG },                                                              \
    { "device", required_argument, NULL, FLEET_OPTION_DEVICE },                                                        \
    { "certs", required_argument, NULL, FLEET_OPTION_CERTS },                                                          \
    { "timeout", required_argument, NULL, FLEET_OPTION_TIMEOUT }
// clang-format on

#define FLEET_HELP                                                                                                     \
    "Devices (default: the whole inventory):\n"                                                                        \
    "  --tag TAG             those with this tag; if it repeats, those with all\n"                                     \
    "  --device NAME         this one; repeats\n"                                                                      \
    "  --certs DIR           for devices that have no certs folder of their own (default: SONDE_CERTS)\n"              \
    "  --timeout 10s         how long a device may take to answer\n"

struct member {
    struct fleet *fleet;
    const struct sonde_inventory_entry *entry;
    struct sonde_client *client; // NULL if it could not be made. Every call then fails, with the reason.
    struct sonde_error *unusable;

    // The latest call has left one of these two. They last until the next.
    void *response;
    struct sonde_error *error;
    const ProtobufCMessageDescriptor *awaited; // The response's type, while the call is open.
};

struct fleet {
    // From the options.
    VEC(const char *) tags, names;
    const char *certs;
    uint64_t timeout;
    enum sonde_compression compression;
    bool ignores_lease; // Otherwise, inside `farm lease`, it has only the leased devices unless some are named.
    bool skips_unknown; // A name that the inventory lacks is only a warning.

    struct sonde_inventory *inventory;
    VEC(struct member) members; // In the inventory's order. They stay in place from fleet_open() on.
    struct event_base *base;
    size_t open_calls;
    uint64_t dialled_at;
    bool is_broken; // Something has broken the loop while a member awaited its turn.
};

// Takes one of FLEET_OPTIONS, and exits if its value is wrong. False for any other option.
bool fleet_take_option(struct fleet *fleet, int option, const char *value);

// Reads a command line of FLEET_OPTIONS, --format and names of devices. Exits on a mistake.
void fleet_parse_options(struct fleet *fleet, int argc, char **argv, enum sheet_format *format);

// The variable in which `farm lease` names its devices, with spaces between them.
#define LEASED_DEVICES "SONDE_LEASE_DEVICES"

// True for every device outside a lease.
bool fleet_lease_covers(const char *name);

// Reads the inventory and fills `members`. A name or a tag that picks nothing is an error; an empty inventory is none.
struct sonde_error *fleet_select(struct fleet *fleet);

// fleet_select(), which must find a device, and then the loop and the clients. The first call dials.
struct sonde_error *fleet_open(struct fleet *fleet);

void fleet_deinit(struct fleet *fleet);

// A TLS handshake costs us milliseconds. With hundreds at once, each would take until the last is done, and devices do
// not wait that long. A timer paces them, and so slows down when the loop is busy.
#define DIAL_PERIOD (5 * NS_PER_MS)

// False if a call to it would dial too soon after the last. Run the loop for DIAL_PERIOD, and ask again.
bool member_take_turn(struct member *member);

// Runs the loop until then. member_call() and, after the last, fleet_wait() have to follow.
void member_await_turn(struct member *member);

// Begins a call that has a single response. A member has one such call at a time.
void member_call(struct member *member, const char *method, const ProtobufCMessage *request,
                 const ProtobufCMessageDescriptor *response_type);

// Runs the loop until those calls are over. They fail when the timeout passes, or if something breaks the loop.
void fleet_wait(struct fleet *fleet);

// The same call to every member, each in its turn, and then fleet_wait().
void fleet_call(struct fleet *fleet, const char *method, const ProtobufCMessage *request,
                const ProtobufCMessageDescriptor *response_type);

// "unreachable" if the device could not be asked, "refused" if it or its certificate has said no, and "interrupted" if
// we did not wait for it.
const char *failure_word(const struct sonde_error *err);

// A cell with the member's tags.
void member_print_tags(const struct member *member, struct sheet *sheet);
