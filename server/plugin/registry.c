#include "server/plugin/registry.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/sha256.h"
#include "common/text.h"
#include "plugins/builtin.h"
#include "proto/record.h"

enum {
    LONGEST_NAME = 64
};

static const struct plugin_entry *lookup(const struct registry *registry, const char *name)
{
    VEC_EACH(entry, &registry->entries)
        if (strcmp(entry->plugin.name, name) == 0)
            return entry;
    return NULL;
}

static bool is_usable_name(const char *name)
{
    size_t size = strlen(name), suffix = strlen(RECORD_CONFIG_SUFFIX);
    return size && size <= LONGEST_NAME && strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == size &&
           strncmp(name, RECORD_RESERVED_PREFIX, strlen(RECORD_RESERVED_PREFIX)) != 0 &&
           (size < suffix || strcmp(name + size - suffix, RECORD_CONFIG_SUFFIX) != 0);
}

static struct sonde_error *add(struct registry *registry, const struct sonde_plugin *descriptor,
                               struct plugin_entry entry)
{
    AUTO_FREE char *path = entry.path;
    if (descriptor->abi != SONDE_PLUGIN_ABI)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "it was built for plugin ABI %u, and this server has %d",
                                  descriptor->abi, SONDE_PLUGIN_ABI);
    struct sonde_plugin *plugin = &entry.plugin;
    memcpy(plugin, descriptor, MIN(descriptor->size, sizeof *plugin));
    if (!plugin->name || !plugin->prepare || !plugin->sample == !plugin->run)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "its descriptor needs a size, a name, prepare, and either sample or run");
    if (!is_usable_name(plugin->name))
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "the name '%s' is not allowed: use up to %d of a-z, 0-9, '-', '_' and '.', and "
                                  "neither " RECORD_RESERVED_PREFIX "* nor *" RECORD_CONFIG_SUFFIX,
                                  plugin->name, LONGEST_NAME);
    if (lookup(registry, plugin->name))
        return sonde_error_create(SONDE_ALREADY_EXISTS, "there is a plugin named %s already", plugin->name);
    plugin->version = plugin->version ? plugin->version : "";
    plugin->summary = plugin->summary ? plugin->summary : "";
    if (!vec_push(&registry->entries, entry))
        return sonde_error_no_memory();
    path = NULL;
    return NULL;
}

// A plugin runs with our rights, so nobody but root and we may be able to change it or a folder above it.
static struct sonde_error *resolve_trusted(const char *path, char resolved[PATH_MAX])
{
    if (!realpath(path, resolved))
        return sonde_error_errno("%s", path);
    char part[PATH_MAX];
    snprintf(part, sizeof part, "%s", resolved);
    for (bool above = false;; above = true) {
        struct stat status;
        if (stat(part, &status) < 0)
            return sonde_error_errno("%s", part);
        // In a sticky folder such as /tmp, others cannot replace what is ours.
        bool shared = (status.st_mode & (S_IWGRP | S_IWOTH)) && !(above && (status.st_mode & S_ISVTX));
        if (shared || (status.st_uid != 0 && status.st_uid != geteuid()))
            return sonde_error_create(SONDE_PERMISSION_DENIED,
                                      "others can write to %s, and so could run code in sonded; %s", part,
                                      shared ? "run 'chmod go-w' on it" : "make root its owner");
        if (strcmp(part, "/") == 0)
            return NULL;
        char *slash = strrchr(part, '/');
        slash[slash == part] = '\0';
    }
}

static struct sonde_error *hash_file(const char *path, char hex[65])
{
    SCOPED(buf) contents = { 0 };
    TRY(file_read(AT_FDCWD, path, 256 * MIB, &contents));
    sha256_hex(buf_bytes(&contents), hex);
    return NULL;
}

static struct sonde_error *load(struct registry *registry, const char *path)
{
    char resolved[PATH_MAX];
    struct plugin_entry entry = { 0 };
    TRY(resolve_trusted(path, resolved));
    TRY(hash_file(resolved, entry.sha256));
    void *library = dlopen(resolved, RTLD_NOW | RTLD_LOCAL);
    const struct sonde_plugin *descriptor = library ? dlsym(library, "sonde_plugin_descriptor") : NULL;
    if (!descriptor)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it is not a Sonde plugin: %s", dlerror());
    if (!(entry.path = strdup(resolved)))
        return sonde_error_no_memory();
    return add(registry, descriptor, entry);
}

static int is_shared_object(const struct dirent *file)
{
    const char *dot = strrchr(file->d_name, '.');
    return dot && strcmp(dot, ".so") == 0;
}

static struct sonde_error *load_folder(struct registry *registry, const char *dir)
{
#ifdef SONDE_STATIC_SERVER
    return sonde_error_create(SONDE_FAILED_PRECONDITION,
                              "--plugin-dir: this sonded is static and cannot load plugins; use the Debian package's");
#endif
    char resolved[PATH_MAX];
    TRY(sonde_error_wrap(resolve_trusted(dir, resolved), "--plugin-dir"));
    AUTO_FREE struct dirent **files = NULL;
    int count = scandir(resolved, &files, is_shared_object, alphasort);
    struct sonde_error *err = count < 0 ? sonde_error_errno("--plugin-dir %s", dir) : NULL;
    for (int i = 0; i < count; i++) {
        SCOPED(buf) path = { 0 };
        buf_printf(&path, "%s/%s", resolved, files[i]->d_name);
        if (!err)
            err = sonde_error_wrap(load(registry, buf_string(&path)), "load %s", buf_string(&path));
        free(files[i]);
    }
    return err;
}

struct sonde_error *registry_init(struct registry *registry, const char *dir)
{
    for (const struct sonde_plugin *const *plugin = builtin_plugins; *plugin; plugin++)
        TRY(sonde_error_wrap(add(registry, *plugin, (struct plugin_entry){ 0 }), "%s", (*plugin)->name));
    return dir ? load_folder(registry, dir) : NULL;
}

void registry_deinit(struct registry *registry)
{
    VEC_EACH(entry, &registry->entries)
        free(entry->path);
    vec_deinit(&registry->entries);
}

void registry_recover(const struct registry *registry, const char *root)
{
    VEC_EACH(entry, &registry->entries)
        if (entry->plugin.recover)
            entry->plugin.recover(root);
}

struct sonde_error *registry_find(const struct registry *registry, const char *name, const struct plugin_entry **ret)
{
    if ((*ret = lookup(registry, name)))
        return NULL;
    struct nearest nearest = { .wanted = name };
    VEC_EACH(entry, &registry->entries)
        nearest_offer(&nearest, entry->plugin.name);
    struct sonde_error *err = sonde_error_create(SONDE_NOT_FOUND, "this device has no plugin '%.100s'", name);
    return nearest_is_close(&nearest) ? sonde_error_hint(err, "did you mean '%s'?", nearest.best)
                                      : sonde_error_hint(err, "'sonde plugins' lists those that it has");
}
