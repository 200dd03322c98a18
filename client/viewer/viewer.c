// Behind sonde/viewer.h.
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/wait.h>

#include "client/lib/diff.h"
#include "client/lib/reader.h"
#include "client/viewer/diff.h"
#include "client/viewer/feed.h"
#include "client/viewer/http.h"
#include "client/viewer/json.h"
#include "client/viewer/page.h"
#include "common/loop.h"

#define DEFAULT_WINDOW (120 * NS_PER_S)
#define TRIM_PERIOD NS_PER_S
// A query runs on the loop, and so holds up a live recording.
#define QUERY_TIME (30 * NS_PER_S)
#define LIVE_QUERY_TIME (2 * NS_PER_S)

struct sonde_viewer {
    struct sonde_viewer_options options;
    struct http *http;
    struct event *trim_timer;
    struct sonde_reader *reader;
    sqlite3 *db; // Restricted, unlike the reader's own.
    struct feed *feed;
    uint64_t query_deadline;
};

static struct sonde_error *serve_page(void *context, struct http_exchange *exchange)
{
    return page_put(&exchange->response, NULL);
}

static void put_status(struct buf *json, const struct sonde_viewer *viewer)
{
    struct sonde_viewer_status status = { "starting", -1 };
    viewer->options.status(viewer->options.context, &status);
    buf_printf(json, "\"live\":{\"state\":\"%s\",\"delay\":%" PRId64 ",\"lost\":%" PRIu64 ",\"message\":", status.state,
               status.delay, status.lost);
    json_put_string(json, status.message);
    buf_append_string(json, "},");
}

static struct sonde_error *serve_update(void *context, struct http_exchange *exchange)
{
    struct sonde_viewer *viewer = context;
    SCOPED(buf) json = { 0 };
    if (viewer->options.status) {
        TRY(trace_publish(viewer->reader->trace));
        put_status(&json, viewer);
    }
    // The page keeps it from its first update.
    const char *cursor = http_parameter(exchange, "cursor");
    if (viewer->options.diff && !(cursor && *cursor)) {
        buf_append_string(&json, "\"diff\":");
        TRY(json_put_diff(&json, &viewer->options.diff->diff));
        buf_append_byte(&json, ',');
    }
    buf_append_string(&json, "\"title\":");
    json_put_string(&json, viewer->options.title);
    buf_append_string(&json, ",\"editor\":");
    json_put_string(&json, viewer->options.editor);
    buf_append_string(&json, ",\"metrics\":");
    json_put_metrics(&json, viewer->reader->trace);
    buf_append_byte(&json, ',');
    struct feed_request request = { cursor, NULL, buf_string(&json) };
    return json.failed ? sonde_error_no_memory() : feed_update(viewer->feed, &request, &exchange->response);
}

static struct sonde_error *serve_profile(void *context, struct http_exchange *exchange)
{
    struct sonde_viewer *viewer = context;
    const char *metric = http_parameter(exchange, "metric");
    const char *from = http_parameter(exchange, "from"), *to = http_parameter(exchange, "to");
    struct selection_options options = { .has_to = to };
    if (from)
        TRY(units_parse_count(from, 0, INT64_MAX, &options.from));
    if (to)
        TRY(units_parse_count(to, 0, INT64_MAX, &options.to));
    SCOPED(selection) selection = { 0 };
    TRY(selection_init(&selection, viewer->reader->trace, &options));
    return json_put_profile(&exchange->response, viewer->reader->trace, &selection, metric ? metric : "");
}

static int is_overdue(void *context)
{
    return clock_boottime() > ((struct sonde_viewer *)context)->query_deadline;
}

static struct sonde_error *serve_query(void *context, struct http_exchange *exchange)
{
    struct sonde_viewer *viewer = context;
    uint64_t allowed = viewer->options.status ? LIVE_QUERY_TIME : QUERY_TIME;
    viewer->query_deadline = clock_boottime() + allowed;
    sqlite3_progress_handler(viewer->db, 10000, is_overdue, viewer);
    struct sonde_error *err = json_put_query(&exchange->response, viewer->db, buf_string(&exchange->body));
    sqlite3_progress_handler(viewer->db, 0, NULL, NULL);
    if (err && is_overdue(viewer))
        return sonde_error_hint(err, "a query here gets %s, and 'sonde sql' as long as it needs",
                                units_duration(allowed).text);
    return err;
}

static struct sonde_error *serve_control(void *context, struct http_exchange *exchange)
{
    struct sonde_viewer *viewer = context;
    if (!viewer->options.control)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "this trace is not live");
    return viewer->options.control(viewer->options.context, buf_string(&exchange->body));
}

static const struct http_route routes[] = {
    { "", false, "text/html; charset=utf-8", serve_page },
    { "update", false, "application/octet-stream", serve_update },
    { "profile", false, "application/json", serve_profile },
    { "sql", true, "application/json", serve_query },
    { "control", true, "text/plain", serve_control },
    { 0 },
};

// Also with no page open, so that memory stays bounded. A failure is sticky, and the next update reports it.
static void trim(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_viewer *viewer = argument;
    sonde_error_destroy(trace_publish(viewer->reader->trace));
    feed_trim(viewer->feed, viewer->options.window);
}

struct sonde_error *sonde_viewer_create(struct event_base *base, const struct sonde_viewer_options *options,
                                        struct sonde_viewer **ret)
{
    AUTO(sonde_viewer) viewer = calloc(1, sizeof *viewer);
    if (!viewer || !(viewer->trim_timer = event_new(base, -1, EV_PERSIST, trim, viewer)))
        return sonde_error_no_memory();
    TRY(API_READ(&viewer->options, options));
    viewer->options.window = viewer->options.window ?: DEFAULT_WINDOW;
    TRY(http_create(base, viewer->options.port, routes, viewer, &viewer->http));
    if (viewer->options.status)
        timer_set(viewer->trim_timer, TRIM_PERIOD);
    *ret = TAKE(viewer);
    return NULL;
}

static void forget_trace(struct sonde_viewer *viewer)
{
    feed_destroy(TAKE(viewer->feed));
    sqlite3_close_v2(TAKE(viewer->db));
    sonde_reader_destroy(TAKE(viewer->reader));
}

void sonde_viewer_destroy(struct sonde_viewer *viewer)
{
    if (!viewer)
        return;
    http_destroy(viewer->http);
    event_destroy(viewer->trim_timer);
    forget_trace(viewer);
    free(viewer);
}

struct sonde_error *sonde_viewer_show(struct sonde_viewer *viewer, struct sonde_reader *reader)
{
    forget_trace(viewer);
    viewer->reader = reader;
    TRY(database_open(reader->trace, &viewer->db));
    database_restrict(viewer->db);
    return feed_create(reader->trace, viewer->db, &viewer->feed);
}

const char *sonde_viewer_url(const struct sonde_viewer *viewer)
{
    return http_url(viewer->http);
}

void sonde_viewer_open_browser(const struct sonde_viewer *viewer)
{
    if (!getenv("DISPLAY") && !getenv("WAYLAND_DISPLAY"))
        return;
    // In a session of its own, so that Ctrl-C here does not close a browser that this has started.
    char *argv[] = { "setsid", "-f", "xdg-open", (char *)http_launch_url(viewer->http), NULL };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < 3; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    pid_t pid;
    if (posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ) == 0)
        waitpid(pid, NULL, 0);
    posix_spawn_file_actions_destroy(&actions);
}
