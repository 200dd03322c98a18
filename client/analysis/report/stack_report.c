#include "client/analysis/report/stack_report.h"

#include <math.h>

#include "client/analysis/profile/function_choice.h"
#include "client/analysis/track/tasks.h"
#include "common/log.h"

#define DEFAULT_MIN_PERCENT 0.5

enum {
    MAX_INDENT = 120
};

struct tally {
    uint32_t group;
    int64_t self, total;
    const struct profile_entry *last; // So that recursion counts once.
};

struct printer {
    struct report *report;
    struct sheet *sheet;
    const struct profile *profile;
    struct groups groups;
    VEC(struct tally) tallies; // By group, until they are sorted.
    bool by_total;
    struct buf text;
};

static const struct {
    const char *table;
    const char *columns[4];
} layouts[] = {
    [BY_FUNCTION] = { "functions", { "module", "function" } },
    [BY_LINE] = { "lines", { "module", "function", "file", "line" } },
    [BY_MODULE] = { "modules", { "module", "path" } },
    [BY_THREAD] = { "threads", { "pid", "process", "tid", "thread" } },
    [BY_PROCESS] = { "processes", { "pid", "process" } },
};

static void printer_deinit(struct printer *printer)
{
    groups_deinit(&printer->groups);
    vec_deinit(&printer->tallies);
    buf_deinit(&printer->text);
}

static void count(struct printer *printer, uint32_t group, const struct profile_entry *entry, bool is_self)
{
    struct tally *tally = TRACE_SLOT(printer->profile->trace, &printer->tallies, group);
    if (!tally)
        return;
    tally->group = group;
    if (tally->last != entry)
        weight_add(&tally->total, entry->weight);
    if (is_self)
        weight_add(&tally->self, entry->weight);
    tally->last = entry;
}

static int compare_tallies(const void *a, const void *b, void *context)
{
    const struct printer *printer = context;
    const struct tally *first = a, *second = b;
    if (!first->last != !second->last)
        return first->last ? -1 : 1;
    if (!printer->by_total && first->self != second->self)
        return first->self > second->self ? -1 : 1;
    if (first->total != second->total)
        return first->total > second->total ? -1 : 1;
    return groups_compare(&printer->groups, first->group, second->group);
}

// Leaves the rows to print, in order.
static struct sonde_error *sort_tallies(struct printer *printer)
{
    if (printer->groups.failed || printer->profile->trace->failed)
        return sonde_error_no_memory();
    if (printer->tallies.count)
        qsort_r(printer->tallies.items, printer->tallies.count, sizeof(struct tally), compare_tallies, printer);
    while (printer->tallies.count && !printer->tallies.items[printer->tallies.count - 1].last)
        printer->tallies.count--;
    if (printer->report->limit >= 0)
        printer->tallies.count = MIN(printer->tallies.count, (uint64_t)printer->report->limit);
    return NULL;
}

static const char *share_column(const struct printer *printer, const char *for_programs)
{
    return printer->sheet->format == SHEET_TABLE ? "share" : for_programs;
}

// `first` ends with NULL, and is followed by the columns of a group.
static void begin_table(struct printer *printer, const char *name, const char *const *first)
{
    const char *columns[12] = { 0 };
    size_t size = 0;
    while (*first)
        columns[size++] = *first++;
    memcpy(columns + size, layouts[printer->groups.by].columns, sizeof layouts->columns);
    sheet_begin(printer->sheet, name, buf_string(&printer->text), columns);
}

static void print_weight(struct printer *printer, int64_t weight)
{
    static void (*const prints[])(struct sheet *, int64_t) = {
        [UNIT_COUNT] = sheet_count,
        [UNIT_BYTES] = sheet_size,
        [UNIT_NANOSECONDS] = sheet_duration,
    };
    prints[printer->profile->unit](printer->sheet, weight);
    sheet_percent(printer->sheet, profile_percent(printer->profile, weight));
}

static void print_number(struct sheet *sheet, int64_t value)
{
    value == NO_VALUE ? sheet_null(sheet) : sheet_int(sheet, value);
}

static void print_task(struct printer *printer, const struct group *group)
{
    const struct trace *trace = printer->profile->trace;
    if (printer->groups.by == BY_THREAD) {
        const struct table *processes = &trace->tasks->processes;
        row_id ipid = tasks_process_of(trace, group->task);
        print_number(printer->sheet, table_get(processes, ipid, PROCESS_PID));
        sheet_string(printer->sheet, strings_get(&trace->strings, table_get_text(processes, ipid, PROCESS_NAME)));
    }
    print_number(printer->sheet, groups_task_number(&printer->groups, group));
    sheet_string(printer->sheet, group->name);
}

