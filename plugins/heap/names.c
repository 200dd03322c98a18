#include "plugins/heap/names.h"

#include "common/text.h"

enum {
    MAX_CODE = 8192,
    MAX_MAPPINGS = 4 * MAX_CODE,
    MAX_FRAMES = 1 << 20,
    MAX_NAME = 4096,
};

// In StackMap.ip: the rest is the id of a frame.
#define NAMED_FRAME (UINT64_C(0xfffffe) << 40)

// One executable mapping.
struct heap_code {
    struct maps_line line;
    const struct heap_module *module;
    bool is_anonymous;
    bool is_offline; // Its frames travel as bare addresses.
    struct definition definition;
    char path[];
};

static struct heap_code *add_code(struct heap_names *names, const struct maps_line *line, struct bytes path)
{
    AUTO_FREE struct heap_code *code = names->code.count < MAX_CODE ? calloc(1, sizeof *code + path.size + 1) : NULL;
    if (!code || !vec_push(&names->code, code))
        return NULL;
    memcpy(code->path, path.data, path.size);
    code->line = *line;
    code->line.path = (struct bytes){ (const uint8_t *)code->path, path.size };
    return TAKE(code);
}

bool heap_names_init(struct heap_names *names, struct heap_session *session, const struct agent_process *process)
{
    *names = (struct heap_names){ .session = session, .process = process, .scripts_fd = -1 };
    return (names->unknown_code = add_code(names, &(struct maps_line){ 0 }, bytes_of_string("[unknown]")));
}

void heap_names_deinit(struct heap_names *names)
{
    VEC_EACH(code, &names->code)
        free(*code);
    vec_deinit(&names->code);
    vec_deinit(&names->frames);
    address_space_deinit(&names->space);
    map_deinit(&names->frames_by_key);
    map_deinit(&names->texts);
    perf_map_deinit(&names->scripts);
    close_fd(&names->scripts_fd);
}

static bool overlaps_earlier_code(const struct heap_names *names, const struct heap_code *code)
{
    VEC_EACH(other, &names->code)
        if (*other != code && (*other)->line.start < code->line.end && code->line.start < (*other)->line.end)
            return true;
    return false;
}

void heap_names_map(struct heap_names *names, struct bytes maps_line)
{
    struct maps_line line;
    if (!maps_line_parse(maps_line, &line))
        return;
    struct bytes path = line.path.size ? line.path : bytes_of_string("[jit]");
    const struct mapping *mapped = address_space_find(&names->space, line.start);
    const struct heap_code *known = mapped ? mapped->module : NULL;
    if (known && mapped->start == line.start && mapped->end == line.end && mapped->offset == line.offset &&
        known->line.inode == line.inode && bytes_equal_string(path, known->path))
        return;
    struct heap_code *code = add_code(names, &line, path);
    if (!code && names->space.mappings.count >= MAX_MAPPINGS)
        return;
    if (code) {
        code->is_anonymous = !line.inode;
        code->module = heap_modules_get(&names->session->modules, names->process, &line);
        // The offline format knows no time, so it cannot say that an address has changed hands.
        code->is_offline = code->module && code->module->symbol_size && !overlaps_earlier_code(names, code);
    }
    address_space_map(&names->space, (struct mapping){ line.start, line.end, line.offset, code });
}

static void read_new_scripts(struct heap_names *names)
{
    if (names->scripts_fd < 0)
        names->scripts_fd = heap_open_perf_map(names->process);
    uint8_t text[32 * KIB];
    // A bounded part at a time, since the program decides how long the file is.
    for (int part = 0; part < 256 && names->scripts_fd >= 0; part++) {
        ssize_t size = pread(names->scripts_fd, text, sizeof text, names->scripts_offset);
        size_t used = size > 0 ? perf_map_read(&names->scripts, (struct bytes){ text, (size_t)size }) : 0;
        names->scripts_offset += used || size != sizeof text ? (off_t)used : size;
        if (size != sizeof text)
            return;
    }
}

