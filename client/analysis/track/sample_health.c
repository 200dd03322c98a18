// What a reader must know before trusting a profile: which stacks are cut, and which code has no names.
#include <stdio.h>

#include "client/analysis/track/health.h"
#include "client/analysis/track/samples.h"
#include "common/units.h"

// Below these shares, a finding is a note instead of a warning.
#define CUT_WARNING_PERCENT 1.0
#define UNNAMED_WARNING_PERCENT 5.0

enum {
    LISTED_MODULES = 3
};

// The remedies are for our own recordings, and for imported ones.
static const struct {
    const char *what, *remedies[2];
} cuts[STACK_END_COUNT] = {
    [STACK_END_TRUNCATED] = { "are deeper than the snapshot and start at " STACK_TRUNCATED,
                              { "record with --call-graph dwarf,SIZE (up to 64K), or with --call-graph fp",
                                "record with 'perf record --call-graph dwarf,65528', or with 'sonde record --cpu'" } },
    [STACK_END_DEPTH_LIMIT] = { "have more frames than are kept and start at " STACK_TRUNCATED,
                                { "raise max_depth in the plugin's config, and for frame pointers the sysctl "
                                  "kernel.perf_event_max_stack",
                                  "raise the sysctl kernel.perf_event_max_stack" } },
    [STACK_END_NO_UNWIND_INFO] = { "end in code without unwind tables and start at " STACK_BROKEN,
                                   { "build that code with -fasynchronous-unwind-tables or frame pointers",
                                     "give the files that ran with --sysroot, or build them with unwind tables" } },
    [STACK_END_BAD_FRAME] = { "end in a frame that cannot be followed and start at " STACK_BROKEN,
                              { "assembly without CFI and switched stacks do that",
                                "assembly without CFI and switched stacks do that" } },
};

static double share_of(uint64_t part, uint64_t total)
{
    return 100.0 * (double)part / (double)total;
}

static struct units_text spell(double percent)
{
    struct units_text text = { "<0.1%" };
    if (percent >= 0.1)
        snprintf(text.text, sizeof text.text, "%.1f%%", percent);
    return text;
}

static void check_cuts(const struct samples *samples, bool imported)
{
    const uint64_t *ends = samples->ends[imported];
    uint64_t total = 0;
    for (size_t end = 0; end < STACK_END_COUNT; end++)
        total += ends[end];
    for (size_t end = 0; end < STACK_END_COUNT; end++) {
        if (!ends[end] || !cuts[end].what)
            continue;
        double percent = share_of(ends[end], total);
        (percent >= CUT_WARNING_PERCENT ? health_warn : health_note)(
            samples->trace, "stacks", "%s of %s stacks (%s) %s; %s", units_count(ends[end]).text,
            units_count(total).text, spell(percent).text, cuts[end].what, cuts[end].remedies[imported]);
    }
}

static const char *naming_remedy(const struct code_module *module)
{
    if (module->kind == MODULE_KERNEL)
        return "the kernel's names need /proc/kallsyms with its addresses, which root sees";
    if (module->kind == MODULE_JIT)
        return "generated code needs /tmp/perf-PID.map, as from 'node --perf-basic-prof'";
    return "--symbols DIR adds names from debug files";
}

// Consumes `by_module`.
static void report_unnamed(struct trace *trace, uint64_t *by_module, uint64_t unnamed, uint64_t total)
{
    SCOPED(buf) list = { 0 };
    const char *remedy = NULL;
    for (int listed = 0; listed < LISTED_MODULES; listed++) {
        row_id worst = 0;
        for (row_id module = 0; module < trace->stacks->modules.count; module++)
            worst = by_module[module] > by_module[worst] ? module : worst;
        if (!by_module[worst])
            break;
        const struct code_module *module = stacks_module_at(trace, worst);
        buf_printf(&list, "%s%s %s", listed ? ", " : "", strings_get(&trace->strings, module->name),
                   spell(share_of(by_module[worst], total)).text);
        remedy = remedy ? remedy : naming_remedy(module);
        by_module[worst] = 0;
    }
    double percent = share_of(unnamed, total);
    (percent >= UNNAMED_WARNING_PERCENT ? health_warn : health_note)(
        trace, "symbols", "%s of the samples are in code without a name (%s); %s", spell(percent).text,
        buf_string(&list), remedy);
}

static void check_names(const struct samples *samples)
{
    struct trace *trace = samples->trace;
    AUTO_FREE uint64_t *by_module = calloc(trace->stacks->modules.count + 1, sizeof *by_module);
    trace->failed |= !by_module;
    uint64_t total = 0, unnamed = 0;
    for (size_t stack = 0; by_module && stack < samples->on_cpu.count; stack++) {
        uint64_t count = MAX(samples->on_cpu.items[stack], 1) - 1;
        const struct stack_function *function = stacks_function_of(trace, trace->stacks->nodes.items[stack].frame);
        total += count;
        if (!function->named && function->module != NO_ROW) {
            by_module[function->module] += count;
            unnamed += count;
        }
    }
    if (unnamed)
        report_unnamed(trace, by_module, unnamed, total);
}

void samples_check_health(const struct samples *samples)
{
    check_cuts(samples, false);
    check_cuts(samples, true);
    check_names(samples);
}
