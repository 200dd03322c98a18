// The JSON tree is the truth, so members that this version does not know survive an edit. The entries are a view of it.
#include <errno.h>
#include <jansson.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "client/lib/api.h"
#include "client/lib/device.h"
#include "common/file.h"
#include "common/vec.h"

enum {
    FILE_VERSION = 1,
    MAX_NAME = 64
};

struct entry {
    struct sonde_inventory_entry public;
    const char **tags;
    char *device, *certs;
};

struct sonde_inventory {
    char *path, *folder;
    int lock_fd;
    json_t *root, *devices;
    VEC(struct entry) entries;
};

#define invalid(...) sonde_error_create(SONDE_INVALID_ARGUMENT, __VA_ARGS__)

bool inventory_is_name(const char *text)
{
    size_t size = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return size && size <= MAX_NAME && !text[size] && *text != '.' && *text != '-';
}

static struct sonde_error *check_name(const char *what, const char *text)
{
    if (text && inventory_is_name(text))
        return NULL;
    return invalid("'%s' cannot be a %s; use up to %d letters, digits, '.', '_' and '-', and begin with neither '.' "
                   "nor '-'",
                   text ? text : "", what, MAX_NAME);
}

static char *join(const char *first, const char *between, const char *second)
{
    char *text;
    return asprintf(&text, "%s%s%s", first, between, second) < 0 ? NULL : text;
}

static void entry_deinit(struct entry *entry)
{
    free(entry->tags);
    free(entry->device);
    free(entry->certs);
}

static struct sonde_error *read_entry(const char *folder, const char *name, json_t *object, struct entry *entry)
{
    const char *address, *certs = NULL;
    json_t *tags = NULL;
    TRY(check_name("device's name", name));
    if (json_unpack(object, "{s:s, s?s, s?o}", "address", &address, "certs", &certs, "tags", &tags) < 0 || !*address ||
        (tags && !json_is_array(tags)))
        return invalid("%s needs an \"address\" in quotes, and may have \"certs\" and a list of \"tags\"", name);
    struct device device;
    TRY(sonde_error_wrap(device_parse(address, &device), "%s", name));
    bool lacks_name = device.transport == SONDE_TCP && !strchr(address, '@');
    entry->device = lacks_name ? join(name, "@", address) : strdup(address);
    entry->certs = !certs ? NULL : *certs == '/' ? strdup(certs) : join(folder, "/", certs);
    entry->tags = calloc(json_array_size(tags) + 1, sizeof *entry->tags);
    if (!entry->device || (certs && !entry->certs) || !entry->tags)
        return sonde_error_no_memory();
    for (size_t i = 0; i < json_array_size(tags); i++) {
        entry->tags[i] = json_string_value(json_array_get(tags, i));
        TRY(sonde_error_wrap(check_name("tag", entry->tags[i]), "%s", name));
    }
    entry->public =
        (struct sonde_inventory_entry){ sizeof entry->public, name, address, entry->certs, entry->tags, entry->device };
    return NULL;
}

static void forget_entries(struct sonde_inventory *inventory)
{
    VEC_EACH(entry, &inventory->entries)
        entry_deinit(entry);
    vec_deinit(&inventory->entries);
}

static struct sonde_error *read_entries(struct sonde_inventory *inventory)
{
    forget_entries(inventory);
    for (void *at = json_object_iter(inventory->devices); at; at = json_object_iter_next(inventory->devices, at)) {
        SCOPED(entry) entry = { 0 };
        TRY(read_entry(inventory->folder, json_object_iter_key(at), json_object_iter_value(at), &entry));
        if (!vec_push(&inventory->entries, entry))
            return sonde_error_no_memory();
        entry = (struct entry){ 0 };
    }
    return NULL;
}

static struct sonde_error *parse(struct sonde_inventory *inventory, const char *text)
{
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (!text[strspn(text, " \t\r\n")])
        text = "{\"version\": 1, \"devices\": {}}";
    json_error_t problem;
    if (!(inventory->root = json_loads(text, JSON_REJECT_DUPLICATES, &problem)))
        return invalid("line %d: %s", problem.line, problem.text);
    json_int_t version = json_integer_value(json_object_get(inventory->root, "version"));
    if (version > FILE_VERSION)
        return invalid("it has version %lld, and this Sonde reads version %d; upgrade Sonde", version, FILE_VERSION);
    inventory->devices = json_object_get(inventory->root, "devices");
    if (version != FILE_VERSION || !json_is_object(inventory->devices))
        return invalid("it has to look like {\"version\": 1, \"devices\": {\"NAME\": {\"address\": \"HOST\"}}}");
    return read_entries(inventory);
}

