// The signals that ask a command to end, as events on its loop. Zero is a valid set that watches none.
#pragma once

#include <signal.h>

#include "common/error.h"
#include "common/loop.h"

struct ending_signals {
    struct event *events[4];
    sigset_t were_ignored;
};

// Also has a broken pipe and a file's size limit come back as errors of write().
struct sonde_error *ending_signals_watch(struct ending_signals *signals, struct event_base *base,
                                         event_callback_fn callback, void *context);
void ending_signals_deinit(struct ending_signals *signals);

// For a forked child, whose program is to inherit what we did.
void ending_signals_restore(const struct ending_signals *signals);
