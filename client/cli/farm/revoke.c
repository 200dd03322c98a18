// sonde farm revoke: revokes clients, and sends the authority's list to every device.
#include "client/cli/farm/fleet.h"
#include "common/log.h"
#include "proto/pb.h"
#include "proto/service.pb-c.h"

static const char help[] =
    "usage: sonde farm revoke [CLIENT...] [--ca DIR] [OPTION...]\n"
    "\n"
    "Revokes these clients' certificates, and sends the authority's whole list to the devices. Each stores it, and\n"
    "ends those clients' connections and sessions. Needs an admin's certificate. Exits with 1 unless every device has\n"
    "the list; run it again, with no CLIENT, once the others are back.\n"
    "\n"
    "  --ca DIR              the authority (default: SONDE_CA, or else sonde/ca in the XDG config folder)\n"
    "\n" FLEET_HELP;

enum {
    SERIALS_FIELD = 1
};

static void put_serial(void *request, const char *serial)
{
    pb_put_string(request, SERIALS_FIELD, serial);
}

static struct sonde_error *send_list(struct fleet *fleet, const char *authority)
{
    SCOPED(buf) encoded = { 0 };
    AUTO_PB(Pb__RevokeClientsRequest) request = NULL;
    TRY(sonde_authority_revocations(authority, put_serial, &encoded));
    if (encoded.failed)
        return sonde_error_no_memory();
    TRY(message_unpack(&pb__revoke_clients_request__descriptor, buf_bytes(&encoded), &request));
    fleet_call(fleet, "RevokeClients", &request->base, &pb__revoke_clients_response__descriptor);

    size_t missed = 0, total = fleet->members.count;
    VEC_EACH(member, &fleet->members) {
        if (member->error)
            log_error("%s: %s", member->entry->name, member->error->message);
        missed += member->error != NULL;
    }
    if (missed)
        return sonde_error_create(SONDE_UNAVAILABLE,
                                  "%zu of %zu devices may still admit revoked clients; run 'sonde farm revoke' again "
                                  "when they can take the list",
                                  missed, total);
    log_info("%zu device%s the list of %zu revoked certificate%s", total, total == 1 ? " has" : "s have",
             request->n_serials, request->n_serials == 1 ? "" : "s");
    return NULL;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = { FLEET_OPTIONS, { "ca", required_argument, NULL, 'A' }, { 0 } };
    SCOPED(fleet) fleet = { .ignores_lease = true };
    AUTO_FREE char *usual = sonde_default_authority();
    const char *authority = usual;
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;)
        if (!fleet_take_option(&fleet, option, optarg))
            authority = optarg;
    if (!authority)
        return cli_usage("name the certificate authority with --ca");
    struct sonde_error *err = fleet_open(&fleet);
    if (err)
        return cli_fail(err);
    // One mistyped name must not keep the others' revocations at home.
    int status = EXIT_DONE;
    for (int i = optind; i < argc; i++)
        status |= cli_fail(sonde_authority_revoke(authority, argv[i], &(size_t){ 0 }));
    return status | cli_fail(send_list(&fleet, authority));
}

const struct command farm_revoke_command = {
    .name = "farm revoke",
    .summary = "Revoke clients on every device",
    .help = help,
    .run = run,
};
