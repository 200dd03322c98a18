#include "common/stack/address_space.h"

#include <stdatomic.h>

enum {
    CACHED_RULES = 16384,
};

struct space_unwinder {
    mapping_file_fn *file_of;
    void *context;
    const struct address_space *space; // These two during a walk.
    enum stack_arch arch;
    struct unwind_cache_entry cache[CACHED_RULES];
};

static uint32_t next_version(void)
{
    static atomic_uint last;
    uint32_t version;
    do
        version = atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;
    while (!version);
    return version;
}

void address_space_deinit(struct address_space *space)
{
    vec_deinit(&space->mappings);
    space->version = 0;
}

// The index of the first mapping that ends above `address`.
size_t address_space_first_above(const struct address_space *space, uint64_t address)
{
    size_t low = 0, high = space->mappings.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (space->mappings.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct mapping *address_space_find(const struct address_space *space, uint64_t address)
{
    size_t index = address_space_first_above(space, address);
    if (index == space->mappings.count || space->mappings.items[index].start > address)
        return NULL;
    return &space->mappings.items[index];
}

// JITs change the protection of their code all the time, and each change comes as a mapping.
static bool is_known(const struct address_space *space, const struct mapping *mapping)
{
    const struct mapping *old = address_space_find(space, mapping->start);
    return old && old->end >= mapping->end && old->module == mapping->module &&
           old->start - old->offset == mapping->start - mapping->offset;
}

bool address_space_map(struct address_space *space, struct mapping mapping)
{
    if (mapping.start >= mapping.end || is_known(space, &mapping))
        return true;
    if (!vec_reserve(&space->mappings, 2))
        return false;
    struct mapping *items = space->mappings.items;
    size_t first = address_space_first_above(space, mapping.start), last = first;
    while (last < space->mappings.count && items[last].start < mapping.end)
        last++;

    // The overlapped mappings give way to the new one and to what sticks out on either side of it.
    struct mapping pieces[3];
    size_t count = 0;
    if (first < last && items[first].start < mapping.start) {
        pieces[count] = items[first];
        pieces[count++].end = mapping.start;
    }
    pieces[count++] = mapping;
    if (first < last && items[last - 1].end > mapping.end) {
        const struct mapping *old = &items[last - 1];
        pieces[count++] =
            (struct mapping){ mapping.end, old->end, old->offset + mapping.end - old->start, old->module };
    }
    memmove(&items[first + count], &items[last], (space->mappings.count - last) * sizeof *items);
    memcpy(&items[first], pieces, count * sizeof *items);
    space->mappings.count = space->mappings.count - (last - first) + count;
    space->version = next_version();
    return true;
}

bool address_space_copy(struct address_space *to, const struct address_space *from)
{
    if (to == from)
        return true;
    address_space_deinit(to);
    if (!from->mappings.count)
        return true;
    if (!vec_reserve(&to->mappings, from->mappings.count))
        return false;
    memcpy(to->mappings.items, from->mappings.items, from->mappings.count * sizeof *from->mappings.items);
    to->mappings.count = from->mappings.count;
    to->version = from->version;
    return true;
}

struct space_unwinder *space_unwinder_create(mapping_file_fn *file_of, void *context)
{
    struct space_unwinder *unwinder = calloc(1, sizeof *unwinder);
    if (unwinder) {
        unwinder->file_of = file_of;
        unwinder->context = context;
    }
    return unwinder;
}

void space_unwinder_destroy(struct space_unwinder *unwinder)
{
    free(unwinder);
}

static struct unwind_rule find_rule(void *context, uint64_t address, enum unwind_place place)
{
    struct space_unwinder *unwinder = context;
    const struct mapping *mapping = address_space_find(unwinder->space, address);
    if (!mapping)
        return (struct unwind_rule){ .kind = UNWIND_NOT_CODE };
    const struct elf_file *file = unwinder->file_of(unwinder->context, mapping);
    if (!file || elf_file_unwind_tables(file)->arch != unwinder->arch ||
        !mapping_file_address(mapping, file, address, &address))
        return (struct unwind_rule){ .kind = UNWIND_NO_RULE };
    return unwind_rule_find(elf_file_unwind_tables(file), address, place);
}

void space_unwinder_walk(struct space_unwinder *unwinder, const struct address_space *space, enum stack_arch arch,
                         const struct stack_registers *registers, struct bytes stack, struct stack_trace *trace)
{
    size_t count = space->mappings.count;
    struct unwinder walker = {
        .arch = arch,
        .cache = unwinder->cache,
        .cache_size = CACHED_RULES,
        .version = count ? space->version : UINT32_MAX,
        .highest_code = count ? space->mappings.items[count - 1].end - 1 : 0,
        .find_rule = find_rule,
        .context = unwinder,
    };
    struct stack_memory memory = { stack.data, stack.size, registers->values[stack_abi_of(arch).sp] };
    unwinder->space = space;
    unwinder->arch = arch;
    unwind_stack(&walker, registers, &memory, trace);
}
