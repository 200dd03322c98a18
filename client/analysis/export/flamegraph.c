// sonde export --format flamegraph
#include "client/analysis/export/export.h"
#include "client/analysis/export/flame_svg.h"
#include "client/analysis/profile/call_tree.h"
#include "common/log.h"

// Not hash_bytes(), whose seed would colour every export differently.
static uint32_t stable_hash(const char *text)
{
    uint64_t hash = 0;
    while (text && *text)
        hash = hash * 131 + (uint8_t)*text++;
    return (uint32_t)hash_mix(hash);
}

// A module has a colour, and each of its functions a shade of it.
static uint32_t colour_of(const struct trace *trace, const struct group *group)
{
    static const uint32_t programs = 0xf9a66c, libraries[] = { 0xf6cf6e, 0xf2b3a0, 0xe3d487, 0xeec096 };
    static const uint32_t kernel = 0x92bdec, generated = 0x9cd49c, other = 0xc8cdd6;
    const struct code_module *module = stacks_module_at(trace, group->module);
    const char *name = strings_get(&trace->strings, module->name);
    uint32_t base = programs;
    if (!name)
        base = other;
    else if (module->kind == MODULE_KERNEL || module->kind == MODULE_JIT)
        base = module->kind == MODULE_KERNEL ? kernel : generated;
    else if (*name == '[' || strstr(name, ".so"))
        base = libraries[stable_hash(name) % COUNT_OF(libraries)];
    return flame_lighten(base, stable_hash(group->name) % 36);
}

struct painter {
    const struct profile *profile;
    struct buf *out;
    int64_t total;
};

static void paint_frame(const struct painter *painter, const struct group *group, const char *label,
                        const struct call_node *node, double start)
{
    const struct trace *trace = painter->profile->trace;
    const char *module = strings_get(&trace->strings, stacks_module_at(trace, group->module)->name);
    double share = (double)node->total / (double)painter->total;
    SCOPED(buf) details = { 0 };
    buf_printf(&details, "(%s, %.2f%%)%s%s", profile_format(painter->profile, node->total).text, 100 * share,
               module ? " in " : "", module ? module : "");
    flame_svg_frame(painter->out, &(struct flame_frame){ label, buf_string(&details), start, share, node->depth,
                                                         colour_of(trace, group) });
}

static bool is_drawn(const struct call_tree *tree, uint32_t id)
{
    return (double)tree->items[id].total >= FLAME_MIN_SHARE * (double)tree->items[0].total;
}

static void paint_head(const struct painter *painter, const struct call_tree *tree, const char *title)
{
    const struct selection *selection = painter->profile->selection;
    uint32_t depth = 0;
    for (uint32_t id = 0; id < tree->count; id++)
        depth = MAX(depth, is_drawn(tree, id) ? tree->items[id].depth : 0);
    SCOPED(buf) subtitle = { 0 };
    buf_printf(&subtitle, "%s: %s in %s", painter->profile->what, profile_format(painter->profile, painter->total).text,
               units_duration((uint64_t)(selection->to - selection->from)).text);
    flame_svg_begin(painter->out, title ? title : "Flame graph", buf_string(&subtitle), depth);
}

static void paint_tree(const struct painter *painter, const struct call_tree *tree, const struct groups *groups,
                       struct exporter *exporter)
{
    SCOPED(buf) label = { 0 };
    double next[MAX_STACK_DEPTH + 3] = { 0 }; // Where the next frame of each depth starts.
    paint_frame(painter, &(struct group){ "all", NO_ROW }, "all", &tree->items[0], 0);
    for (uint32_t id = 0; (id = call_tree_next(tree, id, is_drawn(tree, id)));) {
        const struct call_node *node = &tree->items[id];
        double start = next[node->depth + 1] = next[node->depth];
        next[node->depth] += (double)node->total / (double)painter->total;
        if (!is_drawn(tree, id))
            continue;
        label.size = 0;
        groups_append_label(groups, node->group, &label);
        paint_frame(painter, &groups->all.items[node->group], buf_string(&label), node, start);
        export_flush(exporter);
    }
}

static struct sonde_error *run_flamegraph(struct exporter *exporter)
{
    struct report *report = &exporter->report;
    SCOPED(profile) profile = { 0 };
    SCOPED(groups) groups = { 0 };
    SCOPED(call_tree) tree = { 0 };
    TRY(profile_init(&profile, report->trace, &report->selection, report->request, NULL));
    TRY(groups_init(&groups, &profile));
    TRY(call_tree_init(&tree, &groups,
                       TREE_POSITIVE | (request_option(report->request, "bottom-up") ? TREE_BOTTOM_UP : 0)));
    struct painter painter = { &profile, &exporter->pending, tree.items[0].total };
    if (painter.total != profile.total)
        log_warning("a flame graph cannot show stacks below zero; 'folded' and 'pprof' have them");
    else if (!painter.total)
        log_warning("the flame graph is empty: the selection holds no %s", profile.what);
    paint_head(&painter, &tree, request_option(report->request, "title"));
    if (painter.total)
        paint_tree(&painter, &tree, &groups, exporter);
    flame_svg_end(painter.out);
    return NULL;
}

const struct export_kind flamegraph_export = {
    .name = "flamegraph",
    .summary = "A flame graph as SVG, with zoom and search",
    .run = run_flamegraph,
    .options =
        (const struct extra_option[]){ PROFILE_OPTIONS, GROUPING_OPTIONS, { "title", "TEXT", "its heading" }, { 0 } },
};
