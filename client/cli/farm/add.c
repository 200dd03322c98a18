// sonde farm add: gives a device a name in the inventory.
#include "client/cli/farm/fleet.h"
#include "common/log.h"

static const char help[] =
    "usage: sonde farm add NAME ADDRESS [--tag TAG]... [--certs DIR] [--replace]\n"
    "\n"
    "Puts a device into the inventory. Every command then takes --device NAME.\n"
    "\n"
    "  ADDRESS       HOST[:PORT], unix:PATH or ssh://HOST. The device's certificate has to be for NAME; if it is for\n"
    "                another, write OTHER@HOST[:PORT]\n"
    "  --tag TAG     for picking devices; repeats\n"
    "  --certs DIR   a folder from 'sonde certs client' to use with this device (default: SONDE_CERTS)\n"
    "  --replace     if there is a device of that name, put this one in its place\n";

VEC_TYPE(tag_vec, const char *)

static int add(const struct sonde_inventory_entry *entry, bool replace)
{
    AUTO(sonde_inventory) inventory = NULL;
    struct sonde_error *err = sonde_inventory_open(NULL, SONDE_INVENTORY_EDIT, &inventory);
    if (err)
        return cli_fail(err);
    const struct sonde_inventory_entry *old = sonde_inventory_find(inventory, entry->name);
    if (old && !replace)
        return cli_fail(sonde_error_create(SONDE_ALREADY_EXISTS, "there is already a %s, at %s; --replace changes it",
                                           old->name, old->address));
    if ((err = sonde_inventory_put(inventory, entry)))
        return cli_usage_error(err);
    if (!(err = sonde_inventory_save(inventory)))
        log_info("%s is in %s", entry->name, sonde_inventory_path(inventory));
    return cli_fail(err);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        { "tag", required_argument, NULL, 't' },
        { "certs", required_argument, NULL, 'c' },
        { "replace", no_argument, NULL, 'r' },
        { 0 },
    };
    struct sonde_inventory_entry entry = { .size = sizeof entry };
    SCOPED(tag_vec) tags = { 0 };
    bool replace = false;
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        if (option == 't' && !vec_push(&tags, optarg))
            return cli_fail(sonde_error_no_memory());
        entry.certs = option == 'c' ? optarg : entry.certs;
        replace |= option == 'r';
    }
    if (argc - optind != 2 || !*argv[optind + 1])
        return cli_usage("give a name and an address");
    if (!vec_push(&tags, NULL))
        return cli_fail(sonde_error_no_memory());
    entry.name = argv[optind];
    entry.address = argv[optind + 1];
    entry.tags = tags.items;
    return add(&entry, replace);
}

const struct command farm_add_command = {
    .name = "farm add",
    .summary = "Put a device into the inventory",
    .help = help,
    .run = run,
};
