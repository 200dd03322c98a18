// ELF files, and unwind tables by themselves. Stacks are then walked through the code that they describe.
#include <sys/mman.h>

#include "common/file.h"
#include "common/stack/eh_frame.h"
#include "common/stack/elf_file.h"
#include "common/stack/unwind.h"
#include "plugins/probe/exits.h"
#include "tests/fuzz/mutate.h"

enum {
    CODE_ADDRESS = 0x1000,
    STACK_ADDRESS = 0x8000,
};

static struct unwind_rule find_rule(void *tables, uint64_t address, enum unwind_place place)
{
    return unwind_rule_find(tables, address, place);
}

static void walk(const struct unwind_tables *tables, uint64_t pc, struct bytes stack)
{
    struct unwind_cache_entry cache[4] = { 0 };
    struct unwinder unwinder = { tables->arch, cache, COUNT_OF(cache), 1, 0, find_rule, (void *)tables };
    struct stack_registers registers = { pc, UINT32_MAX };
    for (size_t i = 0; i < STACK_REGISTER_COUNT; i++)
        registers.values[i] = STACK_ADDRESS + 16;
    struct stack_abi abi = stack_abi_of(tables->arch);
    registers.values[abi.sp] = STACK_ADDRESS;
    if (abi.link != STACK_NO_REGISTER)
        registers.values[abi.link] = pc + 9;
    struct stack_memory memory = { stack.data, stack.size, STACK_ADDRESS };
    uint64_t addresses[4];
    struct stack_trace trace = { addresses, COUNT_OF(addresses) };
    unwind_stack(&unwinder, &registers, &memory, &trace);
    REQUIRE(trace.count >= 1 && trace.count <= trace.capacity);
    unwind_frame_pointers(&unwinder, &registers, &memory, &trace);
    REQUIRE(trace.count >= 1 && trace.count <= trace.capacity);
}

static void visit_function(const struct elf_file *file, uint64_t address, struct bytes stack)
{
    const char *name = elf_file_function(file, address).name;
    REQUIRE(!name || strlen(name) < 16 * MIB);
    walk(elf_file_unwind_tables(file), address, stack);
}

// As probe-plugin reads a function, with the whole file mapped as code.
static void find_exits(const struct elf_file *file, int fd, size_t size)
{
    elf_version(EV_CURRENT);
    SCOPED(binary) binary = { .file = file, .fd = dup(fd), .code_end = size };
    if (!(binary.elf = elf_begin(binary.fd, ELF_C_READ, NULL)))
        return;
    binary_has_exceptions(&binary);
    REQUIRE(binary_find_catch(&binary) < size);
    const struct unwind_tables *tables = elf_file_unwind_tables(file);
    uint64_t position = tables->eh_frame.address, address;
    struct fde fde;
    struct exits exits;
    for (int i = 0; i < 16 && eh_frame_next(tables, &position, &address, &fde); i++)
        REQUIRE(fuzz_accepts(exits_find(&binary, fde.start, &exits)) && exits.count <= MAX_EXITS);
}

static void run_elf(struct bytes input)
{
    AUTO_FD fd = memfd_create("input", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && file_write_all(fd, input.data, input.size));
    AUTO(elf_file) file = NULL;
    if (!fuzz_accepts(input.size % 2 ? elf_file_read_image(input, &file) : elf_file_read(fd, &file)))
        return;
    uint32_t crc;
    const char *link = elf_file_debuglink(file, &crc);
    REQUIRE(!link || strlen(link) < input.size);
    const struct unwind_tables *tables = elf_file_unwind_tables(file);
    uint64_t position = tables->eh_frame.address, address;
    struct fde fde;
    for (int i = 0; i < 16 && eh_frame_next(tables, &position, &address, &fde); i++)
        visit_function(file, fde.start + fde.size / 2, input);
    for (size_t offset = 0; offset < input.size; offset += 1 + input.size / 16)
        if (elf_file_address_of(file, offset, &address))
            visit_function(file, address, input);
    if (input.size % 2 == 0)
        find_exits(file, fd, input.size);
}

// A byte for the machine and the pc, and then parts: the code, the stack, and the four tables, 4 KiB apart from the
// code on.
static void run_cfi(struct bytes input)
{
    uint64_t choice = fuzz_take_number(&input, 1), pc = CODE_ADDRESS + choice / 3, start;
    struct unwind_tables tables = { STACK_ARCH_X86_64 + choice % 3 };
    struct unwind_section stack;
    struct unwind_section *sections[] = { &tables.code,     &stack,        &tables.eh_frame_hdr,
                                          &tables.eh_frame, &tables.exidx, &tables.extab };
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        struct bytes part = fuzz_take_part(&input);
        *sections[i] = (struct unwind_section){ part.size ? fuzz_copy(part) : NULL, part.size, (i + 1) * CODE_ADDRESS };
    }
    unwind_function_start(&tables, pc, &start);
    walk(&tables, pc, (struct bytes){ stack.data, stack.size });
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        free((void *)sections[i]->data);
}

const struct fuzz_target cfi_target = { "cfi", run_cfi };
const struct fuzz_target elf_target = { "elf", run_elf, mutate_words };
