#include "plugins/inject/image.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/procfs.h"
#include "common/stack/elf_symbols.h"
#include "common/text.h"

static const char *const symbol_names[IMAGE_SYMBOL_COUNT] = {
    [IMAGE_START_MAIN] = "__libc_start_main",
    [IMAGE_GLIBC_VERSION] = "gnu_get_libc_version",
    [IMAGE_LOADER_STATE] = "_rtld_global",
    [IMAGE_MALLOC] = "malloc",
    [IMAGE_DLOPEN] = "dlopen",
    [IMAGE_INNER_DLOPEN] = "__libc_dlopen_mode",
    [IMAGE_DLERROR] = "dlerror",
    [IMAGE_ERRNO] = "__errno_location",
};

struct maps_line {
    uint64_t start, end, offset, inode;
    char rights[5];
    const char *path;
};

// The link reaches a file that has been replaced since, but only root may follow it.
static int open_module(const struct image *image, const struct image_module *module)
{
    char link[64];
    struct stat status;
    snprintf(link, sizeof link, "map_files/%" PRIx64 "-%" PRIx64, module->start, module->end);
    AUTO_FD found = target_file_find_link(image->proc_fd, link, &status);
    if (found < 0)
        found = target_file_find(image->root_fd, &image->rights, module->path, &status);
    return found < 0 ? -1 : target_file_read(found, &image->rights);
}

static void read_symbols(const struct image *image, Elf *elf, uint64_t bias, struct image_module *module)
{
    GElf_Shdr header;
    GElf_Sym symbol;
    Elf_Scn *section = elf_section_named(elf, ".dynsym", &header);
    Elf_Data *data = section ? elf_section_data(section) : NULL;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = symbol.st_shndx == SHN_UNDEF ? NULL : elf_strptr(elf, header.sh_link, symbol.st_name);
        for (size_t k = 0; name && k < IMAGE_SYMBOL_COUNT; k++) {
            const char *wanted = k == IMAGE_EXTRA ? image->extra_symbol : symbol_names[k];
            if (wanted && strcmp(name, wanted) == 0)
                module->symbols[k] = symbol.st_value + bias;
        }
    }
}

static void read_module(const struct image *image, struct image_module *module, uint64_t offset)
{
    AUTO_FD fd = open_module(image, module);
    elf_version(EV_CURRENT);
    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    GElf_Ehdr header;
    if (elf && gelf_getehdr(elf, &header)) {
        module->is_foreign = stack_arch_from_elf(header.e_machine) != STACK_ARCH_NATIVE ||
                             (header.e_ident[EI_CLASS] == ELFCLASS64) != (sizeof(void *) == 8);
        uint64_t end = offset + module->end - module->start;
        GElf_Phdr segment;
        for (int i = 0; i < header.e_phnum && gelf_getphdr(elf, i, &segment); i++) {
            uint64_t segment_end = segment.p_offset + segment.p_memsz;
            if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) || segment.p_offset >= end ||
                segment_end <= offset)
                continue;
            module->padding = segment_end < end ? end - segment_end : 0;
            read_symbols(image, elf, module->start - offset + segment.p_offset - segment.p_vaddr, module);
        }
    }
    elf_end(elf);
}

static void module_destroy(struct image_module *module)
{
    elf_file_destroy(module->file);
    free(module->path);
    free(module);
}

// NULL when memory runs out.
static struct image_module *module_of(struct image *image, const struct maps_line *line, const char *program)
{
    VEC_EACH(known, &image->modules)
        if ((*known)->start == line->start && (*known)->end == line->end && (*known)->inode == line->inode)
            return *known;
    struct image_module *module = calloc(1, sizeof *module);
    if (!module)
        return NULL;
    *module = (struct image_module){ line->start, line->end, line->inode, strdup(line->path) };
    if (!module->path || !vec_push(&image->modules, module)) {
        module_destroy(module);
        return NULL;
    }
    module->is_vdso = !line->inode;
    module->is_program = strcmp(line->path, program) == 0;
    if (line->inode)
        read_module(image, module, line->offset);
    return module;
}

