// What an OFFLINE session or a flight recorder does with its recorder, at each step of its life. For any other session
// these do nothing.
#pragma once

#include "server/session/sessions.h"

struct sonde_error *offline_prepare(struct session *session);

// Clears `there` unless the recorder has reached that phase. An error means that it never will.
struct sonde_error *offline_check(struct session *session, enum recorder_phase phase, bool *there);

struct sonde_error *offline_start(struct session *session);

// Stops the session if the recorder cannot go on.
void offline_tend(struct session *session);

// Once the outboxes are closed. True when the recording is complete, or removed if the session never ran.
bool offline_close(struct session *session, bool wait);