static bool intern_frame(struct heap_names *names, struct heap_frame frame, uint32_t *index)
{
    const uint64_t key[] = { frame.address, (uintptr_t)frame.code, (uintptr_t)frame.symbol.name };
    uint64_t hash = hash_u64(key[0] ^ hash_u64(key[1] ^ key[2] << 16));
    const uint64_t *known = map_find(&names->frames_by_key, hash);
    *index = (uint32_t)(known ? *known : names->frames.count);
    if (known)
        return true;
    const struct heap_code *code = frame.code;
    frame.file_address = frame.address;
    if (code->line.inode) {
        uint64_t offset = frame.file_address = frame.address - code->line.start + code->line.offset;
        frame.symbol.start = offset;
        if (code->module && elf_file_address_of(code->module->file, offset, &frame.file_address))
            frame.symbol = elf_file_function(code->module->file, frame.file_address);
    } else if (!frame.symbol.name) {
        frame.symbol.start = frame.address;
    }
    return names->frames.count < MAX_FRAMES && vec_push(&names->frames, frame) &&
           map_put(&names->frames_by_key, hash, *index);
}

bool heap_names_resolve(struct heap_names *names, struct bytes addresses, struct heap_stack *stack)
{
    const struct heap_options *options = &names->session->options;
    const struct heap_code *hooks = NULL;
    uint32_t scripts = 0;
    bool has_read = false;
    stack->count = 0;
    for (size_t offset = 0; offset + sizeof(uint64_t) <= addresses.size; offset += sizeof(uint64_t)) {
        struct heap_frame frame = { 0 };
        memcpy(&frame.address, addresses.data + offset, sizeof frame.address);
        const struct mapping *mapping = address_space_find(&names->space, frame.address);
        frame.code = mapping && mapping->module ? mapping->module : names->unknown_code;
        // The first frame is a hook, which stands for the allocator. Further ones of that library are not the
        // program's.
        if (frame.code == hooks)
            continue;
        if (!offset && frame.code != names->unknown_code)
            hooks = frame.code;
        if (frame.code->is_anonymous && options->names_scripts) {
            if (!has_read)
                read_new_scripts(names);
            has_read = true;
            frame.symbol = perf_map_find(&names->scripts, frame.address);
            if (frame.symbol.name && ++scripts > options->max_script_depth)
                continue;
        }
        if (!intern_frame(names, frame, &stack->frames[stack->count++]))
            return false;
    }
    return true;
}

// Whether it must be defined now. It keeps its id from one generation to the next, as running totals refer to that.
static bool is_due(struct heap_output *output, struct definition *definition)
{
    if (definition->generation == output->generation)
        return false;
    definition->generation = output->generation;
    if (!definition->id)
        definition->id = ++output->last_id;
    return true;
}

// SymbolMap, ThreadNameMap and FilePathMap begin alike.
static struct heap_entry begin_name(struct heap_names *names, Pb__NativeHookData__EventCase member, uint32_t id,
                                    const char *text)
{
    struct heap_output *output = &names->session->output;
    struct heap_entry entry = heap_begin_definition(output, member);
    pb_put_uint(&output->definitions, 1, id);
    pb_put_text(&output->definitions, 2, text, strnlen(text, MAX_NAME));
    pb_put_int(&output->definitions, 3, names->process->pid);
    return entry;
}

static uint32_t define_text(struct heap_names *names, Pb__NativeHookData__EventCase member, int32_t tid,
                            const char *text)
{
    struct heap_output *output = &names->session->output;
    uint64_t *slot = map_slot(&names->texts, hash_bytes(text, strlen(text)) + ((uint64_t)tid << 8 | member));
    struct definition definition = { 0 };
    if (slot)
        memcpy(&definition, slot, sizeof definition);
    if (is_due(output, &definition))
        heap_end_definition(output, begin_name(names, member, definition.id, text));
    if (slot)
        memcpy(slot, &definition, sizeof definition);
    return definition.id;
}

uint32_t heap_define_thread(struct heap_names *names, int32_t tid, const char *name)
{
    return define_text(names, PB__NATIVE_HOOK_DATA__EVENT_THREAD_NAME_MAP, tid, name);
}

