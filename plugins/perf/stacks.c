#include "plugins/perf/stacks.h"

#include "common/procfs.h"

enum {
    CACHED_FRAMES = 16384,
    KERNEL_VERSION = 0, // In place of an address space's.
};

struct cached_frame {
    uint64_t address;
    uint32_t version, id;
};

struct stacks {
    const struct perf_settings *settings;
    struct modules *modules;
    struct stack_table *table;
    enum stack_arch kernel_arch;
    struct symbol_table kernel_symbols;
    struct space_unwinder *unwinder;
    struct process *process; // During a walk.
    uint64_t *walked;        // Room for the deepest stack.
    struct cached_frame cache[CACHED_FRAMES];
};

void stacks_destroy(struct stacks *stacks)
{
    if (!stacks)
        return;
    symbol_table_deinit(&stacks->kernel_symbols);
    space_unwinder_destroy(stacks->unwinder);
    free(stacks->walked);
    free(stacks);
}
DEFINE_AUTO(stacks)

static const struct elf_file *file_of(void *context, const struct mapping *mapping)
{
    struct stacks *stacks = context;
    return modules_load(stacks->modules, stacks->process, mapping);
}

static struct sonde_error *read_kernel_symbols(struct stacks *stacks)
{
    const struct sonde_host *host = stacks->modules->host;
    SCOPED(buf) text = { 0 };
    if (proc_read(AT_FDCWD, "/proc/kallsyms", &text) &&
        !symbol_table_read_kallsyms(&stacks->kernel_symbols, buf_bytes(&text)))
        return sonde_error_no_memory();
    if (!stacks->kernel_symbols.entries.count)
        host->note(host, "kernel functions have no names: /proc/kallsyms is missing, or kernel.kptr_restrict hides it");
    return NULL;
}

struct sonde_error *stacks_create(const struct perf_settings *settings, struct modules *modules,
                                  struct stack_table *table, struct stacks **ret)
{
    AUTO(stacks) stacks = calloc(1, sizeof *stacks);
    if (!stacks || !(stacks->unwinder = space_unwinder_create(file_of, stacks)) ||
        !(stacks->walked = calloc(settings->max_depth, sizeof *stacks->walked)))
        return sonde_error_no_memory();
    stacks->settings = settings;
    stacks->modules = modules;
    stacks->table = table;
    stacks->kernel_arch = perf_event_kernel_arch();
    if (settings->kernel_frames)
        TRY(read_kernel_symbols(stacks));
    *ret = TAKE(stacks);
    return NULL;
}

static void walk_tables(struct stacks *stacks, const struct perf_event *event, const struct record_sample *sample,
                        struct stack_trace *trace)
{
    struct stack_registers registers;
    enum stack_arch arch = stack_registers_from_perf(stacks->kernel_arch, sample->abi == PERF_SAMPLE_REGS_ABI_32,
                                                     event->attr.sample_regs_user, sample->registers, &registers);
    if (arch == STACK_ARCH_UNKNOWN)
        trace->end = STACK_END_NO_UNWIND_INFO;
    else
        space_unwinder_walk(stacks->unwinder, &stacks->process->space, arch, &registers, sample->stack, trace);
}

static void add_address(struct stack_trace *trace, uint64_t address)
{
    if (trace->count < trace->capacity)
        trace->addresses[trace->count++] = address;
    else
        trace->end = STACK_END_DEPTH_LIMIT;
}

// The kernel follows whatever the frame pointer's register holds, so the chain may stray from the code.
static void copy_chain(const struct stacks *stacks, const struct record_sample *sample, struct stack_trace *trace)
{
    uint64_t mask = sample->user_depth && stacks->kernel_arch == STACK_ARCH_ARM ? ~UINT64_C(1) : UINT64_MAX;
    for (size_t i = 0; i < sample->user_depth; i++) {
        uint64_t address = (sample->user_chain[i] & mask) - (i > 0);
        if (i && !address_space_find(&stacks->process->space, address))
            return;
        add_address(trace, address);
    }
    if (sample->kernel_depth + sample->user_depth >= stacks->settings->max_chain)
        trace->end = STACK_END_DEPTH_LIMIT;
}

// In call-stack mode, each record is a call that has not returned.
static void copy_branches(const struct record_sample *sample, struct stack_trace *trace)
{
    if (!sample->user_depth)
        return;
    add_address(trace, sample->user_chain[0]);
    for (size_t i = 0; i < sample->branch_count; i++)
        add_address(trace, sample->branches[i].from);
}

