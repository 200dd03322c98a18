// Folded stacks: a line "root;...;leaf VALUE" for each, as flamegraph.pl, inferno and speedscope read them.
#include <inttypes.h>

#include "client/analysis/export/export.h"
#include "client/analysis/profile/call_tree.h"

// The format has no escapes, so a semicolon in a name becomes a colon.
static void append_frame(struct buf *line, struct bytes label)
{
    size_t start = line->size;
    text_append_printable(line, label.data, label.size);
    for (size_t i = start; i < line->size; i++)
        if (line->data[i] == ';')
            line->data[i] = ':';
}

static struct sonde_error *run_folded(struct exporter *exporter)
{
    struct report *report = &exporter->report;
    SCOPED(profile) profile = { 0 };
    SCOPED(groups) groups = { 0 };
    SCOPED(call_tree) tree = { 0 };
    TRY(profile_init(&profile, report->trace, &report->selection, report->request, NULL));
    TRY(groups_init(&groups, &profile));
    TRY(call_tree_init(&tree, &groups,
                       TREE_BY_NAME | (request_option(report->request, "bottom-up") ? TREE_BOTTOM_UP : 0)));
    SCOPED(buf) line = { 0 };
    SCOPED(buf) label = { 0 };
    size_t ends[MAX_STACK_DEPTH + 2] = { 0 }; // Of the line so far, at each depth.
    for (uint32_t id = 0; (id = call_tree_next(&tree, id, true));) {
        const struct call_node *node = &tree.items[id];
        line.size = ends[node->depth - 1];
        label.size = 0;
        groups_append_label(&groups, node->group, &label);
        buf_append_string(&line, node->depth > 1 ? ";" : "");
        append_frame(&line, buf_bytes(&label));
        ends[node->depth] = line.size;
        if (!node->self)
            continue;
        buf_append(&exporter->pending, line.data, line.size);
        buf_printf(&exporter->pending, " %" PRId64 "\n", node->self);
        export_flush(exporter);
    }
    return line.failed || label.failed ? sonde_error_no_memory() : NULL;
}

const struct export_kind folded_export = {
    .name = "folded",
    .summary = "Stacks as lines of 'root;...;leaf VALUE'",
    .run = run_folded,
    .options = (const struct extra_option[]){ PROFILE_OPTIONS, GROUPING_OPTIONS, { 0 } },
};
