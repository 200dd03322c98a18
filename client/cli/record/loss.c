#include "client/cli/record/loss.h"

#include <string.h>

#include "common/log.h"
#include "common/units.h"
#include "proto/plugin_schemas.h"

static const struct {
    const char *source, *text;
} remedies[] = {
    { "ftrace-plugin", "in the kernel's buffer; raise --kernel-buffer, or record fewer events" },
    { "hiperf-plugin", "in the kernel; lower -f or raise -m in record_args" },
    { "perf-plugin", "in the kernel; lower --cpu-hz, or copy less of each stack with --call-graph fp or dwarf,8K" },
};

static const char *remedy_at_source(const char *source)
{
    for (size_t i = 0; i < COUNT_OF(remedies); i++)
        if (strcmp(remedies[i].source, source) == 0)
            return remedies[i].text;
    return "at the source, which could not keep up; record less";
}

static void warn(const struct sonde_source *source, uint64_t lost, const char *remedy)
{
    if (lost)
        log_warning("%s lost %s of %s events %s", plugin_label(source->name).text, units_count(lost).text,
                    units_count(source->produced).text, remedy);
}

void loss_warn(const struct sonde_recording *recording)
{
    const struct sonde_source *source;
    for (size_t i = 0; (source = sonde_recording_source(recording, i)); i++) {
        uint64_t lost = source->produced - source->delivered, at_source = MIN(source->lost_at_source, lost);
        if (lost && strcmp(source->name, SONDE_RECORD_OUTPUT) == 0) {
            log_warning("%s of the command's output came faster than the link, and were lost", units_size(lost).text);
            continue;
        }
        warn(source, at_source, remedy_at_source(source->name));
        warn(source, lost - at_source, "waiting for the link; a larger --buffer bridges a slow or broken one");
    }
}
