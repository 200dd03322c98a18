#include "client/cli/farm/take.h"

#include "client/cli/record/loss.h"
#include "client/cli/record/plan.h"
#include "common/file.h"
#include "common/log.h"
#include "common/units.h"
#include "proto/plugin_schemas.h"

// So that a trace which is cut short has a recent estimate.
#define CLOCK_STORE_PERIOD (10 * NS_PER_S)

enum {
    MOST_NOTES = 100
};

static const char *name_of(const struct take *take)
{
    return take->member->entry->name;
}

static void enter(struct take *take, enum take_state state)
{
    take->state = state;
    event_active(take->site->changed, EV_TIMEOUT, 0);
}

static const char *file_of(struct take *take, struct buf *path)
{
    return buf_string(path) + strlen(take->site->manifest->folder) + 1;
}

static void name_file(const struct take *take, struct buf *path, const char *ending)
{
    buf_printf(path, "%s/%s", take->site->manifest->folder, name_of(take));
    if (take->site->manifest->shape.repeats > 1)
        buf_printf(path, ".%u", take->repeat);
    buf_append_string(path, ending);
}

static void show_note(struct take *take, const Pb__JournalEntry *entry)
{
    json_t *notes = take->site->notes;
    if (json_object_get(notes, entry->text) || json_object_size(notes) == MOST_NOTES)
        return;
    json_object_set_new_nocheck(notes, entry->text, json_true());
    log_info("note: %s: %s: %s", name_of(take), plugin_label(entry->source).text, entry->text);
}

static struct sonde_error *read_journal(void *argument, const struct sonde_record *record)
{
    struct take *take = argument;
    if (strcmp(record->name, SONDE_RECORD_JOURNAL) != 0)
        return NULL;
    AUTO_PB(Pb__JournalEntry) entry = NULL;
    TRY(message_unpack(&pb__journal_entry__descriptor, bytes_of_public(record->payload), &entry));
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__NOTE)
        show_note(take, entry);
    if (take->trouble)
        return NULL;
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED) {
        take->trouble = sonde_error_create(SONDE_DATA_LOSS, "%s failed: %s", entry->source, entry->text);
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED && entry->failed) {
        take->trouble = sonde_error_create(SONDE_DATA_LOSS, "the session ended early: %s", entry->text);
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED && entry->failed) {
        take->trouble = sonde_error_create(SONDE_ABORTED, "%s", entry->text);
        take->command_failed = true;
    }
    return NULL;
}

static struct sonde_error *keep_output(struct take *take, struct bytes payload)
{
    AUTO_PB(Pb__CommandOutput) output = NULL;
    TRY(message_unpack(&pb__command_output__descriptor, payload, &output));
    const char *path = buf_string(&take->output_path);
    if (take->output_fd < 0) {
        take->output_fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | (take->is_adopted ? O_APPEND : O_TRUNC), 0600);
        if (take->output_fd < 0)
            return sonde_error_errno("create %s", path);
        manifest_set_text(take->site->manifest, take->trace, "output", file_of(take, &take->output_path));
    }
    return file_write_all(take->output_fd, output->data.data, output->data.len) ? NULL
                                                                                : sonde_error_errno("write %s", path);
}

static struct sonde_error *on_record(void *argument, const struct sonde_record *record)
{
    struct take *take = argument;
    TRY(read_journal(take, record));
    if (!take->writer)
        return NULL;
    if (strcmp(record->name, SONDE_RECORD_OUTPUT) == 0)
        TRY(keep_output(take, bytes_of_public(record->payload)));
    take->has_records = true;
    return sonde_writer_add(take->writer, record);
}

static struct sonde_error *store_clock(struct take *take)
{
    const struct sonde_clock_estimate *clock = sonde_recording_clock(take->recording);
    take->clock_stored_at = clock_boottime();
    return clock ? sonde_writer_add_clock(take->writer, clock) : NULL;
}

static struct sonde_error *on_commit(void *argument)
{
    struct take *take = argument;
    if (!take->has_records)
        return NULL;
    bool is_first = !take->clock_stored_at;
    if (is_first || clock_boottime() - take->clock_stored_at > CLOCK_STORE_PERIOD)
        TRY(store_clock(take));
    TRY(sonde_writer_commit(take->writer));
    if (is_first)
        manifest_set_text(take->site->manifest, take->trace, "file", file_of(take, &take->path));
    return NULL;
}

static void on_prepared(void *argument)
{
    struct take *take = argument;
    manifest_set_session(take->site->manifest, take->trace, sonde_recording_progress(take->recording));
    manifest_set_clock(take->site->manifest, take->trace, sonde_recording_clock(take->recording));
    enter(take, TAKE_READY);
}

void take_start(struct take *take)
{
    take->state = TAKE_RUNNING;
    sonde_recording_start(take->recording);
}

static struct sonde_error *on_started(void *argument, struct sonde_bytes response)
{
    ((struct take *)argument)->has_started = true;
    return NULL;
}

static void on_link_changed(void *argument, const struct sonde_error *reason)
{
    struct take *take = argument;
    if (reason && take->state != TAKE_PREPARING && sonde_recording_progress(take->recording)->redials < 3)
        log_warning("%s: lost the link (%s); redialling", name_of(take), reason->message);
}

// The end.

// A link can break, and a host be killed, when nothing is left but to say goodbye.
static bool has_everything(const struct sonde_recording *recording)
{
    bool has_journal = false;
    const struct sonde_source *source;
    for (size_t i = 0; (source = sonde_recording_source(recording, i)); i++) {
        if (!source->ended && strcmp(source->name, SONDE_RECORD_OUTPUT) != 0)
            return false;
        has_journal |= strcmp(source->name, SONDE_RECORD_JOURNAL) == 0;
    }
    return has_journal;
}

