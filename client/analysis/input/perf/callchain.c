#include "client/analysis/input/perf/callchain.h"

#include "client/analysis/input/scan.h"

enum {
    MAX_FRAMES = 1024,
    DEFAULT_MAX_STACK = 127, // Of the sysctl kernel.perf_event_max_stack.
};

// Innermost first.
struct addresses {
    uint64_t items[MAX_FRAMES];
    size_t count;
};

struct callchains {
    struct trace *trace;
    struct binaries binaries;
    struct space_unwinder *unwinder;
    struct address_space kernel_space;
    struct map locations; // By a space's version and an address.
    struct addresses kernel, user;
    struct buf expanded;
};

static bool map_whole_kernel(struct callchains *callchains, string_id build_id)
{
    struct binary_identity identity = { MODULE_KERNEL, trace_intern_string(callchains->trace, KERNEL_PATH), build_id };
    struct mapping all = { 0, UINT64_MAX, .module = binaries_get(&callchains->binaries, &identity) };
    return all.module && address_space_map(&callchains->kernel_space, all);
}

struct callchains *callchains_create(struct perf_header *header)
{
    struct callchains *callchains = calloc(1, sizeof *callchains);
    if (!callchains)
        return NULL;
    callchains->trace = header->trace;
    callchains->binaries.header = header;
    callchains->unwinder = space_unwinder_create(binaries_file_of, &callchains->binaries);
    if (callchains->unwinder && map_whole_kernel(callchains, 0))
        return callchains;
    callchains_destroy(callchains);
    return NULL;
}

void callchains_destroy(struct callchains *callchains)
{
    if (!callchains)
        return;
    space_unwinder_destroy(callchains->unwinder);
    binaries_deinit(&callchains->binaries);
    address_space_deinit(&callchains->kernel_space);
    map_deinit(&callchains->locations);
    buf_deinit(&callchains->expanded);
    free(callchains);
}

static void add_mapping(struct callchains *callchains, struct address_space *space, struct mapping mapping,
                        const struct binary_identity *identity)
{
    if (mapping.start < mapping.end && (mapping.module = binaries_get(&callchains->binaries, identity)))
        callchains->trace->failed |= !address_space_map(space, mapping);
}

void callchains_map(struct callchains *callchains, struct address_space *space, struct mapping mapping,
                    struct bytes name, struct binary_identity identity)
{
    static const char *const anonymous[] = { "//anon", "/dev/zero", "/anon_hugepage", "/memfd:",
                                             "[anon",  "[heap]",    "[stack" };
    bool generated = !name.size;
    for (size_t i = 0; i < COUNT_OF(anonymous); i++)
        generated |= bytes_start_with(name, anonymous[i]);
    if (generated) {
        identity = (struct binary_identity){ MODULE_JIT, trace_intern_string(callchains->trace, "[jit]"),
                                             .pid = identity.pid };
    } else {
        identity.path = trace_intern(callchains->trace, name);
        identity.pid = 0;
    }
    add_mapping(callchains, space, mapping, &identity);
}

// The core's record is called "[kernel.kallsyms]SYMBOL", and has that symbol's address for an offset.
void callchains_map_kernel(struct callchains *callchains, struct mapping mapping, struct bytes name,
                           struct binary_identity identity)
{
    struct trace *trace = callchains->trace;
    size_t prefix = strlen(KERNEL_PATH);
    if (!bytes_start_with(name, KERNEL_PATH)) {
        identity = (struct binary_identity){ MODULE_KERNEL, trace_intern(trace, name), identity.build_id };
        add_mapping(callchains, &callchains->kernel_space, mapping, &identity);
        return;
    }
    if (name.size > prefix) {
        callchains->binaries.anchor = trace_intern(trace, (struct bytes){ name.data + prefix, name.size - prefix });
        callchains->binaries.anchor_address = mapping.offset;
    }
    if (identity.build_id)
        trace->failed |= !map_put(&callchains->binaries.header->build_ids, trace_intern_string(trace, KERNEL_PATH),
                                  identity.build_id);
}

// All but the first are return addresses.
static void append(struct addresses *addresses, uint64_t address)
{
    if (addresses->count < MAX_FRAMES) {
        addresses->items[addresses->count] = address - (addresses->count > 0);
        addresses->count++;
    }
}

// Markers say whose addresses follow. A guest's and a hypervisor's are left out.
static void split_chain(struct callchains *callchains, struct cursor chain, struct addresses *side)
{
    while (cursor_left(&chain)) {
        uint64_t address = take_u64(&chain);
        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            side = address == (uint64_t)PERF_CONTEXT_KERNEL ? &callchains->kernel
                   : address == (uint64_t)PERF_CONTEXT_USER ? &callchains->user
                                                            : NULL;
        else if (side && address)
            append(side, address);
    }
}

