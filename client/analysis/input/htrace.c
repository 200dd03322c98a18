// .htrace files: Sonde's and hiprofiler's.
#include <inttypes.h>

#include "client/analysis/input/format.h"
#include "client/analysis/records.h"
#include "client/analysis/track/health.h"
#include "common/units.h"
#include "proto/htrace_reader.h"

#define PUBLISH_EVERY MIB

struct section {
    struct htrace_header header;
    uint64_t start, padding;
    bool open;
};

static void end_section(struct input *input, struct section *section)
{
    if (!section->open)
        return;
    section->open = false;
    const struct htrace_header *header = &section->header;
    uint64_t size = input->offset - section->start - section->padding;
    if (size + section->padding < header->length)
        health_warn(input->trace, "cut", "%s is cut: %s are missing at its end", input_name(input),
                    units_size(header->length - size).text);
    else if (size > header->length || (!header->duration && (header->clocks.boottime || size == HTRACE_HEADER_SIZE)))
        health_warn(input->trace, "cut", "%s is unfinished: its recording was cut off or is still going on",
                    input_name(input));
}

// Another tool's file, such as a perf.data.
static struct sonde_error *read_embedded(struct input *input, const struct htrace_header *header)
{
    uint64_t size = header->length - MIN(header->length, HTRACE_HEADER_SIZE);
    SCOPED(input_part) part;
    input_part_init(&part, input, size);
    if (format_recognise(&part.input)) {
        AUTO(sonde_error) err = format_read(&part.input);
        if (err && err->code == SONDE_RESOURCE_EXHAUSTED)
            return TAKE(err);
        if (err)
            health_damage(input->trace, "the section of %s: %s", header->plugin_name, err->message);
        health_describe(input->trace, "format", "htrace");
    } else {
        health_note(input->trace, "skipped", "%s: no decoder for its section of %s", header->plugin_name,
                    units_size(size).text);
    }
    if (input_discard(input, part.left) < part.left)
        health_warn(input->trace, "cut", "%s is cut inside the section of %s", input_name(input), header->plugin_name);
    return NULL;
}

static void report_gap(struct input *input, const struct htrace_item *item, struct section *section)
{
    uint64_t start = input->offset - item->gap_size;
    input_mark_place(input, "byte", start);
    struct units_text size = units_size(item->gap_size);
    if (item->gap == HTRACE_GAP_PADDING)
        section->padding = item->gap_size;
    else if (item->gap == HTRACE_GAP_CUT)
        health_warn(input->trace, "cut", "%s is cut: it ends inside the record at byte %" PRIu64, input_name(input),
                    start);
    else if (item->gap == HTRACE_GAP_OVERSIZED)
        health_damage(input->trace, "a record claims more than the limit of %s; skipped %s",
                      units_size(HTRACE_MAX_RECORD).text, size.text);
    else
        health_damage(input->trace, "a record is damaged; skipped %s", size.text);
    section->open &= item->gap != HTRACE_GAP_CUT;
}

static struct sonde_error *read_htrace(struct input *input)
{
    if (input_peek(input, HTRACE_HEADER_SIZE).size < HTRACE_HEADER_SIZE)
        return sonde_error_create(SONDE_DATA_LOSS, "it is an .htrace that is cut inside its header");
    struct htrace_reader reader = { 0 };
    struct section section = { 0 };
    uint64_t published = 0;
    for (struct htrace_item item = { 0 }; item.kind != HTRACE_ITEM_END;) {
        struct bytes unread = input_peek(input, item.kind == HTRACE_ITEM_MORE ? item.wanted : 0);
        htrace_reader_next(&reader, unread, input->ended, &item);
        input_mark_place(input, "byte", input->offset);
        if (item.kind == HTRACE_ITEM_RECORD)
            records_add(input->trace, &item.record);
        else if (item.kind == HTRACE_ITEM_GAP)
            report_gap(input, &item, &section);
        else if (item.kind == HTRACE_ITEM_SECTION || item.kind == HTRACE_ITEM_END)
            end_section(input, &section);
        input_skip(input, item.size);
        if (item.kind == HTRACE_ITEM_SECTION && item.header.type != HTRACE_RECORDS) {
            TRY(read_embedded(input, &item.header));
        } else if (item.kind == HTRACE_ITEM_SECTION) {
            section = (struct section){ item.header, input->offset - item.size, .open = true };
            trace_set_clocks(input->trace, &item.header.clocks);
        }
        if (input->offset - published >= PUBLISH_EVERY) {
            published = input->offset;
            TRY(trace_publish(input->trace));
        }
    }
    return NULL;
}

static bool recognise_htrace(struct bytes head)
{
    return bytes_start_with(head, HTRACE_MAGIC);
}

const struct format htrace_format = { "htrace", recognise_htrace, read_htrace };