static bool parse_line(char *text, struct maps_line *line)
{
    struct bytes rights, device;
    char *dash = strchr(text, '-');
    if (dash)
        *dash = ' ';
    struct bytes rest = bytes_of_string(text);
    if (!proc_next_hex(&rest, &line->start) || !proc_next_hex(&rest, &line->end) || !proc_next_word(&rest, &rights) ||
        !proc_next_hex(&rest, &line->offset) || !proc_next_word(&rest, &device) ||
        !proc_next_number(&rest, &line->inode))
        return false;
    proc_copy_text(line->rights, sizeof line->rights, rights);
    line->path = (const char *)rest.data + strspn((const char *)rest.data, " ");
    return true;
}

// False when memory runs out.
static bool add_line(struct image *image, const struct maps_line *line, const char *program)
{
    if (strchr(line->rights, 'w') &&
        !vec_push(&image->writable, (struct image_region){ line->start, line->end, !strcmp(line->path, "[stack]") }))
        return false;
    if (!strchr(line->rights, 'x'))
        return true;
    struct image_module *module = NULL;
    if (line->inode || strcmp(line->path, "[vdso]") == 0) {
        if (!(module = module_of(image, line, program)))
            return false;
        module->is_mapped = true;
    }
    return address_space_map(&image->code, (struct mapping){ line->start, line->end, line->offset, module });
}

static struct sonde_error *read_maps(struct image *image)
{
    SCOPED(buf) maps = { 0 };
    char program[PATH_MAX] = "";
    if (readlinkat(image->proc_fd, "exe", program, sizeof program - 1) < 0 || !proc_read(image->proc_fd, "maps", &maps))
        return sonde_error_errno("read its mappings");
    address_space_deinit(&image->code);
    image->writable.count = 0;
    VEC_EACH(module, &image->modules)
        (*module)->is_mapped = false;
    buf_append_byte(&maps, 0);
    if (maps.failed)
        return sonde_error_no_memory();
    struct maps_line line;
    for (char *rest = (char *)maps.data, *text; (text = strsep(&rest, "\n"));)
        if (parse_line(text, &line) && !add_line(image, &line, program))
            return sonde_error_no_memory();
    for (size_t i = image->modules.count; i--;) {
        if (!image->modules.items[i]->is_mapped) {
            module_destroy(image->modules.items[i]);
            vec_remove(&image->modules, i);
        }
    }
    return NULL;
}

struct sonde_error *image_refresh(struct image *image)
{
    close_fd(&image->memory_fd);
    close_fd(&image->root_fd);
    if (!proc_read(image->proc_fd, "status", &image->status) ||
        !target_rights_parse(buf_bytes(&image->status), &image->rights))
        return sonde_error_errno("read its status");
    if ((image->memory_fd = openat(image->proc_fd, "mem", O_RDWR | O_CLOEXEC)) < 0)
        return sonde_error_errno("open its memory");
    if ((image->root_fd = openat(image->proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return sonde_error_errno("open its root");
    return read_maps(image);
}

void image_deinit(struct image *image)
{
    VEC_EACH(module, &image->modules)
        module_destroy(*module);
    vec_deinit(&image->modules);
    vec_deinit(&image->writable);
    address_space_deinit(&image->code);
    buf_deinit(&image->status);
    close_fd(&image->memory_fd);
    close_fd(&image->root_fd);
}

bool image_load_wanted(struct image *image)
{
    bool has_loaded = false;
    VEC_EACH(each, &image->modules) {
        struct image_module *module = *each;
        if (!module->is_wanted || module->is_tried)
            continue;
        has_loaded = module->is_tried = true;
        AUTO_FD fd = module->is_vdso ? -1 : open_module(image, module);
        // Without its file, a walk goes on by frame pointers.
        if (module->is_vdso || fd >= 0)
            sonde_error_destroy(fd < 0 ? elf_file_read_vdso(&module->file) : elf_file_read(fd, &module->file));
    }
    return has_loaded;
}

const struct image_module *image_definer(const struct image *image, enum image_symbol symbol)
{
    const struct image_module *found = NULL;
    VEC_EACH(module, &image->modules)
        if ((*module)->symbols[symbol] && (!found || (*module)->symbols[IMAGE_START_MAIN]))
            found = *module;
    return found;
}
