#include "client/analysis/check/measure.h"

#include "client/analysis/check/gaps.h"
#include "client/analysis/report/events.h"
#include "proto/record.h"

// Each subject is a query with the columns that a rule's own SQL has, and `open`. ?1, ?2, ... are the rule's names,
// ?40 is `within thread`, and the parameters of reports come behind that.
#define WITHIN_THREAD 40
#define THREAD_KEY "iif(?40, itid, 0)"
#define NAMED(column) "(" column " = ?1 OR " column GLOB("?1") ")"
#define IN_TIME "ts >= :from AND ts < :to"
#define CHOSEN IN_TIME " AND chosen_thread(itid)"
#define OWNED "iif(itid IS NULL, chosen_process(ipid), chosen_thread(itid))"
#define UNTIL_THREAD_ENDS "coalesce((SELECT end_ts FROM thread WHERE id = itid), :end)"

// clang-format off
// A period belongs to the time in which it begins, as a slice does.
#define PERIODS \
    EVENTS ", step AS (SELECT lag(ts) OVER (PARTITION BY itid, label ORDER BY ts, place) AS ts, ts AS next, itid," \
    "  label AS name FROM any_event WHERE " MATCHES("?1") " AND chosen_thread(itid))," \
    " period AS (SELECT ts, next - ts AS dur, itid, name FROM step WHERE " IN_TIME ")"

// Instants and frame marks are rows of the same table, and would keep to any limit.
static const char duration_sql[] =
    "SELECT ts, length AS dur, itid, name, length AS value, open FROM (SELECT ts, itid, name, dur IS NULL AS open,"
    " coalesce(dur, iif(cookie IS NULL, " UNTIL_THREAD_ENDS ", :end) - ts) AS length FROM ("
    "  SELECT ts, dur, name, cookie, coalesce(child_callid, callid) AS itid FROM callstack WHERE " NAMED("name")
    "  AND (dur = 0 AND cat IN ('instant', 'frame')) IS NOT 1)"
    " WHERE " CHOSEN ")";

static const char period_sql[] = PERIODS " SELECT *, dur AS value FROM period";

// A single period is its own median.
static const char jitter_sql[] =
    PERIODS " SELECT ts, dur, itid, name, abs(dur - usual) AS value FROM period JOIN"
    " (SELECT itid, name, percentile(dur, 50) AS usual FROM period GROUP BY itid, name HAVING count(*) > 1)"
    " USING (itid, name)";

// The answer may come after the rule's time has ended.
static const char deadline_sql[] =
    EVENTS ", marked AS (SELECT ts, place, itid, label, " MATCHES("?1") " AS is_a, " MATCHES("?2") " AS is_b"
    "  FROM any_event WHERE (is_a OR is_b) AND chosen_thread(itid)),"
    " pair AS (SELECT *, min(iif(is_b, ts, NULL)) OVER (PARTITION BY " THREAD_KEY " ORDER BY ts DESC, place DESC"
    "  ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS answer FROM marked)"
    " SELECT ts, coalesce(answer, :end) - ts AS dur, itid, label AS name, coalesce(answer, :end) - ts AS value,"
    " answer IS NULL AS open FROM pair WHERE is_a AND " IN_TIME;

// Given the cases that number the steps, how many there are, and those that may repeat. A violation reaches back to the
// event before it, so that loss between the two is noticed.
static const char order_format[] =
    EVENTS ", marked AS (SELECT ts, place, itid, label, CASE %s END AS step FROM any_event"
    "  WHERE step IS NOT NULL AND chosen_thread(itid)),"
    " pair AS (SELECT *, lag(step) OVER earlier AS last_step, lag(label) OVER earlier AS last_label,"
    "  lag(ts, 1, :start) OVER earlier AS last_ts FROM marked"
    "  WINDOW earlier AS (PARTITION BY " THREAD_KEY " ORDER BY ts, place))"
    " SELECT ts, last_ts - ts AS dur, itid, label || coalesce(' after ' || last_label, ' comes first') AS name,"
    " step = coalesce((last_step + 1) %% %zu, 0) OR (step IS last_step AND step IN (%s)) AS value"
    " FROM pair WHERE " IN_TIME;

