// usage: replay MACHINE SYSROOT FILE
// Unwinds what `captured` wrote. Each line is why a stack ended, whether it held a signed pointer, and its functions.
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/stack/address_space.h"
#include "tests/arm/capture.h"

static const struct elf_file *file_of(void *context, const struct mapping *mapping)
{
    return mapping->module;
}

static bool add_mapping(struct address_space *space, const char *sysroot, const struct capture *record)
{
    char path[1024];
    snprintf(path, sizeof path, "%s%s", sysroot, record->path);
    AUTO_FD fd = open(access(path, F_OK) == 0 ? path : record->path, O_RDONLY);
    struct elf_file *file = NULL;
    AUTO(sonde_error) err = elf_file_read(fd, &file);
    return !err && address_space_map(
                       space, (struct mapping){ record->start, record->start + record->size, record->offset, file });
}

static void print_stack(const struct address_space *space, const struct stack_trace *trace, bool is_signed)
{
    printf("%d %d", trace->end, is_signed);
    for (size_t i = 0; i < trace->count; i++) {
        const struct mapping *mapping = address_space_find(space, trace->addresses[i]);
        uint64_t address = trace->addresses[i];
        bool is_known = mapping && mapping_file_address(mapping, mapping->module, address, &address);
        const char *name = is_known ? elf_file_function(mapping->module, address).name : NULL;
        printf(" %s+%" PRIx64, name ? name : "?", address);
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    static uint8_t stack[1 << 16];
    FILE *input = argc == 4 ? fopen(argv[3], "rb") : NULL;
    AUTO(space_unwinder) unwinder = space_unwinder_create(file_of, NULL);
    if (!input || !unwinder)
        return 2;
    enum stack_arch arch = stack_arch_from_name(argv[1]);
    SCOPED(address_space) space = { 0 };
    for (struct capture record; fread(&record, sizeof record, 1, input) == 1;) {
        if (*record.path) {
            if (!add_mapping(&space, argv[2], &record))
                return 1;
            continue;
        }
        uint64_t addresses[64];
        struct stack_trace trace = { .addresses = addresses, .capacity = COUNT_OF(addresses) };
        struct stack_registers registers;
        if (record.size > sizeof stack || fread(stack, 1, record.size, input) != record.size ||
            stack_registers_from_perf(arch, arch == STACK_ARCH_ARM, stack_perf_register_mask(arch), record.registers,
                                      &registers) != arch)
            return 1;
        space_unwinder_walk(unwinder, &space, arch, &registers, (struct bytes){ stack, record.size }, &trace);
        print_stack(&space, &trace, record.registers[30] >> 48);
    }
    VEC_EACH(mapping, &space.mappings)
        elf_file_destroy(mapping->module);
    return fclose(input);
}
