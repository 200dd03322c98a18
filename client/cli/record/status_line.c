#include "client/cli/record/status_line.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/cpu.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/message.h"

void status_line_begin(struct status_line *line, bool enabled)
{
    const char *terminal = getenv("TERM");
    line->enabled = enabled;
    line->on_terminal = isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    line->began = clock_boottime();
    line->next_logged = NS_PER_S;
}

static void observe_cpu(struct live_figures *figures, const struct sonde_record *record)
{
    AUTO_PB(Pb__CpuData) data = NULL;
    AUTO(sonde_error) err = message_unpack(&pb__cpu_data__descriptor, bytes_of_public(record->payload), &data);
    if (err)
        return;
    uint64_t used = 0;
    for (size_t i = 0; i < data->n_processes; i++)
        used += data->processes[i]->cpu_time_ms;
    figures->has_load = figures->cpu_samples++ > 0;
    figures->load = data->total_load;
    figures->has_target_load = figures->has_load && data->n_processes && used >= figures->target_cpu_ms &&
                               record->boottime > figures->target_cpu_time;
    if (figures->has_target_load)
        figures->target_load = 100.0 * (double)((used - figures->target_cpu_ms) * NS_PER_MS) /
                               (double)(record->boottime - figures->target_cpu_time);
    figures->target_cpu_ms = data->n_processes ? used : UINT64_MAX;
    figures->target_cpu_time = record->boottime;
}

static void observe_memory(struct live_figures *figures, const struct sonde_record *record)
{
    AUTO_PB(Pb__MemoryData) data = NULL;
    AUTO(sonde_error) err = message_unpack(&pb__memory_data__descriptor, bytes_of_public(record->payload), &data);
    if (err)
        return;
    for (size_t i = 0; i < data->n_meminfo; i++) {
        if (data->meminfo[i]->key == PB__SYS_MEMINFO_TYPE__PMEM_MEM_TOTAL)
            figures->memory_total = data->meminfo[i]->value * KIB;
        if (data->meminfo[i]->key == PB__SYS_MEMINFO_TYPE__PMEM_MEM_AVAILABLE)
            figures->memory_available = data->meminfo[i]->value * KIB;
    }
    // Of several, such as the whole process tree, no single figure says much.
    figures->target_resident = data->n_processesinfo == 1 ? data->processesinfo[0]->vm_rss_kb * KIB : 0;
}

void status_line_observe(struct status_line *line, const struct sonde_record *record)
{
    if (line->enabled && strcmp(record->name, "cpu-plugin") == 0)
        observe_cpu(&line->figures, record);
    else if (line->enabled && strcmp(record->name, "memory-plugin") == 0)
        observe_memory(&line->figures, record);
}

static void compose(struct buf *text, const struct live_figures *figures, struct sonde_recording *recording)
{
    const struct sonde_progress *progress = sonde_recording_progress(recording);
    if (progress->link_is_down)
        buf_append_string(text, "  redialling");
    else if (progress->knows_delay && !progress->delay) // It is less than the error in reading the device's clock.
        buf_printf(text, "  delay <%s", units_duration(sonde_recording_clock(recording)->uncertainty_ns).text);
    else if (progress->knows_delay)
        buf_printf(text, "  delay %s", units_duration(progress->delay).text);
    buf_printf(text, "  lost %s", units_count(progress->lost).text);
    if (figures->has_load)
        buf_printf(text, "  | cpu %.0f%%", figures->load);
    if (figures->memory_available && figures->memory_total >= figures->memory_available)
        buf_printf(text, "  %smem %s", figures->has_load ? "" : "| ",
                   units_size(figures->memory_total - figures->memory_available).text);
    if (figures->has_target_load || figures->target_resident)
        buf_append_string(text, "  | target");
    if (figures->has_target_load)
        buf_printf(text, " %.0f%%", figures->target_load);
    if (figures->target_resident)
        buf_printf(text, " %s", units_size(figures->target_resident).text);
}

void status_line_show(struct status_line *line, struct sonde_recording *recording, uint64_t file_size)
{
    uint64_t elapsed = clock_boottime() - line->began;
    if (!line->enabled || line->mid_line || (!line->on_terminal && elapsed < line->next_logged))
        return;
    SCOPED(buf) text = { 0 };
    buf_printf(&text, "%6.1f s  %s", (double)elapsed / (double)NS_PER_S, units_size(file_size).text);
    compose(&text, &line->figures, recording);
    if (line->on_terminal) {
        // A line that wraps could not be erased.
        struct winsize window = { 0 };
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
        fprintf(stderr, "\r%.*s\x1b[K", window.ws_col ? window.ws_col - 1 : 79, buf_string(&text));
        line->drawn = true;
    } else {
        // Ever more rarely, so that a day's recording does not flood the log.
        line->next_logged = (elapsed + elapsed / 10) / NS_PER_S * NS_PER_S + NS_PER_S;
        fprintf(stderr, "%s\n", buf_string(&text));
    }
}

void status_line_erase(struct status_line *line)
{
    if (line->drawn)
        fputs("\r\x1b[K", stderr);
    line->drawn = false;
}
