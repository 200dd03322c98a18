// A flame graph as one SVG file. It is complete as a picture; its script (flamegraph.js) adds zoom and search.
#include "client/analysis/export/export.h"
#include "client/analysis/profile/call_tree.h"
#include "common/log.h"

#define CHARACTER_WIDTH 7.25 // Of the 12px monospace font.
#define MIN_SHARE 0.00005    // Narrower frames are not drawn.

// In pixels. The script reads the margin from the file.
enum {
    WIDTH = 1280,
    MARGIN = 16,
    TOP = 92,
    ROW = 19,
    PADDING = 4,
};

static const char script[] =
#include "client/analysis/flamegraph.js.inc"
    ;

static const char style[] = "text{font:12px ui-monospace,'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1f2430}"
                            ".ui{font:13px system-ui,'DejaVu Sans',sans-serif;fill:#5b6472}"
                            "#heading{font-size:18px;font-weight:600;fill:#1f2430}"
                            "#frames g{cursor:pointer}#frames text{pointer-events:none}"
                            "#frames g:hover rect{stroke:#1f2430}.above{opacity:.5}.away{display:none}"
                            ".searching rect{fill:#e3e6ec}.searching .match rect{fill:#d9a5ff}"
                            "input{box-sizing:border-box;width:100%;height:28px;padding:0 8px;font:13px system-ui;"
                            "border:1px solid #c5cad3;border-radius:6px}";

// Fit for an element and for an attribute.
static void append_xml(struct buf *out, struct bytes text, size_t most_characters)
{
    uint32_t code;
    for (size_t size; text.size && most_characters--; text.data += size, text.size -= size) {
        size = MAX(text_decode_utf8(text.data, text.size, &code), 1);
        if (size == 1 && strchr("<>&\"'", *text.data))
            buf_printf(out, "&#%d;", *text.data);
        else if (size > 1 && (code == 0xfffe || code == 0xffff))
            buf_append_byte(out, '?');
        else
            buf_append(out, text.data, size);
    }
}

static void append_xml_string(struct buf *out, const char *text)
{
    SCOPED(buf) printable = { 0 };
    text_append_printable(&printable, text, strlen(text));
    append_xml(out, buf_bytes(&printable), SIZE_MAX);
}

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
    uint32_t white = stable_hash(group->name) % 36, colour = 0;
    for (int shift = 0; shift < 24; shift += 8)
        colour |= ((base >> shift & 0xff) * (100 - white) + 0xff * white) / 100 << shift;
    return colour;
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
    struct buf *out = painter->out;
    double share = (double)node->total / (double)painter->total, width = share * (WIDTH - 2 * MARGIN);
    double x = MARGIN + start * (WIDTH - 2 * MARGIN);
    unsigned y = TOP + node->depth * ROW;
    SCOPED(buf) name = { 0 };
    text_append_printable(&name, label, strlen(label));

    buf_printf(out, "<g data-start=\"%.9f\" data-share=\"%.9f\" data-name=\"", start, share);
    append_xml(out, buf_bytes(&name), SIZE_MAX);
    buf_append_string(out, "\"><title>");
    append_xml(out, buf_bytes(&name), SIZE_MAX);
    buf_printf(out, " (%s, %.2f%%)%s", profile_format(painter->profile, node->total).text, 100 * share,
               module ? " in " : "");
    append_xml_string(out, module ? module : "");
    buf_printf(out,
               "</title><rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"#%06x\"/>"
               "<text x=\"%.2f\" y=\"%u\">",
               x, y, width > 2 ? width - 1 : width, ROW - 1, colour_of(trace, group), x + PADDING, y + 13);
    size_t room = (size_t)(MAX(width - 2 * PADDING, 0) / CHARACTER_WIDTH);
    if (name.size <= room || room >= 3) {
        append_xml(out, buf_bytes(&name), name.size <= room ? room : room - 1);
        buf_append_string(out, name.size <= room ? "" : "…");
    }
    buf_append_string(out, "</text></g>\n");
}

static bool is_drawn(const struct call_tree *tree, uint32_t id)
{
    return (double)tree->items[id].total >= MIN_SHARE * (double)tree->items[0].total;
}

static void paint_head(const struct painter *painter, const struct call_tree *tree, const char *title)
{
    const struct selection *selection = painter->profile->selection;
    struct buf *out = painter->out;
    uint32_t depth = 0;
    for (uint32_t id = 0; id < tree->count; id++)
        depth = MAX(depth, is_drawn(tree, id) ? tree->items[id].depth : 0);
    buf_printf(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\""
        " height=\"%u\" data-margin=\"%d\">\n<style>%s</style>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n<text id=\"heading\" class=\"ui\" x=\"%d\" y=\"32\">",
        WIDTH, TOP + (depth + 1) * ROW + MARGIN, MARGIN, style, MARGIN);
    append_xml_string(out, title ? title : "Flame graph");
    buf_printf(out, "</text>\n<text class=\"ui\" x=\"%d\" y=\"54\">", MARGIN);
    append_xml_string(out, painter->profile->what);
    buf_printf(out,
               ": %s in %s</text>\n<text id=\"details\" x=\"%d\" y=\"80\"></text>\n"
               "<text id=\"matched\" class=\"ui\" y=\"62\" text-anchor=\"end\"></text>\n",
               profile_format(painter->profile, painter->total).text,
               units_duration((uint64_t)(selection->to - selection->from)).text, MARGIN);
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
    buf_append_string(painter.out, "<g id=\"frames\">\n");
    if (painter.total)
        paint_tree(&painter, &tree, &groups, exporter);
    buf_printf(painter.out, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", script);
    return NULL;
}

const struct export_kind flamegraph_export = {
    .name = "flamegraph",
    .summary = "A flame graph as SVG, with zoom and search",
    .run = run_flamegraph,
    .options =
        (const struct extra_option[]){ PROFILE_OPTIONS, GROUPING_OPTIONS, { "title", "TEXT", "its heading" }, { 0 } },
};
