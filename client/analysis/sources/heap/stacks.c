#include "client/analysis/sources/heap/stacks.h"

#include <inttypes.h>

#include "client/analysis/sources/heap/symbol_table.h"
#include "client/analysis/track/samples.h"

// Members of NativeHookData, which also name the kinds of id.
enum dictionary {
    FILE_PATH = 8,
    SYMBOL_NAME,
    THREAD_NAME,
    MAPS_INFO,
    SYMBOL_TABLE,
    FRAME_MAP,
    STACK_MAP,
    BUILD_ID, // No member: a part of FILE_PATH.
};

// Compared by its bytes, so it has no padding.
struct frame {
    uint64_t ip, offset, symbol_offset, vaddr;
    string_id symbol, file, build_id;
    uint32_t module_kind;
};

struct mapping {
    int32_t pid;
    uint32_t file;
    uint64_t start, end, offset;
};

struct heap_stacks {
    struct trace *trace;
    struct table table;
    struct map ids;                  // From a dictionary, a pid and an id to a string or an index.
    struct map callchains;           // From a hash of the frames.
    VEC(struct frame) frames, stack; // `stack` is the one being built, innermost first.
    VEC(struct heap_site) sites;     // By callchain_id.
    VEC(struct heap_symbol_table) libraries;
    VEC(struct mapping) mappings;
};

DEFINE_TABLE(frame_spec, "native_hook_frame", { "id", COLUMN_ROW }, { "callchain_id" }, { "depth" }, { "ip" },
             { "symbol_id" }, { "file_id" }, { "offset" }, { "symbol_offset" }, { "vaddr" });

static uint64_t key_of(enum dictionary dictionary, int32_t pid, uint32_t id)
{
    return hash_u64((uint64_t)(uint32_t)pid << 32 | id) + dictionary;
}

static void put(struct heap_stacks *stacks, enum dictionary dictionary, int32_t pid, uint32_t id, uint64_t value)
{
    stacks->trace->failed |= !map_put(&stacks->ids, key_of(dictionary, pid, id), value);
}

// Files of one process leave the pid out of their definitions.
static uint32_t get(const struct heap_stacks *stacks, enum dictionary dictionary, int32_t pid, uint32_t id,
                    uint32_t absent)
{
    const uint64_t *value = map_find(&stacks->ids, key_of(dictionary, pid, id));
    value = value ? value : map_find(&stacks->ids, key_of(dictionary, 0, id));
    return value ? (uint32_t)*value : absent;
}

static void set_file(const struct heap_stacks *stacks, struct frame *frame, int32_t pid, uint32_t id)
{
    frame->file = get(stacks, FILE_PATH, pid, id, 0);
    frame->build_id = get(stacks, BUILD_ID, pid, id, 0);
}

static struct frame decode_frame(struct heap_stacks *stacks, int32_t pid, struct bytes encoded)
{
    enum {
        IP = 1,
        SYMBOL = 3,
        PATH,
        OFFSET,
        SYMBOL_OFFSET,
        SYMBOL_ID,
        PATH_ID
    };
    struct frame frame = { 0 };
    struct pb_reader reader = pb_read(encoded);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if (field.number == IP)
            frame.ip = field.value;
        else if ((field.number == SYMBOL || field.number == PATH) && field.bytes.size)
            *(field.number == SYMBOL ? &frame.symbol : &frame.file) = trace_intern(stacks->trace, field.bytes);
        else if (field.number == OFFSET || field.number == SYMBOL_OFFSET)
            *(field.number == OFFSET ? &frame.offset : &frame.symbol_offset) = field.value;
        else if (field.number == SYMBOL_ID && field.value)
            frame.symbol = get(stacks, SYMBOL_NAME, pid, (uint32_t)field.value, 0);
        else if (field.number == PATH_ID && field.value)
            set_file(stacks, &frame, pid, (uint32_t)field.value);
    }
    frame.vaddr = frame.offset + frame.symbol_offset;
    return frame;
}

static bool is_allocator(const struct trace *trace, const struct frame *frame)
{
    static const char *const libraries[] = { "musl", "libc++", "libc.so", "libstdc++" };
    const char *file = strings_get(&trace->strings, frame->file);
    for (size_t i = 0; file && i < COUNT_OF(libraries); i++)
        if (strstr(file, libraries[i]))
            return true;
    return !file;
}