static void print_group(struct printer *printer, uint32_t id)
{
    const struct strings *strings = &printer->profile->trace->strings;
    const struct group *group = &printer->groups.all.items[id];
    const struct code_module *module = stacks_module_at(printer->profile->trace, group->module);
    if (groups_are_tasks(&printer->groups)) {
        print_task(printer, group);
    } else if (printer->groups.by == BY_MODULE) {
        sheet_string(printer->sheet, group->name);
        sheet_string(printer->sheet, strings_get(strings, module->path));
    } else {
        sheet_string(printer->sheet, strings_get(strings, module->name));
        sheet_string(printer->sheet, group->name);
    }
    if (printer->groups.by == BY_LINE) {
        sheet_string(printer->sheet, strings_get(strings, group->file));
        print_number(printer->sheet, nonzero_cell(group->line));
    }
}

static void append_whole(struct printer *printer)
{
    buf_printf(&printer->text, "%s: %s", printer->profile->what,
               profile_format(printer->profile, printer->profile->total).text);
}

static struct sonde_error *print_flat(struct printer *printer)
{
    struct groups *groups = &printer->groups;
    VEC_EACH(entry, &printer->profile->entries) {
        if (groups_are_tasks(groups)) {
            count(printer, groups_of_task(groups, entry->itid), entry, true);
            continue;
        }
        groups_path(groups, entry);
        for (size_t i = 0; i < groups->path.count; i++)
            count(printer, groups->path.items[i], entry, i + 1 == groups->path.count);
    }
    TRY(sort_tallies(printer));
    append_whole(printer);
    // A task is only ever itself, which people need not be told twice.
    bool brief = groups_are_tasks(groups) && printer->sheet->format == SHEET_TABLE;
    const char *const *columns =
        SHEET_COLUMNS("self", share_column(printer, "self_percent"), "total", share_column(printer, "total_percent"));
    begin_table(printer, layouts[groups->by].table, brief ? columns + 2 : columns);
    VEC_EACH(tally, &printer->tallies) {
        if (!brief)
            print_weight(printer, tally->self);
        print_weight(printer, tally->total);
        print_group(printer, tally->group);
    }
    return NULL;
}

struct sonde_error *stack_report_print_hottest(struct report *report, const struct profile *profile, const char *title)
{
    SCOPED(printer) printer = { report, report->sheet, profile };
    TRY(groups_init(&printer.groups, profile));
    VEC_EACH(entry, &profile->entries) {
        groups_path(&printer.groups, entry);
        if (printer.groups.path.count)
            count(&printer, printer.groups.path.items[printer.groups.path.count - 1], entry, true);
    }
    TRY(sort_tallies(&printer));
    if (!printer.tallies.count && report->sheet->format != SHEET_JSON)
        return NULL;
    buf_append_string(&printer.text, title);
    begin_table(&printer, "functions", SHEET_COLUMNS("samples", share_column(&printer, "share_percent")));
    VEC_EACH(tally, &printer.tallies) {
        print_weight(&printer, tally->self);
        print_group(&printer, tally->group);
    }
    return NULL;
}

// Tallies the frames that lie `step` further in than those of the chosen function. Gives that function's total.
static int64_t count_neighbours(struct printer *printer, const struct function_choice *choice, int step)
{
    struct groups *groups = &printer->groups;
    const struct stack_frame *frames = printer->profile->trace->stacks->frames.items;
    int64_t total = 0;
    VEC_EACH(entry, &printer->profile->entries) {
        groups_frames(groups, entry->stack);
        bool found = false;
        for (size_t i = 0; i < groups->path.count; i++) {
            if (!choice->chosen[frames[groups->path.items[i]].function])
                continue;
            size_t next = i + (size_t)step;
            count(printer,
                  next < groups->path.count ? groups_of_frame(groups, groups->path.items[next])
                                            : groups_of_mark(groups, step > 0 ? "[self]" : "[root]"),
                  entry, false);
            found = true;
        }
        weight_add(&total, found ? entry->weight : 0);
    }
    return total;
}

static struct sonde_error *print_neighbours(struct printer *printer, const char *function, int step)
{
    if (groups_are_tasks(&printer->groups))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "callers and callees are grouped by function, module or line;"
                                                          " --thread and --process choose a task");
    SCOPED(function_choice) choice = { 0 };
    TRY(function_choice_init(&choice, printer->profile->trace, function));
    int64_t total = count_neighbours(printer, &choice, step);
    TRY(sort_tallies(printer));
    const struct profile *profile = printer->profile;
    buf_printf(&printer->text, "%s of %s (%s: %s of %s)", step > 0 ? "Callees" : "Callers", choice.name, profile->what,
               profile_format(profile, total).text, profile_format(profile, profile->total).text);
    begin_table(printer, step > 0 ? "callees" : "callers",
                SHEET_COLUMNS("total", share_column(printer, "total_percent")));
    VEC_EACH(tally, &printer->tallies) {
        print_weight(printer, tally->total);
        print_group(printer, tally->group);
    }
    return NULL;
}

