// sonde farm status: asks every device how it is.
#include "client/cli/farm/fleet.h"
#include "proto/service.pb-c.h"

static const char help[] =
    "usage: sonde farm status [NAME...] [DEVICES] [--format table|csv|json]\n"
    "\n"
    "Asks every device what it is, how many sessions it has and who has leased it. Fails if one does\n"
    "not answer.\n"
    "\n" FLEET_HELP;

// What one device has said. NULL where it has not.
struct answers {
    Pb__DescribeDeviceResponse *description;
    Pb__ListSessionsResponse *sessions;
    Pb__GetLeaseResponse *lease;
};

static void ask(struct fleet *fleet, struct answers *answers)
{
    Pb__DescribeDeviceRequest describe = PB__DESCRIBE_DEVICE_REQUEST__INIT;
    fleet_call(fleet, "DescribeDevice", &describe.base, &pb__describe_device_response__descriptor);
    Pb__ListSessionsRequest list = PB__LIST_SESSIONS_REQUEST__INIT;
    for (size_t i = 0; i < fleet->members.count; i++) {
        struct member *member = &fleet->members.items[i];
        if ((answers[i].description = TAKE(member->response)))
            member_call(member, "ListSessions", &list.base, &pb__list_sessions_response__descriptor);
    }
    fleet_wait(fleet);
    Pb__GetLeaseRequest get_lease = PB__GET_LEASE_REQUEST__INIT;
    for (size_t i = 0; i < fleet->members.count; i++) {
        struct member *member = &fleet->members.items[i];
        if ((answers[i].sessions = TAKE(member->response)))
            member_call(member, "GetLease", &get_lease.base, &pb__get_lease_response__descriptor);
    }
    fleet_wait(fleet);
    for (size_t i = 0; i < fleet->members.count; i++) {
        struct member *member = &fleet->members.items[i];
        answers[i].lease = TAKE(member->response);
        if (member->error && member->error->code == SONDE_UNIMPLEMENTED) // An older sonded has no leases.
            sonde_error_destroy(TAKE(member->error));
    }
}

static void print_row(struct sheet *sheet, const struct member *member, const struct answers *answers)
{
    const Pb__DeviceDescription *device = answers->description ? answers->description->device : NULL;
    const Pb__ClockSnapshot *clocks = answers->description ? answers->description->clocks : NULL;
    sheet_string(sheet, member->entry->name);
    sheet_string(sheet, member->error ? failure_word(member->error) : "ok");
    sheet_string(sheet, device ? device->machine : NULL);
    sheet_string(sheet, device ? device->kernel : NULL);
    sheet_string(sheet, device ? device->server_version : NULL);
    if (clocks)
        sheet_duration(sheet, (int64_t)clocks->boottime);
    else
        sheet_null(sheet);
    if (answers->sessions)
        sheet_int(sheet, (int64_t)answers->sessions->n_sessions);
    else
        sheet_null(sheet);
    const Pb__Lease *lease = answers->lease ? answers->lease->lease : NULL;
    sheet_string(sheet, lease ? lease->holder : NULL);
    sheet_string(sheet, lease ? lease->job : NULL);
    member_print_tags(member, sheet);
    sheet_string(sheet, member->error ? member->error->message : NULL);
}

static struct sonde_error *show(struct fleet *fleet, struct sheet *sheet)
{
    TRY(fleet_open(fleet));
    size_t count = fleet->members.count, failed = 0;
    AUTO_FREE struct answers *answers = calloc(count, sizeof *answers);
    if (!answers)
        return sonde_error_no_memory();
    ask(fleet, answers);
    sheet_begin(sheet, NULL, NULL,
                SHEET_COLUMNS("name", "state", "machine", "kernel", "sonded", "uptime", "sessions", "holder", "job",
                              "tags", "error"));
    for (size_t i = 0; i < count; i++) {
        print_row(sheet, &fleet->members.items[i], &answers[i]);
        failed += fleet->members.items[i].error != NULL;
        message_destroy(answers[i].description);
        message_destroy(answers[i].sessions);
        message_destroy(answers[i].lease);
    }
    TRY(sheet_finish(sheet));
    return failed ? sonde_error_create(SONDE_UNAVAILABLE, "%zu of %zu devices answered", count - failed, count) : NULL;
}

static int run(int argc, char **argv)
{
    SCOPED(fleet) fleet = { 0 };
    SCOPED(sheet) sheet = { .out = stdout };
    fleet_parse_options(&fleet, argc, argv, &sheet.format);
    return cli_fail(show(&fleet, &sheet));
}

const struct command farm_status_command = {
    .name = "farm status",
    .summary = "Ask every device how it is",
    .help = help,
    .run = run,
};
