#include "plugins/ftrace/tuning.h"

#include <stdio.h>
#include <sys/sysinfo.h>

#include "plugins/support/bridge.h"
#include "plugins/support/tracefs.h"

enum {
    LEAST_BUFFER_KB = 1024,
    USUAL_BUFFER_KB = 8192, // Half a second of a CPU that does nothing but switch.
    MOST_BUFFER_KB = 65536,
    USUAL_PERIOD_MS = 250,
    USUAL_THRESHOLD_KB = 128,
    MOST_THRESHOLD_KB = 1024,
};

// An instance starts with a copy of the top level's options. A kernel may lack some of these.
static const struct {
    const char *path, *value;
} controls[] = {
    { "buffer_percent", "25" }, // poll() wakes us at this fill level.
    { "options/markers", "1" },
    { "options/overwrite", "1" },  // Otherwise a full buffer makes programs' marker
                                   // writes fail.
    { "options/record-cmd", "0" }, // We keep the names ourselves, and spare every switch this work.
    { "options/record-tgid", "0" },
    { "options/stacktrace", "0" },
    { "options/userstacktrace", "0" },
};

// The size for each CPU at which all buffers together take one part in `parts` of the machine's memory.
static uint32_t share_of_memory_kb(unsigned parts)
{
    struct sysinfo info = { 0 };
    sysinfo(&info);
    uint64_t share = (uint64_t)info.totalram * info.mem_unit / KIB / parts / (unsigned)MAX(get_nprocs(), 1);
    return (uint32_t)MAX(MIN(share, MOST_BUFFER_KB), LEAST_BUFFER_KB);
}

static void settle(const struct sonde_host *host, const char *name, uint32_t *value, uint32_t usual, uint32_t least,
                   uint32_t most)
{
    uint32_t asked = *value;
    *value = MAX(MIN(asked ? asked : usual, most), least);
    if (asked && asked != *value)
        host->note(host, "%s is %u, not %u: here it can be from %u to %u", name, *value, asked, least, most);
}

struct sonde_error *tuning_resolve(Pb__TracePluginConfig *config, const struct sonde_host *host)
{
    static const char *const clocks[] = { "", "boot", "mono", "global", "local" };
    size_t clock = 0;
    while (clock < COUNT_OF(clocks) && strcmp(clocks[clock], config->clock) != 0)
        clock++;
    if (clock == COUNT_OF(clocks))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no clock '%.40s'; use boot, mono, global or local",
                                  config->clock);
    settle(host, "buffer_size_kb", &config->buffer_size_kb, MIN(USUAL_BUFFER_KB, share_of_memory_kb(64)),
           LEAST_BUFFER_KB, share_of_memory_kb(4));
    settle(host, "trace_period_ms", &config->trace_period_ms, USUAL_PERIOD_MS, 10, 60000);
    settle(host, "flush_interval_ms", &config->flush_interval_ms, config->trace_period_ms, 10, 60000);
    // Several batches must fit the session's ring.
    settle(host, "flush_threshold_kb", &config->flush_threshold_kb, USUAL_THRESHOLD_KB, 1,
           (uint32_t)MAX(MIN(host->room(host) / 2 / KIB, MOST_THRESHOLD_KB), 1));

    plugin_note_ignored(host, config->n_hitrace_apps, "the list in hitrace_apps",
                        "every program's markers are recorded");
    plugin_note_ignored(host, *config->raw_data_prefix, "raw_data_prefix",
                        "a client cannot choose a path on the device");
    plugin_note_ignored(host, config->parse_mode, "parse_mode", "events are always decoded as they come");
    plugin_note_ignored(host, config->trace_duration_ms, "trace_duration_ms", "the session's duration counts");
    plugin_note_ignored(host, config->hitrace_time, "hitrace_time", "the session's duration counts");
    plugin_note_ignored(host, config->discard_cache_data, "discard_cache_data",
                        "the kernel's buffers are read to the end");
    plugin_note_ignored(host, config->debug_on, "debug_on", "the trace's journal has all notes");
    return NULL;
}

// "mono" is derived from "boot", so that a suspend does not fold the timeline. Before Linux 4.10 it is the reverse.
static struct sonde_error *set_clock(const char *clock, int instance_fd)
{
    if (strcmp(clock, "global") == 0 || strcmp(clock, "local") == 0)
        return tracefs_write(instance_fd, "trace_clock", clock);
    AUTO(sonde_error) err = tracefs_write(instance_fd, "trace_clock", "boot");
    return err ? tracefs_write(instance_fd, "trace_clock", "mono") : NULL;
}

struct sonde_error *tuning_apply(const Pb__TracePluginConfig *config, int instance_fd)
{
    TRY(set_clock(config->clock, instance_fd));
    for (size_t i = 0; i < COUNT_OF(controls); i++)
        if (tracefs_has(instance_fd, controls[i].path))
            TRY(tracefs_write(instance_fd, controls[i].path, controls[i].value));
    char size[16];
    snprintf(size, sizeof size, "%u", config->buffer_size_kb);
    return sonde_error_hint(tracefs_write(instance_fd, "buffer_size_kb", size), "try a smaller buffer_size_kb");
}