// The folder is what is locked, because the file is replaced.
static struct sonde_error *lock(struct sonde_inventory *inventory)
{
    TRY(file_make_dirs(inventory->folder, 0777));
    if ((inventory->lock_fd = open(inventory->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return sonde_error_errno("open %s", inventory->folder);
    while (flock(inventory->lock_fd, LOCK_EX) < 0)
        if (errno != EINTR)
            return sonde_error_errno("lock %s", inventory->folder);
    return NULL;
}

static struct sonde_error *locate(struct sonde_inventory *inventory, const char *given)
{
    given = given ? given : getenv("SONDE_INVENTORY");
    AUTO_FREE char *path = given && *given ? strdup(given) : device_config_path("/inventory.json");
    if (!path)
        return sonde_error_create(SONDE_NOT_FOUND, "there is no place for the inventory; set SONDE_INVENTORY or HOME");
    // A link to a shared inventory stays a link.
    char *target = realpath(path, NULL);
    inventory->path = target ? target : TAKE(path);
    AUTO_FREE char *scratch = strdup(inventory->path);
    inventory->folder = scratch ? strdup(dirname(scratch)) : NULL;
    return inventory->folder ? NULL : sonde_error_no_memory();
}

struct sonde_error *sonde_inventory_open(const char *path, enum sonde_inventory_access access,
                                         struct sonde_inventory **ret)
{
    AUTO(sonde_inventory) inventory = calloc(1, sizeof *inventory);
    if (!inventory)
        return sonde_error_no_memory();
    inventory->lock_fd = -1;
    TRY(locate(inventory, path));
    if (access == SONDE_INVENTORY_EDIT)
        TRY(lock(inventory));
    SCOPED(buf) text = { 0 };
    AUTO(sonde_error) err = file_read(AT_FDCWD, inventory->path, 16 * MIB, &text);
    if (err && err->errno_value != ENOENT)
        return TAKE(err);
    TRY(sonde_error_wrap(parse(inventory, buf_string(&text)), "the inventory %s", inventory->path));
    *ret = TAKE(inventory);
    return NULL;
}

void sonde_inventory_destroy(struct sonde_inventory *inventory)
{
    if (!inventory)
        return;
    forget_entries(inventory);
    json_decref(inventory->root);
    close_fd(&inventory->lock_fd);
    free(inventory->folder);
    free(inventory->path);
    free(inventory);
}

const char *sonde_inventory_path(const struct sonde_inventory *inventory)
{
    return inventory->path;
}

const struct sonde_inventory_entry *sonde_inventory_entry(const struct sonde_inventory *inventory, size_t index)
{
    return index < inventory->entries.count ? &inventory->entries.items[index].public : NULL;
}

const struct sonde_inventory_entry *sonde_inventory_find(const struct sonde_inventory *inventory, const char *name)
{
    VEC_EACH(entry, &inventory->entries)
        if (strcmp(entry->public.name, name) == 0)
            return &entry->public;
    return NULL;
}

// `old_certs` is the folder that `object` names so far. The same one keeps its spelling, which may be relative.
static struct sonde_error *describe(const struct sonde_inventory_entry *entry, const char *old_certs, json_t *object)
{
    json_t *tags = json_array();
    if (json_object_set_new(object, "address", json_string(entry->address ? entry->address : "")) < 0 ||
        json_object_set_new(object, "tags", tags) < 0)
        return invalid("the address is not UTF-8");
    for (const char *const *tag = entry->tags; tag && *tag; tag++) {
        TRY(check_name("tag", *tag));
        const char *const *first = entry->tags;
        while (strcmp(*first, *tag) != 0)
            first++;
        if (first == tag && json_array_append_new(tags, json_string(*tag)) < 0)
            return sonde_error_no_memory();
    }
    if (!entry->certs) {
        json_object_del(object, "certs");
        return NULL;
    }
    AUTO_FREE char *old = old_certs ? realpath(old_certs, NULL) : NULL;
    AUTO_FREE char *certs = realpath(entry->certs, NULL);
    if (!certs)
        return sonde_error_errno("find the certs folder %s", entry->certs);
    if (old && strcmp(old, certs) == 0)
        return NULL;
    return json_object_set_new(object, "certs", json_string(certs)) < 0 ? invalid("%s is not UTF-8", certs) : NULL;
}

struct sonde_error *sonde_inventory_put(struct sonde_inventory *inventory, const struct sonde_inventory_entry *given)
{
    struct sonde_inventory_entry wanted;
    TRY(API_READ(&wanted, given));
    const struct sonde_inventory_entry *old = sonde_inventory_find(inventory, wanted.name ? wanted.name : "");
    json_auto_t *object = old ? json_copy(json_object_get(inventory->devices, old->name)) : json_object();
    SCOPED(entry) trial = { 0 };
    TRY(describe(&wanted, old ? old->certs : NULL, object));
    TRY(read_entry(inventory->folder, wanted.name, object, &trial));
    if (json_object_set(inventory->devices, wanted.name, object) < 0)
        return sonde_error_no_memory();
    return read_entries(inventory);
}

struct sonde_error *sonde_inventory_remove(struct sonde_inventory *inventory, const char *name)
{
    if (json_object_del(inventory->devices, name) < 0)
        return sonde_error_create(SONDE_NOT_FOUND, "there is no device '%s' in %s", name, inventory->path);
    return read_entries(inventory);
}

struct sonde_error *sonde_inventory_save(struct sonde_inventory *inventory)
{
    if (inventory->lock_fd < 0)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "open the inventory with SONDE_INVENTORY_EDIT to save it");
    AUTO_FREE char *json = json_dumps(inventory->root, JSON_INDENT(2));
    AUTO_FREE char *text = json ? join(json, "\n", "") : NULL;
    if (!text)
        return sonde_error_no_memory();
    struct stat old;
    bool existed = stat(inventory->path, &old) == 0;
    TRY(file_replace(AT_FDCWD, inventory->path, text, strlen(text), existed ? old.st_mode & 0777 : 0666));
    // Whatever our umask, those who shared it still do.
    return existed && chmod(inventory->path, old.st_mode & 0777) < 0 ? sonde_error_errno("chmod %s", inventory->path)
                                                                     : NULL;
}
