#include "server/store/history.h"

#include "common/clock.h"
#include "common/log.h"
#include "proto/message.h"

// A disk that hangs must not make us grow without end.
enum {
    MAX_BACKLOG = 4096
};

struct note {
    struct job job;
    struct store *store;
    Pb__HistoryEntry *entry;
};

static Pb__HistoryEntry entry_of(const char *client, const char *action, const char *subject, const char *detail)
{
    Pb__HistoryEntry entry = PB__HISTORY_ENTRY__INIT;
    entry.time = clock_read(CLOCK_REALTIME);
    entry.client = (char *)client;
    entry.action = (char *)action;
    entry.subject = (char *)subject;
    entry.detail = (char *)detail;
    return entry;
}

static void log_instead(const Pb__HistoryEntry *entry)
{
    log_info("%s: %s %s%s%s", entry->client, entry->action, entry->subject, *entry->detail ? ": " : "", entry->detail);
}

static void store_entry(struct store *store, const Pb__HistoryEntry *entry)
{
    AUTO(sonde_error) err = store_log(store, entry);
    if (err)
        log_instead(entry);
}

void history_write(struct store *store, const char *client, const char *action, const char *subject, const char *detail)
{
    Pb__HistoryEntry entry = entry_of(client, action, subject, detail);
    store_entry(store, &entry);
}

static void store_note(struct job *job)
{
    const struct note *note = CONTAINER_OF(job, struct note, job);
    store_entry(note->store, note->entry);
}

static void free_note(struct job *job)
{
    struct note *note = CONTAINER_OF(job, struct note, job);
    message_destroy(note->entry);
    free(note);
}

void history_add(struct worker *worker, struct store *store, const char *client, const char *action,
                 const char *subject, const char *detail)
{
    if (!worker)
        return;
    Pb__HistoryEntry entry = entry_of(client, action, subject, detail);
    AUTO_FREE struct note *note = worker_backlog(worker) < MAX_BACKLOG ? calloc(1, sizeof *note) : NULL;
    AUTO(sonde_error) err = note ? message_copy(&entry.base, &note->entry) : sonde_error_no_memory();
    if (err) {
        log_instead(&entry);
        return;
    }
    note->job = (struct job){ .run = store_note, .done = free_note };
    note->store = store;
    worker_submit(worker, &TAKE(note)->job);
}