static void define_for_offline_use(struct heap_names *names, const struct heap_code *code)
{
    struct heap_output *output = &names->session->output;
    struct buf *out = &output->definitions;
    // The mapping may start in a gap between segments, but it ends in the code.
    uint64_t offset = code->line.offset + (code->line.end - code->line.start - 1) / 4096 * 4096, address = offset;
    elf_file_address_of(code->module->file, offset, &address);
    struct heap_entry entry = heap_begin_definition(output, PB__NATIVE_HOOK_DATA__EVENT_SYMBOL_TAB);
    pb_put_uint(out, 1, code->definition.id);
    pb_put_uint(out, 2, address - (offset - code->line.offset));
    pb_put_uint(out, 3, code->line.offset);
    pb_put_uint(out, 4, code->module->symbol_size);
    pb_put_bytes(out, 5, code->module->symbols.data, code->module->symbols.size);
    pb_put_bytes(out, 6, code->module->strings.data, code->module->strings.size);
    pb_put_int(out, 7, names->process->pid);
    heap_end_definition(output, entry);

    entry = heap_begin_definition(output, PB__NATIVE_HOOK_DATA__EVENT_MAPS_INFO);
    pb_put_int(out, 1, names->process->pid);
    pb_put_uint(out, 2, code->line.start);
    pb_put_uint(out, 3, code->line.end);
    pb_put_uint(out, 4, code->line.offset);
    pb_put_uint(out, 5, code->definition.id);
    heap_end_definition(output, entry);
}

static void define_code(struct heap_names *names, struct heap_code *code)
{
    struct heap_output *output = &names->session->output;
    if (!is_due(output, &code->definition))
        return;
    struct heap_entry entry = begin_name(names, PB__NATIVE_HOOK_DATA__EVENT_FILE_PATH, code->definition.id, code->path);
    struct bytes build_id = code->module ? elf_file_build_id(code->module->file) : (struct bytes){ 0 };
    if (build_id.size)
        pb_put_bytes(&output->definitions, 1000, build_id.data, build_id.size);
    heap_end_definition(output, entry);
    if (code->is_offline)
        define_for_offline_use(names, code);
}

static void define_frame(struct heap_names *names, struct heap_frame *frame)
{
    struct heap_output *output = &names->session->output;
    struct buf *out = &output->definitions;
    define_code(names, frame->code);
    if (frame->code->is_offline || !is_due(output, &frame->definition))
        return;
    uint32_t name_id =
        define_text(names, PB__NATIVE_HOOK_DATA__EVENT_SYMBOL_NAME, 0, frame->symbol.name ? frame->symbol.name : "");
    struct heap_entry entry = heap_begin_definition(output, PB__NATIVE_HOOK_DATA__EVENT_FRAME_MAP);
    pb_put_uint(out, 1, frame->definition.id);
    size_t inner = pb_begin(out, 2);
    pb_put_uint(out, 1, frame->address);
    pb_put_uint(out, 5, frame->symbol.start);
    pb_put_uint(out, 6, frame->file_address - frame->symbol.start);
    pb_put_uint(out, 7, name_id);
    pb_put_uint(out, 8, frame->code->definition.id);
    pb_end(out, inner);
    pb_put_int(out, 3, names->process->pid);
    heap_end_definition(output, entry);
}

uint32_t heap_define_stack(struct heap_names *names, const struct heap_stack *stack, struct definition *definition)
{
    struct heap_output *output = &names->session->output;
    struct buf *out = &output->definitions;
    if (LIKELY(!is_due(output, definition)))
        return definition->id;
    for (uint32_t i = 0; i < stack->count; i++)
        define_frame(names, &names->frames.items[stack->frames[i]]);
    bool is_offline = names->session->options.is_offline;
    struct heap_entry entry = heap_begin_definition(output, PB__NATIVE_HOOK_DATA__EVENT_STACK_MAP);
    pb_put_uint(out, 1, definition->id);
    size_t array = pb_begin(out, is_offline ? 3 : 2);
    for (uint32_t i = 0; i < stack->count; i++) {
        const struct heap_frame *frame = &names->frames.items[stack->frames[i]];
        pb_append_varint(out, frame->code->is_offline ? frame->address
                                                      : frame->definition.id | (is_offline ? NAMED_FRAME : 0));
    }
    pb_end(out, array);
    pb_put_int(out, 4, names->process->pid);
    pb_put_uint(out, 1000, stack->end);
    heap_end_definition(output, entry);
    return definition->id;
}
