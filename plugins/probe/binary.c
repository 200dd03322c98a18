#include "plugins/probe/binary.h"

#include <fnmatch.h>
#include <stdio.h>

#include "plugins/timing/program/pattern.h"

static bool find_segment(struct binary *binary, const struct mapping *mapping)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(binary->elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) ||
            segment.p_offset + segment.p_filesz <= mapping->offset ||
            segment.p_offset >= mapping->offset + (mapping->end - mapping->start))
            continue;
        binary->bias = mapping->start - mapping->offset + segment.p_offset - segment.p_vaddr;
        binary->code_start = segment.p_vaddr;
        binary->code_end = segment.p_vaddr + segment.p_filesz;
        binary->code_offset = segment.p_offset;
        return true;
    }
    return false;
}

bool binary_open(struct binary *binary, struct modules *modules, struct process *process, const struct mapping *mapping)
{
    binary->module = mapping->module;
    // Loading it first also proves that libelf can be given the file.
    return binary->module->identity.inode && (binary->file = modules_load(modules, process, mapping)) &&
           (binary->fd = module_open(binary->module, process, mapping)) >= 0 &&
           (binary->elf = elf_begin(binary->fd, ELF_C_READ, NULL)) && find_segment(binary, mapping);
}

void binary_deinit(struct binary *binary)
{
    elf_end(binary->elf);
    close_fd(&binary->fd);
}

struct lookup {
    const char *name;
    uint64_t address;
};

static bool look_at(void *context, const struct elf_definition *definition)
{
    struct lookup *lookup = context;
    if (definition->type == STT_FUNC && strcmp(definition->name, lookup->name) == 0)
        lookup->address = definition->address;
    return !lookup->address;
}

static uint64_t find_function(const struct binary *binary, const char *name)
{
    struct lookup lookup = { name };
    elf_each_definition(binary->elf, look_at, &lookup);
    return lookup.address;
}

bool binary_has_exceptions(const struct binary *binary)
{
    GElf_Shdr header;
    // A launched program is looked at before its libraries are there, and one of those may do the catching.
    Elf_Data *names = elf_section_data(elf_section_named(binary->elf, ".dynstr", &header));
    if (names && memmem(names->d_buf, names->d_size, "c++.so", strlen("c++.so")))
        return true;
    if (!elf_section_named(binary->elf, ".gcc_except_table", &header))
        return false;
    // glibc has that table too, to clean up after cancelled threads.
    bool has_glibc = find_function(binary, "__libc_start_main") || find_function(binary, "__pthread_unwind_next");
    return !has_glibc || find_function(binary, "__gxx_personality_v0") || find_function(binary, "rust_eh_personality");
}

uint64_t binary_find_catch(const struct binary *binary)
{
    uint64_t address =
        find_function(binary, "__cxa_begin_catch") ?: elf_file_function_named(binary->file, "__cxa_begin_catch@plt");
    return address >= binary->code_start && address < binary->code_end ? address : 0;
}

bool binary_is_named(const char *path, const char *request)
{
    static const char *const forms[][2] = { { "", "" }, { "", ".so*" }, { "", ".[0-9]*" }, { "lib", ".so*" } };
    int length = (int)(elf_skip_library(request) - request) - 1;
    const char *slash = memchr(request, '/', (size_t)length) ? NULL : strrchr(path, '/');
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char pattern[4096];
        snprintf(pattern, sizeof pattern, "%s%.*s%s", forms[i][0], length, request, forms[i][1]);
        if (fnmatch(pattern, slash ? slash + 1 : path, 0) == 0)
            return true;
    }
    return false;
}

struct visit {
    const struct binary_query *query;
    struct sonde_error *err;
};

static bool offer(void *context, const struct elf_definition *definition)
{
    struct visit *visit = context;
    const char *pattern = visit->query->symbol;
    char plain[512];
    if (fnmatch(pattern, definition->name, 0) == 0 ||
        (pattern_plain_name(definition->name, plain, sizeof plain) && fnmatch(pattern, plain, 0) == 0))
        visit->err = visit->query->take(visit->query->context, definition);
    return !visit->err;
}

struct sonde_error *binary_find(const struct binary *binary, const struct binary_query *query)
{
    struct bytes id = elf_file_build_id(binary->file);
    for (size_t i = 0; id.size && i < query->known_count; i++) {
        const Pb__KnownSymbol *known = query->known[i];
        if (known->request != query->request || !known->name.len || known->build_id.len != id.size ||
            memcmp(known->build_id.data, id.data, id.size) != 0)
            continue;
        AUTO_FREE char *name = strndup((const char *)known->name.data, known->name.len);
        if (!name)
            return sonde_error_no_memory();
        TRY(query->take(query->context,
                        &(struct elf_definition){ name, known->address, known->size, known->elf_type }));
    }
    struct visit visit = { query };
    elf_each_definition(binary->elf, offer, &visit);
    return visit.err;
}
