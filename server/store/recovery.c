#include "server/store/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "common/log.h"
#include "common/shortage.h"
#include "proto/message.h"
#include "server/store/folder.h"
#include "server/store/repair.h"

static struct sonde_error *examine(const struct recovery *recovery, const char *name, const struct folder_file *file,
                                   bool only_if_unfinished, struct trace_facts *facts)
{
    AUTO_FD fd = -1;
    TRY(folder_open_file(recovery->recordings_fd, name, file->name.text, O_RDWR, &fd));
    return only_if_unfinished && trace_is_finished(fd) ? NULL : trace_examine_and_repair(fd, file->name.text, facts);
}

// `known` is what the catalog has on it, or NULL. The last file tells the rest.
static struct sonde_error *enter(const struct recovery *recovery, const char *name, const Pb__RecordingInfo *known,
                                 const struct folder_files *files)
{
    for (size_t i = 0; i + 1 < files->count; i++) {
        SCOPED(trace_facts) facts = { 0 };
        log_and_drop(examine(recovery, name, &files->items[i], true, &facts));
    }
    SCOPED(trace_facts) facts = { 0 };
    AUTO(sonde_error) unreadable = examine(recovery, name, &files->items[files->count - 1], false, &facts);
    if (error_is_shortage(unreadable))
        return TAKE(unreadable);

    Pb__RecordingInfo info = known ? *known : (Pb__RecordingInfo)PB__RECORDING_INFO__INIT;
    info.name = (char *)name;
    const Pb__SessionHeader *header = facts.header;
    if (header && header->clocks) {
        uint64_t began = header->recording_began ? header->recording_began : header->clocks->boottime;
        info.owner = header->owner;
        info.started = header->clocks->realtime - (header->clocks->boottime - began);
        info.duration = facts.end > began ? facts.end - began : 0;
        info.sources = header->sources;
        info.n_sources = header->n_sources;
        info.labels = header->labels;
        info.n_labels = header->n_labels;
    }
    char reason[256];
    if (facts.stopped && !facts.dropped_bytes && !unreadable) {
        info.state =
            facts.stopped->failed ? PB__RECORDING_INFO__STATE__ENDED_EARLY : PB__RECORDING_INFO__STATE__FINISHED;
        info.reason = facts.stopped->text;
    } else {
        snprintf(reason, sizeof reason, "the server or the device went down; %s",
                 unreadable                   ? unreadable->message
                 : header && header->snapshot ? "its snapshots are whole"
                                              : "repaired up to the last whole record");
        info.state = PB__RECORDING_INFO__STATE__INTERRUPTED;
        info.reason = reason;
        log_warning("the recording %s was interrupted: %s", name, reason);
    }
    return catalog_put(recovery->catalog, &info);
}

// The catalog cannot vouch for a file: a power cut may have undone its last commits, back to an older recording of
// that name.
static bool is_unfinished(const struct recovery *recovery, const char *name, const struct folder_file *file)
{
    AUTO_FD fd = -1;
    AUTO(sonde_error) err = folder_open_file(recovery->recordings_fd, name, file->name.text, O_RDONLY, &fd);
    return !err && !trace_is_finished(fd);
}

// Only a flight recorder runs without a file. Its owner must learn that it has stopped watching.
static struct sonde_error *settle_empty(const struct recovery *recovery, const char *name,
                                        const Pb__RecordingInfo *known)
{
    if (!known || known->state != PB__RECORDING_INFO__STATE__RECORDING) {
        // There is nothing to fetch. Only an empty folder goes.
        unlinkat(recovery->recordings_fd, name, AT_REMOVEDIR);
        return catalog_remove(recovery->catalog, name);
    }
    Pb__RecordingInfo info = *known;
    info.state = PB__RECORDING_INFO__STATE__INTERRUPTED;
    info.reason = "the server or the device went down; nothing had been saved";
    log_warning("the recording %s was interrupted: %s", name, info.reason);
    return catalog_put(recovery->catalog, &info);
}

static struct sonde_error *visit_folder(void *context, const char *name)
{
    struct recovery *recovery = context;
    SCOPED(folder_files) files = { 0 };
    AUTO(sonde_error) not_ours = recording_name_check(name);
    if (not_ours || recovery->is_active(recovery->context, name) ||
        (not_ours = folder_list(recovery->recordings_fd, name, &files)))
        return error_is_shortage(not_ours) ? TAKE(not_ours) : NULL;
    folder_remove_leftovers(recovery->recordings_fd, name);
    AUTO_PB(Pb__ListRecordingsResponse) rows = NULL;
    TRY(catalog_list(recovery->catalog, name, NULL, &rows));
    const Pb__RecordingInfo *known = rows->n_recordings ? rows->recordings[0] : NULL;
    if (!files.count)
        return settle_empty(recovery, name, known);
    if (!known || known->state == PB__RECORDING_INFO__STATE__RECORDING ||
        is_unfinished(recovery, name, &files.items[files.count - 1])) {
        TRY(enter(recovery, name, known, &files));
        TRY(folder_list(recovery->recordings_fd, name, &files));
    }
    recovery->used += folder_files_size(&files);
    return NULL;
}

struct sonde_error *recovery_run(struct recovery *recovery)
{
    TRY(folder_each(recovery->recordings_fd, visit_folder, recovery));
    AUTO_PB(Pb__ListRecordingsResponse) rows = NULL;
    TRY(catalog_list(recovery->catalog, NULL, NULL, &rows));
    for (size_t i = 0; i < rows->n_recordings; i++) {
        const char *name = rows->recordings[i]->name;
        AUTO(sonde_error) invalid = recording_name_check(name);
        AUTO_FD folder = invalid ? -1 : folder_open(recovery->recordings_fd, name);
        if (folder < 0 && (invalid || errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
            TRY(catalog_remove(recovery->catalog, name));
    }
    return NULL;
}
