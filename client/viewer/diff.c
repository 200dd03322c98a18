#include "client/viewer/diff.h"

#include <math.h>

#include "client/analysis/diff/flame.h"
#include "client/viewer/json.h"

enum {
    MOST_ROWS = 2000
};

static void put_number(struct buf *json, double value)
{
    buf_printf(json, isfinite(value) ? "%.12g," : "null,", value);
}

static void put_text(struct buf *json, struct buf *text)
{
    json_put_string(json, buf_string(text));
    buf_append_byte(json, ',');
    json->failed |= text->failed;
    buf_clear(text);
}

static void put_rows(struct buf *json, const struct diff *diff, const struct diff_section *section)
{
    SCOPED(buf) text = { 0 };
    for (size_t i = 0; i < MIN(section->rows.count, MOST_ROWS); i++) {
        const struct change *change = &section->items.items[section->rows.items[i]].change;
        buf_append_byte(json, '[');
        put_number(json, change->before);
        put_number(json, change->after);
        change_append_text(change, &text);
        put_text(json, &text);
        diff_append_name(diff, section, section->rows.items[i], true, &text);
        put_text(json, &text);
        json_close(json, ']');
        buf_append_byte(json, ',');
    }
}

static struct sonde_error *put_frames(struct buf *json, const struct diff *diff, const struct diff_section *section)
{
    SCOPED(diff_frames) frames = { 0 };
    SCOPED(buf) text = { 0 };
    TRY(diff_lay_out(diff, section, &frames));
    VEC_EACH(frame, &frames) {
        buf_printf(json, "{\"depth\":%u,\"start\":%.9f,\"share\":%.9f,\"heat\":%.3f,\"details\":", frame->depth,
                   frame->start, frame->share, frame->heat);
        diff_frame_append_details(section, frame, &text);
        put_text(json, &text);
        buf_append_string(json, "\"name\":");
        json_put_string(json, diff_frame_name(diff, section, frame));
        buf_append_string(json, "},");
    }
    return NULL;
}

struct sonde_error *json_put_diff(struct buf *json, const struct diff *diff)
{
    SCOPED(buf) text = { 0 };
    buf_printf(json, "{\"runs\":[%zu,%zu],\"notes\":[", diff->runs[BEFORE], diff->runs[AFTER]);
    VEC_EACH(note, &diff->notes) {
        json_put_string(json, *note);
        buf_append_byte(json, ',');
    }
    json_close(json, ']');
    buf_append_string(json, ",\"sections\":[");
    VEC_EACH(section, &diff->sections) {
        if (!section->is_compared)
            continue;
        buf_printf(json, "{\"unit\":\"%s\",\"title\":", metric_unit_name(section->unit));
        diff_append_title(diff, section, &text);
        put_text(json, &text);
        buf_append_string(json, "\"rows\":[");
        put_rows(json, diff, section);
        json_close(json, ']');
        buf_append_string(json, ",\"frames\":[");
        TRY(put_frames(json, diff, section));
        json_close(json, ']');
        buf_append_string(json, "},");
    }
    json_close(json, ']');
    buf_append_byte(json, '}');
    return NULL;
}
