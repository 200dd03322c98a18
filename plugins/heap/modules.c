#include "plugins/heap/modules.h"

#include <gelf.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "common/procfs.h"
#include "plugins/support/target_files.h"

#define MAX_FOOTPRINT (256 * MIB)
#define MAX_TABLES (2 * MIB)

bool maps_line_parse(struct bytes text, struct maps_line *ret)
{
    static const char deleted[] = " (deleted)";
    struct bytes word;
    if (!proc_next_hex(&text, &ret->start) || !text.size)
        return false;
    text = (struct bytes){ text.data + 1, text.size - 1 };
    if (!proc_next_hex(&text, &ret->end) || !proc_next_word(&text, &word) || !proc_next_hex(&text, &ret->offset) ||
        !proc_next_word(&text, &word) || !proc_next_number(&text, &ret->inode))
        return false;
    while (text.size && *text.data == ' ')
        text = (struct bytes){ text.data + 1, text.size - 1 };
    size_t suffix = sizeof deleted - 1;
    if (text.size > suffix && memcmp(text.data + text.size - suffix, deleted, suffix) == 0)
        text.size -= suffix;
    ret->path = text;
    return ret->start < ret->end;
}

static void heap_module_destroy(struct heap_module *module)
{
    if (!module)
        return;
    elf_file_destroy(module->file);
    buf_deinit(&module->symbols);
    buf_deinit(&module->strings);
    free(module);
}
DEFINE_AUTO(heap_module)

void heap_modules_deinit(struct heap_modules *modules)
{
    MAP_EACH(entry, &modules->by_identity)
        heap_module_destroy((struct heap_module *)(uintptr_t)entry->value);
    map_deinit(&modules->by_identity);
}

static void copy_table(struct heap_module *module, Elf *elf, Elf_Scn *section, const GElf_Shdr *header)
{
    GElf_Shdr strings_header;
    Elf_Scn *strings_section = elf_getscn(elf, header->sh_link);
    if (!gelf_getshdr(strings_section, &strings_header) || header->sh_size > MAX_TABLES ||
        strings_header.sh_size > MAX_TABLES - header->sh_size)
        return;
    const Elf_Data *symbols = elf_rawdata(section, NULL), *strings = elf_rawdata(strings_section, NULL);
    if (!symbols || !strings || !symbols->d_buf || !strings->d_buf)
        return;
    buf_append(&module->symbols, symbols->d_buf, symbols->d_size);
    buf_append(&module->strings, strings->d_buf, strings->d_size);
    if (!module->symbols.failed && !module->strings.failed)
        module->symbol_size = (uint32_t)gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT);
}

static void read_tables(struct heap_module *module, int fd)
{
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    Elf_Scn *best = NULL;
    GElf_Shdr header, best_header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        if (header.sh_type == SHT_SYMTAB || (header.sh_type == SHT_DYNSYM && !best)) {
            best = section;
            best_header = header;
        }
    }
    if (best)
        copy_table(module, elf, best, &best_header);
    elf_end(elf);
}

// The path may name a newer file by now. While the process runs, its links still reach the old one.
static int find_file(const struct agent_process *process, const struct target_rights *rights,
                     const struct maps_line *line, struct stat *status)
{
    char path[PATH_MAX], mapped[64];
    snprintf(path, sizeof path, "%.*s", (int)line->path.size, (const char *)line->path.data);
    snprintf(mapped, sizeof mapped, "map_files/%" PRIx64 "-%" PRIx64, line->start, line->end);
    const char *const links[] = { NULL, mapped, "exe" };
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        AUTO_FD found = links[i] ? target_file_find_link(process->proc_fd, links[i], status)
                                 : target_file_find(process->root_fd, rights, path, status);
        if (found >= 0 && status->st_ino == line->inode)
            return take_fd(&found);
    }
    return -1;
}

const struct heap_module *heap_modules_get(struct heap_modules *modules, const struct agent_process *process,
                                           const struct maps_line *line)
{
    struct target_rights rights;
    struct stat status;
    if (!line->inode || !target_rights_parse(buf_bytes(&process->status), &rights))
        return NULL;
    AUTO_FD found = find_file(process, &rights, line, &status);
    AUTO_FD fd = found < 0 ? -1 : target_file_read(found, &rights);
    if (fd < 0)
        return NULL;
    const uint64_t identity[] = { status.st_dev, status.st_ino, (uint64_t)status.st_size,
                                  (uint64_t)status.st_mtim.tv_sec, (uint64_t)status.st_mtim.tv_nsec };
    uint64_t key = hash_bytes(identity, sizeof identity);
    const uint64_t *known = map_find(&modules->by_identity, key);
    if (known)
        return (const struct heap_module *)(uintptr_t)*known;
    AUTO(heap_module) module = modules->footprint < MAX_FOOTPRINT ? calloc(1, sizeof *module) : NULL;
    if (!module)
        return NULL;
    AUTO(sonde_error) err = elf_file_read(fd, &module->file);
    if (err || !map_put(&modules->by_identity, key, (uintptr_t)module))
        return NULL;
    if (modules->keeps_tables)
        read_tables(module, fd);
    modules->footprint += elf_file_footprint(module->file) + module->symbols.size + module->strings.size;
    return TAKE(module);
}

int heap_open_perf_map(const struct agent_process *process)
{
    struct target_rights rights;
    struct bytes pids = { 0 };
    uint64_t own_pid = (uint64_t)process->pid;
    if (!target_rights_parse(buf_bytes(&process->status), &rights))
        return -1;
    proc_value(buf_bytes(&process->status), "NSpid", &pids);
    for (uint64_t inner; proc_next_number(&pids, &inner);)
        own_pid = inner;
    char path[48];
    snprintf(path, sizeof path, "/tmp/perf-%" PRIu64 ".map", own_pid);
    struct stat status;
    AUTO_FD found = target_file_find(process->root_fd, &rights, path, &status);
    // Files of /proc have no size. A link to one, such as kallsyms, would be read with the server's capabilities.
    if (found < 0 || !status.st_size || (status.st_uid != rights.uid && status.st_uid))
        return -1;
    return target_file_read(found, &rights);
}
