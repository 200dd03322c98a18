// sonde check, for a run.
#include <math.h>

#include "client/analysis/run/commands.h"
#include "client/analysis/run/gather.h"
#include "client/analysis/run/merge.h"

static struct sonde_error *check_member(struct sonde_run *run, struct run_member *member, struct check *check,
                                        struct trace *merged)
{
    AUTO(trace) trace = NULL;
    TRY(run_load(run, member, &trace));
    const char *name = run_keep(run, "%s/%s", run->path, member->facts.name), *failure = run_failure(run, member);
    int64_t start = trace ? trace->start : NO_VALUE;
    size_t first = check->outcomes.count;
    if (trace) {
        run_share_start(member, trace);
        TRY(check_trace(check, name, trace));
    }
    for (size_t i = 0; !trace && i < check->rules->all.count; i++)
        if (!vec_push(&check->outcomes, (struct outcome){ name, &check->rules->all.items[i], .measured = NAN }))
            return sonde_error_no_memory();
    // What was seen to break a rule stands. What was not seen proves nothing.
    for (size_t i = first; failure && i < check->outcomes.count; i++) {
        struct outcome *outcome = &check->outcomes.items[i];
        if (outcome->verdict != VERDICT_FAIL) {
            outcome->verdict = VERDICT_UNDECIDED;
            outcome->reason = failure;
        }
    }
    if (merged && trace) {
        TRY(check_mark(check, trace));
        trace->start = start;
    }
    return merged ? merge_add(merged, run, member, trace, true) : NULL;
}

struct sonde_error *run_check(struct sonde_run *run, struct check *check, struct trace *merged)
{
    VEC_EACH(member, &run->members)
        TRY(check_member(run, member, check, merged));
    return run->failed ? sonde_error_no_memory() : NULL;
}

static bool add_figure(const struct outcome *outcome, const char *device, struct figures *figures)
{
    static const char *const units[] = { [RULE_NUMBER] = NULL, [RULE_NANOSECONDS] = "ns", [RULE_BYTES] = "bytes" };
    const struct rule *rule = outcome->rule;
    return outcome->verdict == VERDICT_UNDECIDED || !rule->has_limit || !isfinite(outcome->measured) ||
           vec_push(figures, (struct figure){ check_title(rule), device, units[rule->unit], outcome->measured });
}

struct sonde_error *run_check_print(const struct sonde_run *run, const struct check *check, size_t limit,
                                    struct sheet *sheet)
{
    SCOPED(gather) gather = { 0 };
    SCOPED(figures) figures = { 0 };
    SCOPED(outliers) outliers = { 0 };
    gather_init(&gather, sheet);
    size_t rules = check->rules->all.count;
    for (size_t i = 0; i < run->members.count && (i + 1) * rules <= check->outcomes.count; i++) {
        const struct run_member *member = &run->members.items[i];
        struct check part = { check->rules, { check->outcomes.items + i * rules, rules, rules } };
        TRY(check_print(&part, limit, gather_sheet(&gather, member->facts.device, run_repeat_shown(run, member))));
        VEC_EACH(outcome, &part.outcomes)
            if (!add_figure(outcome, member->facts.device, &figures))
                return sonde_error_no_memory();
    }
    if (!outliers_find(&figures, &outliers))
        return sonde_error_no_memory();
    TRY(gather_print(&gather));
    outliers_print(&outliers, sheet);
    return sheet_finish(sheet);
}
