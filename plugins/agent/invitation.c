// Invites the targets that are running already.
#include "common/thread.h"
#include "plugins/agent/hub_internal.h"
#include "plugins/agent/knock.h"

// So that two sessions cannot both find a door free.
static pthread_mutex_t knock_lock = PTHREAD_MUTEX_INITIALIZER;

static struct hub_target *remember(struct agent_hub *hub, const struct sonde_target *target)
{
    VEC_EACH(known, &hub->targets)
        if (known->pid == target->pid && known->start_time == target->start_time)
            return known;
    struct hub_target *added = vec_add(&hub->targets);
    if (added)
        *added = (struct hub_target){ .pid = target->pid, .start_time = target->start_time };
    return added;
}

static bool has_joined(const struct agent_hub *hub, const struct sonde_target *target)
{
    VEC_EACH(process, &hub->processes)
        if ((*process)->process.pid == target->pid && (*process)->process.start_time == target->start_time)
            return true;
    return false;
}

static struct sonde_error *check_free(const struct agent_hub *hub, const struct knock *knock, int32_t pid)
{
    if (!knock_is_taken(knock, hub->options.source, hub->invitation))
        return NULL;
    return sonde_error_create(SONDE_ALREADY_EXISTS, "another session is using process %d for %s; stop that one first",
                              pid, hub->options.what);
}

static struct sonde_error *knock_if_present(struct agent_hub *hub, const struct sonde_target *target, bool *is_done)
{
    HOLD(&knock_lock);
    SCOPED(knock) knock = { .fd = -1 };
    *is_done = knock_find(&knock, target->proc_fd, hub->options.source);
    if (!*is_done)
        return NULL;
    TRY(check_free(hub, &knock, target->pid));
    if (!knock_invite(&knock, hub->options.source, hub->invitation))
        return sonde_error_errno("invite process %d", target->pid);
    return NULL;
}

static struct sonde_error *invite(struct agent_hub *hub, const struct sonde_target *target, struct hub_target *known)
{
    const struct agent_hub_calls *calls = hub->options.calls;
    if (!known->was_told) {
        known->was_told = true;
        SCOPED(knock) knock = { .fd = -1 };
        bool has_agent = knock_find(&knock, target->proc_fd, hub->options.source);
        if (has_agent)
            TRY(check_free(hub, &knock, target->pid));
        __auto_type tell = has_agent ? calls->has_agent : calls->lacks_agent;
        if (tell)
            TRY(tell(hub->options.context, target));
    }
    return knock_if_present(hub, target, &known->is_settled);
}

struct sonde_error *hub_invite_targets(struct agent_hub *hub, bool is_start)
{
    const struct sonde_target *const *targets;
    size_t count = hub->host->targets(hub->host, &targets);
    for (size_t i = 0; i < count; i++) {
        struct hub_target *known = remember(hub, targets[i]);
        if (!known)
            return sonde_error_no_memory();
        known->is_listed = true;
        if (known->is_settled || (known->is_settled = targets[i]->launched || has_joined(hub, targets[i])))
            continue;
        AUTO(sonde_error) err = invite(hub, targets[i], known);
        if (err && is_start)
            return TAKE(err);
        if (err) {
            known->is_settled = true;
            hub->host->note(hub->host, "%s", err->message);
        }
    }
    for (size_t i = hub->targets.count; i-- > 0;) {
        if (hub->targets.items[i].is_listed)
            hub->targets.items[i].is_listed = false;
        else
            vec_remove(&hub->targets, i);
    }
    return NULL;
}