static void walk_user_stack(struct stacks *stacks, const struct perf_event *event, const struct record_sample *sample,
                            struct stack_trace *trace)
{
    bool has_user_side = stacks->process->space.mappings.count || !sample->in_kernel;
    if (event->call_graph == PB__PERF_CONFIG__CALL_GRAPH__FP)
        copy_chain(stacks, sample, trace);
    else if (event->call_graph == PB__PERF_CONFIG__CALL_GRAPH__LBR)
        copy_branches(sample, trace);
    else if (event->call_graph == PB__PERF_CONFIG__CALL_GRAPH__DWARF && sample->abi && has_user_side)
        walk_tables(stacks, event, sample, trace);
    else if (event->call_graph == PB__PERF_CONFIG__CALL_GRAPH__DWARF && sample->kernel_depth)
        trace->end = STACK_END_COMPLETE; // A kernel thread, or a process that has no memory at the moment.
    if (!trace->count && !sample->in_kernel)
        add_address(trace, sample->ip);
}

bool stacks_unwind(struct stacks *stacks, struct process *process, const struct perf_event *event,
                   const struct record_sample *sample, struct raw_stack *ret)
{
    struct stack_trace user = { .addresses = stacks->walked, .capacity = stacks->settings->max_depth };
    stacks->process = process;
    walk_user_stack(stacks, event, sample, &user);

    ret->addresses.count = 0;
    if (!vec_reserve(&ret->addresses, 1 + sample->kernel_depth + user.count))
        return false;
    uint64_t *next = ret->addresses.items;
    bool may_see_kernel = stacks->settings->kernel_frames;
    for (size_t i = 0; may_see_kernel && i < sample->kernel_depth; i++)
        *next++ = sample->kernel_chain[i] - (i > 0);
    if (sample->in_kernel && next == ret->addresses.items)
        *next++ = may_see_kernel ? sample->ip : 0;
    ret->kernel_depth = (size_t)(next - ret->addresses.items);
    memcpy(next, user.addresses, user.count * sizeof *next);
    ret->addresses.count = ret->kernel_depth + user.count;
    ret->end = user.end;
    return true;
}

static uint32_t define_frame(struct stacks *stacks, struct module *module, uint64_t address, struct symbol function)
{
    return stack_table_frame(stacks->table, module_define(module, stacks->table), address, function.name,
                             address - function.start);
}

static uint32_t define_kernel_frame(struct stacks *stacks, uint64_t address)
{
    struct symbol function =
        address ? symbol_table_find(&stacks->kernel_symbols, address) : (struct symbol){ "[kernel]" };
    return define_frame(stacks, &stacks->modules->kernel, address, function);
}

// `*is_lasting` stays true if the frame holds for as long as the mappings do.
static uint32_t define_user_frame(struct stacks *stacks, struct process *process, uint64_t address, uint64_t time,
                                  bool *is_lasting)
{
    struct modules *modules = stacks->modules;
    const struct mapping *mapping = address_space_find(&process->space, address);
    const struct elf_file *file = mapping ? modules_load(modules, process, mapping) : NULL;
    uint64_t in_file;
    if (file && mapping_file_address(mapping, file, address, &in_file))
        return define_frame(stacks, mapping->module, in_file, elf_file_function(file, in_file));
    if (file || !mapping)
        return define_frame(stacks, &modules->unknown, address, (struct symbol){ NULL, address });

    *is_lasting = false;
    struct symbol function = process_find_jit_name(process, address, time);
    if (function.name || mapping->module == &modules->jit)
        return define_frame(stacks, &modules->jit, address, function);
    in_file = address - mapping->start + mapping->offset;
    return define_frame(stacks, mapping->module, in_file, (struct symbol){ NULL, in_file });
}

uint32_t stacks_intern(struct stacks *stacks, struct process *process, const struct raw_stack *stack, uint64_t time)
{
    uint32_t id = stack->end;
    for (size_t i = stack->addresses.count; i-- > 0;) {
        bool in_kernel = i < stack->kernel_depth;
        struct cached_frame frame = { stack->addresses.items[i], in_kernel ? KERNEL_VERSION : process->space.version };
        struct cached_frame *cached = &stacks->cache[(frame.address ^ frame.address >> 13) % CACHED_FRAMES];
        if (cached->address == frame.address && cached->version == frame.version &&
            stack_id_is_valid(&stacks->table->frames, cached->id)) {
            frame.id = cached->id;
        } else {
            bool is_lasting = in_kernel || frame.version != KERNEL_VERSION;
            frame.id = in_kernel ? define_kernel_frame(stacks, frame.address)
                                 : define_user_frame(stacks, process, frame.address, time, &is_lasting);
            if (is_lasting)
                *cached = frame;
        }
        id = stack_table_stack(stacks->table, id, frame.id);
    }
    return id;
}
