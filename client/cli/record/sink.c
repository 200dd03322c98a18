#include "client/cli/record/sink.h"

#include "client/cli/record/loss.h"
#include "common/log.h"
#include "common/units.h"
#include "proto/message.h"

struct sonde_error *sink_init(struct sink *sink, const char *path, const Pb__ProfilerSessionConfig *config)
{
    sink->path = path;
    return config->flight_recorder ? snapshot_files_init(&sink->snapshots, path, config->name)
                                   : sonde_writer_create(path, &sink->trace);
}

void sink_deinit(struct sink *sink)
{
    sonde_writer_destroy(TAKE(sink->trace));
    snapshot_files_deinit(&sink->snapshots);
}

struct sonde_error *sink_add(struct sink *sink, const struct sonde_record *record)
{
    if (sink->trace)
        return sonde_writer_add(sink->trace, record);
    bool is_piece = strcmp(record->name, SONDE_RECORD_SNAPSHOT) == 0;
    return is_piece ? snapshot_files_add(&sink->snapshots, bytes_of_public(record->payload)) : NULL;
}

struct sonde_error *sink_commit(struct sink *sink)
{
    struct sonde_error *err = sink->trace ? sonde_writer_commit(sink->trace) : NULL;
    return err && err->code == SONDE_RESOURCE_EXHAUSTED ? sonde_error_hint(err, "free some space, or choose another -o")
                                                        : err;
}

struct sonde_error *sink_finish(struct sink *sink)
{
    return sink->trace ? sonde_writer_finish(sink->trace) : NULL;
}

uint64_t sink_size(const struct sink *sink)
{
    return sink->trace ? sonde_writer_size(sink->trace) : 0;
}

void sink_announce(const struct sink *sink, struct sonde_recording *recording, const char *device, bool ends_by_itself)
{
    const char *end = ends_by_itself ? "" : "; Ctrl-C stops";
    if (sink->trace)
        log_info("recording %s into %s%s", device, sink->path, end);
    else
        log_info("armed on %s as session %u%s", device, sonde_recording_progress(recording)->session_id, end);
}

void sink_sum_up(const struct sink *sink, struct sonde_recording *recording, bool failed)
{
    if (!sink->trace && !failed && !sink->snapshots.count)
        log_info("no trigger has fired, so there is no snapshot");
    if (!sink_size(sink))
        return;
    const struct sonde_progress *progress = sonde_recording_progress(recording);
    loss_warn(recording);
    SCOPED(buf) redials = { 0 };
    if (progress->redials)
        buf_printf(&redials, "; the link broke %u time%s", progress->redials, progress->redials == 1 ? "" : "s");
    if (failed)
        log_info("kept what had arrived in %s (%s)", sink->path, units_size(sink_size(sink)).text);
    else
        log_info("wrote %s: %s, %s, %s events, %s lost%s", sink->path,
                 units_duration(sonde_writer_duration(sink->trace)).text, units_size(sink_size(sink)).text,
                 units_count(progress->delivered).text, units_count(progress->lost).text, buf_string(&redials));
}
