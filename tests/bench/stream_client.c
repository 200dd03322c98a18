// The client of bench_stream.py: records numbers-plugin through libsonde, uncompressed, and prints "NAME VALUE" lines.
//
//     stream_client DEVICE CERTS MILLISECONDS CONFIG MEASURE
//
// MEASURE `delay` prints each event's age in nanoseconds, and `call` the round trips of a control call beside the
// stream. The device must be this machine, because the ages compare two readings of one clock.
#include <err.h>
#include <inttypes.h>
#include <sonde/sonde.h>
#include <stdio.h>

#include "common/loop.h"
#include "common/text.h"
#include "proto/message.h"
#include "proto/service.pb-c.h"

#define CALL_PAUSE (2 * NS_PER_MS)

enum {
    EVENT_TIME_OFFSET = 8
};

struct run {
    struct sonde_client *client;
    struct sonde_recording *recording;
    struct event *next_call;
    const char *measure;
    uint64_t begun, bytes, called;
};

static void check(struct sonde_error *err)
{
    if (err)
        errx(EXIT_FAILURE, "%s", err->message);
}

static void on_answer(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct run *run = argument;
    check(err);
    printf("call %" PRIu64 "\n", clock_boottime() - run->called);
    timer_set(run->next_call, CALL_PAUSE);
}

static void make_call(evutil_socket_t fd, short what, void *argument)
{
    struct run *run = argument;
    run->called = clock_boottime();
    check(sonde_client_call(run->client, "GetCapabilities", (struct sonde_bytes){ 0 }, on_answer, run));
}

static struct sonde_error *on_started(void *argument, struct sonde_bytes response)
{
    struct run *run = argument;
    printf("cipher %s\n", sonde_client_info(run->client)->cipher);
    run->begun = clock_boottime();
    if (strcmp(run->measure, "call") == 0)
        timer_set(run->next_call, CALL_PAUSE);
    return NULL;
}

static struct sonde_error *on_record(void *argument, const struct sonde_record *record)
{
    struct run *run = argument;
    if (!record->sequence || !record->source->is_plugin)
        return NULL;
    run->bytes += record->payload.size;
    if (strcmp(run->measure, "delay") == 0) {
        uint64_t written;
        memcpy(&written, record->payload.data + EVENT_TIME_OFFSET, sizeof written);
        printf("delay %" PRIu64 "\n", clock_boottime() - le64toh(written));
    }
    return NULL;
}

static void on_ended(void *argument, struct sonde_error *err)
{
    struct run *run = argument;
    check(err);
    printf("rate %.0f\nlost %" PRIu64 "\n",
           (double)run->bytes * (double)NS_PER_S / (double)(clock_boottime() - run->begun),
           sonde_recording_progress(run->recording)->lost);
    event_base_loopbreak(sonde_client_base(run->client));
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: stream_client DEVICE CERTS MILLISECONDS CONFIG rate|delay|call");
    Pb__ProfilerPluginConfig plugin = PB__PROFILER_PLUGIN_CONFIG__INIT;
    plugin.name = "numbers-plugin";
    plugin.config_data = binary_of_bytes(bytes_of_string(argv[4]));
    Pb__ProfilerSessionConfig session = PB__PROFILER_SESSION_CONFIG__INIT;
    session.sample_duration = (uint32_t)strtoul(argv[3], NULL, 10);
    Pb__CreateSessionRequest request = PB__CREATE_SESSION_REQUEST__INIT;
    request.session_config = &session;
    request.plugin_configs = (Pb__ProfilerPluginConfig *[]){ &plugin };
    request.n_plugin_configs = 1;

    static const struct sonde_recording_callbacks callbacks = { sizeof callbacks, on_started, on_record,
                                                                .ended = on_ended };
    struct sonde_client_options options = { sizeof options, argv[1], argv[2], .compression = SONDE_COMPRESS_NEVER };
    AUTO(event_base) base = event_base_create();
    struct run run = { .measure = argv[5], .next_call = evtimer_new(base, make_call, &run) };
    check(sonde_client_create(base, &options, &run.client));
    SCOPED(buf) encoded = { 0 };
    check(message_encode(&request.base, &encoded));
    check(sonde_recording_create(run.client, public_bytes(buf_bytes(&encoded)), &callbacks, &run, &run.recording));
    event_base_dispatch(base);
    sonde_recording_destroy(run.recording);
    sonde_client_destroy(run.client);
    event_destroy(run.next_call);
    return EXIT_SUCCESS;
}
