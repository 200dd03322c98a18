// Sonde's own bookkeeping records: the session's header, its sources' status, its journal and its command's output.
#include <inttypes.h>

#include "client/analysis/module.h"
#include "client/analysis/records.h"
#include "common/units.h"
#include "proto/plugin_schemas.h"
#include "proto/sonde.pb-c.h"

struct session {
    struct trace *trace;
    struct table journal, output;
    uint32_t part;
    bool has_snapshot;
};

DEFINE_TABLE(journal_spec, "journal", { "id", COLUMN_ROW }, { "ts" }, { "kind", COLUMN_TEXT },
             { "source", COLUMN_TEXT }, { "text", COLUMN_TEXT }, { "exit_code" }, { "signal" });
DEFINE_TABLE(output_spec, "command_output", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "fd" },
             { "text", COLUMN_TEXT });

static void describe_device(struct trace *trace, const Pb__DeviceDescription *device)
{
    health_describe(trace, "device", "%s", device->hostname);
    health_describe(trace, "os", "%s", device->os);
    health_describe(trace, "kernel", "%s", device->kernel);
    health_describe(trace, "machine", "%s", device->machine);
    health_describe(trace, "cpu_model", "%s", device->cpu_model);
    if (device->cpu_count)
        health_describe(trace, "cpu_count", "%" PRIu32, device->cpu_count);
    if (device->memory_bytes)
        health_describe(trace, "memory", "%s", units_size(device->memory_bytes).text);
    health_describe(trace, "boot_id", "%s", device->boot_id);
    health_describe(trace, "server_version", "%s", device->server_version);
}

static void describe_target(struct trace *trace, const Pb__SessionTarget *target)
{
    SCOPED(buf) text = { 0 };
    for (size_t i = 0; target->launch && i < target->launch->n_argv; i++) {
        buf_append_byte(&text, ' ');
        buf_append(&text, target->launch->argv[i].data, target->launch->argv[i].len);
    }
    for (size_t i = 0; i < target->n_process_names; i++)
        buf_printf(&text, " %s", target->process_names[i]);
    for (size_t i = 0; i < target->n_pids; i++)
        buf_printf(&text, " pid %" PRId32, target->pids[i]);
    if (target->held_pid)
        buf_printf(&text, " pid %" PRId32, target->held_pid);
    if (text.size)
        health_describe(trace, "target", "%s", buf_string(&text) + 1);
}

static void note_cut_sources(struct trace *trace)
{
    SCOPED(buf) names = { 0 };
    VEC_EACH(source, &trace->health->sources) {
        if ((*source)->state == SOURCE_RUNNING) {
            (*source)->state = SOURCE_CUT;
            buf_printf(&names, "%s%s", names.size ? ", " : "", strings_get(&trace->strings, (*source)->name));
        }
    }
    if (names.size)
        health_warn(trace, "cut", "the trace is cut before the end of %s; what is missing there is not counted",
                    buf_string(&names));
}

// A part that follows another one must go on from its totals. The first part that we see only tells them.
static void take_earlier_totals(struct trace *trace, const Pb__SessionHeader *header, bool follows, int64_t ts)
{
    for (size_t i = 0; !follows && i < trace->health->sources.count; i++) {
        trace->health->sources.items[i]->total = 0;
        trace->health->sources.items[i]->watermark = NO_VALUE;
    }
    for (size_t i = 0; i < header->n_before; i++) {
        struct source *source = health_source(trace, bytes_of_string(header->before[i]->source));
        if (source && follows)
            health_reach_total(trace, source, header->before[i]->produced, ts);
        else if (source)
            source->total = header->before[i]->produced;
    }
}

static void start_sources(struct session *session, const Pb__SessionHeader *header, int64_t ts)
{
    struct trace *trace = session->trace;
    bool follows = session->part && header->part > session->part;
    note_cut_sources(trace);
    take_earlier_totals(trace, header, follows, ts);
    for (size_t i = 0; i < header->n_sources; i++) {
        struct source *source = health_source(trace, bytes_of_string(header->sources[i]));
        if (!source)
            return;
        source->state = SOURCE_RUNNING;
        source->counted = true;
        source->decoded = records_are_decoded(bytes_of_string(header->sources[i]));
        source->heard = follows ? source->heard : ts;
    }
    if (header->part > 1 && !follows)
        health_note(trace, "split", "the trace starts with part %" PRIu32 " of a split recording", header->part);
    else if (follows && header->part != session->part + 1)
        health_warn(trace, "split", "the parts between %" PRIu32 " and %" PRIu32 " are missing", session->part,
                    header->part);
    session->part = header->part;
}

static void describe_snapshot(struct session *session, const Pb__SnapshotInfo *snapshot)
{
    struct trace *trace = session->trace;
    health_describe(trace, "snapshot", "%" PRIu32, snapshot->number);
    health_describe(trace, "trigger", "%s", snapshot->reason);
    for (size_t i = 0; i < snapshot->n_shortened; i++) {
        const Pb__SnapshotInfo__Reach *reach = snapshot->shortened[i];
        health_note(trace, "snapshot", "%s reaches back only %s before the trigger; a larger --ring keeps more",
                    reach->source,
                    units_duration(snapshot->trigger_time - MIN(reach->since, snapshot->trigger_time)).text);
    }
    if (snapshot->ended_early)
        health_note(trace, "snapshot", "it ends before --after had passed; a larger --ring keeps more");
    if (session->has_snapshot)
        health_warn(trace, "snapshot",
                    "several snapshots are read as one trace, which has what they share twice and "
                    "nothing between them; give one at a time");
    session->has_snapshot = true;
}

