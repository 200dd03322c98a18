#include "client/analysis/diff/flame.h"

#include <math.h>

#include "client/analysis/export/flame_svg.h"

#define HOTTEST_CHANGE 0.25

enum {
    WORSE_COLOUR = 0xf0524a,
    BETTER_COLOUR = 0x4a90e8,
    SAME_COLOUR = 0xdfe2e8,
};

struct place {
    double width;    // At least that of its children, whose estimates are made one by one.
    double children; // Their widths.
    double next;     // Where its next child starts.
    unsigned depth;
};

struct ordering {
    const struct diff *diff;
    const struct diff_section *section;
};

const char *diff_frame_name(const struct diff *diff, const struct diff_section *section, const struct diff_frame *frame)
{
    const char *name = strings_get(&diff->strings, section->items.items[frame->item].name);
    return name ? name : "all";
}

static int compare_by_name(const void *a, const void *b, void *context)
{
    const struct ordering *ordering = context;
    const struct diff_frame *first = a, *second = b;
    if (first->depth != second->depth)
        return first->depth < second->depth ? -1 : 1;
    return strcmp(diff_frame_name(ordering->diff, ordering->section, first),
                  diff_frame_name(ordering->diff, ordering->section, second));
}

static int compare_by_place(const void *a, const void *b)
{
    const struct diff_frame *first = a, *second = b;
    return first->start != second->start ? (first->start < second->start ? -1 : 1)
                                         : (int)first->depth - (int)second->depth;
}

static double heat_of(const struct change *change)
{
    double relative = (change->after - change->before) / fmax(change->before, change->after);
    return change->verdict > CHANGE_NONE ? fmax(fmin(relative / HOTTEST_CHANGE, 1), -1) : 0;
}

struct sonde_error *diff_lay_out(const struct diff *diff, const struct diff_section *section, struct diff_frames *ret)
{
    const struct diff_item *items = section->items.items;
    size_t count = section->is_compared && section->metric->profile ? section->items.count : 0;
    AUTO_FREE struct place *places = calloc(count + 1, sizeof *places);
    if (!places)
        return sonde_error_no_memory();
    for (size_t i = count; i--;) {
        if (items[i].kind == ITEM_NODE)
            places[i].width = fmax((items[i].change.before + items[i].change.after) / 2, places[i].children);
        if (i)
            places[items[i].parent].children += places[i].width;
    }
    for (uint32_t i = 0; i < count && places[0].width > 0; i++) {
        places[i].depth = i ? places[items[i].parent].depth + 1 : 0;
        struct diff_frame frame = { i, places[i].depth, 0, places[i].width / places[0].width,
                                    heat_of(&items[i].change) };
        if (frame.share >= FLAME_MIN_SHARE && !vec_push(ret, frame))
            return sonde_error_no_memory();
    }
    if (ret->count)
        qsort_r(ret->items, ret->count, sizeof *ret->items, compare_by_name, &(struct ordering){ diff, section });
    VEC_EACH(frame, ret) {
        struct place *parent = &places[items[frame->item].parent];
        frame->start = places[frame->item].next = parent->next;
        parent->next += frame->item ? frame->share : 0;
    }
    vec_sort(ret, compare_by_place);
    return NULL;
}

void diff_frame_append_details(const struct diff_section *section, const struct diff_frame *frame, struct buf *out)
{
    const struct change *change = &section->items.items[frame->item].change;
    buf_printf(out, "(%s to %s: ", diff_spell(section, change->before).text, diff_spell(section, change->after).text);
    change_append_text(change, out);
    buf_append_byte(out, ')');
}

static uint32_t colour_of(double heat)
{
    return heat == 0 ? SAME_COLOUR
                     : flame_lighten(heat > 0 ? WORSE_COLOUR : BETTER_COLOUR, (unsigned)(70 * (1 - fabs(heat))));
}

struct sonde_error *diff_put_flame_graph(const struct diff *diff, struct buf *out)
{
    const struct diff_section *section = NULL;
    VEC_EACH(candidate, &diff->sections)
        if (!section && candidate->is_compared && candidate->metric->profile)
            section = candidate;
    if (!section)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "a flame graph needs stacks; record with --cpu or --heap");
    SCOPED(diff_frames) frames = { 0 };
    SCOPED(buf) text = { 0 };
    TRY(diff_lay_out(diff, section, &frames));
    unsigned depth = 0;
    VEC_EACH(frame, &frames)
        depth = MAX(depth, frame->depth);
    diff_append_title(diff, section, &text);
    buf_append_string(&text, ". Red grew, blue shrank, and grey is within the noise");
    flame_svg_begin(out, "Differential flame graph", buf_string(&text), depth);
    VEC_EACH(frame, &frames) {
        buf_clear(&text);
        diff_frame_append_details(section, frame, &text);
        flame_svg_frame(out, &(struct flame_frame){ diff_frame_name(diff, section, frame), buf_string(&text),
                                                    frame->start, frame->share, frame->depth, colour_of(frame->heat) });
    }
    flame_svg_end(out);
    return out->failed ? sonde_error_no_memory() : NULL;
}
