// usage: library_user restart|give-up DEVICE. Uses libsonde as a tool would, and prints how its recording has ended.
#include <event2/event.h>
#include <sonde/sonde.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct sonde_client *client;
static struct sonde_recording *recording;
static bool is_prepared, has_ended;

static void check(struct sonde_error *err)
{
    if (err) {
        fprintf(stderr, "%s\n", err->message);
        abort();
    }
}

static struct sonde_error *on_record(void *context, const struct sonde_record *record)
{
    (void)context, (void)record;
    return NULL;
}

static void on_prepared(void *context)
{
    (void)context;
    is_prepared = true;
}

static void give_up(void *context, const struct sonde_error *reason)
{
    (void)context, (void)reason;
    sonde_recording_abort(recording, sonde_error_create(SONDE_CANCELLED, "gave up at once"));
}

static void on_ended(void *context, struct sonde_error *err)
{
    (void)context;
    puts(err ? err->message : "no error");
    sonde_error_destroy(err);
    has_ended = true;
}

// Another part of the program hears of the restart before the recording does.
static void outlive_the_server(void)
{
    while (!is_prepared)
        event_base_loop(sonde_client_base(client), EVLOOP_ONCE);
    puts("prepared");
    fflush(stdout);
    getchar();
    for (struct sonde_error *err; (err = sonde_client_call_and_wait(client, "Hello", (struct sonde_bytes){ 0 }, NULL));)
        sonde_error_destroy(err);
    sonde_recording_start(recording);
}

int main(int argc, char **argv)
{
    static const char config[] = "plugin_configs { plugin_name: 'cpu-plugin' sample_interval: 10 }";
    if (argc != 3)
        return 2;
    bool restart = strcmp(argv[1], "restart") == 0;
    struct sonde_recording_callbacks callbacks = {
        .size = sizeof callbacks,
        .record = on_record,
        .ended = on_ended,
        .prepared = restart ? on_prepared : NULL,
        .link_changed = restart ? NULL : give_up,
    };
    struct sonde_bytes request;
    check(sonde_connect(argv[2], NULL, &client));
    check(sonde_config_parse(config, strlen(config), NULL, &request));
    check(sonde_recording_create(client, request, &callbacks, NULL, &recording));
    if (restart)
        outlive_the_server();
    while (!has_ended)
        event_base_loop(sonde_client_base(client), EVLOOP_ONCE);
    // The loop goes on for the program's other work.
    event_base_loopexit(sonde_client_base(client), &(struct timeval){ .tv_usec = 100000 });
    event_base_dispatch(sonde_client_base(client));
    sonde_recording_destroy(recording);
    sonde_client_destroy(client);
    sonde_bytes_deinit(&request);
    return 0;
}