static row_id push_frame(struct trace *trace, row_id parent, const struct frame *frame)
{
    if (frame->ip >> HEAP_PSEUDO_SHIFT == HEAP_PSEUDO_SIZE)
        return parent;
    struct code_module module = { frame->file, frame->build_id, frame->module_kind };
    struct code_location location = { frame->file ? stacks_add_module(trace, &module) : NO_ROW, frame->vaddr, frame->ip,
                                      frame->symbol, frame->offset };
    return stacks_push(trace, parent, stacks_location(trace, &location));
}

static row_id root_of(struct trace *trace, enum stack_end end)
{
    row_id root = samples_stack_root(trace, end);
    if (end == STACK_END_DEPTH_LIMIT)
        health_note(trace, "heap", "some heap stacks start at " STACK_TRUNCATED "; raise --heap-depth");
    else if (root != NO_ROW)
        health_note(trace, "heap", "some heap stacks could not be followed to their end, as their root shows");
    return root;
}

// Interns `stack` and empties it. Gives a callchain_id.
static row_id finish_stack(struct heap_stacks *stacks, enum stack_end end)
{
    struct trace *trace = stacks->trace;
    size_t count = stacks->stack.count;
    stacks->stack.count = 0;
    uint64_t *known =
        count ? map_slot(&stacks->callchains, hash_bytes(stacks->stack.items, count * sizeof(struct frame)) + end)
              : NULL;
    if (known && *known)
        return (row_id)(*known - 1);
    struct heap_site *site = known ? vec_add(&stacks->sites) : NULL;
    if (!site) {
        trace->failed |= count != 0;
        return NO_ROW;
    }
    *known = stacks->sites.count;
    *site = (struct heap_site){ (row_id)(*known - 1), root_of(trace, end) };
    for (size_t depth = 0; depth < count; depth++) {
        const struct frame *frame = &stacks->stack.items[count - 1 - depth];
        TABLE_ADD(&stacks->table, site->callchain, depth, frame->ip, nonzero_cell(frame->symbol),
                  nonzero_cell(frame->file), frame->offset, frame->symbol_offset, frame->vaddr);
        site->stack = push_frame(trace, site->stack, frame);
        if (!depth || !is_allocator(trace, frame)) {
            site->file = frame->file;
            site->symbol = frame->symbol;
        }
    }
    site->stack = heap_trim_stack(trace, site->stack);
    return site->callchain;
}

static struct heap_site site_at(const struct heap_stacks *stacks, row_id callchain)
{
    return callchain < stacks->sites.count ? stacks->sites.items[callchain] : NO_HEAP_SITE;
}

struct heap_site heap_stacks_inline(struct heap_stacks *stacks, int32_t pid, struct bytes event, uint32_t number)
{
    struct pb_reader reader = pb_read(event);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.number == number)
            stacks->trace->failed |= !vec_push(&stacks->stack, decode_frame(stacks, pid, field.bytes));
    return site_at(stacks, finish_stack(stacks, STACK_END_UNKNOWN));
}

static struct frame frame_by_id(const struct heap_stacks *stacks, int32_t pid, uint64_t id)
{
    uint32_t index = get(stacks, FRAME_MAP, pid, (uint32_t)id, NO_ROW);
    return index < stacks->frames.count ? stacks->frames.items[index] : (struct frame){ 0 };
}

static void name_frame(struct trace *trace, const struct heap_symbol_table *library, struct frame *frame)
{
    struct heap_symbol symbol = heap_symbol_table_find(library, frame->vaddr);
    frame->vaddr = symbol.address;
    if (!symbol.start)
        return;
    frame->symbol = trace_intern(trace, symbol.name);
    frame->offset = symbol.start;
    frame->symbol_offset = symbol.address - symbol.start;
}

static struct frame frame_by_address(struct heap_stacks *stacks, int32_t pid, uint64_t ip)
{
    uint64_t low_bits = ip & ((UINT64_C(1) << HEAP_PSEUDO_SHIFT) - 1);
    if (ip >> HEAP_PSEUDO_SHIFT == HEAP_PSEUDO_FRAME)
        return frame_by_id(stacks, pid, low_bits);
    struct frame frame = { .ip = ip };
    if (ip >> HEAP_PSEUDO_SHIFT == HEAP_PSEUDO_SIZE)
        frame.symbol = trace_intern_format(stacks->trace, "alloc size(%" PRIu64 " bytes)", low_bits);
    // The newest mapping of an address is the one in force.
    for (size_t i = stacks->mappings.count; i--;) {
        const struct mapping *mapping = &stacks->mappings.items[i];
        if (ip < mapping->start || ip >= mapping->end || (pid && mapping->pid && mapping->pid != pid))
            continue;
        set_file(stacks, &frame, mapping->pid, mapping->file);
        frame.vaddr = ip - mapping->start + mapping->offset;
        uint32_t library = get(stacks, SYMBOL_TABLE, mapping->pid, mapping->file, NO_ROW);
        if (library < stacks->libraries.count)
            name_frame(stacks->trace, &stacks->libraries.items[library], &frame);
        else
            frame.module_kind = MODULE_UNREAD;
        break;
    }
    return frame;
}

