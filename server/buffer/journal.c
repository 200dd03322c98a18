#include "server/buffer/journal.h"

#include <stdio.h>

#include "common/text.h"
#include "proto/pb.h"
#include "server/buffer/feed.h"

void journal_add(struct outbox *journal, Pb__JournalEntry__Kind kind, const char *source, const char *text,
                 const Pb__JournalEntry *details)
{
    char clean[2 * KIB];
    snprintf(clean, sizeof clean, "%s", text);
    text_repair_utf8(clean, strlen(clean));
    Pb__JournalEntry entry = PB__JOURNAL_ENTRY__INIT;
    if (details) {
        entry.exit_code = details->exit_code;
        entry.signal = details->signal;
        entry.failed = details->failed;
    }
    entry.kind = kind;
    entry.source = (char *)source;
    entry.text = clean;
    SCOPED(buf) payload = { 0 };
    message_pack(&entry.base, &payload);
    if (payload.failed)
        outbox_count_loss(journal, 1);
    else
        outbox_emit(journal, buf_bytes(&payload), 1, false);
}

void journal_each_note(struct outbox *journal, void (*visit)(void *context, const Pb__JournalEntry *note),
                       void *context)
{
    enum {
        ENTRY_FIELD = 1,
        STATUS_FIELD = 2
    };
    SCOPED(feed) feed = { STATUS_FIELD, .keep = true };
    SCOPED(buf) records = { 0 };
    if (vec_push(&feed.lanes, (struct feed_lane){ journal, ENTRY_FIELD }))
        feed_read(&feed, JOURNAL_CAPACITY, &records);
    struct pb_reader reader = pb_read(buf_bytes(&records));
    struct record record;
    for (struct pb_field field; pb_next(&reader, &field) && record_decode(field.bytes, &record) && record.sequence;) {
        AUTO_PB(Pb__JournalEntry) entry = NULL;
        AUTO(sonde_error) err = message_unpack(&pb__journal_entry__descriptor, record.payload, &entry);
        if (!err && entry->kind == PB__JOURNAL_ENTRY__KIND__NOTE)
            visit(context, entry);
    }
}
