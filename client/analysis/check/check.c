#include "client/analysis/check/check.h"

#include <math.h>

#include "client/analysis/check/gaps.h"
#include "client/analysis/check/measure.h"
#include "client/analysis/sql/percentile.h"
#include "client/analysis/track/tasks.h"

void check_deinit(struct check *check)
{
    VEC_EACH(outcome, &check->outcomes)
        vec_deinit(&outcome->violations);
    vec_deinit(&check->outcomes);
    strings_deinit(&check->strings);
}

static const char *keep(struct check *check, const char *text)
{
    return text && *text ? strings_get(&check->strings, strings_intern(&check->strings, bytes_of_string(text))) : NULL;
}

// How far a value lies towards the wrong side of the limit. The highest is the worst.
static double badness(const struct rule *rule, double value)
{
    switch (rule->comparison) {
    case RULE_BELOW:
    case RULE_AT_MOST:
        return value;
    case RULE_ABOVE:
    case RULE_AT_LEAST:
        return -value;
    case RULE_EQUAL:
        return fabs(value - rule->limit);
    case RULE_UNEQUAL:
        return -fabs(value - rule->limit);
    case RULE_BETWEEN:
        return fmax(rule->limit - value, value - rule->upper_limit);
    }
    return 0;
}

static int compare_values(const void *a, const void *b)
{
    const struct measurement *first = a, *second = b;
    return (first->value > second->value) - (first->value < second->value);
}

static int compare_badness(const void *a, const void *b, void *rule)
{
    const struct measurement *first = a, *second = b;
    double one = badness(rule, first->value), other = badness(rule, second->value);
    return one != other ? (one < other) - (one > other) : (first->ts > second->ts) - (first->ts < second->ts);
}

// There is at least one measurement.
static double summarise(const struct rule *rule, struct measurements *measurements)
{
    size_t count = measurements->all.count;
    if (rule->statistic == RULE_PERCENTILE) {
        vec_sort(&measurements->all, compare_values);
        return measurements->all.items[percentile_index(rule->percentile, count)].value;
    }
    double sum = 0, worst = measurements->all.items[0].value;
    VEC_EACH(measurement, &measurements->all) {
        sum += measurement->value;
        worst = badness(rule, measurement->value) > badness(rule, worst) ? measurement->value : worst;
    }
    return rule->statistic == RULE_EACH ? worst : rule->statistic == RULE_MEAN ? sum / (double)count : sum;
}

static bool is_violation(const struct rule *rule, const struct measurement *measurement, const struct gaps *gaps)
{
    // Everything that adds to a total has a share in breaking its limit.
    if (rule->statistic == RULE_TOTAL)
        return measurement->value != 0;
    if (rule_allows(rule, measurement->value))
        return false;
    if (measure_loss_effect(rule) != LOSS_SPOILS_NEAR)
        return true;
    int64_t ts = measurement->ts, other_end = ts + measurement->dur;
    // In a trace that is cut, the end of something may be among what is missing.
    return !gaps_touch(gaps, MIN(ts, other_end), MAX(ts, other_end)) && !(measurement->is_open && gaps->reason.size);
}

static struct violation describe(struct check *check, const struct trace *trace, const struct measurement *measurement)
{
    const struct table *threads = &trace->tasks->threads, *processes = &trace->tasks->processes;
    row_id itid = table_has(threads, measurement->itid) ? measurement->itid : NO_ROW;
    row_id ipid = measurement->ipid != NO_ROW || itid == NO_ROW ? measurement->ipid : tasks_process_of(trace, itid);
    bool has_time = measurement->ts != NO_VALUE && trace->start != NO_VALUE;
    return (struct violation){
        .value = measurement->value,
        .at = has_time ? measurement->ts - trace->start : NO_VALUE,
        .dur = MAX(measurement->dur, 0),
        .pid = table_get(processes, ipid, PROCESS_PID),
        .tid = table_get(threads, itid, THREAD_TID),
        .itid = itid,
        .process = keep(check, strings_get(&trace->strings, table_get_text(processes, ipid, PROCESS_NAME))),
        .thread = keep(check, strings_get(&trace->strings, table_get_text(threads, itid, THREAD_NAME))),
        .name = keep(check, strings_get(&trace->strings, measurement->name)),
        .is_open = measurement->is_open,
    };
}