static const char frame_sql[] =
    "SELECT ts, dur, itid, ipid, coalesce(series, 'frame') AS name, dur AS value FROM frames"
    " WHERE (?1 IS NULL OR " NAMED("series") ") AND " CHOSEN;

static const char counter_sql[] =
    "SELECT ts, itid, ipid, name, value * iif(:in_bytes AND (name GLOB 'mem.*' OR name GLOB 'sys.mem.*'), 1024, 1)"
    " AS value FROM counters WHERE " NAMED("name") " AND " IN_TIME " AND " OWNED;

// Only targets have the counter. A rule that names a process, and so leaves out the idle task, may mean any other.
static const char memory_sql[] =
    "WITH own AS (SELECT ts, ipid, value FROM counters WHERE name = 'mem.rss')"
    " SELECT ts, ipid, 'mem.rss' AS name, value * 1024 AS value FROM (SELECT * FROM own UNION ALL"
    "  SELECT ts, ipid, rss_kb FROM live_process WHERE NOT chosen_process(0) AND rss_kb"
    "  AND ipid NOT IN (SELECT ipid FROM own WHERE ipid)) WHERE " IN_TIME " AND chosen_process(ipid)";

// The device also sees a peak that lies between two samples.
static const char heap_sql[] =
    "SELECT * FROM (SELECT ts, ipid, 'live heap' AS name, value FROM counters WHERE name = 'heap.malloc_bytes'"
    " UNION SELECT peak_ts, ipid, 'live heap', peak_size FROM heap_process) WHERE " IN_TIME " AND chosen_process(ipid)";

static const char wakeup_sql[] =
    "SELECT ts, length AS dur, itid, 'wake-up' AS name, length AS value, dur IS NULL AS open FROM (SELECT ts, dur, itid,"
    " coalesce(dur, (SELECT max(ts) FROM sched_slice) - ts) AS length FROM thread_state"
    " WHERE waker_itid IS NOT NULL AND " CHOSEN ")";

// As the trigger does, it takes in the crashes among the system events. The command's own is among them too.
static const char crash_sql[] =
    "WITH crash AS (SELECT * FROM hisys_all_event WHERE event_name = 'PROCESS_CRASH')"
    " SELECT ts, coalesce(process, 'process') || ' ' || pid || ' was ' || info AS name, 0 AS value FROM crash"
    " UNION ALL SELECT ts, text, NOT is_crash(signal) FROM journal WHERE kind = 'command_exited'"
    "  AND NOT EXISTS (SELECT 1 FROM crash WHERE crash.signal = journal.signal)";
// clang-format on

#define TIMING "--sections, --calls or --probe"

static const struct subject {
    const char *sql;
    unsigned data;
    enum loss_effect loss_effect;
    const char *what, *flag; // For saying that there is none.
} subjects[RULE_SUBJECT_COUNT] = {
    [RULE_DURATION] = { duration_sql, DATA_SLICES, LOSS_SPOILS_NEAR, "finished slice", TIMING },
    [RULE_PERIOD] = { period_sql, DATA_SLICES, LOSS_SPOILS_NEAR, "event that repeats", TIMING },
    [RULE_JITTER] = { jitter_sql, DATA_SLICES, LOSS_SPOILS_NEAR, "event that comes three times", TIMING },
    [RULE_DEADLINE] = { deadline_sql, DATA_SLICES, LOSS_SPOILS_NEAR, "answered event", TIMING },
    [RULE_ORDER] = { NULL, DATA_SLICES, LOSS_SPOILS_NEAR, "event", TIMING },
    [RULE_FRAME] = { frame_sql, DATA_SLICES | DATA_FRAMES, LOSS_SPOILS_NEAR, "frame", "--fps" },
    [RULE_COUNTER] = { counter_sql, DATA_COUNTERS, LOSS_ONLY_HIDES, "counter", "--stats or --sections" },
    [RULE_MEMORY] = { memory_sql, DATA_MEMORY, LOSS_ONLY_HIDES, "sample of a process's memory", "--stats" },
    [RULE_HEAP] = { heap_sql, DATA_HEAP, LOSS_SPOILS_EVERY, "allocation", "--heap" },
    [RULE_LEAKED] = { NULL, DATA_HEAP, LOSS_SPOILS_EVERY, "allocation", "--heap" },
    [RULE_WAKEUP] = { wakeup_sql, DATA_SCHEDULING, LOSS_SPOILS_NEAR, "wake-up", "--sched" },
    [RULE_SQL] = { NULL, DATA_ANY, LOSS_SPOILS_EVERY, "row with a value" },
    [RULE_NO_CRASH] = { crash_sql, DATA_JOURNAL, LOSS_ONLY_HIDES, "command that ended within the recording" },
};

