// libsonde through its public headers alone, against a private sonded.
#include <sonde/sonde.h>
#include <sqlite3.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define LOAD "plugin_configs { plugin_name: 'cpu-plugin' sample_interval: 10 }"

static int connect_privately(void **client)
{
    assert_ok(sonde_connect(NULL, NULL, (struct sonde_client **)client));
    return 0;
}

static int hang_up(void **client)
{
    sonde_client_destroy(*client);
    return 0;
}

static void expect_error(struct sonde_error *err, enum sonde_code code, const char *part)
{
    assert_non_null(err);
    if (err->code != code || !strstr(err->message, part))
        fail_msg("%d: %s", err->code, err->message);
    sonde_error_destroy(err);
}

static void options_may_be_older_or_newer_than_the_library(void **state)
{
    struct sonde_client *client = NULL;
    struct sonde_client_options older = { .size = offsetof(struct sonde_client_options, compression) };
    older.device = "unix:/nowhere";
    older.compression = 77;
    assert_ok(sonde_client_create(NULL, &older, &client));
    assert_int_equal(sonde_client_info(client)->transport, SONDE_UNIX);
    sonde_client_destroy(client);

    struct {
        struct sonde_client_options known;
        uint64_t later;
    } newer = { { .size = sizeof newer } };
    assert_ok(sonde_client_create(NULL, &newer.known, &client));
    sonde_client_destroy(client);
    newer.later = 1;
    expect_error(sonde_client_create(NULL, &newer.known, &client), SONDE_UNIMPLEMENTED, "upgrade");
    expect_error(sonde_client_create(NULL, &(struct sonde_client_options){ 0 }, &client), SONDE_INVALID_ARGUMENT,
                 "size");
}

static void calls_can_be_made_in_text(void **client)
{
    char *text = NULL;
    assert_ok(sonde_client_call_text(*client, "GetCapabilities", "", &text));
    assert_non_null(strstr(text, "name: \"cpu-plugin\""));
    free(text);
    expect_error(sonde_client_call_text(*client, "Nothing", "", &text), SONDE_UNIMPLEMENTED, "Nothing");
    expect_error(sonde_client_call_text(*client, "StopSession", "sesion_id: 1", &text), SONDE_INVALID_ARGUMENT,
                 "session_id");
    expect_error(sonde_client_call_text(*client, "StopSession", "session_id: 77", &text), SONDE_NOT_FOUND, "77");
}

static void a_capture_that_cannot_start_says_why(void **client)
{
    struct sonde_capture *capture = NULL;
    expect_error(sonde_capture_start(*client, LOAD " sesion_config {}", NULL, &capture), SONDE_INVALID_ARGUMENT,
                 "config:1:");
    expect_error(sonde_capture_start(*client, "plugin_configs { plugin_name: 'absent' }", NULL, &capture),
                 SONDE_NOT_FOUND, "absent");
    assert_null(capture);
}

struct watch {
    struct sonde_reader *reader;
    uint64_t samples;
};

static struct sonde_error *watch_record(void *context, const struct sonde_record *record)
{
    struct watch *watch = context;
    sonde_reader_add(watch->reader, record->encoded);
    char *text = NULL;
    assert_ok(sonde_record_text(record, &text));
    if (strcmp(record->name, "cpu-plugin") == 0) {
        assert_string_equal(sonde_payload_type(record->name), "CpuData");
        assert_non_null(strstr(text, "cpu_usage_info {"));
        assert_int_equal(record->sequence, ++watch->samples);
    }
    free(text);
    return NULL;
}