static struct sonde_error *list_violations(struct check *check, const struct trace *trace, const struct gaps *gaps,
                                           struct measurements *measurements, struct outcome *outcome)
{
    struct measurement *all = measurements->all.items;
    size_t count = 0;
    VEC_EACH(measurement, &measurements->all)
        if (is_violation(outcome->rule, measurement, gaps))
            all[count++] = *measurement;
    qsort_r(all, count, sizeof *all, compare_badness, (void *)outcome->rule);
    outcome->violation_count = count;
    if (count && outcome->rule->statistic == RULE_EACH)
        outcome->measured = all[0].value;
    for (size_t i = 0; i < MIN(count, MOST_VIOLATIONS); i++)
        if (!vec_push(&outcome->violations, describe(check, trace, &all[i])))
            return sonde_error_no_memory();
    return NULL;
}

// What is measured may reach beyond the rule's time, and loss there bears on it too.
static struct selection reach_of(struct selection reach, const struct measurements *measurements)
{
    VEC_EACH(measurement, &measurements->all) {
        if (measurement->ts == NO_VALUE || reach.whole_time)
            continue;
        reach.from = MIN(reach.from, measurement->ts + measurement->dur);
        reach.to = MAX(reach.to, measurement->ts + measurement->dur + 1);
    }
    return reach;
}

static struct sonde_error *judge(struct check *check, struct report *report, struct outcome *outcome)
{
    const struct rule *rule = outcome->rule;
    SCOPED(measurements) measurements = { 0 };
    SCOPED(gaps) gaps = { 0 };
    TRY(measure(report, rule, &measurements));
    struct selection reach = reach_of(report->selection, &measurements);
    TRY(gaps_find(&gaps, report->db, &reach, measure_data(rule)));
    outcome->events = measurements.all.count;
    if (outcome->events)
        outcome->measured = summarise(rule, &measurements);

    bool is_broken = outcome->events && !rule_allows(rule, outcome->measured);
    if (is_broken && !(gaps.reason.size && measure_loss_effect(rule) == LOSS_SPOILS_EVERY)) {
        TRY(list_violations(check, report->trace, &gaps, &measurements, outcome));
        if (outcome->violation_count || rule->statistic != RULE_EACH) {
            outcome->verdict = VERDICT_FAIL;
            return NULL;
        }
    }
    struct buf *reason = &measurements.absent;
    if (gaps.reason.size)
        buf_printf(reason, "%s%s", reason->size ? ", and " : "", buf_string(&gaps.reason));
    outcome->verdict = reason->size ? VERDICT_UNDECIDED : VERDICT_PASS;
    outcome->reason = keep(check, buf_string(reason));
    return reason->failed ? sonde_error_no_memory() : NULL;
}

// A process, a thread or a time that the trace lacks is one more way to match no event.
static struct sonde_error *check_rule(struct check *check, struct report *report, struct outcome *outcome)
{
    const struct rule *rule = outcome->rule;
    selection_deinit(&report->selection);
    report->selection = (struct selection){ 0 };
    struct selection_options scope = { rule->process, rule->thread, rule->from, rule->to, rule->to != 0 };
    AUTO(sonde_error) err = selection_init(&report->selection, report->trace, &scope);
    if (!err)
        return judge(check, report, outcome);
    outcome->verdict = VERDICT_UNDECIDED;
    outcome->reason = keep(check, err->code == SONDE_OUT_OF_RANGE ? "the trace ends before 'from'" : err->message);
    return err->code == SONDE_RESOURCE_EXHAUSTED ? TAKE(err) : NULL;
}

struct sonde_error *check_trace(struct check *check, const char *name, struct trace *trace)
{
    const struct request request = { 0 };
    SCOPED(report) report = { trace, .request = &request };
    TRY(report_open(&report, &request.selection));
    VEC_EACH(rule, &check->rules->all) {
        if (!vec_push(&check->outcomes, (struct outcome){ keep(check, name), rule, .measured = NAN }))
            return sonde_error_no_memory();
        TRY(check_rule(check, &report, &check->outcomes.items[check->outcomes.count - 1]));
    }
    return check->strings.failed || trace->failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *check_queries(const struct rules *rules)
{
    AUTO(trace) empty = NULL;
    AUTO(sqlite3) db = NULL;
    TRY(trace_create(&empty));
    TRY(database_open(empty, &db));
    database_restrict(db);
    VEC_EACH(rule, &rules->all) {
        if (rule->subject != RULE_SQL)
            continue;
        AUTO(sqlite3_stmt) query = NULL;
        AUTO(sonde_error) err = database_prepare_one(db, empty, rule->names.items[0].text, &query);
        if (err)
            return text_error(rule->names.items[0].place, "%s",
                              sqlite3_errcode(db) == SQLITE_AUTH ? "a rule's query can only read the trace"
                                                                 : err->message);
    }
    return NULL;
}