static struct sonde_error *read_min_percent(const struct printer *printer, double *ret)
{
    const char *text = request_option(printer->report->request, "min-percent");
    char *end = "";
    *ret = text ? strtod(text, &end) : printer->sheet->format == SHEET_TABLE ? DEFAULT_MIN_PERCENT : 0;
    if (end == text || (*end && strcmp(end, "%") != 0) || !(*ret >= 0 && *ret <= 100))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--min-percent takes a number from 0 to 100, not '%s'", text);
    return NULL;
}

static void print_node(struct printer *printer, const struct call_tree *tree, uint32_t id, bool bottom_up)
{
    const struct trace *trace = printer->profile->trace;
    const struct call_node *node = &tree->items[id];
    bool for_people = printer->sheet->format == SHEET_TABLE;
    if (!for_people) {
        sheet_int(printer->sheet, id);
        print_number(printer->sheet, nonzero_cell(node->parent));
        sheet_int(printer->sheet, node->depth - 1);
    }
    print_weight(printer, node->total);
    bool is_innermost = node->depth == 1u + groups_are_tasks(&printer->groups);
    print_weight(printer, !bottom_up ? node->self : is_innermost ? node->total : 0);
    row_id module = printer->groups.all.items[node->group].module;
    sheet_string(printer->sheet, strings_get(&trace->strings, stacks_module_at(trace, module)->name));
    buf_clear(&printer->text);
    buf_printf(&printer->text, "%*s", for_people ? (int)MIN(2 * (node->depth - 1), MAX_INDENT) : 0, "");
    groups_append_label(&printer->groups, node->group, &printer->text);
    sheet_text(printer->sheet, buf_bytes(&printer->text));
}

static struct sonde_error *print_tree(struct printer *printer, bool bottom_up)
{
    double min_percent;
    SCOPED(call_tree) tree = { 0 };
    TRY(read_min_percent(printer, &min_percent));
    TRY(call_tree_init(&tree, &printer->groups, bottom_up ? TREE_BOTTOM_UP : 0));
    append_whole(printer);
    if (min_percent > 0)
        buf_printf(&printer->text, "; branches under %g%% are left out", min_percent);
    const char *const *columns =
        SHEET_COLUMNS("id", "parent_id", "depth", "total", share_column(printer, "total_percent"), "self",
                      share_column(printer, "self_percent"), "module", "function");
    sheet_begin(printer->sheet, "tree", buf_string(&printer->text),
                printer->sheet->format == SHEET_TABLE ? columns + 3 : columns);
    bool shown = true;
    for (uint32_t id = 0; (id = call_tree_next(&tree, id, shown));) {
        shown = fabs(profile_percent(printer->profile, tree.items[id].total)) >= min_percent;
        if (shown)
            print_node(printer, &tree, id, bottom_up);
    }
    return NULL;
}

static bool has_lines(const struct trace *trace)
{
    VEC_EACH(frame, &trace->stacks->frames)
        if (frame->line)
            return true;
    return false;
}

struct sonde_error *stack_report_print(struct report *report, const struct profile *profile)
{
    const struct request *request = report->request;
    const char *callers = request_option(request, "callers"), *callees = request_option(request, "callees");
    const char *sort = request_option(request, "sort");
    bool bottom_up = request_option(request, "bottom-up"), tree = bottom_up || request_option(request, "tree");
    if (sort && strcmp(sort, "self") != 0 && strcmp(sort, "total") != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--sort takes self or total, not '%s'", sort);
    if (tree + !!callers + !!callees > 1)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "choose one of --callers, --callees and --tree");

    SCOPED(printer) printer = { report, report->sheet, profile, .by_total = sort && strcmp(sort, "total") == 0 };
    TRY(groups_init(&printer.groups, profile));
    if (printer.groups.by == BY_LINE && !has_lines(profile->trace))
        log_warning("no source lines are known; add --symbols DIR, a folder that holds the programs as built with -g");
    if (callers || callees)
        return print_neighbours(&printer, callers ? callers : callees, callers ? -1 : 1);
    return tree ? print_tree(&printer, bottom_up) : print_flat(&printer);
}
