#include "server/buffer/journal.h"

#include <stdio.h>

#include "common/text.h"
#include "proto/message.h"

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
