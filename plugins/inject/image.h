// What a process has mapped, and the part that each of its modules plays. The files are untrusted.
#pragma once

#include "common/stack/address_space.h"
#include "plugins/support/target_files.h"

// The symbols that are looked for in every module.
enum image_symbol {
    IMAGE_START_MAIN,
    IMAGE_GLIBC_VERSION,
    IMAGE_LOADER_STATE,
    IMAGE_MALLOC,
    IMAGE_DLOPEN,
    IMAGE_INNER_DLOPEN, // All that a glibc before 2.34 has without libdl.
    IMAGE_DLERROR,
    IMAGE_ERRNO,
    IMAGE_EXTRA, // image.extra_symbol
    IMAGE_SYMBOL_COUNT,
};

// One executable mapping of a file, or the vDSO.
struct image_module {
    uint64_t start, end, inode;
    char *path;
    bool is_mapped, is_vdso, is_program;
    bool is_foreign;                      // Built for another processor or word size.
    uint64_t symbols[IMAGE_SYMBOL_COUNT]; // Addresses in the process; 0 for those that it does not define.
    uint64_t padding;                     // Unused bytes between the end of its code and `end`.

    struct elf_file *file; // Read by image_load_wanted(), because a large one takes too long for a stopped thread.
    bool is_wanted, is_tried;
};

struct image_region {
    uint64_t start, end;
    bool is_main_stack;
};

struct image {
    int proc_fd; // Borrowed.
    const char *extra_symbol;
    int root_fd, memory_fd;
    struct buf status; // The text of that file.
    struct target_rights rights;
    VEC(struct image_module *) modules;
    VEC(struct image_region) writable;
    struct address_space code; // A mapping's `module` is NULL for generated code.
};

#define IMAGE_INIT(fd)                                                                                                 \
    {                                                                                                                  \
        .proc_fd = (fd), .root_fd = -1, .memory_fd = -1                                                                \
    }

// Reads it all anew. After an exec, `memory_fd` reads nothing until then.
struct sonde_error *image_refresh(struct image *image);
void image_deinit(struct image *image);

// Whether there was anything to do.
bool image_load_wanted(struct image *image);

// A module that defines the symbol, or NULL. The C library goes first.
const struct image_module *image_definer(const struct image *image, enum image_symbol symbol);
