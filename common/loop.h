// Conveniences around libevent. Header only, so that just its includers link the library.
#pragma once

#include <event2/event.h>

#include "common/base.h"
#include "common/clock.h"

// With exact timers: the default clock ticks only every few milliseconds, and the cached one would let a timer that is
// set late in a callback fire early. NULL on failure.
static inline struct event_base *event_base_create(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME |
                                      EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

// These two accept NULL.

static inline void event_base_destroy(struct event_base *base)
{
    if (base)
        event_base_free(base);
}
DEFINE_AUTO(event_base)

static inline void event_destroy(struct event *event)
{
    if (event)
        event_free(event);
}
DEFINE_AUTO(event)

// Sets or moves a timer. With 0 it fires after the loop has looked at its descriptors once more.
static inline void timer_set(struct event *timer, uint64_t delay_ns)
{
    struct timeval delay = timeval_from_ns(delay_ns);
    // Without memory for one more timer, early is better than never.
    if (event_add(timer, &delay) < 0)
        event_active(timer, EV_TIMEOUT, 0);
}
