// The inventory: a file that gives devices names and tags. Wherever the library takes a device, it takes such a name.
#ifndef SONDE_INVENTORY_H
#define SONDE_INVENTORY_H

#include <sonde/base.h>

struct sonde_inventory;

// One that the library hands out is valid until the inventory is changed or destroyed.
struct sonde_inventory_entry {
    size_t size;
    const char *name;        // Up to 64 letters, digits, '.', '_' and '-', so that it is also a file's name.
    const char *address;     // As for sonde_device_check(). Without NAME@, the certificate has to be for `name`.
    const char *certs;       // A folder from `sonde certs client`, or NULL for the default.
    const char *const *tags; // Spelled like names, and ended by NULL. The library never leaves this NULL.
    const char *device;      // Set by the library: the whole address, for sonde_client_options.
};

enum sonde_inventory_access {
    SONDE_INVENTORY_READ,
    SONDE_INVENTORY_EDIT, // Waits for other editors, and keeps them out until the inventory is destroyed.
};

// A NULL `path` is SONDE_INVENTORY, or else sonde/inventory.json in the XDG config folder. A missing file is empty.
SONDE_FALLIBLE struct sonde_error *sonde_inventory_open(const char *path, enum sonde_inventory_access access,
                                                        struct sonde_inventory **ret);
SONDE_API void sonde_inventory_destroy(struct sonde_inventory *inventory);

SONDE_API const char *sonde_inventory_path(const struct sonde_inventory *inventory);

// In the file's order. NULL behind the last, and for a name that is not there.
SONDE_API const struct sonde_inventory_entry *sonde_inventory_entry(const struct sonde_inventory *inventory,
                                                                    size_t index);
SONDE_API const struct sonde_inventory_entry *sonde_inventory_find(const struct sonde_inventory *inventory,
                                                                   const char *name);

// Adds a device, or replaces the one of that name. A relative `certs` counts from the current folder.
SONDE_FALLIBLE struct sonde_error *sonde_inventory_put(struct sonde_inventory *inventory,
                                                       const struct sonde_inventory_entry *entry);
SONDE_FALLIBLE struct sonde_error *sonde_inventory_remove(struct sonde_inventory *inventory, const char *name);

// Needs SONDE_INVENTORY_EDIT. A reader, or a power cut, finds the old file or the new.
SONDE_FALLIBLE struct sonde_error *sonde_inventory_save(struct sonde_inventory *inventory);

#endif
