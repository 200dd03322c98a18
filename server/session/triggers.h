// What fires a session's flight recorder, and the flushes that its snapshots ask for. For the loop's thread.
#pragma once

#include "server/session/sessions.h"

struct sonde_error *triggers_check_config(const Pb__ProfilerSessionConfig *session);

// Once the plugins have started: refuses a trigger that none of them judges, since it could never fire.
struct sonde_error *triggers_check_judges(const struct session *session);

// Notes `reason` in the journal and fires. Gives the number of the snapshot.
uint32_t triggers_fire(struct session *session, const char *reason);

// Tells the journal how the session's command has ended, and fires if that breaks `no crash`.
void triggers_see_exit(struct session *session, const Pb__JournalEntry *exit);

// For a running session.
void triggers_tend_flushes(struct session *session);
