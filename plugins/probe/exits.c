#include "plugins/probe/exits.h"

#include "common/stack/eh_frame.h"
#include "plugins/probe/instruction.h"

#define MAX_CODE MIB

struct walk {
    const struct binary *binary;
    const struct unwind_tables *tables;
    struct exits *exits;
    VEC(uint64_t) targets; // Of the jumps so far.
    struct map starts;     // Of the instructions so far.
    size_t code_size;
    bool lacks_memory;
};

static void walk_deinit(struct walk *walk)
{
    vec_deinit(&walk->targets);
    map_deinit(&walk->starts);
}

static bool add_exit(struct exits *exits, uint64_t address, bool is_early)
{
    if (exits->count == MAX_EXITS)
        return false;
    exits->addresses[exits->count++] = address;
    if (is_early)
        exits->quality = EXITS_EARLY;
    return true;
}

// A jump inside a frame is no tail call, but that of a switch or to a cold part.
static bool has_frame(const struct unwind_tables *tables, uint64_t address)
{
    struct stack_abi abi = stack_abi_of(tables->arch);
    struct unwind_rule rule = unwind_rule_find(tables, address, UNWIND_INTERRUPTED);
    int32_t pushed = abi.link == STACK_NO_REGISTER ? abi.word_size : 0;
    return rule.kind == UNWIND_INDIRECT ||
           (rule.kind == UNWIND_DIRECT && (rule.base != abi.sp || rule.cfa_offset != pushed));
}

static bool follow(struct walk *walk, enum flow flow, uint64_t address, uint64_t target)
{
    if (flow == FLOW_RETURN)
        return add_exit(walk->exits, address, false);
    if (flow == FLOW_INDIRECT_JUMP)
        return has_frame(walk->tables, address) || add_exit(walk->exits, address, true);
    if (flow != FLOW_JUMP && flow != FLOW_BRANCH)
        return flow != FLOW_UNKNOWN;
    // A probe cannot tell whether a branch is taken, so that one's is on the stub.
    if (target >= walk->tables->plt_start && target < walk->tables->plt_end)
        return add_exit(walk->exits, flow == FLOW_JUMP ? address : target, true);
    walk->lacks_memory = !vec_push(&walk->targets, target);
    return !walk->lacks_memory;
}

// The function, or the cold part of one, around `address`.
static bool read_piece(struct walk *walk, uint64_t address)
{
    const struct binary *binary = walk->binary;
    struct fde fde;
    if (!eh_frame_find(walk->tables, address, &fde) || map_find(&walk->starts, fde.start) ||
        fde.start < binary->code_start || fde.start >= binary->code_end ||
        fde.size > MIN(binary->code_end - fde.start, MAX_CODE - walk->code_size))
        return false;
    size_t size = (size_t)fde.size;
    walk->exits->has_tail_call |= walk->code_size && !has_frame(walk->tables, address);
    walk->code_size += size;
    AUTO_FREE uint8_t *bytes = malloc(size);
    walk->lacks_memory = !bytes;
    if (!bytes || pread(binary->fd, bytes, size, (off_t)binary_offset_of(binary, fde.start)) != (ssize_t)size)
        return false;
    struct cursor code = cursor_at(&(struct unwind_section){ bytes, size, fde.start }, fde.start);
    while (cursor_left(&code)) {
        uint64_t start = code.address, target = 0;
        enum flow flow = instruction_take(walk->tables->arch, &code, &target);
        walk->lacks_memory = !map_put(&walk->starts, start, true);
        if (walk->lacks_memory || !follow(walk, flow, start, target))
            return false;
    }
    return true;
}

struct sonde_error *exits_find(const struct binary *binary, uint64_t function, struct exits *ret)
{
    *ret = (struct exits){ EXITS_EXACT };
    SCOPED(walk) walk = { binary, elf_file_unwind_tables(binary->file), ret };
    bool is_sound = follow(&walk, FLOW_JUMP, function, function);
    for (size_t i = 0; is_sound && i < walk.targets.count; i++) {
        uint64_t target = walk.targets.items[i];
        is_sound = map_find(&walk.starts, target) || (read_piece(&walk, target) && map_find(&walk.starts, target));
    }
    if (!is_sound)
        *ret = (struct exits){ EXITS_UNKNOWN };
    return walk.lacks_memory ? sonde_error_no_memory() : NULL;
}