static bool decode_header(struct session *session, const struct delivery *delivery)
{
    struct trace *trace = session->trace;
    AUTO_PB(Pb__SessionHeader) header = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__session_header__descriptor, &header))
        return false;
    trace->health->has_session = true;
    if (header->format_version > TRACE_FORMAT_VERSION)
        health_warn(trace, "version", "the trace has format %" PRIu32 ", and this sonde knows %d; upgrade it",
                    header->format_version, TRACE_FORMAT_VERSION);
    int64_t ts = delivery->ts;
    const Pb__ClockSnapshot *clocks = header->clocks;
    if (clocks) {
        trace_set_clocks(trace, &(struct clock_snapshot){ clocks->boottime, clocks->realtime, clocks->realtime_coarse,
                                                          clocks->monotonic, clocks->monotonic_coarse,
                                                          clocks->monotonic_raw });
        if (header->part <= 1 && clocks->boottime)
            ts = trace_time(trace, CLOCK_BOOTTIME, clocks->boottime);
    }
    if (header->device)
        describe_device(trace, header->device);
    health_describe(trace, "session", "%s", header->name);
    health_describe(trace, "owner", "%s", header->owner);
    if (header->target)
        describe_target(trace, header->target);
    if (header->snapshot)
        describe_snapshot(session, header->snapshot);
    start_sources(session, header, ts);
    return true;
}

static bool decode_status(struct session *session, const struct delivery *delivery)
{
    struct trace *trace = session->trace;
    AUTO_PB(Pb__SourceStatus) status = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__source_status__descriptor, &status))
        return false;
    struct source *source = health_source(trace, bytes_of_string(status->source));
    if (!source)
        return true;
    int64_t watermark = status->watermark ? trace_time(trace, CLOCK_BOOTTIME, status->watermark) : NO_VALUE;
    if (status->produced > source->total)
        health_reach_total(trace, source, status->produced,
                           delivery->ts != NO_VALUE ? delivery->ts : MAX(watermark, trace->end));
    source->counted = true;
    source->lost_at_source = MIN(status->lost_at_source, source->lost);
    source->watermark = MAX(source->watermark, watermark);
    if (status->ended || status->continued)
        source->state = status->ended ? SOURCE_ENDED : SOURCE_CONTINUED;
    return true;
}

static void act_on_entry(struct trace *trace, const Pb__JournalEntry *entry)
{
    const char *glue = *entry->source ? ": " : "";
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__NOTE) {
        health_note(trace, "note", "%s%s%s", plugin_label(entry->source).text, glue, entry->text);
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED) {
        health_warn(trace, "failed", "%s%s%s", entry->source, glue, entry->text);
        struct source *source = health_source(trace, bytes_of_string(entry->source));
        if (source)
            source->failed = true;
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED) {
        health_describe(trace, "command", entry->signal ? "killed by signal %" PRId32 : "exited with status %" PRId32,
                        entry->signal ? entry->signal : entry->exit_code);
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED) {
        health_describe(trace, "stopped", "%s", entry->text);
        if (entry->failed)
            health_warn(trace, "stopped", "the recording stopped early: %s", entry->text);
    }
}

static bool decode_entry(struct session *session, const struct delivery *delivery)
{
    static const char *const kinds[] = { "note", "source_failed", "trigger", "command_exited", "stopped" };
    struct trace *trace = session->trace;
    AUTO_PB(Pb__JournalEntry) entry = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__journal_entry__descriptor, &entry))
        return false;
    bool exited = entry->kind == PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED;
    TABLE_ADD(&session->journal, delivery->ts,
              trace_intern_string(trace, (size_t)entry->kind < COUNT_OF(kinds) ? kinds[entry->kind] : "unknown"),
              trace_intern_string(trace, entry->source), trace_intern_string(trace, entry->text),
              exited && !entry->signal ? entry->exit_code : NO_VALUE, nonzero_cell(entry->signal));
    act_on_entry(trace, entry);
    return true;
}

static bool decode_output(struct session *session, const struct delivery *delivery)
{
    AUTO_PB(Pb__CommandOutput) output = NULL;
    if (!payload_unpack(session->trace, delivery->record.payload, &pb__command_output__descriptor, &output))
        return false;
    TABLE_ADD(&session->output, delivery->ts, output->fd, trace_intern(session->trace, bytes_of_binary(output->data)));
    return true;
}

static bool session_decode(void *state, struct delivery *delivery)
{
    struct bytes name = delivery->record.name;
    if (bytes_equal_string(name, RECORD_STATUS))
        return decode_status(state, delivery);
    if (bytes_equal_string(name, RECORD_JOURNAL))
        return decode_entry(state, delivery);
    return bytes_equal_string(name, RECORD_OUTPUT) ? decode_output(state, delivery) : decode_header(state, delivery);
}

static void session_finish(void *state)
{
    struct session *session = state;
    note_cut_sources(session->trace);
    VEC_EACH(source, &session->trace->health->sources)
        if ((*source)->state == SOURCE_CONTINUED)
            health_note(session->trace, "split", "the recording goes on in part %" PRIu32, session->part + 1);
}

static void session_init(void *state, struct trace *trace)
{
    struct session *session = state;
    session->trace = trace;
    trace_add_table(trace, &session->journal, &journal_spec);
    trace_add_table(trace, &session->output, &output_spec);
}

const struct module session_module = {
    .state_size = sizeof(struct session),
    .init = session_init,
    .plugins = { RECORD_SESSION, RECORD_STATUS, RECORD_JOURNAL, RECORD_OUTPUT },
    .decode = session_decode,
    .finish = session_finish,
};
