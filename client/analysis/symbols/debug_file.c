// libdw's own lookups by address need .debug_aranges, which clang leaves out, and read a whole unit for every address.
// So this keeps sorted ranges: of the units, and of the functions of each unit that was asked about.
#include "client/analysis/symbols/debug_file.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>

#include "common/stack/elf_file.h"

enum {
    MAX_NESTING = 256
};

struct range {
    uint64_t start, end;
    Dwarf_Die die;
    size_t unit;
};

VEC_TYPE(range_vec, struct range)

struct unit {
    Dwarf_Die die; // With split DWARF: the one in the .dwo file.
    bool indexed;
    struct range_vec functions;
};

struct debug_file {
    int fd;
    struct elf_file *elf;
    Dwarf *dwarf; // NULL if there are only symbols.
    VEC(struct unit) units;
    struct range_vec unit_ranges;
};

static bool add_ranges(struct range_vec *ranges, Dwarf_Die *die, size_t unit)
{
    Dwarf_Addr base, start, end;
    // The linker leaves the address 0 to code that it has dropped.
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        if (start && start < end && !vec_push(ranges, (struct range){ start, end, *die, unit }))
            return false;
    return true;
}

static int compare_ranges(const void *a, const void *b)
{
    const struct range *first = a, *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

static struct range *find_range(const struct range_vec *ranges, uint64_t address)
{
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && address < ranges->items[low - 1].end ? &ranges->items[low - 1] : NULL;
}

static bool index_units(struct debug_file *file)
{
    Dwarf_Die die, split;
    uint8_t type;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(file->dwarf, unit, &unit, NULL, &type, &die, &split) == 0;) {
        if (type != DW_UT_compile && type != DW_UT_skeleton)
            continue;
        if (!add_ranges(&file->unit_ranges, &die, file->units.count) ||
            !vec_push(&file->units, (struct unit){ type == DW_UT_skeleton && split.addr ? split : die }))
            return false;
    }
    vec_sort(&file->unit_ranges, compare_ranges);
    return true;
}

struct sonde_error *debug_file_open(const char *path, struct debug_file **ret)
{
    AUTO(debug_file) file = calloc(1, sizeof *file);
    if (!file)
        return sonde_error_no_memory();
    if ((file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) < 0)
        return sonde_error_errno("open %s", path);
    TRY(sonde_error_wrap(elf_file_read(file->fd, &file->elf), "read %s", path));
    file->dwarf = dwarf_begin(file->fd, DWARF_C_READ);
    if (file->dwarf && !index_units(file))
        return sonde_error_no_memory();
    *ret = TAKE(file);
    return NULL;
}

void debug_file_destroy(struct debug_file *file)
{
    if (!file)
        return;
    VEC_EACH(unit, &file->units)
        vec_deinit(&unit->functions);
    vec_deinit(&file->units);
    vec_deinit(&file->unit_ranges);
    dwarf_end(file->dwarf);
    elf_file_destroy(file->elf);
    close_fd(&file->fd);
    free(file);
}

bool debug_file_address_of(const struct debug_file *file, uint64_t offset, uint64_t *address)
{
    return elf_file_address_of(file->elf, offset, address);
}

#define DIE_EACH(child, parent)                                                                                        \
    for (int status_ = dwarf_child(parent, &(child)); status_ == 0; status_ = dwarf_siblingof(&(child), &(child)))

// Functions may stand in namespaces, in classes and in other functions.
static bool index_functions(struct range_vec *functions, Dwarf_Die *parent, unsigned depth)
{
    Dwarf_Die child;
    DIE_EACH(child, parent) {
        if (dwarf_tag(&child) == DW_TAG_subprogram && !add_ranges(functions, &child, 0))
            return false;
        if (depth < MAX_NESTING && !index_functions(functions, &child, depth + 1))
            return false;
    }
    return true;
}

