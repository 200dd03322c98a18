// sonde enroll: from a board with ssh to a device in the inventory.
#include <pwd.h>
#include <stdio.h>

#include "client/cli/farm/fleet.h"
#include "common/log.h"
#include "proto/sonde.pb-c.h"

static const char help[] =
    "usage: sonde enroll NAME --via ssh://[USER@]HOST[:PORT] [--install BUNDLE] [OPTION...]\n"
    "\n"
    "Has a device make a key, signs it, starts the server there and puts the device into the inventory. The device\n"
    "needs only ssh and a BusyBox shell. Enrolling again gives it a new key, and restarts its server.\n"
    "\n"
    "  --via ssh://HOST      the way there. SONDE_SSH replaces the ssh command\n"
    "  --install BUNDLE      first install this file from deploy/bundle, or upgrade to it\n"
    "  --dir DIR             Sonde's folder on the device (default: /opt/sonde for root, else ~/sonde)\n"
    "  --listen [HOST]:PORT  where the server listens from now on (default: as before, or else :50051)\n"
    "  --address HOST[:PORT] where clients reach it (default: as before while this board answers there, or else the\n"
    "                        HOST of --via and the server's port)\n"
    "  --tag TAG             for picking devices; repeats (default: the tags that it had)\n"
    "  --ca DIR              the authority (default: SONDE_CA, or else sonde/ca in the XDG config folder, which is\n"
    "                        made if you have no certificates yet)\n"
    "  --certs DIR           a folder from 'sonde certs client' to use with this device (default: SONDE_CERTS)\n";

struct request {
    struct sonde_enroll_options options;
    const char *address, *certs;
    VEC(const char *) tags; // Ended by NULL.
    char *usual_authority;
};

static void request_deinit(struct request *request)
{
    vec_deinit(&request->tags);
    free(request->usual_authority);
}

static struct sonde_error *put_device(const struct request *request, const char *address,
                                      enum sonde_inventory_access access, struct sonde_inventory **ret)
{
    TRY(sonde_inventory_open(NULL, access, ret));
    const struct sonde_inventory_entry *old = sonde_inventory_find(*ret, request->options.name);
    struct sonde_inventory_entry entry = {
        .size = sizeof entry,
        .name = request->options.name,
        .address = address,
        .certs = old && !request->certs ? old->certs : request->certs,
        .tags = old && !request->tags.items[0] ? old->tags : request->tags.items,
    };
    return sonde_inventory_put(*ret, &entry);
}

// Without `save`, it only checks that the device could be listed.
static struct sonde_error *list_device(const struct request *request, const char *address, bool save)
{
    AUTO(sonde_inventory) inventory = NULL;
    TRY(put_device(request, address, save ? SONDE_INVENTORY_EDIT : SONDE_INVENTORY_READ, &inventory));
    return save ? sonde_inventory_save(inventory) : NULL;
}

// For somebody who has no certificates at all: an authority, and beside it their own, where clients look for it.
static struct sonde_error *set_up_first_use(const char *authority)
{
    AUTO_FREE char *certs = sonde_default_certs();
    if (certs || access(authority, F_OK) == 0)
        return NULL;
    const struct passwd *user = getpwuid(getuid());
    AUTO(sonde_error) odd_name = sonde_identity_check(user ? user->pw_name : "", "admin");
    const char *name = user && !odd_name ? user->pw_name : "admin";
    SCOPED(buf) own = { 0 };
    buf_printf(&own, "%.*s/certs", (int)(strrchr(authority, '/') - authority), authority);
    TRY(sonde_authority_create(authority));
    TRY(sonde_authority_issue(authority, name, "admin", buf_string(&own)));
    log_info("made a certificate authority in %s, and the admin %s in %s", authority, name, buf_string(&own));
    return NULL;
}

static struct sonde_error *find_authority(struct request *request)
{
    if (request->options.authority)
        return NULL;
    if (!(request->options.authority = request->usual_authority = sonde_default_authority()))
        return sonde_error_create(SONDE_NOT_FOUND, "name the certificate authority with --ca");
    return request->certs || getenv("SONDE_CA") ? NULL : set_up_first_use(request->usual_authority);
}

// NULL unless the inventory has an address for TLS.
static char *earlier_address(const char *name)
{
    AUTO(sonde_inventory) inventory = NULL;
    AUTO(sonde_error) err = sonde_inventory_open(NULL, SONDE_INVENTORY_READ, &inventory);
    const struct sonde_inventory_entry *old = err ? NULL : sonde_inventory_find(inventory, name);
    enum sonde_transport transport;
    return old && !(err = sonde_device_check(old->device, &transport)) && transport == SONDE_TCP ? strdup(old->address)
                                                                                                 : NULL;
}

