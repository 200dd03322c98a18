// A session's journal is an outbox of JournalEntry records, so notes are numbered, counted and resumed like data.
#pragma once

#include "proto/sonde.pb-c.h"
#include "server/buffer/outbox.h"

#define JOURNAL_CAPACITY (256 * KIB)

// `text` is cut to a few lines' worth and made valid UTF-8. `details` may be NULL; it gives the other fields.
void journal_add(struct outbox *journal, Pb__JournalEntry__Kind kind, const char *source, const char *text,
                 const Pb__JournalEntry *details);

// Visits the notes that nobody has released, and leaves them there.
void journal_each_note(struct outbox *journal, void (*visit)(void *context, const Pb__JournalEntry *note),
                       void *context);
