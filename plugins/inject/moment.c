#include "plugins/inject/moment.h"

#include <linux/futex.h>
#include <sys/syscall.h>

enum {
    STACK_NEEDED = 48 * KIB,
    STACK_EXAMINED = 256 * KIB,
    MAX_FRAMES = 256,
};

enum owner {
    PROGRAM,
    LIBC, // With the vDSO. musl's is the loader too.
    LOADER,
    ALLOCATOR,
};

static const char in_allocator[] = "inside the allocator";
static const char in_libc[] = "inside the C library";

const struct elf_file *moment_file_of(void *context, const struct mapping *mapping)
{
    struct image_module *module = mapping->module;
    if (module)
        module->is_wanted = true;
    return module ? module->file : NULL;
}

static const struct image_module *module_at(const struct image *image, uint64_t address)
{
    const struct mapping *mapping = address_space_find(&image->code, address);
    return mapping ? mapping->module : NULL;
}

static enum owner owner_of(const struct image *image, uint64_t address)
{
    const struct image_module *module = module_at(image, address);
    if (!module || module->is_program)
        return PROGRAM;
    if (module->is_vdso || module->symbols[IMAGE_START_MAIN])
        return LIBC;
    if (module->symbols[IMAGE_LOADER_STATE])
        return LOADER;
    return module->symbols[IMAGE_MALLOC] ? ALLOCATOR : PROGRAM;
}

// Coroutines and signal handlers may run on stacks of unknown size. A thread's own holds its thread-local data too.
static const struct image_region *own_stack(const struct image *image, const struct tracee *tracee)
{
    uint64_t top = tracee->stack_top, data = machine_thread_pointer(&tracee->state);
    VEC_EACH(region, &image->writable) {
        if (top < region->start || top >= region->end)
            continue;
        bool is_own = data > top && data < region->end && top - region->start >= STACK_NEEDED;
        return region->is_main_stack || is_own ? region : NULL;
    }
    return NULL;
}

// The allocator and the loader sleep for nothing but locks. Those of glibc wait for the value 2 and those of musl for
// one with the sign bit, while conditions, semaphores and joins look different.
static bool waits_outside_locks(const struct image *image, const struct system_call *call)
{
    if (call->number != SYS_futex || (call->arguments[1] & (uint64_t)FUTEX_CMD_MASK) != FUTEX_WAIT)
        return call->number >= 0;
    int32_t value = (int32_t)call->arguments[2];
    return image_definer(image, IMAGE_GLIBC_VERSION) ? value != 2 : value >= 0;
}

static bool is_signal_return(const struct image *image, uint64_t address)
{
    uint8_t code[16];
    return memory_read(image->memory_fd, address + 1, code, machine.signal_return.size) &&
           memcmp(code, machine.signal_return.data, machine.signal_return.size) == 0;
}

// Such as malloc_stats(), which writes while it holds the lock.
static bool is_malloc_function(const struct image *image, uint64_t address)
{
    const struct mapping *mapping = address_space_find(&image->code, address);
    const struct elf_file *file = moment_file_of(NULL, mapping);
    const char *name =
        file && mapping_file_address(mapping, file, address, &address) ? elf_file_function(file, address).name : NULL;
    return name && strstr(name, "malloc");
}

static const char *judge_frames(const struct image *image, const struct stack_trace *trace)
{
    bool has_left_libc = false;
    for (size_t i = 0; i < trace->count; i++) {
        uint64_t address = trace->addresses[i];
        enum owner owner = owner_of(image, address);
        has_left_libc |= owner == PROGRAM;
        if (owner == LOADER)
            return "inside the dynamic loader";
        if (owner == ALLOCATOR || (owner == LIBC && is_malloc_function(image, address)))
            return in_allocator;
        if (owner == LIBC && i && is_signal_return(image, address))
            return "in a signal handler";
        // Only the entry point may have called a libc that calls the program.
        if (owner == LIBC && has_left_libc && i + 2 < trace->count &&
            owner_of(image, trace->addresses[i + 1]) == PROGRAM)
            return "in a callback from the C library";
    }
    return NULL;
}

static bool lacks_files(const struct image *image)
{
    VEC_EACH(module, &image->modules)
        if ((*module)->is_wanted && !(*module)->is_tried)
            return true;
    return false;
}

// Such as memcpy(): a function that has put nothing on the stack and returns straight to the program holds no lock.
static bool is_in_leaf(const struct image *image, struct space_unwinder *unwinder,
                       const struct stack_registers *registers, const uint8_t *stack)
{
    uint64_t addresses[2];
    struct stack_trace trace = { addresses, COUNT_OF(addresses) };
    space_unwinder_walk(unwinder, &image->code, STACK_ARCH_NATIVE, registers,
                        (struct bytes){ stack, machine.call_size }, &trace);
    return trace.count == 2 && owner_of(image, addresses[1]) == PROGRAM;
}

const char *moment_objection(struct image *image, struct space_unwinder *unwinder, const struct tracee *tracee)
{
    struct stack_registers registers = machine_stack_registers(&tracee->state.general);
    const struct image_region *region = own_stack(image, tracee);
    if (tracee->took_signal)
        return "in a signal handler";
    if (!region)
        return "on a stack that is nearly full or not their own";
    uint64_t sp = tracee->stack_top + machine.red_zone, addresses[MAX_FRAMES];
    size_t size = (size_t)MIN(region->end - sp, STACK_EXAMINED);
    AUTO_FREE uint8_t *stack = malloc(size);
    if (!stack || size < machine.call_size || !memory_read(image->memory_fd, sp, stack, size) ||
        !address_space_find(&image->code, registers.pc))
        return "changing their mappings";

    struct stack_trace trace = { addresses, COUNT_OF(addresses) };
    space_unwinder_walk(unwinder, &image->code, STACK_ARCH_NATIVE, &registers, (struct bytes){ stack, size }, &trace);
    const char *objection = judge_frames(image, &trace);
    if (objection || lacks_files(image))
        return objection ? objection : "in code that was not read yet";
    if (waits_outside_locks(image, &tracee->call))
        return NULL;
    if (tracee->call.number >= 0)
        return "waiting for a lock";
    // In a program with an allocator of its own, any code may be that.
    VEC_EACH(module, &image->modules)
        if ((*module)->is_program && (*module)->symbols[IMAGE_MALLOC])
            return "busy, perhaps in the program's own allocator";
    return owner_of(image, registers.pc) == PROGRAM || is_in_leaf(image, unwinder, &registers, stack) ? NULL : in_libc;
}
