// sonde farm list: prints the inventory.
#include "client/cli/farm/fleet.h"

static const char help[] = "usage: sonde farm list [NAME...] [--tag TAG]... [--format table|csv|json]\n"
                           "\n"
                           "Prints the inventory, or the devices in it that have every TAG. It calls none of them.\n";

static struct sonde_error *list(struct fleet *fleet, struct sheet *sheet)
{
    TRY(fleet_select(fleet));
    sheet_begin(sheet, NULL, NULL, SHEET_COLUMNS("name", "address", "tags", "certs"));
    VEC_EACH(member, &fleet->members) {
        sheet_string(sheet, member->entry->name);
        sheet_string(sheet, member->entry->address);
        member_print_tags(member, sheet);
        sheet_string(sheet, member->entry->certs);
    }
    return sheet_finish(sheet);
}

static int run(int argc, char **argv)
{
    SCOPED(fleet) fleet = { 0 };
    SCOPED(sheet) sheet = { .out = stdout };
    fleet_parse_options(&fleet, argc, argv, &sheet.format);
    return cli_fail(list(&fleet, &sheet));
}

const struct command farm_list_command = {
    .name = "farm list",
    .summary = "Print the inventory",
    .help = help,
    .run = run,
};