void measurements_deinit(struct measurements *measurements)
{
    vec_deinit(&measurements->all);
    buf_deinit(&measurements->absent);
}

unsigned measure_data(const struct rule *rule)
{
    static const struct {
        const char *prefix;
        unsigned data;
    } counters[] = {
        { "mem.", DATA_MEMORY }, { "sys.", DATA_MEMORY }, { "mm.", DATA_MEMORY }, { "cpu.", DATA_LOAD },
        { "net.", DATA_LOAD },   { "heap.", DATA_HEAP },  { "fps", DATA_FRAMES },
    };
    if (rule->subject != RULE_COUNTER)
        return subjects[rule->subject].data;
    const char *name = rule->names.items[0].text;
    // A program may give its own counter any name.
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        if (strncmp(name, counters[i].prefix, strlen(counters[i].prefix)) == 0)
            return counters[i].data | DATA_COUNTERS;
    return strpbrk(name, "*?[") ? DATA_ANY : DATA_COUNTERS;
}

enum loss_effect measure_loss_effect(const struct rule *rule)
{
    return rule->statistic == RULE_EACH ? subjects[rule->subject].loss_effect : LOSS_SPOILS_EVERY;
}

static void is_crash(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    sqlite3_result_int(context, rule_is_crash(sqlite3_value_int(argv[0])));
}

// SQLite numbers a named parameter behind the highest so far, so the query gets a prologue that takes the numbers.
static struct sonde_error *prepare(struct report *report, const struct rule *rule, const char *sql, sqlite3_stmt **ret)
{
    SCOPED(buf) whole = { 0 };
    buf_printf(&whole, "WITH numbered AS (SELECT ?%d) SELECT * FROM (%s)", WITHIN_THREAD, sql);
    TRY(whole.failed ? sonde_error_no_memory() : report_prepare(report, buf_string(&whole), ret));
    for (size_t i = 0; i < rule->names.count; i++)
        sqlite3_bind_text(*ret, (int)i + 1, rule->names.items[i].text, -1, SQLITE_STATIC);
    sqlite3_bind_int(*ret, WITHIN_THREAD, rule->within_thread);
    sqlite3_bind_int(*ret, sqlite3_bind_parameter_index(*ret, ":in_bytes"), rule->unit == RULE_BYTES);
    return NULL;
}

static int column_named(sqlite3_stmt *rows, const char *name)
{
    for (int i = 0; i < sqlite3_column_count(rows); i++)
        if (sqlite3_stricmp(sqlite3_column_name(rows, i), name) == 0)
            return i;
    return -1;
}

static int64_t integer_at(sqlite3_stmt *rows, int column, int64_t otherwise)
{
    if (column < 0 || sqlite3_column_type(rows, column) != SQLITE_INTEGER)
        return otherwise;
    return MAX(MIN(sqlite3_column_int64(rows, column), TIME_LIMIT), -TIME_LIMIT);
}

