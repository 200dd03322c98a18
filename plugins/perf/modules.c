#include "plugins/perf/modules.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/text.h"
#include "proto/message.h"

#define MAX_FOOTPRINT (256 * MIB)

enum {
    MAX_HELD = 128,
    MAX_NOTES = 8,
};

void modules_init(struct modules *modules, const struct sonde_host *host, bool holds_files)
{
    *modules = (struct modules){
        .host = host,
        .holds_files = holds_files,
        .jit = { PB__STACK_MODULE__KIND__JIT, "[jit]", .was_tried = true },
        .kernel = { PB__STACK_MODULE__KIND__KERNEL, "[kernel.kallsyms]", .was_tried = true },
        .unknown = { PB__STACK_MODULE__KIND__UNKNOWN, "[unknown]", .was_tried = true },
    };
}

static int release_file(struct modules *modules, struct module *module)
{
    modules->held_count -= module->found_fd >= 0;
    return take_fd(&module->found_fd);
}

static void destroy(struct modules *modules, struct module *module)
{
    int fd = release_file(modules, module);
    close_fd(&fd);
    if (module->file)
        modules->footprint -= elf_file_footprint(module->file);
    elf_file_destroy(module->file);
    free(module->path);
    free(module);
}

void modules_deinit(struct modules *modules)
{
    VEC_EACH(module, &modules->all)
        destroy(modules, *module);
    vec_deinit(&modules->all);
    map_deinit(&modules->current);
}

static uint64_t key_of(const char *path, struct file_identity identity)
{
    return hash_bytes(path, strlen(path)) ^ hash_bytes(&identity, sizeof identity);
}

static bool is_anonymous(const char *path)
{
    static const char *const starts[] = {
        "//anon", "[heap", "[stack", "[anon", "/dev/zero", "/anon_hugepage", "/SYSV"
    };
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (text_starts_with(path, starts[i]))
            return true;
    }
    return !*path;
}

// Whether the file was written after it was mapped. A date in the future only shows a clock that is not set.
static bool was_rewritten(const struct module *module, const struct stat *status)
{
    uint64_t now = clock_read(CLOCK_REALTIME), mapped = now - (clock_boottime() - module->mapped_at);
    uint64_t modified = (uint64_t)status->st_mtim.tv_sec * NS_PER_S + (uint64_t)status->st_mtim.tv_nsec;
    return module->mapped_at && modified > mapped && modified <= now;
}

// Devices are not compared: overlayfs and btrfs give stat() other numbers than they give mappings.
static int keep_if_same(const struct module *module, int found_fd, const struct stat *status)
{
    AUTO_FD fd = found_fd;
    if (fd < 0)
        return -1;
    errno = ESTALE;
    return status->st_ino == module->identity.inode ? take_fd(&fd) : -1;
}

static int find_by_path(const struct module *module, struct process *process, struct stat *status)
{
    AUTO_FD root = process_open_root(process);
    return keep_if_same(module, target_file_find(root, &process->rights, module->path, status), status);
}

