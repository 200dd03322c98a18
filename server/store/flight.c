#include "server/store/flight.h"

#include <stdio.h>

#include "common/text.h"
#include "common/thread.h"
#include "server/buffer/snapshot.h"

enum {
    DEFAULT_SNAPSHOTS = 10,
    POLL_US = 2000, // While a snapshot is taken or sent. An armed recorder sleeps.
};

// A source that hangs must not keep the others from being saved.
#define FLUSH_TIME (5 * NS_PER_S)
// What a snapshot may outgrow its limit by, while the sources flush.
#define FLUSH_ROOM (8 * MIB)
#define PIECE_SIZE (64 * KIB)

struct firing {
    char reason[512];
    uint64_t time, since;
};

struct flight {
    const Pb__FlightRecorderConfig *config;
    struct outbox *stream;
    struct bell *state_bell;

    pthread_mutex_t lock; // Guards everything below.
    pthread_cond_t told;
    struct firing firing;
    bool has_fired;  // Until that snapshot's time is up. Triggers meanwhile are part of it.
    uint32_t number; // Of that snapshot, or else of the next.
    struct flight_report report;
    uint64_t flushes_done, patience;
    bool has_ended;
};

struct sonde_error *flight_create(const Pb__FlightRecorderConfig *config, struct outbox *stream,
                                  struct bell *state_bell, struct flight **ret)
{
    struct flight *flight = malloc(sizeof *flight);
    if (!flight)
        return sonde_error_no_memory();
    *flight = (struct flight){
        .config = config,
        .stream = stream,
        .state_bell = state_bell,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .told = PTHREAD_COND_INITIALIZER,
        .number = 1,
    };
    *ret = flight;
    return NULL;
}

void flight_destroy(struct flight *flight)
{
    free(flight);
}

void flight_begin(struct flight *flight)
{
    HOLD(&flight->lock);
    flight->has_ended = false;
    flight->patience = UINT64_MAX;
}

uint32_t flight_fire(struct flight *flight, const char *reason, uint64_t since)
{
    HOLD(&flight->lock);
    struct firing *firing = &flight->firing;
    if (!flight->has_fired) {
        snprintf(firing->reason, sizeof firing->reason, "%s", reason);
        text_repair_utf8(firing->reason, strlen(firing->reason));
        firing->time = clock_boottime();
        firing->since = MIN(since, firing->time);
        flight->has_fired = true;
        pthread_cond_signal(&flight->told);
    }
    return flight->number;
}

struct flight_report flight_report(struct flight *flight)
{
    HOLD(&flight->lock);
    return flight->report;
}

void flight_flushed(struct flight *flight, uint64_t flushes)
{
    HOLD(&flight->lock);
    flight->flushes_done = flushes;
}

void flight_end(struct flight *flight, uint64_t patience)
{
    HOLD(&flight->lock);
    flight->has_ended = true;
    flight->patience = patience;
    pthread_cond_signal(&flight->told);
}

// The recorder's thread.

// False if the session has ended instead.
static bool wait_for_trigger(struct flight *flight, struct firing *firing)
{
    HOLD(&flight->lock);
    while (!flight->has_fired && !flight->has_ended)
        pthread_cond_wait(&flight->told, &flight->lock);
    *firing = flight->firing;
    return flight->has_fired;
}

// What a source finds from now on may come too late for this snapshot, and so begins the next.
static void ask_for_last_flush(struct flight *flight)
{
    HOLD(&flight->lock);
    flight->has_fired = false;
    flight->number++;
    flight->report.flushes_wanted++;
    bell_ring(flight->state_bell);
}

static bool is_flushed(struct flight *flight)
{
    HOLD(&flight->lock);
    return flight->flushes_done == flight->report.flushes_wanted;
}

// The past is copied at once and the rest as it comes, so that what follows a fault cannot push it out of the rings.
static struct sonde_error *take(struct flight *flight, struct parts *parts, const struct firing *firing,
                                uint32_t number, struct snapshot *snapshot)
{
    uint64_t before = flight->config->before_ms ? flight->config->before_ms * NS_PER_MS : UINT64_MAX;
    uint64_t since = MAX(firing->since - MIN(firing->since, before), parts->header->clocks->boottime);
    uint64_t until = firing->time + flight->config->after_ms * NS_PER_MS;
    snapshot_begin(snapshot, &parts->feed, since);
    while (snapshot_follow(snapshot) && clock_boottime() < until && snapshot->file.size < snapshot->limit)
        usleep(POLL_US);

    Pb__SnapshotInfo info = PB__SNAPSHOT_INFO__INIT;
    info.number = number;
    info.reason = (char *)firing->reason;
    info.trigger_time = firing->time;
    info.ended_early = snapshot->file.size >= snapshot->limit && clock_boottime() < until;
    ask_for_last_flush(flight);
    for (uint64_t deadline = clock_boottime() + FLUSH_TIME;; usleep(POLL_US)) {
        bool flushed = is_flushed(flight);
        if (!snapshot_follow(snapshot) || flushed || clock_boottime() > deadline ||
            snapshot->file.size > snapshot->limit + FLUSH_ROOM)
            break;
    }
    return snapshot_finish(snapshot, parts->header, buf_bytes(&parts->configs), info, since);
}

static bool has_waited_enough(struct flight *flight, uint64_t since)
{
    HOLD(&flight->lock);
    return clock_boottime() - since >= flight->patience;
}

static struct sonde_error *send_pieces(struct flight *flight, uint32_t number, struct bytes trace)
{
    SCOPED(buf) payload = { 0 };
    Pb__SnapshotPiece piece = PB__SNAPSHOT_PIECE__INIT;
    piece.number = number;
    piece.file_size = trace.size;
    for (; piece.offset < trace.size; piece.offset += piece.data.len) {
        piece.data = binary_of_bytes(
            (struct bytes){ trace.data + piece.offset, MIN(trace.size - (size_t)piece.offset, PIECE_SIZE) });
        buf_clear(&payload);
        TRY(message_encode(&piece.base, &payload));
        for (uint64_t since = clock_boottime(); outbox_room(flight->stream) < payload.size; usleep(POLL_US))
            if (has_waited_enough(flight, since))
                return sonde_error_create(SONDE_DATA_LOSS, "nobody has fetched snapshot %u", number);
        outbox_emit(flight->stream, buf_bytes(&payload), 1, false);
    }
    return NULL;
}

static void count_saved(struct flight *flight)
{
    HOLD(&flight->lock);
    flight->report.saved++;
    bell_ring(flight->state_bell);
}

struct sonde_error *flight_run(struct flight *flight, struct parts *parts)
{
    uint32_t most = flight->config->max_snapshots ? flight->config->max_snapshots : DEFAULT_SNAPSHOTS;
    for (uint32_t number = 1; number <= most; number++) {
        struct firing firing;
        if (!wait_for_trigger(flight, &firing))
            return NULL;
        SCOPED(snapshot) snapshot = { 0 };
        TRY(take(flight, parts, &firing, number, &snapshot));
        struct bytes trace = buf_bytes(&snapshot.file);
        TRY(flight->stream ? send_pieces(flight, number, trace) : parts_add_snapshot(parts, number, trace));
        count_saved(flight);
    }
    return sonde_error_create(SONDE_OUT_OF_RANGE, "it reached its limit of %u snapshot%s", most, most == 1 ? "" : "s");
}
