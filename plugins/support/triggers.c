#include "plugins/support/triggers.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/units.h"

// A rule that every event breaks must not flood the journal.
#define QUIET_TIME (100 * NS_PER_MS)

enum {
    COMM_LENGTH = 15,
    MOST_BEYOND = 65536,
};

#define EACH_RULE(index, rules)                                                                                        \
    for (uint32_t left_ = (rules), index; left_ && (index = (uint32_t)__builtin_ctz(left_), true); left_ &= left_ - 1)

static bool may_match(const struct triggers *triggers, const struct rule *rule)
{
    if (rule->subject != RULE_COUNTER || !triggers->counters)
        return true;
    for (const char *const *name = triggers->counters; *name; name++)
        if (rule_matches(rule, *name))
            return true;
    return false;
}

struct sonde_error *triggers_init(struct triggers *triggers, const struct sonde_host *host, uint32_t subjects)
{
    triggers->host = host;
    const char *text;
    for (size_t i = 0; SONDE_HOST_HAS(host, trigger_since) && (text = host->trigger_rule(host, i)); i++) {
        SCOPED(rule) rule = { 0 };
        TRY(rule_parse_trigger(text, &rule));
        if (!(subjects & TRIGGER_ON(rule.subject)) || !may_match(triggers, &rule))
            continue;
        if (!vec_push(&triggers->all, (struct trigger){ rule }))
            return sonde_error_no_memory();
        rule = (struct rule){ 0 };
        host->accept_rule(host, i);
    }
    return NULL;
}

void triggers_deinit(struct triggers *triggers)
{
    VEC_EACH(trigger, &triggers->all) {
        if (!trigger->has_judged && trigger->rule.subject != RULE_NO_CRASH)
            triggers->host->note(triggers->host, "no event of this source has matched the trigger '%s'",
                                 trigger->rule.text);
        rule_deinit(&trigger->rule);
    }
    vec_deinit(&triggers->all);
    map_deinit(&triggers->beyond);
}

uint32_t triggers_find(const struct triggers *triggers, enum rule_subject subject, const char *name)
{
    uint32_t rules = 0;
    for (size_t i = 0; i < triggers->all.count; i++)
        if (triggers->all.items[i].rule.subject == subject && rule_matches(&triggers->all.items[i].rule, name))
            rules |= UINT32_C(1) << i;
    return rules;
}

// By its number, its name, the last part of its path, or what the kernel has kept of a long name.
static bool is_meant(const char *wanted, int32_t number, const char *name)
{
    char *end;
    if (!wanted || (strtol(wanted, &end, 10) == number && end != wanted && !*end))
        return true;
    const char *slash = name ? strrchr(name, '/') : NULL;
    return name && (strcmp(name, wanted) == 0 || (slash && strcmp(slash + 1, wanted) == 0) ||
                    (strlen(name) == COMM_LENGTH && strncmp(name, wanted, COMM_LENGTH) == 0));
}

uint32_t triggers_narrow(const struct triggers *triggers, uint32_t rules, const struct trigger_task *task)
{
    EACH_RULE(i, rules)
    {
        const struct rule *rule = &triggers->all.items[i].rule;
        if (!is_meant(rule->process, task->pid, task->process) || !is_meant(rule->thread, task->tid, task->thread))
            rules &= ~(UINT32_C(1) << i);
    }
    return rules;
}

static void fire(struct triggers *triggers, struct trigger *trigger, const struct trigger_task *task, uint64_t since,
                 const char *name, const char *verb, const char *amount)
{
    uint64_t now = clock_boottime();
    if (now < trigger->quiet_until)
        return;
    trigger->quiet_until = now + QUIET_TIME;
    char reason[768], place[160] = "";
    if (task->pid)
        snprintf(place, sizeof place, " in %s %.100s (%d)", task->thread ? "thread" : "process",
                 task->thread ? task->thread : task->process, task->thread ? task->tid : task->pid);
    snprintf(reason, sizeof reason, "%.300s: %.100s %s %s%s",
             trigger->rule.label ? trigger->rule.label : trigger->rule.text, name, verb, amount, place);
    triggers->host->trigger_since(triggers->host, reason, since);
}

uint32_t triggers_judge_time(struct triggers *triggers, uint32_t rules, const char *name,
                             const struct trigger_task *task, uint64_t begin, uint64_t end, bool goes_on)
{
    uint64_t time = end - MIN(begin, end);
    uint32_t broken = 0;
    EACH_RULE(i, rules)
    {
        struct trigger *trigger = &triggers->all.items[i];
        trigger->has_judged = true;
        if (goes_on ? !rule_is_overdue(&trigger->rule, (double)time) : rule_allows(&trigger->rule, (double)time))
            continue;
        broken |= UINT32_C(1) << i;
        fire(triggers, trigger, task, begin, name, goes_on ? "has not ended after" : "took", units_duration(time).text);
    }
    return broken;
}

void triggers_judge_level(struct triggers *triggers, uint32_t rules, const char *name, const struct trigger_task *task,
                          uint64_t time, double sample)
{
    struct trigger_task process = { task->pid, .process = task->process };
    EACH_RULE(i, rules)
    {
        struct trigger *trigger = &triggers->all.items[i];
        trigger->has_judged = true;
        double value = triggers->counts_kib && trigger->rule.unit == RULE_BYTES ? sample * KIB : sample;
        uint64_t key = hash_bytes(name, strlen(name)) + ((uint64_t)task->pid << 32 | i);
        if (rule_allows(&trigger->rule, value)) {
            map_remove(&triggers->beyond, key);
        } else if (!map_find(&triggers->beyond, key)) {
            if (triggers->beyond.count >= MOST_BEYOND)
                map_clear(&triggers->beyond);
            map_put(&triggers->beyond, key, 1);
            struct units_text amount;
            if (trigger->rule.unit == RULE_BYTES && value >= 0 && value < 0x1p63)
                amount = units_size((uint64_t)value);
            else
                snprintf(amount.text, sizeof amount.text, "%.15g", value);
            fire(triggers, trigger, &process, time, name, "is", amount.text);
        }
    }
}

void triggers_sample(struct triggers *triggers, enum rule_subject subject, const char *name,
                     const struct trigger_task *task, double value)
{
    uint32_t rules = triggers_narrow(triggers, triggers_find(triggers, subject, name), task);
    if (rules)
        triggers_judge_level(triggers, rules, name, task, clock_boottime(), value);
}

void triggers_judge_death(struct triggers *triggers, const struct trigger_task *task, int signal_number)
{
    uint32_t rules = rule_is_crash(signal_number) ? triggers_find(triggers, RULE_NO_CRASH, "") : 0;
    char signal_text[64];
    snprintf(signal_text, sizeof signal_text, "%d (%s)", signal_number, strsignal(signal_number));
    EACH_RULE(i, triggers_narrow(triggers, rules, task))
    fire(triggers, &triggers->all.items[i], task, clock_boottime(), "a crash", "by signal", signal_text);
}