// Each branch is a call, and its `from` the calling instruction.
static void read_branches(struct addresses *user, struct cursor branches)
{
    user->count = MIN(user->count, 1);
    while (cursor_left(&branches)) {
        struct cursor branch = cursor_take(&branches, sizeof(struct perf_branch_entry));
        uint64_t from = take_u64(&branch);
        if (!user->count)
            append(user, take_u64(&branch));
        append(user, from + 1);
    }
}

static bool unwind(struct callchains *callchains, const struct address_space *space, const struct perf_event_attr *attr,
                   const struct perf_sample *sample, enum stack_end *end)
{
    const struct perf_header *header = callchains->binaries.header;
    struct stack_registers registers;
    if (!cursor_left(&sample->registers) || !(attr->sample_type & PERF_SAMPLE_STACK_USER))
        return false;
    enum stack_arch arch = stack_registers_from_perf(header->hostname ? header->arch : STACK_ARCH_NATIVE,
                                                     sample->abi == PERF_SAMPLE_REGS_ABI_32, attr->sample_regs_user,
                                                     sample->registers.next, &registers);
    if (arch == STACK_ARCH_UNKNOWN)
        return false;
    struct stack_trace walk = { callchains->user.items, MAX_FRAMES };
    space_unwinder_walk(callchains->unwinder, space, arch, &registers, cursor_rest(sample->stack), &walk);
    callchains->user.count = walk.count;
    *end = walk.end;
    return true;
}

static enum stack_end collect(struct callchains *callchains, const struct address_space *space,
                              const struct perf_event_attr *attr, struct addresses *sampled,
                              const struct perf_sample *sample)
{
    const struct hiperf_tables *hiperf = &callchains->binaries.header->hiperf;
    struct addresses *user = &callchains->user;
    struct cursor chain = sample->chain, rest = sample->rest;
    if (hiperf->nodes.count && !cursor_left(&chain)) {
        hiperf_expand_stack(hiperf, sample->pid, take_u64(&rest), &callchains->expanded);
        chain = callchains->expanded.size ? cursor_over(buf_bytes(&callchains->expanded)) : chain;
    }
    split_chain(callchains, chain, sampled);
    size_t most = attr->sample_max_stack ? attr->sample_max_stack : DEFAULT_MAX_STACK;
    enum stack_end end = callchains->kernel.count + user->count == most ? STACK_END_DEPTH_LIMIT : STACK_END_UNKNOWN;
    if (attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK && cursor_left(&sample->branches))
        read_branches(user, sample->branches);
    else if (user->count < 2 && unwind(callchains, space, attr, sample, &end))
        return end;
    // Through code without frame pointers, a chain goes on with whatever that register held.
    for (size_t i = 1; i < user->count; i++) {
        if (!address_space_find(space, user->items[i])) {
            user->count = i;
            return STACK_END_UNKNOWN;
        }
    }
    return end;
}

static row_id push_all(struct callchains *callchains, row_id stack, const struct address_space *space,
                       const struct addresses *addresses)
{
    struct trace *trace = callchains->trace;
    for (size_t i = addresses->count; i--;) {
        uint64_t ip = addresses->items[i];
        uint64_t *known = map_slot(&callchains->locations, hash_u64(ip) + space->version);
        if (!known) {
            trace->failed = true;
            break;
        }
        if (!*known) {
            const struct mapping *mapping = address_space_find(space, ip);
            *known = UINT64_C(1) + (mapping ? binaries_locate(&callchains->binaries, mapping, ip)
                                            : stacks_location(trace, &(struct code_location){ NO_ROW, ip, ip }));
        }
        stack = stacks_push(trace, stack, (row_id)(*known - 1));
    }
    return stack;
}

void callchains_resolve(struct callchains *callchains, const struct address_space *space,
                        const struct perf_event_attr *attr, uint16_t misc, const struct perf_sample *sample,
                        struct sample *ret)
{
    bool in_kernel = (misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    struct addresses *sampled = in_kernel ? &callchains->kernel : &callchains->user;
    callchains->kernel.count = callchains->user.count = 0;
    ret->end = collect(callchains, space, attr, sampled, sample);
    // The chain is from the interrupt, which may have come a little after the event.
    if (sample->ip) {
        sampled->items[0] = sample->ip;
        sampled->count = MAX(sampled->count, 1);
    }
    ret->stack = push_all(callchains, samples_stack_root(callchains->trace, ret->end), space, &callchains->user);
    ret->stack = push_all(callchains, ret->stack, &callchains->kernel_space, &callchains->kernel);
}
