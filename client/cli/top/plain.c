// The display for pipes and logs: a block of lines for each update.
#include <errno.h>
#include <inttypes.h>

#include "client/cli/top/top.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

static void put_figure(struct buf *out, const char *name, int decimals, double value)
{
    if (isnan(value))
        buf_printf(out, " %s=-", name);
    else
        buf_printf(out, " %s=%.*f", name, decimals, value);
}

static void put_heading(struct buf *out, const struct feed *feed)
{
    const Pb__SessionHeader *header = feed->header;
    uint64_t offset = header->clocks ? header->clocks->realtime - header->clocks->boottime : 0, latest = 0;
    for (size_t i = 0; i < MODEL_SOURCE_COUNT; i++)
        latest = MAX(latest, feed->model.times[i]);
    time_t seconds = (time_t)((latest + offset) / NS_PER_S);
    struct tm parts = { 0 };
    char stamp[32] = "-";
    if (gmtime_r(&seconds, &parts))
        strftime(stamp, sizeof stamp, "%FT%TZ", &parts);
    buf_printf(out, "top time=%s lost=%" PRIu64 " host=", stamp, feed_status(feed).lost);
    if (header->device)
        text_append_printable(out, header->device->hostname, strlen(header->device->hostname));
}

static void put_system(struct buf *out, const struct model *model)
{
    if (model->times[MODEL_CPU]) {
        buf_append_string(out, "\ncpu");
        put_figure(out, "busy", 1, history_at(&model->cpu, 0));
        put_figure(out, "user", 1, model->cpu_user);
        put_figure(out, "system", 1, model->cpu_system);
    }
    VEC_EACH(core, &model->cores) {
        buf_printf(out, "\ncpu%d", core->number);
        put_figure(out, "busy", 1, core->load);
        if (core->khz)
            put_figure(out, "mhz", 0, core->khz / 1000.0);
    }
    const struct memory *memory = &model->memory;
    if (model->times[MODEL_MEMORY]) {
        buf_printf(out, "\nmemory total=%" PRIu64 " used=%" PRIu64 " cache=%" PRIu64, memory->total, memory->used,
                   memory->cache);
        buf_printf(out, "\nswap total=%" PRIu64 " used=%" PRIu64, memory->swap_total, memory->swap_used);
    }
    if (model->times[MODEL_DISK]) {
        buf_append_string(out, "\ndisk");
        put_figure(out, "read", 0, history_at(&model->disk.in, 0));
        put_figure(out, "write", 0, history_at(&model->disk.out, 0));
    }
    if (model->times[MODEL_NETWORK]) {
        buf_append_string(out, "\nnetwork");
        put_figure(out, "in", 0, history_at(&model->network.in, 0));
        put_figure(out, "out", 0, history_at(&model->network.out, 0));
    }
    buf_append_byte(out, '\n');
}

// Without a task, the headings.
static void put_row(struct buf *out, struct listing *listing, const struct task *task)
{
    for (enum column_id column = 0; column < COLUMN_NAME; column++) {
        if (!listing_has_column(listing, column))
            continue;
        struct units_text cell =
            task ? listing_cell(listing, task, column) : figure_printf("%s", listing_heading(listing, column));
        buf_printf(out, columns[column].is_text ? "%-*s " : "%*s ", columns[column].width, cell.text);
    }
    const char *name = task ? task->name : listing_heading(listing, COLUMN_NAME);
    text_append_printable(out, name, strlen(name));
    buf_append_byte(out, '\n');
}

static struct sonde_error *plain_show(struct top *top, bool is_update)
{
    if (top->feed.threads_error)
        return sonde_error_copy(top->feed.threads_error);
    if (!is_update)
        return NULL;
    struct listing *listing = &top->listing;
    TRY(listing_update(listing, &top->feed.model, top->pid != 0));
    SCOPED(buf) out = { 0 };
    put_heading(&out, &top->feed);
    put_system(&out, &top->feed.model);
    put_row(&out, listing, NULL);
    for (size_t row = 0; row < listing->rows.count && (!top->limit || row < top->limit); row++)
        put_row(&out, listing, listing->rows.items[row]);
    buf_append_byte(&out, '\n');
    if (out.failed)
        return sonde_error_no_memory();
    if (file_write_all(STDOUT_FILENO, out.data, out.size))
        return NULL;
    if (errno != EPIPE)
        return sonde_error_errno("write the output");
    // A reader such as `head` has seen enough.
    top_quit(top, NULL);
    return NULL;
}

static void plain_note(struct top *top, const char *text)
{
    log_warning("%s", text);
}

const struct display plain_display = { .show = plain_show, .note = plain_note };
