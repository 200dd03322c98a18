// Tells when every one of some processes has exited.
#pragma once

#include <event2/event.h>

#include "common/error.h"

struct exit_watch;

// Activates `changed` when that has happened.
struct sonde_error *exit_watch_create(const char *root, const int32_t *pids, size_t count, struct event *changed,
                                      struct exit_watch **ret);
void exit_watch_destroy(struct exit_watch *watch);
DEFINE_AUTO(exit_watch)

bool exit_watch_has_fired(const struct exit_watch *watch);
