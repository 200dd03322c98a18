#include "client/lib/device.h"

#include <stdio.h>

#include "certs/certs.h"
#include "client/lib/api.h"
#include "common/file.h"

static const char *behind(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static struct sonde_error *malformed(const char *text)
{
    return sonde_error_create(SONDE_INVALID_ARGUMENT,
                              "'%s' is not a device; write [NAME@]HOST[:PORT], unix:PATH or ssh://HOST", text);
}

// [NAME@]HOST[:PORT]
static struct sonde_error *parse_authority(const char *text, size_t size, uint16_t default_port, struct device *device)
{
    char authority[sizeof device->label];
    snprintf(authority, sizeof authority, "%.*s", (int)size, text);
    const char *at = strrchr(authority, '@');
    if (at == authority || (at && (size_t)(at - authority) >= sizeof device->name) || strpbrk(authority, "/ "))
        return malformed(device->label);
    if (at)
        snprintf(device->name, sizeof device->name, "%.*s", (int)(at - authority), authority);
    TRY(host_port_parse(at ? at + 1 : authority, default_port, &device->where));
    // ssh would take a leading dash for an option.
    return *device->where.host && *device->where.host != '-' && *device->name != '-' ? NULL : malformed(device->label);
}

struct sonde_error *device_parse(const char *text, struct device *ret)
{
    *ret = (struct device){ .transport = SONDE_PRIVATE, .label = "this machine" };
    if (!text || !*text)
        return NULL;
    if (strlen(text) >= sizeof ret->path)
        return malformed(text);
    snprintf(ret->label, sizeof ret->label, "%s", text);
    const char *rest;
    if ((rest = behind(text, "unix:"))) {
        ret->transport = SONDE_UNIX;
        snprintf(ret->path, sizeof ret->path, "%s", rest);
        return socket_address_from_path(rest, &(struct socket_address){ 0 });
    }
    if ((rest = behind(text, "ssh://"))) {
        ret->transport = SONDE_SSH;
        const char *path = strchrnul(rest, '/');
        if (strlen(path) > 1)
            snprintf(ret->path, sizeof ret->path, "%s", path);
        return parse_authority(rest, (size_t)(path - rest), 0, ret);
    }
    ret->transport = SONDE_TCP;
    TRY(parse_authority(text, strlen(text), DEFAULT_PORT, ret));
    if (!*ret->name)
        snprintf(ret->name, sizeof ret->name, "%s", ret->where.host);
    return NULL;
}

struct sonde_error *device_resolve(const char *text, struct device *ret, char **ret_certs)
{
    AUTO(sonde_inventory) inventory = NULL;
    AUTO(sonde_error) err =
        text && inventory_is_name(text) ? sonde_inventory_open(NULL, SONDE_INVENTORY_READ, &inventory) : NULL;
    if (err && err->code != SONDE_NOT_FOUND)
        return TAKE(err);
    const struct sonde_inventory_entry *entry = inventory ? sonde_inventory_find(inventory, text) : NULL;
    if (!entry)
        return device_parse(text, ret);
    TRY(device_parse(entry->device, ret));
    snprintf(ret->label, sizeof ret->label, "%s", entry->name);
    return entry->certs && !(*ret_certs = strdup(entry->certs)) ? sonde_error_no_memory() : NULL;
}

struct sonde_error *sonde_device_check(const char *text, enum sonde_transport *ret)
{
    struct device device;
    AUTO_FREE char *certs = NULL;
    TRY(device_resolve(text, &device, &certs));
    *ret = device.transport;
    return NULL;
}

char *device_config_path(const char *name)
{
    const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    char *path;
    if (config && *config)
        return asprintf(&path, "%s/sonde%s", config, name) < 0 ? NULL : path;
    return !home || asprintf(&path, "%s/.config/sonde%s", home, name) < 0 ? NULL : path;
}

char *sonde_default_device(void)
{
    const char *variable = getenv("SONDE_DEVICE");
    if (variable)
        return strdup(variable);
    AUTO_FREE char *path = device_config_path("/device");
    SCOPED(buf) text = { 0 };
    AUTO(sonde_error) err = path ? file_read(AT_FDCWD, path, 4 * KIB, &text) : NULL;
    const char *start = buf_string(&text), *unmarked = behind(start, "\xef\xbb\xbf");
    start = unmarked ? unmarked : start;
    start += strspn(start, " \t\r\n");
    size_t size = strcspn(start, "\r\n");
    while (size && strchr(" \t", start[size - 1]))
        size--;
    return size && !err ? strndup(start, size) : NULL;
}

char *sonde_default_certs(void)
{
    const char *variable = getenv("SONDE_CERTS");
    if (variable && *variable)
        return strdup(variable);
    AUTO_FREE char *nested = device_config_path("/certs/" CERTS_IDENTITY_FILE);
    AUTO_FREE char *direct = device_config_path("/" CERTS_IDENTITY_FILE);
    if (nested && access(nested, F_OK) == 0)
        return device_config_path("/certs");
    return direct && access(direct, F_OK) == 0 ? device_config_path("") : NULL;
}
