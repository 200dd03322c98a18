#include "plugins/timing/program/modules.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <string.h>

#include "plugins/timing/rings.h"

struct search {
    uintptr_t address;
    struct module *module;
    struct call_module *description;
    bool is_program;
};

static void read_build_id(const uint8_t *notes, size_t size, struct call_module *description)
{
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const void *)(notes + at);
        size_t name = at + sizeof *note, contents = name + roundup(note->n_namesz, 4);
        at = contents + roundup(note->n_descsz, 4);
        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof "GNU" && at <= size &&
            note->n_descsz <= CALLS_MAX_BUILD_ID && memcmp(notes + name, "GNU", sizeof "GNU") == 0) {
            memcpy(description->build_id, notes + contents, note->n_descsz);
            description->build_id_size = note->n_descsz;
        }
    }
}

// `path` is zeroed.
static void read_path(const char *name, char path[CALLS_MAX_PATH])
{
    if (!*name) {
        (void)!readlink("/proc/self/exe", path, CALLS_MAX_PATH - 1);
        return;
    }
    if (*name != '/' && getcwd(path, CALLS_MAX_PATH - 1))
        path[strlen(path)] = '/';
    size_t used = strlen(path);
    memcpy(path + used, name, strnlen(name, CALLS_MAX_PATH - 1 - used));
}

static int examine(struct dl_phdr_info *info, size_t size, void *context)
{
    struct search *search = context;
    uintptr_t start = UINTPTR_MAX, end = 0, address = search->address - info->dlpi_addr;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            start = MIN(start, segment->p_vaddr);
            end = MAX(end, segment->p_vaddr + segment->p_memsz);
        }
    }
    if (address < start || address >= end)
        return 0;
    *search->module = (struct module){ .start = info->dlpi_addr + start, .size = MIN(end - start, UINT32_MAX) };
    *search->description = (struct call_module){ .start = start };
    search->is_program = !*info->dlpi_name;
    read_path(info->dlpi_name, search->description->path);
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++)
        if (segment->p_type == PT_NOTE)
            read_build_id((const uint8_t *)(info->dlpi_addr + segment->p_vaddr), segment->p_memsz, search->description);
    return 1;
}

static bool announce(struct module_list *list, struct agent_writer *writer, uintptr_t function)
{
    uint32_t size = sizeof(struct call_record) + sizeof(struct call_module);
    struct call_record *record = agent_reserve(writer, size);
    if (!record)
        return false;
    struct module found;
    struct search search = { function, &found, (struct call_module *)(record + 1) };
    if (!dl_iterate_phdr(examine, &search)) {
        agent_drop(writer, 1);
        return false;
    }
    found.number = (uint8_t)(list->count++ % CALLS_MAX_MODULES);
    found.choice = choice_make((struct bytes){ writer->ring->config, writer->config_size }, search.description,
                               search.is_program ? "/proc/self/exe" : search.description->path, found.size);
    *record = (struct call_record){ .module = found.number, .kind = CALL_MODULE };
    agent_commit(writer, size);
    list->recent = list->all[found.number] = found;
    return true;
}

const struct module *module_list_search(struct module_list *list, struct agent_writer *writer, uintptr_t function)
{
    for (uint32_t i = 0; i < MIN(list->count, CALLS_MAX_MODULES); i++) {
        if (function - list->all[i].start < list->all[i].size) {
            list->recent = list->all[i];
            return &list->recent;
        }
    }
    int error = errno, cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    bool is_known = announce(list, writer, function);
    pthread_setcancelstate(cancellation, NULL);
    errno = error;
    return is_known ? &list->recent : NULL;
}

void module_list_forget(struct module_list *list)
{
    list->recent.size = 0;
    for (uint32_t i = 0; i < MIN(list->count, CALLS_MAX_MODULES); i++)
        list->all[i].size = 0;
}