static struct sonde_error *greet(const struct request *request, const char *address, Pb__HelloResponse **ret)
{
    AUTO(sonde_inventory) inventory = NULL;
    TRY(put_device(request, address, SONDE_INVENTORY_READ, &inventory));
    const struct sonde_inventory_entry *entry = sonde_inventory_find(inventory, request->options.name);
    struct sonde_client *client = NULL;
    TRY(sonde_connect(entry->device, entry->certs, &client));
    SCOPED(sonde_bytes) response = { 0 };
    struct sonde_error *err = sonde_client_call_and_wait(client, "Hello", (struct sonde_bytes){ 0 }, &response);
    sonde_client_destroy(client);
    return err ? err : message_unpack(&pb__hello_response__descriptor, bytes_of_public(response), ret);
}

// The earlier address may have been chosen by hand. It gives way only if the new one answers, and it does not lead to
// that same server: the board that this one replaces may still be running there.
static const char *choose_address(const struct request *request, const char *earlier, const char *found)
{
    if (!earlier || strcmp(earlier, found) == 0)
        return found;
    AUTO_PB(Pb__HelloResponse) here = NULL;
    AUTO_PB(Pb__HelloResponse) there = NULL;
    sonde_error_destroy(greet(request, found, &here));
    if (!here)
        return earlier;
    sonde_error_destroy(greet(request, earlier, &there));
    return there && there->instance == here->instance ? earlier : found;
}

static struct sonde_error *list_and_call(const struct request *request, const char *address)
{
    const char *name = request->options.name;
    TRY(list_device(request, address, true));
    struct sonde_client *client = NULL;
    struct sonde_error *err = sonde_connect(name, NULL, &client);
    sonde_client_destroy(client);
    if (!err)
        log_info("%s is enrolled, and answers at %s; try 'sonde doctor --device %s'", name, address, name);
    if (err && err->code == SONDE_UNAVAILABLE)
        err = sonde_error_hint(err, "open that port, or give another --address");
    return sonde_error_wrap(err, "%s is enrolled at %s, but cannot be used from here", name, address);
}

static struct sonde_error *enroll(struct request *request)
{
    const char *name = request->options.name;
    AUTO_FREE char *address = NULL;
    TRY(find_authority(request));
    TRY(sonde_error_wrap(sonde_enroll(&request->options, &address), "enroll %s", name));
    AUTO_FREE char *earlier = earlier_address(name);
    return list_and_call(request, request->address ? request->address : choose_address(request, earlier, address));
}

static const char **value_of(struct request *request, int option)
{
    switch (option) {
    case 'v':
        return &request->options.via;
    case 'i':
        return &request->options.bundle;
    case 'd':
        return &request->options.folder;
    case 'l':
        return &request->options.listen;
    case 'A':
        return &request->options.authority;
    case 'a':
        return &request->address;
    case 'c':
        return &request->certs;
    default:
        return vec_add(&request->tags);
    }
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        { "via", required_argument, NULL, 'v' },
        { "install", required_argument, NULL, 'i' },
        { "dir", required_argument, NULL, 'd' },
        { "listen", required_argument, NULL, 'l' },
        { "ca", required_argument, NULL, 'A' },
        { "address", required_argument, NULL, 'a' },
        { "certs", required_argument, NULL, 'c' },
        { "tag", required_argument, NULL, 't' },
        { 0 },
    };
    SCOPED(request) request = { .options.size = sizeof request.options };
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        const char **value = value_of(&request, option);
        if (!value)
            return cli_fail(sonde_error_no_memory());
        *value = optarg;
    }
    if (!vec_push(&request.tags, NULL))
        return cli_fail(sonde_error_no_memory());
    if (argc - optind != 1 || !request.options.via)
        return cli_usage("give the device's name, and --via ssh://HOST");
    request.options.name = argv[optind];
    struct sonde_error *err = sonde_enroll_check(&request.options);
    if (err || (err = list_device(&request, request.address ? request.address : "localhost", false)))
        return cli_usage_error(err);
    return cli_fail(enroll(&request));
}

const struct command enroll_command = {
    .name = "enroll",
    .summary = "Install the server on a device over ssh, and give it a certificate",
    .help = help,
    .run = run,
};
