#include "plugins/ftrace/focus.h"

#include <sched.h>

enum {
    PID_LIMIT = 1 << 22, // The highest kernel.pid_max.
};

bool focus_init(struct focus *focus)
{
    *focus = (struct focus){ calloc(PID_LIMIT / 8, 1) };
    return focus->chosen;
}

void focus_deinit(struct focus *focus)
{
    free(focus->chosen);
}

static bool is_chosen(const struct focus *focus, uint32_t pid)
{
    return pid < PID_LIMIT && focus->chosen[pid / 8] >> pid % 8 & 1;
}

static void choose(struct focus *focus, uint32_t pid, bool is_wanted)
{
    if (pid < PID_LIMIT && is_chosen(focus, pid) != is_wanted)
        focus->chosen[pid / 8] ^= (uint8_t)(1 << pid % 8);
}

static void choose_targets(struct focus *focus)
{
    for (size_t i = 0; i < focus->target_count; i++)
        choose(focus, (uint32_t)focus->targets[i]->pid, true);
}

void focus_update(struct focus *focus, const struct sonde_host *host)
{
    if (!focus->chosen)
        return;
    focus->target_count = host->targets(host, &focus->targets);
    choose_targets(focus);
}

bool focus_follow(struct focus *focus, const struct plan *plan, struct bytes event, const struct thread *thread)
{
    if (!focus->chosen)
        return true;
    bool is_wanted = is_chosen(focus, (uint32_t)thread->tgid);
    if (plan->role == ROLE_BIRTH && !(field_number(&plan->clone_flags, event) & CLONE_THREAD)) {
        choose(focus, (uint32_t)field_number(&plan->pid, event), is_wanted);
        choose_targets(focus); // One may be known before its birth has been read.
    }
    return is_wanted || plan->role != ROLE_SYSCALL;
}
