// Records many devices at once on one event loop, into 1.htrace, 2.htrace and so on. One that fails stops no other.
//
//     cc fleet.c $(pkg-config --cflags --libs sonde) -o fleet
//     ./fleet 'session_config { sample_duration: 5000 } plugin_configs { plugin_name: "cpu-plugin" }' rig1 rig2 rig3
#include <event2/event.h>
#include <inttypes.h>
#include <sonde/sonde.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct job {
    const char *device;
    char path[32];
    struct sonde_client *client;
    struct sonde_writer *writer;
    struct sonde_recording *recording;
};

static int unfinished, failures;

static void complain(const char *what, struct sonde_error *err)
{
    if (err) {
        fprintf(stderr, "fleet: %s: %s\n", what, err->message);
        failures++;
    }
    sonde_error_destroy(err);
}

static struct sonde_error *on_record(void *context, const struct sonde_record *record)
{
    struct job *job = context;
    return sonde_writer_add(job->writer, record);
}

static struct sonde_error *on_commit(void *context)
{
    struct job *job = context;
    return sonde_writer_commit(job->writer);
}

static void on_ended(void *context, struct sonde_error *err)
{
    struct job *job = context;
    const struct sonde_progress *progress = sonde_recording_progress(job->recording);
    if (!err)
        printf("%s: %" PRIu64 " events, %" PRIu64 " lost, %" PRIu32 " redials\n", job->path, progress->delivered,
               progress->lost, progress->redials);
    complain(job->device, err);
    complain(job->device, sonde_writer_finish(job->writer));
    if (--unfinished == 0)
        event_base_loopbreak(sonde_client_base(job->client));
}

static struct sonde_error *start(struct job *job, struct event_base *base, struct sonde_bytes request)
{
    struct sonde_client_options options = { .size = sizeof options, .device = job->device };
    struct sonde_recording_callbacks callbacks = {
        .size = sizeof callbacks,
        .record = on_record,
        .commit = on_commit,
        .ended = on_ended,
    };
    struct sonde_error *err = sonde_client_create(base, &options, &job->client);
    if (!err)
        err = sonde_writer_create(job->path, &job->writer);
    return err ? err : sonde_recording_create(job->client, request, &callbacks, job, &job->recording);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: fleet CONFIG DEVICE...\n", stderr);
        return 2;
    }
    struct sonde_bytes request;
    complain("bad config", sonde_config_parse(argv[1], strlen(argv[1]), NULL, &request));
    if (failures)
        return 2;
    struct event_base *base = event_base_new();
    int count = argc - 2;
    struct job *jobs = calloc((size_t)count, sizeof *jobs);
    if (!base || !jobs)
        abort();
    for (int i = 0; i < count; i++) {
        jobs[i].device = argv[i + 2];
        snprintf(jobs[i].path, sizeof jobs[i].path, "%d.htrace", i + 1);
        struct sonde_error *err = start(&jobs[i], base, request);
        unfinished += !err;
        complain(jobs[i].device, err);
    }
    if (unfinished)
        event_base_dispatch(base);
    for (int i = 0; i < count; i++) {
        sonde_recording_destroy(jobs[i].recording);
        sonde_writer_destroy(jobs[i].writer);
        sonde_client_destroy(jobs[i].client);
    }
    free(jobs);
    event_base_free(base);
    sonde_bytes_deinit(&request);
    return failures ? 1 : 0;
}
