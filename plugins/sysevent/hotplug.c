#include "plugins/sysevent/hotplug.h"

#include <linux/netlink.h>

enum {
    KERNEL_GROUP = 1 // The next one is udev's.
};

struct sonde_error *hotplug_open(struct broadcast *uevents, const struct sonde_host *host)
{
    if (!host->has_system_grant(host))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "device events need `system: true` in the server's config, or an admin");
    return broadcast_open(uevents, NETLINK_KOBJECT_UEVENT, KERNEL_GROUP) ? NULL
                                                                         : sonde_error_errno("listen to uevents");
}

// A message is a run of terminated KEY=value strings.
static const char *value_of(const char *message, size_t size, const char *key)
{
    size_t key_size = strlen(key);
    for (const char *pair = message; pair < message + size; pair += strlen(pair) + 1)
        if (strncmp(pair, key, key_size) == 0 && pair[key_size] == '=')
            return pair + key_size + 1;
    return "";
}

bool hotplug_read(const struct broadcast *uevents, struct events *events)
{
    static const char *const keys[] = { "ACTION",  "DEVPATH", "DEVPATH_OLD", "SUBSYSTEM", "DEVTYPE",
                                        "DEVNAME", "DRIVER",  "INTERFACE",   "MODALIAS",  "PRODUCT" };
    char message[8192];
    ssize_t received = broadcast_receive(uevents, message, sizeof message - 1);
    if (received <= 0)
        return received == 0;
    size_t size = (size_t)received;
    message[size] = '\0';
    const char *action = value_of(message, size, "ACTION");
    enum event_kind kind = strcmp(action, "add") == 0      ? DEVICE_ADD
                           : strcmp(action, "remove") == 0 ? DEVICE_REMOVE
                                                           : DEVICE_CHANGE;
    if (event_begin(events, kind, clock_boottime())) {
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            event_text(events, keys[i], value_of(message, size, keys[i]));
        event_end(events, "%s %s (%s)", action, value_of(message, size, "DEVPATH"),
                  value_of(message, size, "SUBSYSTEM"));
    }
    return true;
}