// A file that was deleted or replaced is still there for as long as it is mapped.
static int find_by_mapping(const struct module *module, struct process *process, const struct mapping *mapping)
{
    AUTO_FD folder = process_visit(process);
    struct stat status;
    char name[64];
    snprintf(name, sizeof name, "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    int fd = keep_if_same(module, target_file_find_link(folder, name, &status), &status);
    // Only root may follow those links.
    return fd >= 0 ? fd : keep_if_same(module, target_file_find_link(folder, "exe", &status), &status);
}

int module_open(const struct module *module, struct process *process, const struct mapping *mapping)
{
    struct stat status;
    AUTO_FD found = find_by_path(module, process, &status);
    if (found < 0)
        found = find_by_mapping(module, process, mapping);
    return found < 0 ? -1 : target_file_read(found, &process->rights);
}

// A file can be rewritten in place, and a deleted one's inode is soon used again.
static bool is_current(struct module *module, struct process *process, uint64_t time)
{
    if (!module->was_tried || !module->identity.inode || time <= module->checked_at)
        return true;
    if (!module->file)
        return false; // This process may have better luck.
    struct stat status;
    AUTO_FD fd = find_by_path(module, process, &status);
    module->checked_at = clock_boottime();
    return fd < 0 ||
           (status.st_mtim.tv_sec == module->modified.tv_sec && status.st_mtim.tv_nsec == module->modified.tv_nsec);
}

struct module *modules_get(struct modules *modules, struct process *process, const char *reported_path,
                           struct file_identity identity, uint64_t time)
{
    static const char deleted[] = " (deleted)";
    if (is_anonymous(reported_path))
        return &modules->jit;
    AUTO_FREE char *path = strdup(reported_path);
    if (!path)
        return NULL;
    size_t length = strlen(path);
    if (length >= sizeof deleted && strcmp(path + length - strlen(deleted), deleted) == 0)
        path[length - strlen(deleted)] = 0;

    uint64_t *slot = map_slot(&modules->current, key_of(path, identity));
    struct module *module = slot ? (struct module *)(uintptr_t)*slot : NULL;
    if (module && is_current(module, process, time)) {
        module->mapped_at = module->mapped_at ? MAX(module->mapped_at, time) : 0;
        return module;
    }
    if (!slot || !vec_reserve(&modules->all, 1) || !(module = malloc(sizeof *module)))
        return NULL;
    *module =
        (struct module){ PB__STACK_MODULE__KIND__UNREAD, TAKE(path), identity, .found_fd = -1, .mapped_at = time };
    modules->all.items[modules->all.count++] = module;
    *slot = (uintptr_t)module;
    if (modules->holds_files && identity.inode && modules->held_count < MAX_HELD) {
        struct stat status;
        module->found_fd = find_by_path(module, process, &status);
        modules->held_count += module->found_fd >= 0;
    }
    return module;
}

static struct sonde_error *read_file(struct modules *modules, struct module *module, struct process *process,
                                     const struct mapping *mapping)
{
    struct stat status;
    AUTO_FD found = release_file(modules, module);
    if (found < 0)
        found = find_by_path(module, process, &status);
    int cause = errno;
    if (found < 0)
        found = find_by_mapping(module, process, mapping);
    if (found < 0)
        return sonde_error_create(SONDE_NOT_FOUND, "%s", cause == ESTALE ? "it has been replaced" : strerror(cause));
    AUTO_FD fd = target_file_read(found, &process->rights);
    if (fd < 0 || fstat(fd, &status) != 0)
        return sonde_error_errno("open it as user %u", process->rights.uid);
    if (was_rewritten(module, &status))
        return sonde_error_create(SONDE_NOT_FOUND, "it has been rewritten");
    module->modified = status.st_mtim;
    return elf_file_read(fd, &module->file);
}

const struct elf_file *modules_load(struct modules *modules, struct process *process, const struct mapping *mapping)
{
    struct module *module = mapping->module;
    if (module->was_tried)
        return module->file;
    module->was_tried = true;
    module->checked_at = clock_boottime();
    AUTO(sonde_error) err = NULL;
    // A 32-bit program on a 64-bit kernel has another vDSO than ours.
    if (strcmp(module->path, "[vdso]") == 0 && (mapping->start > UINT32_MAX) == (sizeof(void *) == 8))
        err = elf_file_read_vdso(&module->file);
    else if (modules->footprint > MAX_FOOTPRINT)
        err = sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "other files' tables already take 256 MiB");
    else if (module->identity.inode)
        err = read_file(modules, module, process, mapping);

    if (module->file) {
        module->kind = PB__STACK_MODULE__KIND__FILE;
        modules->footprint += elf_file_footprint(module->file);
    } else if (err && !text_starts_with(module->path, "/memfd:") && // A JIT's, as a rule.
               modules->notes++ < MAX_NOTES) {
        modules->host->note(modules->host, "%s gives no names and no unwind tables: %s", module->path, err->message);
    }
    return module->file;
}

static char *copy_as_utf8(const char *text)
{
    char *copy = strdup(text ? text : "");
    if (copy)
        text_repair_utf8(copy, strlen(copy));
    return copy;
}

uint32_t module_define(struct module *module, struct stack_table *table)
{
    if (stack_id_is_valid(&table->modules, module->id))
        return module->id;
    Pb__StackModule message = PB__STACK_MODULE__INIT;
    AUTO_FREE char *path = copy_as_utf8(module->path);
    AUTO_FREE char *link = copy_as_utf8(module->file ? elf_file_debuglink(module->file, &message.debuglink_crc) : NULL);
    table->failed |= !path || !link;
    message.kind = module->kind;
    message.path = path;
    message.debuglink = link;
    if (module->file)
        message.build_id = binary_of_bytes(elf_file_build_id(module->file));
    return module->id = stack_table_add_module(table, &message);
}

void modules_sweep(struct modules *modules, uint64_t time)
{
    for (size_t i = modules->all.count; i-- > 0;) {
        struct module *module = modules->all.items[i];
        if (module->used_at >= time)
            continue;
        uint64_t key = key_of(module->path, module->identity), *current = map_find(&modules->current, key);
        if (current && *current == (uintptr_t)module)
            map_remove(&modules->current, key);
        destroy(modules, module);
        modules->all.items[i] = modules->all.items[--modules->all.count];
    }
}
