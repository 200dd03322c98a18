// The files that processes have mapped. Each is read once, when a stack first passes through it.
#pragma once

#include <sonde/plugin.h>

#include "common/map.h"
#include "plugins/perf/process.h"
#include "plugins/support/stack_table.h"

// As the kernel describes a mapped file. An inode of 0 means that it is none.
struct file_identity {
    uint64_t device, inode;
};

struct module {
    Pb__StackModule__Kind kind; // UNREAD until `file` is set.
    char *path;
    struct file_identity identity;
    struct elf_file *file;
    bool was_tried;
    int found_fd;       // Holds the file of a target until it is read, in case it is deleted first.
    uint64_t mapped_at; // 0 if that was before the recording.
    uint64_t checked_at;
    struct timespec modified; // When it was read.
    uint64_t used_at;         // When a process was last seen to have it.
    uint32_t id;              // Its definition.
};

struct modules {
    const struct sonde_host *host;
    bool holds_files;
    VEC(struct module *) all;
    struct map current; // By a hash of the path and the identity.
    size_t footprint, held_count, notes;
    struct module jit, kernel, unknown;
};

void modules_init(struct modules *modules, const struct sonde_host *host, bool holds_files);
void modules_deinit(struct modules *modules);

// What `process` has mapped at `time`, which is 0 for a mapping from /proc. NULL when memory runs out.
struct module *modules_get(struct modules *modules, struct process *process, const char *path,
                           struct file_identity identity, uint64_t time);

// NULL if the mapping is of no file, or of none that can be read.
const struct elf_file *modules_load(struct modules *modules, struct process *process, const struct mapping *mapping);

// The file itself, opened with the process's rights. Like open(), it gives -1 and errno on failure.
int module_open(const struct module *module, struct process *process, const struct mapping *mapping);

uint32_t module_define(struct module *module, struct stack_table *table);

// Frees those whose `used_at` is before `time`.
void modules_sweep(struct modules *modules, uint64_t time);
