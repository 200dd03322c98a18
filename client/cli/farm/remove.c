// sonde farm remove: takes devices out of the inventory.
#include "client/cli/farm/fleet.h"

static const char help[] = "usage: sonde farm remove NAME...\n"
                           "\n"
                           "Takes devices out of the inventory: all of them, or on a mistake none. Nothing changes on\n"
                           "the devices.\n";

static struct sonde_error *remove_all(char **names)
{
    AUTO(sonde_inventory) inventory = NULL;
    TRY(sonde_inventory_open(NULL, SONDE_INVENTORY_EDIT, &inventory));
    for (; *names; names++)
        TRY(sonde_inventory_remove(inventory, *names));
    return sonde_inventory_save(inventory);
}

static int run(int argc, char **argv)
{
    cli_next_option(argc, argv, "", (const struct option[]){ { 0 } });
    if (optind == argc)
        return cli_usage("give a name; 'sonde farm list' shows them");
    return cli_fail(remove_all(argv + optind));
}

const struct command farm_remove_command = {
    .name = "farm remove",
    .summary = "Take devices out of the inventory",
    .help = help,
    .run = run,
};