// Moves `scope` to the next function that is inlined in it at the address.
static bool enter_inlined(Dwarf_Die *scope, uint64_t address, unsigned depth)
{
    Dwarf_Die child;
    DIE_EACH(child, scope) {
        int tag = dwarf_tag(&child);
        bool is_block = tag == DW_TAG_lexical_block || tag == DW_TAG_try_block || tag == DW_TAG_catch_block;
        if ((!is_block && tag != DW_TAG_inlined_subroutine) || dwarf_haspc(&child, address) != 1)
            continue;
        *scope = child;
        return !is_block || (depth < MAX_NESTING && enter_inlined(scope, address, depth + 1));
    }
    return false;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static uint32_t number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? (uint32_t)value : 0;
}

static string_id function_name(struct trace *trace, Dwarf_Die *die)
{
    const char *name = text_of(die, DW_AT_linkage_name);
    name = name ? name : text_of(die, DW_AT_MIPS_linkage_name);
    return trace_intern_string(trace, name ? name : text_of(die, DW_AT_name));
}

static string_id source_path(struct trace *trace, Dwarf_Die *unit, const char *path)
{
    const char *folder = path && *path != '/' ? text_of(unit, DW_AT_comp_dir) : NULL;
    return folder && *folder == '/' ? trace_intern_format(trace, "%s/%s", folder, path)
                                    : trace_intern_string(trace, path);
}

// An inlined function says from where it was called, and that is the line of the frame around it.
static void add_inlined(struct trace *trace, struct unit *unit, Dwarf_Die scope, uint64_t address,
                        struct line_vec *lines)
{
    Dwarf_Files *files = NULL;
    size_t file_count = 0;
    dwarf_getsrcfiles(&unit->die, &files, &file_count);
    while (lines->count < MAX_INLINE_DEPTH && enter_inlined(&scope, address, 0)) {
        struct source_line *caller = &lines->items[lines->count - 1];
        uint32_t file = number_of(&scope, DW_AT_call_file);
        caller->file =
            source_path(trace, &unit->die, file < file_count ? dwarf_filesrc(files, file, NULL, NULL) : NULL);
        caller->line = number_of(&scope, DW_AT_call_line);
        lines->items[lines->count++] = (struct source_line){ function_name(trace, &scope) };
    }
}

static void add_dwarf(struct debug_file *file, struct trace *trace, uint64_t address, struct line_vec *lines)
{
    struct range *in_unit = find_range(&file->unit_ranges, address);
    if (!in_unit)
        return;
    struct unit *unit = &file->units.items[in_unit->unit];
    if (!unit->indexed) {
        unit->indexed = true;
        trace->failed |= !index_functions(&unit->functions, &unit->die, 0);
        vec_sort(&unit->functions, compare_ranges);
    }
    struct range *function = find_range(&unit->functions, address);
    if (function && !lines->items[0].function)
        lines->items[0].function = function_name(trace, &function->die);
    if (function)
        add_inlined(trace, unit, function->die, address, lines);
    Dwarf_Line *row = dwarf_getsrc_die(&in_unit->die, address);
    int number;
    if (row && dwarf_lineno(row, &number) == 0) {
        lines->items[lines->count - 1].file = source_path(trace, &in_unit->die, dwarf_linesrc(row, NULL, NULL));
        lines->items[lines->count - 1].line = (uint32_t)number;
    }
}

void debug_file_lookup(struct debug_file *file, struct trace *trace, uint64_t address, struct line_vec *lines)
{
    if (!vec_reserve(lines, MAX_INLINE_DEPTH)) {
        trace->failed = true;
        return;
    }
    const char *symbol = elf_file_function(file->elf, address).name;
    lines->items[lines->count++] = (struct source_line){ trace_intern_string(trace, symbol) };
    add_dwarf(file, trace, address, lines);
    if (!lines->items[0].function && !lines->items[0].line)
        lines->count = 0;
}