static bool define_stack(struct heap_stacks *stacks, struct bytes encoded)
{
    AUTO_PB(Pb__StackMap) map = NULL;
    if (!payload_unpack(stacks->trace, encoded, &pb__stack_map__descriptor, &map))
        return false;
    for (size_t i = 0; i < map->n_frame_map_id; i++)
        stacks->trace->failed |= !vec_push(&stacks->stack, frame_by_id(stacks, map->pid, map->frame_map_id[i]));
    for (size_t i = 0; i < map->n_ip && !map->n_frame_map_id; i++)
        stacks->trace->failed |= !vec_push(&stacks->stack, frame_by_address(stacks, map->pid, map->ip[i]));
    put(stacks, STACK_MAP, map->pid, map->id, finish_stack(stacks, MIN(map->end, STACK_END_BAD_FRAME)));
    return true;
}

static bool define_library(struct heap_stacks *stacks, struct bytes encoded)
{
    struct heap_symbol_table *library = vec_add(&stacks->libraries);
    stacks->trace->failed |= !library;
    if (!library || !payload_unpack(stacks->trace, encoded, &pb__symbol_table__descriptor, &library->message))
        return false;
    stacks->trace->failed |= !heap_symbol_table_index(library);
    put(stacks, SYMBOL_TABLE, library->message->pid, library->message->file_path_id, stacks->libraries.count - 1);
    return true;
}

bool heap_stacks_define(struct heap_stacks *stacks, const struct pb_field *member)
{
    if (member->number == STACK_MAP || member->number == SYMBOL_TABLE)
        return (member->number == STACK_MAP ? define_stack : define_library)(stacks, member->bytes);
    // MapsInfo is five numbers. The others are an id, a name or a frame, and a pid.
    struct pb_field fields[6] = { 0 }, build_id = { 0 };
    if (!pb_gather(member->bytes, fields, COUNT_OF(fields)) || !pb_gather_added(member->bytes, &build_id, 1))
        return false;
    uint32_t id = (uint32_t)fields[1].value;
    int32_t pid = (int32_t)fields[3].value;
    if (member->number == MAPS_INFO) {
        stacks->trace->failed |=
            !vec_push(&stacks->mappings, (struct mapping){ (int32_t)id, (uint32_t)fields[5].value, fields[2].value,
                                                           fields[3].value, fields[4].value });
    } else if (member->number == FRAME_MAP) {
        put(stacks, FRAME_MAP, pid, id, stacks->frames.count);
        stacks->trace->failed |= !vec_push(&stacks->frames, decode_frame(stacks, pid, fields[2].bytes));
    } else {
        put(stacks, member->number, pid, id, fields[2].bytes.size ? trace_intern(stacks->trace, fields[2].bytes) : 0);
    }
    if (member->number == FILE_PATH)
        put(stacks, BUILD_ID, pid, id, stacks_intern_build_id(stacks->trace, build_id.bytes));
    return true;
}

struct heap_site heap_stacks_by_id(const struct heap_stacks *stacks, int32_t pid, uint32_t id)
{
    return site_at(stacks, get(stacks, STACK_MAP, pid, id, NO_ROW));
}

string_id heap_stacks_thread_name(const struct heap_stacks *stacks, int32_t pid, uint32_t id)
{
    return get(stacks, THREAD_NAME, pid, id, 0);
}

static void stacks_init(void *state, struct trace *trace)
{
    struct heap_stacks *stacks = state;
    stacks->trace = trace;
    trace_add_table(trace, &stacks->table, &frame_spec);
}

static void stacks_deinit(void *state)
{
    struct heap_stacks *stacks = state;
    VEC_EACH(library, &stacks->libraries)
        heap_symbol_table_deinit(library);
    vec_deinit(&stacks->libraries);
    vec_deinit(&stacks->mappings);
    vec_deinit(&stacks->sites);
    vec_deinit(&stacks->frames);
    vec_deinit(&stacks->stack);
    map_deinit(&stacks->ids);
    map_deinit(&stacks->callchains);
}

const struct module heap_stacks_module = { sizeof(struct heap_stacks), stacks_init, stacks_deinit };
