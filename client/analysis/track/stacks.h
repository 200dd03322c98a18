// Call stacks, for every source that has them. A stack is a row of stack_node: a frame on top of its caller's stack.
// So equal stacks have equal ids, a parent's id is lower than its child's, and the table is already a call tree.
//
// Names are demangled, and debug information is applied, when a location is first seen. No row changes afterwards.
#pragma once

#include "client/analysis/trace.h"
#include "common/map.h"

enum {
    MAX_STACK_DEPTH = 4096
};

enum module_kind {
    MODULE_USER,
    MODULE_KERNEL,
    MODULE_JIT,
    MODULE_UNREAD, // A file that could not be read, so its addresses are offsets into it.
};

// A program, a library, the kernel, or a process's generated code.
struct code_module {
    string_id path;
    string_id build_id; // In hex.
    enum module_kind kind;
    string_id debuglink; // The name of its separate debug file, and that file's CRC.
    uint32_t debuglink_crc;
    string_id name; // The path's last part. Set by stacks_add_module().
};

// A place in the code, as a source knows it.
struct code_location {
    row_id module;    // NO_ROW if no mapping is known.
    uint64_t address; // As the module's symbols count. In a caller it lies inside the call, not behind it.
    uint64_t ip;      // In the process; 0 if unknown.
    string_id symbol; // May be mangled; 0 if unknown.
    uint64_t start;   // The address of the function, which may be known without its name; 0 if unknown.
};

struct stack_function {
    string_id name; // MODULE+0xADDRESS unless it is `named`.
    string_id symbol;
    row_id module;
    bool named;
};

// A location is one frame, followed by a frame for each function that is inlined there, outermost first.
struct stack_frame {
    uint64_t address, ip, start;
    row_id function;
    string_id file;
    uint32_t line;
    bool inlined;
    bool from_debug_file;
};

struct stack_node {
    row_id parent, frame;
    uint32_t depth;
};

// The vectors are the tables' rows.
struct stacks {
    VEC(struct code_module) modules;
    VEC(struct stack_function) functions;
    VEC(struct stack_frame) frames;
    VEC(struct stack_node) nodes;
    struct map module_rows, function_rows, location_rows, node_rows;
    struct table module_table, function_table, frame_table, node_table;
};

// These find or add, and give NO_ROW without memory.
row_id stacks_add_module(struct trace *trace, const struct code_module *module);
row_id stacks_location(struct trace *trace, const struct code_location *location); // Gives its first frame.

// The stack of `parent`, which is NO_ROW for none, with a location's frames on top.
row_id stacks_push(struct trace *trace, row_id parent, row_id location);

// The same for a frame that is no code, such as "[unknown]".
row_id stacks_push_mark(struct trace *trace, row_id parent, const char *mark);

// The roots of stacks whose outer frames are missing: because there were too many, and because the unwinder was lost.
#define STACK_TRUNCATED "[truncated]"
#define STACK_BROKEN "[broken]"

static inline const struct stack_function *stacks_function_of(const struct trace *trace, row_id frame)
{
    return &trace->stacks->functions.items[trace->stacks->frames.items[frame].function];
}

// What the frames and nodes of one trace are in another.
struct stack_rows {
    VEC(row_id) frames, nodes;
};

void stack_rows_deinit(struct stack_rows *rows);

// Finds or adds all stacks of `from`, in a trace that gets its stacks in no other way. False without memory.
bool stacks_adopt(struct trace *trace, const struct trace *from, struct stack_rows *ret);

// 0 if it is empty.
string_id stacks_intern_build_id(struct trace *trace, struct bytes build_id);

// All zero for NO_ROW.
const struct code_module *stacks_module_at(const struct trace *trace, row_id module);
