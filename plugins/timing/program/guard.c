#include "plugins/timing/program/guard.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/timing/rings.h"

#define CAPACITY MIB

// While it lives no signal arrives, and errno is put back afterwards.
struct quiet {
    sigset_t mask;
    int error;
};

static void quiet_init(struct quiet *quiet)
{
    sigset_t all;
    quiet->error = errno;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &quiet->mask);
}

static void quiet_deinit(struct quiet *quiet)
{
    pthread_sigmask(SIG_SETMASK, &quiet->mask, NULL);
    errno = quiet->error;
}

bool guard_is_interrupted(const struct guard *guard, uintptr_t here)
{
    stack_t alternate;
    return here < guard->owner || (sigaltstack(NULL, &alternate) == 0 && alternate.ss_flags & SS_ONSTACK);
}

void guard_defer(struct guard *guard, const struct bytes *parts, size_t count)
{
    SCOPED(quiet) quiet;
    quiet_init(&quiet);
    size_t size = sizeof(struct deferred_event);
    for (size_t i = 0; i < count; i++)
        size += parts[i].size;
    size = ring_padded(size);
    if (!guard->deferred)
        guard->deferred = agent_map(NULL, CAPACITY, -1, 0);
    if (!guard->deferred || size > CAPACITY - guard->size) {
        guard->missed++;
        return;
    }
    struct deferred_event *event = (void *)(guard->deferred + guard->size);
    *event = (struct deferred_event){ sizeof(void *) == 8 ? agent_stamp(true) : 0, clock_boottime(), size };
    guard->size += (uint32_t)size;
    uint8_t *to = event->data;
    for (size_t i = 0; i < count; i++)
        if (parts[i].size)
            to = mempcpy(to, parts[i].data, parts[i].size);
}

void guard_replay(struct guard *guard, guard_replay_fn *replay)
{
    SCOPED(quiet) quiet;
    quiet_init(&quiet);
    if (!guard->deferred) // A handler came first.
        return;
    uintptr_t owner = guard->owner;
    guard->owner = CALLER_STACK();
    for (uint32_t at = 0; at < guard->size;) {
        const struct deferred_event *event = (const void *)(guard->deferred + at);
        at += (uint32_t)event->size;
        replay(event, 0);
    }
    if (guard->missed)
        replay(NULL, guard->missed);
    agent_unmap(guard->deferred, CAPACITY);
    *guard = (struct guard){ .owner = owner };
}
