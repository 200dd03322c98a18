// sonde farm release: an admin breaks leases.
#include "client/cli/farm/fleet.h"
#include "common/log.h"
#include "proto/leases.pb-c.h"

static const char help[] =
    "usage: sonde farm release NAME... | --tag TAG [OPTION...]\n"
    "\n"
    "Breaks the leases of these devices, whoever holds them, and ends their sessions. The holder's script is stopped\n"
    "at its next renewal. Needs an admin's certificate.\n"
    "\n" FLEET_HELP;

static int run(int argc, char **argv)
{
    static const struct option options[] = { FLEET_OPTIONS, { 0 } };
    SCOPED(fleet) fleet = { .ignores_lease = true };
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;)
        fleet_take_option(&fleet, option, optarg);
    for (int i = optind; i < argc; i++)
        fleet_take_option(&fleet, FLEET_OPTION_DEVICE, argv[i]);
    if (!fleet.names.count && !fleet.tags.count)
        return cli_usage("name the devices, or give a --tag");
    struct sonde_error *err = fleet_open(&fleet);
    if (err)
        return cli_fail(err);

    Pb__ReleaseLeaseRequest request = PB__RELEASE_LEASE_REQUEST__INIT;
    request.force = true;
    fleet_call(&fleet, "ReleaseLease", &request.base, &pb__release_lease_response__descriptor);
    int status = EXIT_DONE;
    VEC_EACH(member, &fleet.members) {
        const char *name = member->entry->name;
        const Pb__ReleaseLeaseResponse *response = member->response;
        if (member->error)
            status = cli_fail(sonde_error_wrap(TAKE(member->error), "%s", name));
        else if (response->lease)
            log_info("%s: broke the lease of %s for %s", name, response->lease->holder, response->lease->job);
        else
            log_info("%s was not leased", name);
    }
    return status;
}

const struct command farm_release_command = {
    .name = "farm release",
    .summary = "Break another job's lease",
    .help = help,
    .run = run,
};