static void live_records_become_tables_and_reports(void **client)
{
    struct watch watch = { 0 };
    struct sonde_capture_options options = { .size = sizeof options, .record = watch_record, .context = &watch };
    struct sonde_capture *capture = NULL;
    assert_ok(sonde_reader_create(NULL, &watch.reader));
    assert_ok(sonde_capture_start(*client, LOAD, &options, &capture));
    for (bool ended = true; watch.samples < 4;) {
        assert_ok(sonde_capture_wait(capture, 5, &ended));
        assert_false(ended);
    }
    assert_ok(sonde_capture_stop(capture));
    assert_ok(sonde_capture_stop(capture));
    assert_int_equal(sonde_recording_progress(sonde_capture_recording(capture))->delivered, watch.samples);
    sonde_capture_destroy(capture);
    assert_ok(sonde_reader_finish(watch.reader));

    sqlite3 *db = NULL;
    sqlite3_stmt *count = NULL;
    assert_ok(sonde_reader_database(watch.reader, &db));
    assert_int_equal(sqlite3_prepare_v2(db, "SELECT count(*) FROM cpu_usage", -1, &count, NULL), SQLITE_OK);
    assert_int_equal(sqlite3_step(count), SQLITE_ROW);
    assert_in_range(sqlite3_column_int64(count, 0), 1, watch.samples);
    assert_int_equal(sqlite3_column_int64(count, 0), sonde_reader_row_count(watch.reader, "cpu_usage"));
    sqlite3_finalize(count);

    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    assert_ok(sonde_report(watch.reader, "summary", NULL, SONDE_FORMAT_JSON, out));
    expect_error(sonde_report(watch.reader, "between", NULL, SONDE_FORMAT_JSON, out), SONDE_INVALID_ARGUMENT,
                 "2 arguments");
    fclose(out);
    assert_non_null(strstr(text, "{\"health\": ["));
    free(text);
    sonde_reader_destroy(watch.reader);
}

static void a_session_with_a_duration_ends_the_wait(void **client)
{
    struct sonde_capture *capture = NULL;
    bool ended = false;
    assert_ok(sonde_capture_start(*client, LOAD " session_config { sample_duration: 30 }", NULL, &capture));
    assert_ok(sonde_capture_wait(capture, -1, &ended));
    assert_true(ended);
    sonde_capture_destroy(capture);
}

static struct sonde_error *refuse(void *context, const struct sonde_record *record)
{
    return sonde_error_create(SONDE_OUT_OF_RANGE, "seen enough");
}

static void a_callbacks_error_ends_the_capture(void **client)
{
    struct sonde_capture_options options = { .size = sizeof options, .record = refuse };
    struct sonde_capture *capture = NULL;
    struct sonde_error *err = sonde_capture_start(*client, LOAD, &options, &capture);
    expect_error(err ? err : sonde_capture_wait(capture, -1, NULL), SONDE_OUT_OF_RANGE, "seen enough");
    sonde_capture_destroy(capture);
}

static void a_forked_worker_does_not_keep_a_private_server_running(void **state)
{
    struct sonde_client *client = NULL;
    int ends[2], status = 0;
    assert_ok(sonde_connect(NULL, NULL, &client));
    assert_int_equal(pipe(ends), 0);
    pid_t worker = fork();
    if (worker == 0) {
        alarm(20);
        close(ends[1]);
        _exit((int)read(ends[0], &status, 1));
    }
    sonde_client_destroy(client);
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(waitpid(worker, &status, 0), worker);
    assert_int_equal(status, 0);
}

static void symbols_are_demangled(void **state)
{
    char *name = sonde_demangle("_ZN4game4drawEi");
    assert_string_equal(name, "game::draw(int)");
    free(name);
    assert_null(sonde_demangle("main"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_may_be_older_or_newer_than_the_library),
        cmocka_unit_test(calls_can_be_made_in_text),
        cmocka_unit_test(a_capture_that_cannot_start_says_why),
        cmocka_unit_test(live_records_become_tables_and_reports),
        cmocka_unit_test(a_session_with_a_duration_ends_the_wait),
        cmocka_unit_test(a_callbacks_error_ends_the_capture),
        cmocka_unit_test(a_forked_worker_does_not_keep_a_private_server_running),
        cmocka_unit_test(symbols_are_demangled),
    };
    return cmocka_run_group_tests(tests, connect_privately, hang_up);
}