static struct sonde_error *read_rows(struct trace *trace, sqlite3_stmt *rows, bool may_be_open,
                                     struct measurements *ret)
{
    int value = column_named(rows, "value"), ts = column_named(rows, "ts"), dur = column_named(rows, "dur");
    int itid = column_named(rows, "itid"), ipid = column_named(rows, "ipid"), name = column_named(rows, "name");
    int open = may_be_open ? column_named(rows, "open") : -1, result;
    value = value < 0 ? sqlite3_column_count(rows) - 1 : value;
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        int type = sqlite3_column_type(rows, value);
        if (type == SQLITE_NULL)
            continue;
        if (type != SQLITE_INTEGER && type != SQLITE_FLOAT)
            return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                      "the column '%s' is no number; write 'AS value' behind the one to judge",
                                      sqlite3_column_name(rows, value));
        struct measurement measurement = {
            .value = sqlite3_column_double(rows, value),
            .ts = integer_at(rows, ts, NO_VALUE),
            .dur = integer_at(rows, dur, 0),
            .itid = (row_id)integer_at(rows, itid, NO_ROW),
            .ipid = (row_id)integer_at(rows, ipid, NO_ROW),
            .name = name < 0 ? 0 : trace_intern_string(trace, (const char *)sqlite3_column_text(rows, name)),
            .is_open = integer_at(rows, open, 0),
        };
        if (!vec_push(&ret->all, measurement))
            return sonde_error_no_memory();
    }
    return result == SQLITE_DONE ? NULL : database_error(sqlite3_db_handle(rows));
}

static struct sonde_error *measure_query(struct trace *trace, const char *sql, struct measurements *ret)
{
    AUTO(sqlite3) db = NULL;
    AUTO(sqlite3_stmt) rows = NULL;
    TRY(database_open(trace, &db));
    database_restrict(db);
    TRY(database_prepare_one(db, trace, sql, &rows));
    return read_rows(trace, rows, false, ret);
}

static void write_order(const struct rule *rule, struct buf *sql)
{
    SCOPED(buf) cases = { 0 };
    SCOPED(buf) repeating = { 0 };
    buf_append_string(&repeating, "-1");
    for (size_t i = 0; i < rule->names.count; i++) {
        buf_printf(&cases, " WHEN " MATCHES("?%1$zu") " THEN %1$zu - 1", i + 1);
        if (rule->names.items[i].repeats)
            buf_printf(&repeating, ", %zu", i);
    }
    buf_printf(sql, order_format, buf_string(&cases), rule->names.count, buf_string(&repeating));
    sql->failed |= cases.failed || repeating.failed;
}

static struct sonde_error *measure_subject(struct report *report, const struct rule *rule, struct measurements *ret)
{
    if (rule->subject == RULE_LEAKED)
        return measure_leaks(report, rule, ret);
    if (rule->subject == RULE_SQL) {
        AUTO(sonde_error) err = measure_query(report->trace, rule->names.items[0].text, ret);
        return err && err->code == SONDE_INVALID_ARGUMENT ? text_error(rule->names.items[0].place, "%s", err->message)
                                                          : TAKE(err);
    }
    SCOPED(buf) order = { 0 };
    AUTO(sqlite3_stmt) rows = NULL;
    if (rule->subject == RULE_ORDER)
        write_order(rule, &order);
    if (order.failed || sqlite3_create_function(report->db, "is_crash", 1, SQLITE_UTF8, NULL, is_crash, NULL, NULL))
        return sonde_error_no_memory();
    TRY(prepare(report, rule, order.size ? buf_string(&order) : subjects[rule->subject].sql, &rows));
    return read_rows(report->trace, rows, true, ret);
}

// Of a deadline or an order: the first of its events that never occurs, or NULL.
static struct sonde_error *find_absent_event(struct report *report, const struct rule *rule, const char **ret)
{
    AUTO(sqlite3_stmt) match = NULL;
    TRY(prepare(report, rule, EVENTS " SELECT 1 FROM any_event WHERE " MATCHES("?1") " AND chosen_thread(itid)",
                &match));
    VEC_EACH(name, &rule->names) {
        sqlite3_reset(match);
        sqlite3_bind_text(match, 1, name->text, -1, SQLITE_STATIC);
        if (!*ret && sqlite3_step(match) != SQLITE_ROW)
            *ret = name->text;
    }
    return NULL;
}

