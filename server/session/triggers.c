#include "server/session/triggers.h"

#include <stdio.h>

#include "common/text.h"
#include "proto/rule.h"
#include "server/buffer/journal.h"

enum {
    LONGEST_RULE = 300,
    MOST_SNAPSHOTS = 1000,
    LONGEST_AFTER_MS = 3600000,
};

#define invalid(...) sonde_error_create(SONDE_INVALID_ARGUMENT, __VA_ARGS__)

static const char *const remedies[RULE_SUBJECT_COUNT] = {
    [RULE_DURATION] = "add --sections, --calls or --probe",
    [RULE_FRAME] = "add --fps, or --sections for frame marks",
    [RULE_COUNTER] = ("add --sections or --watch; of --stats, a trigger sees a target's cpu.load, mem.rss, "
                      "mem.rss.anon, mem.vm.size and mem.swap"),
    [RULE_MEMORY] = "add --stats, and a process or a command",
    [RULE_NO_CRASH] = "launch the program behind --, or add --sysevents on a server that runs as root",
};

struct sonde_error *triggers_check_config(const Pb__ProfilerSessionConfig *session)
{
    const Pb__FlightRecorderConfig *config = session->flight_recorder;
    if (!config)
        return NULL;
    if (config->n_triggers > SOURCE_MAX_RULES)
        return invalid("a flight recorder can have %d `triggers` at most", SOURCE_MAX_RULES);
    if (config->max_snapshots > MOST_SNAPSHOTS)
        return invalid("`max_snapshots` can be %d at most", MOST_SNAPSHOTS);
    if (config->after_ms > LONGEST_AFTER_MS)
        return invalid("`after_ms` can be an hour at most");
    if (session->split_file)
        return invalid("a flight recorder writes a file for each snapshot, and cannot be split");
    for (size_t i = 0; i < config->n_triggers; i++) {
        SCOPED(rule) rule = { 0 };
        if (strlen(config->triggers[i]) > LONGEST_RULE || !text_is_utf8(config->triggers[i]))
            return invalid("a trigger must be UTF-8 of at most %d bytes", LONGEST_RULE);
        TRY(sonde_error_wrap(rule_parse_trigger(config->triggers[i], &rule), "trigger %zu", i + 1));
    }
    return NULL;
}

static bool is_about_the_command(const struct session *session, const struct rule *rule)
{
    return rule->subject == RULE_NO_CRASH && !rule->process && session_has_command(session);
}

struct sonde_error *triggers_check_judges(const struct session *session)
{
    const Pb__FlightRecorderConfig *config = session->config->flight_recorder;
    uint32_t accepted = 0;
    VEC_EACH(slot, &session->slots)
        accepted |= slot->instance ? source_requests(slot->instance)->accepted_rules : 0;
    for (size_t i = 0; config && i < config->n_triggers; i++) {
        SCOPED(rule) rule = { 0 };
        TRY(rule_parse_trigger(config->triggers[i], &rule));
        if (!(accepted >> i & 1) && !is_about_the_command(session, &rule))
            return sonde_error_create(SONDE_FAILED_PRECONDITION, "no source of this recording can judge '%s'; %s",
                                      rule.text, remedies[rule.subject]);
    }
    return NULL;
}

uint32_t triggers_fire(struct session *session, const char *reason)
{
    journal_add(session->journal, PB__JOURNAL_ENTRY__KIND__TRIGGER, "session", reason, NULL);
    return flight_fire(session->flight, reason, clock_boottime());
}

void triggers_see_exit(struct session *session, const Pb__JournalEntry *exit)
{
    journal_add(session->journal, PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED, "", exit->text, exit);
    const Pb__FlightRecorderConfig *config = session->config->flight_recorder;
    for (size_t i = 0; config && !session->spent && rule_is_crash(exit->signal) && i < config->n_triggers; i++) {
        SCOPED(rule) rule = { 0 };
        AUTO(sonde_error) err = rule_parse_trigger(config->triggers[i], &rule);
        if (err || !is_about_the_command(session, &rule))
            continue;
        char reason[1024];
        snprintf(reason, sizeof reason, "%s: %s", rule.label ? rule.label : rule.text, exit->text);
        triggers_fire(session, reason);
        return;
    }
}

void triggers_tend_flushes(struct session *session)
{
    if (!session->flight)
        return;
    uint64_t wanted = flight_report(session->flight).flushes_wanted;
    bool done = true;
    VEC_EACH(slot, &session->slots) {
        if (slot->instance && wanted != session->flushes_begun)
            source_flush(slot->instance);
        done &= !slot->instance || !source_report(slot->instance).is_flushing;
    }
    session->flushes_begun = wanted;
    if (done)
        flight_flushed(session->flight, wanted);
}
