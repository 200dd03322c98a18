#include "client/analysis/track/stacks.h"

#include <inttypes.h>

#include "client/analysis/module.h"
#include "client/analysis/symbols/demangle.h"
#include "client/analysis/symbols/symbols.h"

#define FIELD(name, vector, value)                                                                                     \
    static int64_t name(const struct table *table, row_id row)                                                         \
    {                                                                                                                  \
        const __auto_type item = &table->trace->stacks->vector.items[row];                                             \
        return (value);                                                                                                \
    }
FIELD(function_name, functions, item->name)
FIELD(function_symbol, functions, nonzero_cell(item->symbol))
FIELD(function_module, functions, row_cell(item->module))
FIELD(function_named, functions, item->named)
FIELD(frame_function, frames, item->function)
FIELD(frame_address, frames, (int64_t)item->address)
FIELD(frame_file, frames, nonzero_cell(item->file))
FIELD(frame_line, frames, nonzero_cell(item->line))
FIELD(frame_inlined, frames, item->inlined)
FIELD(node_parent, nodes, row_cell(item->parent))
FIELD(node_frame, nodes, item->frame)
FIELD(node_depth, nodes, item->depth)

DEFINE_TABLE(module_spec, "stack_module", { "id", COLUMN_ROW }, { "name", COLUMN_TEXT }, { "path", COLUMN_TEXT },
             { "build_id", COLUMN_TEXT }, { "kind", COLUMN_TEXT });
DEFINE_TABLE(function_spec, "stack_function", { "id", COLUMN_ROW }, { "name", COLUMN_TEXT, function_name },
             { "symbol", COLUMN_TEXT, function_symbol }, { "module_id", .compute = function_module },
             { "named", .compute = function_named });
DEFINE_TABLE(frame_spec, "stack_frame", { "id", COLUMN_ROW }, { "function_id", .compute = frame_function },
             { "address", .compute = frame_address }, { "file", COLUMN_TEXT, frame_file },
             { "line", .compute = frame_line }, { "inlined", .compute = frame_inlined });
DEFINE_TABLE(node_spec, "stack_node", { "id", COLUMN_ROW }, { "parent_id", .compute = node_parent },
             { "frame_id", .compute = node_frame }, { "depth", .compute = node_depth });

static const char views[] =
    "CREATE VIEW stacks AS SELECT n.id AS stack_id, n.parent_id, n.depth, u.name AS function, m.name AS module,"
    " f.address, f.file, f.line, f.inlined FROM stack_node n JOIN stack_frame f ON f.id = n.frame_id"
    " JOIN stack_function u ON u.id = f.function_id LEFT JOIN stack_module m ON m.id = u.module_id;";

static const char *const kind_names[] = {
    [MODULE_USER] = "user",
    [MODULE_KERNEL] = "kernel",
    [MODULE_JIT] = "jit",
    [MODULE_UNREAD] = "unread",
};

