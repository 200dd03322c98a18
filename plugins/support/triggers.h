// The rules of a flight recorder that one plugin judges. Zero is a valid set without rules.
//
// A `uint32_t rules` has a bit for each. Find them once for a name, and judge only if there are any.
#pragma once

#include <sonde/plugin.h>

#include "common/map.h"
#include "proto/rule.h"

#define TRIGGER_ON(subject) (UINT32_C(1) << (subject))

struct trigger {
    struct rule rule;
    uint64_t quiet_until;
    bool has_judged;
};

struct triggers {
    // A plugin may set these two before triggers_init().
    const char *const *counters; // If it has only these, ending with NULL.
    bool counts_kib;

    const struct sonde_host *host;
    VEC(struct trigger) all;
    struct map beyond; // The counters that are beyond a limit now.
};

// Whose event it is. `thread` may be NULL.
struct trigger_task {
    int32_t pid, tid;
    const char *process, *thread;
};

// In prepare or start: accepts the session's rules about `subjects`, which is made of TRIGGER_ON().
struct sonde_error *triggers_init(struct triggers *triggers, const struct sonde_host *host, uint32_t subjects);

// Tells the user of a rule that has matched nothing.
void triggers_deinit(struct triggers *triggers);

uint32_t triggers_find(const struct triggers *triggers, enum rule_subject subject, const char *name);

// Those of `rules` whose scope has the task.
uint32_t triggers_narrow(const struct triggers *triggers, uint32_t rules, const struct trigger_task *task);

// Something has lasted from `begin` to `end`, or still goes on then. Gives the rules that this breaks.
uint32_t triggers_judge_time(struct triggers *triggers, uint32_t rules, const char *name,
                             const struct trigger_task *task, uint64_t begin, uint64_t end, bool goes_on);

// A sample of a process's counter. It fires when it crosses a limit, and not again until it has been back.
void triggers_judge_level(struct triggers *triggers, uint32_t rules, const char *name, const struct trigger_task *task,
                          uint64_t time, double sample);

// The same for a name whose rules have not been looked up.
void triggers_sample(struct triggers *triggers, enum rule_subject subject, const char *name,
                     const struct trigger_task *task, double value);

// A signal has ended a process.
void triggers_judge_death(struct triggers *triggers, const struct trigger_task *task, int signal_number);
