#include "proto/rule.h"

#include <fnmatch.h>
#include <signal.h>

void rule_deinit(struct rule *rule)
{
    VEC_EACH(name, &rule->names)
        free(name->text);
    vec_deinit(&rule->names);
    free(rule->label);
    free(rule->text);
    free(rule->process);
    free(rule->thread);
}

void rules_deinit(struct rules *rules)
{
    VEC_EACH(rule, &rules->all)
        rule_deinit(rule);
    vec_deinit(&rules->all);
}

struct sonde_error *rule_require_trigger(const struct rule *rule)
{
    bool is_time = rule->subject == RULE_DURATION || rule->subject == RULE_FRAME;
    if (!is_time && rule->subject != RULE_COUNTER && rule->subject != RULE_MEMORY && rule->subject != RULE_NO_CRASH)
        return text_error(rule->place, "a trigger takes duration, frame, counter, memory or 'no crash'; "
                                       "'sonde check' judges other rules afterwards");
    if (rule->statistic != RULE_EACH)
        return text_error(rule->place, "a trigger judges each event as it comes; leave out the statistic");
    if (rule->from || rule->to)
        return text_error(rule->place, "a trigger watches the whole recording; leave out 'from' and 'to'");
    if (is_time && (rule->comparison == RULE_ABOVE || rule->comparison == RULE_AT_LEAST))
        return text_error(rule->place, "a rule says what must hold, and a trigger fires when it is broken; "
                                       "write '<' to catch what takes too long");
    return NULL;
}

struct sonde_error *rule_parse_trigger(const char *text, struct rule *ret)
{
    TRY(rule_parse("rule", text, ret));
    return rule_require_trigger(ret);
}

bool rule_allows(const struct rule *rule, double value)
{
    switch (rule->comparison) {
    case RULE_BELOW:
        return value < rule->limit;
    case RULE_AT_MOST:
        return value <= rule->limit;
    case RULE_ABOVE:
        return value > rule->limit;
    case RULE_AT_LEAST:
        return value >= rule->limit;
    case RULE_EQUAL:
        return value == rule->limit;
    case RULE_UNEQUAL:
        return value != rule->limit;
    case RULE_BETWEEN:
        return value >= rule->limit && value <= rule->upper_limit;
    }
    return false;
}

bool rule_is_overdue(const struct rule *rule, double so_far)
{
    return rule->comparison != RULE_ABOVE && rule->comparison != RULE_UNEQUAL && so_far >= rule->limit &&
           !rule_allows(rule, so_far);
}

bool rule_matches(const struct rule *rule, const char *name)
{
    const char *wanted = rule->names.count ? rule->names.items[0].text : NULL;
    return !wanted || strcmp(wanted, name) == 0 || fnmatch(wanted, name, FNM_NOESCAPE) == 0;
}

bool rule_is_crash(int signal_number)
{
    static const int crashes[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGSYS, SIGTRAP };
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        if (signal_number == crashes[i])
            return true;
    return false;
}
