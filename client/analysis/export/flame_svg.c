#include "client/analysis/export/flame_svg.h"

#include "common/escape.h"
#include "common/text.h"

#define CHARACTER_WIDTH 7.25 // Of the 12px monospace font.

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

void flame_svg_begin(struct buf *out, const char *title, const char *subtitle, unsigned depth)
{
    buf_printf(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\""
        " height=\"%u\" data-margin=\"%d\">\n<style>%s</style>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n<text id=\"heading\" class=\"ui\" x=\"%d\" y=\"32\">",
        WIDTH, TOP + (depth + 1) * ROW + MARGIN, MARGIN, style, MARGIN);
    xml_append_text(out, title);
    buf_printf(out, "</text>\n<text class=\"ui\" x=\"%d\" y=\"54\">", MARGIN);
    xml_append_text(out, subtitle);
    buf_printf(out,
               "</text>\n<text id=\"details\" x=\"%d\" y=\"80\"></text>\n"
               "<text id=\"matched\" class=\"ui\" y=\"62\" text-anchor=\"end\"></text>\n<g id=\"frames\">\n",
               MARGIN);
}

void flame_svg_frame(struct buf *out, const struct flame_frame *frame)
{
    double x = MARGIN + frame->start * (WIDTH - 2 * MARGIN), width = frame->share * (WIDTH - 2 * MARGIN);
    unsigned y = TOP + frame->depth * ROW;
    SCOPED(buf) name = { 0 };
    text_append_printable(&name, frame->name, strlen(frame->name));

    buf_printf(out, "<g data-start=\"%.9f\" data-share=\"%.9f\" data-name=\"", frame->start, frame->share);
    xml_append_printable(out, buf_bytes(&name), SIZE_MAX);
    buf_append_string(out, "\"><title>");
    xml_append_printable(out, buf_bytes(&name), SIZE_MAX);
    buf_append_byte(out, ' ');
    xml_append_text(out, frame->details);
    buf_printf(out,
               "</title><rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"#%06x\"/>"
               "<text x=\"%.2f\" y=\"%u\">",
               x, y, width > 2 ? width - 1 : width, ROW - 1, frame->colour, x + PADDING, y + 13);
    size_t room = (size_t)(MAX(width - 2 * PADDING, 0) / CHARACTER_WIDTH);
    if (name.size <= room || room >= 3) {
        xml_append_printable(out, buf_bytes(&name), name.size <= room ? room : room - 1);
        buf_append_string(out, name.size <= room ? "" : "…");
    }
    buf_append_string(out, "</text></g>\n");
}

void flame_svg_end(struct buf *out)
{
    buf_printf(out, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", script);
}

uint32_t flame_lighten(uint32_t colour, unsigned percent)
{
    uint32_t mixed = 0;
    for (int shift = 0; shift < 24; shift += 8)
        mixed |= ((colour >> shift & 0xff) * (100 - percent) + 0xff * percent) / 100 << shift;
    return mixed;
}