static struct sonde_error *finish_trace(struct take *take)
{
    if (!take->writer || !sonde_writer_size(take->writer))
        return NULL;
    struct manifest *manifest = take->site->manifest;
    const struct sonde_progress *progress = sonde_recording_progress(take->recording);
    manifest_set_text(manifest, take->trace, "file", file_of(take, &take->path));
    manifest_set_clock(manifest, take->trace, sonde_recording_clock(take->recording));
    manifest_set(manifest, take->trace, "events", json_integer((json_int_t)progress->delivered));
    manifest_set(manifest, take->trace, "lost_events", json_integer((json_int_t)progress->lost));
    if (progress->lost) {
        log_warning("%s has lost events:", name_of(take));
        loss_warn(take->recording);
    }
    AUTO(sonde_error) err = store_clock(take);
    if (!err)
        err = sonde_writer_commit(take->writer);
    TRY(sonde_writer_finish(take->writer));
    return TAKE(err);
}

static void release(struct take *take)
{
    sonde_recording_destroy(TAKE(take->recording));
    sonde_writer_destroy(TAKE(take->writer));
    close_fd(&take->output_fd);
}

static void conclude(struct take *take, const char *outcome, const struct sonde_error *err)
{
    struct manifest *manifest = take->site->manifest;
    manifest_set_text(manifest, take->trace, "outcome", outcome);
    manifest_set_text(manifest, take->trace, "error", err ? err->message : NULL);
    // Behind a dead link the session lives on, until its keep-alive runs out.
    if (!take->is_silent || !(take->has_started || take->is_adopted))
        manifest_set_text(manifest, take->trace, "session", NULL);
    if (err)
        log_error("%s: %s: %s", name_of(take), outcome, err->message);
    release(take);
    enter(take, TAKE_OVER);
}

static struct sonde_error *open_session(struct take *take);

// A device that has restarted since the last repeat is as good as any. One that hangs up in the handshake may just have
// found us too slow.
static bool deserves_retry(const struct take *take, const struct sonde_error *err)
{
    if (take->state != TAKE_PREPARING || take->is_adopted || take->is_final_try)
        return false;
    return err->code == SONDE_ABORTED ||
           (err->code == SONDE_UNAVAILABLE && sonde_client_info(take->member->client)->step == SONDE_STEP_CERTIFICATE);
}

void take_give_up(struct take *take, struct sonde_error *reason)
{
    take->is_final_try = true;
    sonde_recording_abort(take->recording, reason);
}

static void on_ended(void *argument, struct sonde_error *cause)
{
    struct take *take = argument;
    AUTO(sonde_error) err = cause;
    if (err && deserves_retry(take, err)) {
        take->is_final_try = true;
        release(take);
        sonde_error_destroy(err);
        if (!(err = open_session(take)))
            return;
    }
    if (take->recording && has_everything(take->recording))
        sonde_error_destroy(TAKE(err));
    AUTO(sonde_error) unwritten = finish_trace(take);
    take->is_silent = err && err->code == SONDE_UNAVAILABLE;
    take->is_whole = !err && !unwritten;
    if (err && !take->has_started && !take->is_adopted)
        conclude(take, failure_word(err), err);
    else if (!take->is_whole)
        conclude(take, "lost", err ? err : unwritten);
    else
        conclude(take, take->command_failed ? "command_failed" : take->trouble ? "lost" : "ok", take->trouble);
}

// The beginning.

static struct sonde_error *open_session(struct take *take)
{
    static const struct sonde_recording_callbacks callbacks = {
        .size = sizeof callbacks,
        .prepared = on_prepared,
        .started = on_started,
        .record = on_record,
        .replayed = read_journal,
        .commit = on_commit,
        .link_changed = on_link_changed,
        .ended = on_ended,
    };
    uint64_t server;
    uint32_t id;
    take->is_adopted = trace_session(take->trace, &server, &id);
    if (take->member->unusable)
        return sonde_error_copy(take->member->unusable);
    if (take->path.failed || take->output_path.failed)
        return sonde_error_no_memory();
    TRY(plan_start_recording(take->member->client, take->site->manifest->request, &callbacks, take, &take->recording));
    if (!take->is_adopted)
        return take->repeat ? sonde_writer_create(buf_string(&take->path), &take->writer) : NULL;
    sonde_recording_adopt(take->recording, server, id);
    return sonde_writer_reopen(buf_string(&take->path), take->recording, &take->writer);
}

void take_begin(struct take *take)
{
    struct manifest *manifest = take->site->manifest;
    take->output_fd = -1;
    take->trace = take->repeat ? manifest_find_trace(manifest, name_of(take), take->repeat) : NULL;
    if (!trace_is_open(take->trace))
        return;
    if (take->repeat && !take->trace)
        take->trace = manifest_add_trace(manifest, take->member, take->repeat);
    name_file(take, &take->path, ".htrace");
    name_file(take, &take->output_path, ".log");
    enter(take, TAKE_PREPARING);
    struct sonde_error *err = open_session(take);
    // What is wrong on this side may be mended, so an adopted session stays in the manifest.
    take->is_silent = err && take->is_adopted;
    if (err)
        conclude(take, take->is_adopted ? "lost" : failure_word(err), err);
    sonde_error_destroy(err);
}

void take_deinit(struct take *take)
{
    if (take->state != TAKE_OVER)
        release(take);
    sonde_error_destroy(TAKE(take->trouble));
    buf_deinit(&take->path);
    buf_deinit(&take->output_path);
}
