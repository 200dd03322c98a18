// The importer as the live viewer uses it: one record at a time.
#include "client/analysis/sql/database.h"
#include "client/analysis/track/slices.h"
#include "proto/message.h"
#include "proto/pb.h"
#include "proto/record.h"
#include "proto/sonde.pb-c.h"
#include "tests/unit/unit.h"

static void feed(struct trace *trace, const char *name, struct buf *payload, struct record record)
{
    SCOPED(buf) encoded = { 0 };
    record.name = bytes_of_string(name);
    record.payload = buf_bytes(payload);
    record_encode(&record, &encoded);
    trace_add_record(trace, buf_bytes(&encoded));
    assert_ok(trace_publish(trace));
}

static struct trace *start(size_t source_count)
{
    struct trace *trace = NULL;
    assert_ok(trace_create(&trace));
    Pb__SessionHeader header = PB__SESSION_HEADER__INIT;
    header.sources = (char *[]){ "ftrace-plugin", "numbers-plugin", "cpu-plugin" };
    header.n_sources = source_count;
    SCOPED(buf) payload = { 0 };
    message_pack(&header.base, &payload);
    feed(trace, RECORD_SESSION, &payload, (struct record){ 0 });
    return trace;
}

static void mark(struct trace *trace, uint64_t ts, const char *text, uint64_t watermark)
{
    SCOPED(buf) payload = { 0 };
    size_t detail = pb_begin(&payload, 2), event = pb_begin(&payload, 2);
    pb_put_uint(&payload, 1, ts);
    size_t print = pb_begin(&payload, 1109);
    pb_put_string(&payload, 2, text);
    pb_end(&payload, print);
    pb_end(&payload, event);
    pb_end(&payload, detail);
    feed(trace, "ftrace-plugin", &payload, (struct record){ .sequence = ts, .boottime = ts, .watermark = watermark });
}

static void rows_wait_for_the_lowest_watermark(void **state)
{
    AUTO(trace) trace = start(3);
    const struct table *slices = &trace->slices->table;
    mark(trace, 30, "B|1|late", 5);
    mark(trace, 10, "B|1|early", 40);
    assert_int_equal(slices->count, 0);
    feed(trace, "cpu-plugin", &(struct buf){ 0 }, (struct record){ .sequence = 1, .boottime = 20 });
    assert_int_equal(trace->published, 20);
    assert_int_equal(slices->count, 1);
    assert_int_equal(table_get(slices, 0, SLICE_TS), 10);
    assert_ok(trace_finish(trace));
    assert_int_equal(table_get(slices, 1, SLICE_DEPTH), 1);
}

static void an_update_closes_a_slice_that_was_sent(void **state)
{
    AUTO(trace) trace = start(2);
    struct table *slices = &trace->slices->table;
    mark(trace, 10, "B|1|a", 11);
    assert_true(slices->count == 1 && table_get(slices, 0, SLICE_DUR) == NO_VALUE);
    table_mark_seen(slices);
    mark(trace, 25, "E", 26);
    assert_int_equal(slices->count, slices->seen);
    assert_true(slices->updates.count && slices->updates.items[0].row == 0);
    assert_int_equal(slices->updates.items[0].column, SLICE_DUR);
    assert_int_equal(table_get(slices, 0, SLICE_DUR), 15);
}

static int64_t ask(sqlite3 *db, const char *sql)
{
    AUTO(sqlite3_stmt) statement = NULL;
    assert_ok(database_prepare(db, sql, &statement));
    assert_int_equal(sqlite3_step(statement), SQLITE_ROW);
    return sqlite3_column_int64(statement, 0);
}

static void old_chunks_go_but_an_open_slice_keeps_its_own(void **state)
{
    AUTO(trace) trace = start(1);
    AUTO(sqlite3) db = NULL;
    assert_ok(database_open(trace, &db));
    database_restrict(db);
    uint64_t ts = 1;
    mark(trace, ts++, "B|1|main", 1);
    for (; ts < 2 + 6 * CHUNK_ROWS; ts++)
        mark(trace, ts, ts % 2 ? "E" : "B|1|step", ts + 1);
    assert_int_equal(ask(db, "SELECT count(*) FROM slices WHERE name = 'step'"), 3 * CHUNK_ROWS);
    trace_drop_before(trace, (int64_t)ts);
    assert_int_equal(ask(db, "SELECT count(*) FROM callstack WHERE name = 'step'"), CHUNK_ROWS);
    mark(trace, ts, "E", ts + 1);
    assert_int_equal(ask(db, "SELECT dur FROM callstack WHERE id = 0"), ts - 1);
    trace_drop_before(trace, (int64_t)ts + 1);
    assert_int_equal(ask(db, "SELECT count(*) FROM callstack"), 1);
    assert_fails(database_execute(db, "ATTACH ':memory:' AS other"), "not authorized");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_wait_for_the_lowest_watermark),
        cmocka_unit_test(an_update_closes_a_slice_that_was_sent),
        cmocka_unit_test(old_chunks_go_but_an_open_slice_keeps_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
