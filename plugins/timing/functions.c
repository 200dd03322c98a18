#include "plugins/timing/functions.h"

#include "common/text.h"
#include "plugins/support/target_files.h"
#include "proto/message.h"

enum {
    MAX_FILES = 4096,
};

#define MAX_FOOTPRINT (256 * MIB)

void function_files_deinit(struct function_files *files)
{
    VEC_EACH(file, &files->all) {
        elf_file_destroy((*file)->elf);
        map_deinit(&(*file)->frames);
        free(*file);
    }
    vec_deinit(&files->all);
}

// Takes `found_fd` over. NULL unless it is the build that the process runs.
static struct elf_file *read_same_build(int found_fd, const struct target_rights *rights,
                                        const struct call_module *description)
{
    AUTO_FD found = found_fd;
    AUTO_FD fd = found < 0 ? -1 : target_file_read(found, rights);
    AUTO(elf_file) elf = NULL;
    if (fd >= 0)
        sonde_error_destroy(elf_file_read(fd, &elf));
    if (!elf)
        return NULL;
    struct bytes id = elf_file_build_id(elf);
    bool is_same =
        id.size == description->build_id_size && (!id.size || !memcmp(id.data, description->build_id, id.size));
    return is_same ? TAKE(elf) : NULL;
}

static struct elf_file *read_file(const struct agent_process *process, const struct call_module *description)
{
    struct target_rights rights;
    struct stat status;
    if (!target_rights_parse(buf_bytes(&process->status), &rights))
        return NULL;
    struct elf_file *elf =
        read_same_build(target_file_find(process->root_fd, &rights, description->path, &status), &rights, description);
    // A program that was deleted or replaced can still be reached through /proc.
    if (!elf && description->build_id_size)
        elf = read_same_build(target_file_find_link(process->proc_fd, "exe", &status), &rights, description);
    return elf;
}

struct function_file *function_files_get(struct function_files *files, const struct sonde_host *host,
                                         const struct agent_process *process, const struct call_module *description)
{
    int32_t pid = description->build_id_size ? 0 : process->pid;
    VEC_EACH(file, &files->all)
        if ((*file)->pid == pid && memcmp(&(*file)->description, description, sizeof *description) == 0)
            return *file;
    if (description->build_id_size > CALLS_MAX_BUILD_ID || description->path[CALLS_MAX_PATH - 1])
        return NULL;
    if (files->all.count > MAX_FILES)
        return files->all.items[MAX_FILES];
    struct function_file *file = calloc(1, sizeof *file);
    if (!file || !vec_push(&files->all, file)) {
        free(file);
        return NULL;
    }
    if (files->all.count > MAX_FILES) {
        host->note(host, "more than %d modules make calls, so the rest have no names; link them with --build-id",
                   MAX_FILES);
        strcpy(file->description.path, "[unknown]");
        return file;
    }
    file->description = *description;
    file->pid = pid;
    file->elf = files->footprint < MAX_FOOTPRINT ? read_file(process, description) : NULL;
    if (file->elf)
        files->footprint += elf_file_footprint(file->elf);
    else
        host->note(host, "cannot read the running build of %s, so its functions need --symbols for their names",
                   description->path);
    return file;
}

static void define_module(struct function_file *file, struct stack_table *table)
{
    struct call_module copy = file->description;
    text_repair_utf8(copy.path, strlen(copy.path));
    Pb__StackModule module = PB__STACK_MODULE__INIT;
    module.path = copy.path;
    module.build_id = binary_of_bytes((struct bytes){ copy.build_id, (size_t)copy.build_id_size });
    const char *link = file->elf ? elf_file_debuglink(file->elf, &module.debuglink_crc) : NULL;
    if (link && text_is_utf8(link))
        module.debuglink = (char *)link;
    file->id = stack_table_add_module(table, &module);
    map_clear(&file->frames);
}

uint32_t function_define(struct function_file *file, struct stack_table *table, uint32_t offset)
{
    if (!stack_id_is_valid(&table->modules, file->id))
        define_module(file, table);
    uint64_t address = file->description.start + offset;
    if (file->elf && elf_file_unwind_tables(file->elf)->arch == STACK_ARCH_ARM)
        address &= ~(uint64_t)1; // The mark of Thumb code.
    const char *name = file->elf ? elf_file_function(file->elf, address).name : NULL;
    uint32_t frame = stack_table_frame(table, file->id, address, name, 0);
    table->failed |= !map_put(&file->frames, offset, frame);
    return frame;
}
