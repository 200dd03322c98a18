#include "common/stack/live.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/stack/eh_frame.h"

#ifdef DLFO_STRUCT_HAS_EH_DBASE
#pragma weak _dl_find_object // The agent is also loaded into programs that use musl.
#endif

struct module {
    uintptr_t bias;
    const ElfW(Phdr) * headers;
    size_t header_count;
};

struct search {
    uintptr_t address;
    struct module module;
};

// The readable segment around a file address. Sections are not loaded, so their segments bound what is read.
static struct unwind_section segment_around(const struct module *module, uint64_t address)
{
    for (const ElfW(Phdr) *header = module->headers; header < module->headers + module->header_count; header++) {
        if (header->p_type == PT_LOAD && header->p_flags & PF_R && address - header->p_vaddr < header->p_filesz)
            return (struct unwind_section){ (const uint8_t *)(module->bias + header->p_vaddr), header->p_filesz,
                                            header->p_vaddr };
    }
    return (struct unwind_section){ 0 };
}

static struct unwind_section section_of(const struct module *module, const ElfW(Phdr) * header)
{
    struct unwind_section segment = segment_around(module, header->p_vaddr);
    size_t offset = (size_t)(header->p_vaddr - segment.address);
    if (!segment.size || header->p_filesz > segment.size - offset)
        return (struct unwind_section){ 0 };
    return (struct unwind_section){ segment.data + offset, header->p_filesz, header->p_vaddr };
}

static int check_module(struct dl_phdr_info *info, size_t size, void *context)
{
    struct search *search = context;
    search->module = (struct module){ info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum };
    return segment_around(&search->module, search->address - info->dlpi_addr).size > 0;
}

static bool find_module(uintptr_t address, struct module *ret)
{
#ifdef DLFO_STRUCT_HAS_EH_DBASE
    struct dl_find_object object;
    if (_dl_find_object && _dl_find_object((void *)address, &object) != 0)
        return false;
    const ElfW(Ehdr) *elf = _dl_find_object ? object.dlfo_map_start : NULL;
    if (elf && memcmp(elf->e_ident, ELFMAG, SELFMAG) == 0 && elf->e_phoff == sizeof *elf) {
        *ret = (struct module){ object.dlfo_link_map->l_addr, (const ElfW(Phdr) *)(elf + 1), elf->e_phnum };
        return true;
    }
#endif
    struct search search = { .address = address };
    bool is_found = dl_iterate_phdr(check_module, &search);
    *ret = search.module;
    return is_found;
}

bool live_tables_find(uintptr_t address, struct unwind_tables *tables, uintptr_t *bias)
{
    struct module module;
    if (!find_module(address, &module))
        return false;
    *bias = module.bias;
    *tables = (struct unwind_tables){ .arch = STACK_ARCH_NATIVE, .code = segment_around(&module, address - *bias) };
    for (const ElfW(Phdr) *header = module.headers; header < module.headers + module.header_count; header++) {
        if (header->p_type == PT_GNU_EH_FRAME) {
            tables->eh_frame_hdr = section_of(&module, header);
        } else if (header->p_type == PT_ARM_EXIDX && STACK_ARCH_NATIVE == STACK_ARCH_ARM) {
            tables->exidx = section_of(&module, header);
            tables->extab = segment_around(&module, header->p_vaddr);
        } else if (header->p_type == PT_LOAD && header->p_offset == 0) {
            struct unwind_section start = section_of(&module, header);
            if (start.size >= sizeof(ElfW(Ehdr)))
                tables->entry = ((const ElfW(Ehdr) *)start.data)->e_entry;
        }
    }
    uint64_t eh_frame;
    if (eh_frame_locate(tables, &eh_frame))
        tables->eh_frame = segment_around(&module, eh_frame);
    return true;
}

static struct unwind_rule find_rule(void *context, uint64_t address, enum unwind_place place)
{
    struct unwind_tables tables;
    uintptr_t bias;
    if (!live_tables_find((uintptr_t)address, &tables, &bias))
        return (struct unwind_rule){ .kind = UNWIND_NO_RULE }; // Perhaps a JIT's.
    return unwind_rule_find(&tables, (uintptr_t)address - bias, place);
}

void live_unwinder_init(struct live_unwinder *live, struct unwind_cache_entry *cache, size_t cache_size)
{
    int saved_errno = errno;
    *live = (struct live_unwinder){ .unwinder = {
                                        .arch = STACK_ARCH_NATIVE,
                                        .cache = cache,
                                        .cache_size = cache_size,
                                        .version = 1,
                                        // The first stack is at the top of the address space.
                                        .highest_code = getauxval(AT_RANDOM) | (uintptr_t)find_rule,
                                        .find_rule = find_rule,
                                    } };
    errno = saved_errno;
}

// Reads the "START-END " at the front of each line of a maps file, a character at a time.
struct maps_scanner {
    uintptr_t range[2];
    unsigned field;
};

static unsigned hex_value(char digit)
{
    return (unsigned)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
}

static bool scan_for(struct maps_scanner *scanner, char next, uintptr_t address)
{
    if (next == '\n')
        *scanner = (struct maps_scanner){ 0 };
    else if (scanner->field < 2 && (next == '-' || next == ' '))
        scanner->field++;
    else if (scanner->field < 2)
        scanner->range[scanner->field] = scanner->range[scanner->field] << 4 | hex_value(next);
    return scanner->field == 2 && address >= scanner->range[0] && address < scanner->range[1];
}

// With bare system calls: libc's are cancellation points, and a program may have wrapped them.
static void find_stack(struct live_unwinder *live, uintptr_t sp)
{
    int saved_errno = errno;
    struct maps_scanner scanner = { 0 };
    bool is_found = false;
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        char text[512];
        for (long size; !is_found && (size = syscall(SYS_read, fd, text, sizeof text)) > 0;) {
            for (long i = 0; i < size && !is_found; i++)
                is_found = scan_for(&scanner, text[i], sp);
        }
        syscall(SYS_close, fd);
    }
    // Without /proc, only the page of the stack pointer is known to be there.
    const uintptr_t page_size = 4096;
    live->stack_start = is_found ? scanner.range[0] : sp & -page_size;
    live->stack_end = is_found ? scanner.range[1] : live->stack_start + page_size;
    errno = saved_errno;
}

void live_unwind_from(struct live_unwinder *live, bool frame_pointers, const struct stack_registers *registers,
                      struct stack_trace *trace)
{
    uintptr_t sp = (uintptr_t)registers->values[stack_abi_of(STACK_ARCH_NATIVE).sp];
    if (STACK_ARCH_NATIVE == STACK_ARCH_UNKNOWN) {
        trace->addresses[0] = (uintptr_t)__builtin_return_address(0) - 1;
        trace->count = 1;
        trace->end = STACK_END_NO_UNWIND_INFO;
        return;
    }
    if (sp < live->stack_start || sp >= live->stack_end)
        find_stack(live, sp);
    struct stack_memory memory = { (const uint8_t *)sp, live->stack_end - sp, sp };
    (frame_pointers ? unwind_frame_pointers : unwind_stack)(&live->unwinder, registers, &memory, trace);
}