static struct sonde_error *explain_absence(struct report *report, const struct rule *rule, const char *name,
                                           struct buf *out)
{
    const struct subject *subject = &subjects[rule->subject];
    bool is_counter = rule->subject == RULE_COUNTER,
         is_scoped = rule->process || rule->thread || rule->from || rule->to;
    AUTO(sqlite3_stmt) names = NULL;
    TRY(database_prepare(
        report->db, is_counter ? "SELECT name FROM measure_filter" : "SELECT DISTINCT name FROM callstack", &names));
    struct nearest nearest = { .wanted = name };
    while (name && (is_counter || subject->data == DATA_SLICES) && sqlite3_step(names) == SQLITE_ROW) {
        string_id id = trace_intern_string(report->trace, (const char *)sqlite3_column_text(names, 0));
        if (id)
            nearest_offer(&nearest, strings_get(&report->trace->strings, id));
    }
    buf_printf(out, "no %s", rule->names.count > 1 && name ? "event" : subject->what);
    buf_printf(out, name ? " matches '%s'" : " was found%s", name ? name : "");
    buf_append_string(out, is_scoped ? " in that scope" : "");
    if (nearest_is_close(&nearest) && strcmp(nearest.best, nearest.wanted) != 0)
        buf_printf(out, "; did you mean '%s'?", nearest.best);
    else if (subject->flag && !nearest.best && !is_scoped)
        buf_printf(out, "; 'sonde record %s' records that", subject->flag);
    return out->failed ? sonde_error_no_memory() : NULL;
}

// A probed call that is timed only in part can break a limit, but cannot be known to keep it.
static struct sonde_error *doubt_early_ends(struct report *report, struct measurements *measurements)
{
    AUTO(sqlite3_stmt) notes = NULL;
    TRY(database_prepare(report->db,
                         "SELECT rtrim(replace(text, '" NOTE_CALL_ENDS_EARLY "', ''), '<>'), text FROM journal"
                         " WHERE source = 'probe-plugin' AND instr(text, '" NOTE_CALL_ENDS_EARLY "')",
                         &notes));
    while (sqlite3_step(notes) == SQLITE_ROW) {
        const char *function = (const char *)sqlite3_column_text(notes, 0);
        VEC_EACH(measurement, &measurements->all) {
            const char *name = strings_get(&report->trace->strings, measurement->name);
            const char *found = name && function ? strstr(name, function) : NULL;
            if (found && (found == name || found[-1] == ' ') && strchr("(<[", found[strlen(function)])) {
                buf_append_string(&measurements->absent, (const char *)sqlite3_column_text(notes, 1));
                return NULL;
            }
        }
    }
    return NULL;
}

struct sonde_error *measure(struct report *report, const struct rule *rule, struct measurements *ret)
{
    TRY(measure_subject(report, rule, ret));
    // What has not ended says something only once it is too late, but its time so far is part of a total.
    size_t kept = 0;
    VEC_EACH(measurement, &ret->all)
        if (!measurement->is_open || rule->statistic == RULE_TOTAL || rule_is_overdue(rule, measurement->value))
            ret->all.items[kept++] = *measurement;
    ret->all.count = kept;

    // A query that lists what is wrong, and states no limit, would otherwise pass whenever it finds something.
    VEC_EACH(measurement, &ret->all) {
        if (!rule->has_limit && measurement->value != 0 && measurement->value != 1) {
            buf_printf(&ret->absent, "%g is neither true nor false; write a limit behind the query",
                       measurement->value);
            return NULL;
        }
    }

    if (kept && rule->subject == RULE_DURATION)
        return doubt_early_ends(report, ret);
    const char *name = NULL;
    if (rule->names.count > 1)
        TRY(find_absent_event(report, rule, &name));
    if (!kept && rule->names.count == 1 && rule->subject != RULE_SQL)
        name = rule->names.items[0].text;
    return name || !kept ? explain_absence(report, rule, name, &ret->absent) : NULL;
}