static uint64_t pair(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

static row_id find(const struct map *rows, uint64_t key)
{
    const uint64_t *row = map_find(rows, key);
    return row ? (row_id)*row : NO_ROW;
}

// Gives the row of the item that was just `pushed` to a table's vector.
static row_id add_row(struct table *table, bool pushed)
{
    table->failed |= !pushed;
    return table->failed ? NO_ROW : table_add(table, NULL, 0);
}

static row_id remember(struct trace *trace, struct map *rows, uint64_t key, row_id row)
{
    trace->failed |= row == NO_ROW || !map_put(rows, key, row);
    return row;
}

const struct code_module *stacks_module_at(const struct trace *trace, row_id module)
{
    static const struct code_module none;
    return module < trace->stacks->modules.count ? &trace->stacks->modules.items[module] : &none;
}

string_id stacks_intern_build_id(struct trace *trace, struct bytes build_id)
{
    SCOPED(buf) hex = { 0 };
    text_append_hex(&hex, build_id);
    return trace_intern_string(trace, buf_string(&hex));
}

row_id stacks_add_module(struct trace *trace, const struct code_module *module)
{
    struct stacks *stacks = trace->stacks;
    uint64_t key = hash_u64(pair(module->path, module->build_id)) + module->kind;
    row_id row = find(&stacks->module_rows, key);
    if (row != NO_ROW)
        return row;
    struct code_module added = *module;
    const char *path = module->path ? strings_get(&trace->strings, module->path) : "[unknown]";
    const char *slash = strrchr(path, '/');
    added.name = trace_intern_string(trace, slash && slash[1] ? slash + 1 : path);
    if (vec_push(&stacks->modules, added))
        row = TABLE_ADD(&stacks->module_table, added.name, added.path, added.build_id,
                        trace_intern_string(trace, kind_names[added.kind]));
    return remember(trace, &stacks->module_rows, key, row);
}

static row_id function_named_as(struct trace *trace, struct stack_function function)
{
    struct stacks *stacks = trace->stacks;
    uint64_t key = pair(function.module, function.name);
    row_id row = find(&stacks->function_rows, key);
    if (row != NO_ROW)
        return row;
    return remember(trace, &stacks->function_rows, key,
                    add_row(&stacks->function_table, vec_push(&stacks->functions, function)));
}

// A mangled symbol is a second key of its function, so that it is demangled once.
static row_id function_of_symbol(struct trace *trace, row_id module, string_id symbol)
{
    row_id row = find(&trace->stacks->function_rows, pair(module, symbol));
    if (row != NO_ROW)
        return row;
    SCOPED(buf) text = { 0 };
    string_id name = demangle(strings_get(&trace->strings, symbol), &text) ? trace_intern(trace, buf_bytes(&text)) : 0;
    row = function_named_as(trace, (struct stack_function){ name ? name : symbol, symbol, module, .named = true });
    return remember(trace, &trace->stacks->function_rows, pair(module, symbol), row);
}

static row_id function_at(struct trace *trace, const struct code_location *location, string_id symbol)
{
    if (symbol)
        return function_of_symbol(trace, location->module, symbol);
    const char *module = strings_get(&trace->strings, stacks_module_at(trace, location->module)->name);
    string_id name = module ? trace_intern_format(trace, "%s+0x%" PRIx64, module,
                                                  location->start ? location->start : location->address)
                            : trace_intern_string(trace, "[unknown]");
    return function_named_as(trace, (struct stack_function){ name, .module = location->module });
}

static row_id add_frames(struct trace *trace, const struct code_location *location)
{
    static const struct source_line nothing;
    struct stacks *stacks = trace->stacks;
    struct source_lines found = symbols_lookup(trace, location);
    row_id first = stacks->frame_table.count;
    for (size_t i = 0; i < MAX(found.count, 1); i++) {
        const struct source_line *line = found.count ? &found.lines[i] : &nothing;
        // The device's name stays, so that a function is the same with and without debug files.
        string_id symbol = !i && location->symbol ? location->symbol : line->function;
        struct stack_frame frame = {
            .address = location->address,
            .ip = location->ip,
            .start = location->start,
            .function = function_at(trace, location, symbol),
            .file = line->file,
            .line = line->line,
            .inlined = i > 0,
            .from_debug_file = found.count > 0,
        };
        if (add_row(&stacks->frame_table, frame.function != NO_ROW && vec_push(&stacks->frames, frame)) == NO_ROW)
            return NO_ROW;
    }
    return first;
}

row_id stacks_location(struct trace *trace, const struct code_location *location)
{
    // The name is part of the key, because generated code is replaced in place.
    uint64_t key = hash_u64(hash_u64(pair(location->module, location->symbol)) ^ location->address);
    row_id row = find(&trace->stacks->location_rows, key);
    return row != NO_ROW ? row : remember(trace, &trace->stacks->location_rows, key, add_frames(trace, location));
}

static row_id push_frame(struct trace *trace, row_id parent, row_id frame)
{
    struct stacks *stacks = trace->stacks;
    row_id row = find(&stacks->node_rows, pair(parent, frame));
    if (LIKELY(row != NO_ROW))
        return row;
    struct stack_node node = { parent, frame, parent == NO_ROW ? 0 : stacks->nodes.items[parent].depth + 1 };
    if (UNLIKELY(node.depth >= MAX_STACK_DEPTH)) {
        health_note(trace, "stacks", "stacks of more than %d frames keep their outer frames and the innermost one",
                    MAX_STACK_DEPTH);
        return remember(trace, &stacks->node_rows, pair(parent, frame),
                        push_frame(trace, stacks->nodes.items[parent].parent, frame));
    }
    return remember(trace, &stacks->node_rows, pair(parent, frame),
                    add_row(&stacks->node_table, vec_push(&stacks->nodes, node)));
}

row_id stacks_push(struct trace *trace, row_id parent, row_id location)
{
    const struct stacks *stacks = trace->stacks;
    for (row_id frame = location; frame < stacks->frames.count; frame++) {
        if (frame != location && !stacks->frames.items[frame].inlined)
            break;
        parent = push_frame(trace, parent, frame);
    }
    return parent;
}

row_id stacks_push_mark(struct trace *trace, row_id parent, const char *mark)
{
    struct code_location location = { .module = NO_ROW, .symbol = trace_intern_string(trace, mark) };
    return stacks_push(trace, parent, stacks_location(trace, &location));
}

void stack_rows_deinit(struct stack_rows *rows)
{
    vec_deinit(&rows->frames);
    vec_deinit(&rows->nodes);
}

static row_id adopt_frame(struct trace *trace, const struct trace *from, struct stack_frame frame)
{
    struct stacks *stacks = trace->stacks;
    struct stack_function function = from->stacks->functions.items[frame.function];
    struct code_module module = *stacks_module_at(from, function.module);
    string_id *const texts[] = { &module.path,   &module.build_id, &module.debuglink,
                                 &function.name, &function.symbol, &frame.file };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = trace_intern_string(trace, strings_get(&from->strings, *texts[i]));
    if (function.module != NO_ROW)
        function.module = stacks_add_module(trace, &module);
    frame.function = function_named_as(trace, function);
    uint64_t key = hash_u64(hash_u64(pair(frame.function, frame.line)) ^ frame.address) + frame.inlined;
    row_id row = find(&stacks->location_rows, key);
    if (row != NO_ROW)
        return row;
    return remember(trace, &stacks->location_rows, key,
                    add_row(&stacks->frame_table, frame.function != NO_ROW && vec_push(&stacks->frames, frame)));
}

bool stacks_adopt(struct trace *trace, const struct trace *from, struct stack_rows *ret)
{
    VEC_EACH(frame, &from->stacks->frames)
        if (!vec_push(&ret->frames, adopt_frame(trace, from, *frame)) || trace->failed)
            return false;
    VEC_EACH(node, &from->stacks->nodes) {
        row_id parent = node->parent == NO_ROW ? NO_ROW : ret->nodes.items[node->parent];
        row_id row = push_frame(trace, parent, ret->frames.items[node->frame]);
        if (row == NO_ROW || !vec_push(&ret->nodes, row))
            return false;
    }
    return true;
}

static void stacks_init(void *state, struct trace *trace)
{
    struct stacks *stacks = trace->stacks = state;
    trace_add_table(trace, &stacks->module_table, &module_spec);
    trace_add_table(trace, &stacks->function_table, &function_spec);
    trace_add_table(trace, &stacks->frame_table, &frame_spec);
    trace_add_table(trace, &stacks->node_table, &node_spec);
}

static void stacks_deinit(void *state)
{
    struct stacks *stacks = state;
    vec_deinit(&stacks->modules);
    vec_deinit(&stacks->functions);
    vec_deinit(&stacks->frames);
    vec_deinit(&stacks->nodes);
    map_deinit(&stacks->module_rows);
    map_deinit(&stacks->function_rows);
    map_deinit(&stacks->location_rows);
    map_deinit(&stacks->node_rows);
}

const struct module stacks_module = { sizeof(struct stacks), stacks_init, stacks_deinit, views };
