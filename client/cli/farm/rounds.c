#include "client/cli/farm/rounds.h"

#include "client/cli/farm/take.h"
#include "client/cli/signals.h"
#include "common/log.h"
#include "common/units.h"

#define TICK (50 * NS_PER_MS)
#define SAVE_PERIOD NS_PER_S
// After Ctrl-C: how long a dead link is waited for.
#define LINK_PATIENCE (3 * NS_PER_S)
// A terminal and a parent may both pass on one Ctrl-C.
#define SAME_SIGNAL (200 * NS_PER_MS)

struct seat {
    struct take take;
    bool was_silent; // In the round before. The others hardly wait for it.
    bool was_stopped;
};

struct rounds {
    struct fleet *fleet;
    struct take_site site;
    uint64_t patience;
    VEC(struct seat) seats; // One for each member.
    struct ending_signals signals;
    uint64_t signalled_at, saved_at;
    struct sonde_error *error;

    // Of the present round.
    char title[64];
    size_t begun, most_ready;
    uint64_t progressed_at; // When a device last began, or got ready before the start.
    uint64_t started_at;
    uint64_t stuck_since; // Nothing is left but devices whose link is down.
};

struct census {
    size_t in[TAKE_STATE_COUNT];
    size_t awaited, down, whole;
};

static bool is_down(const struct take *take)
{
    return take->state == TAKE_RUNNING && sonde_recording_progress(take->recording)->link_is_down;
}

static struct census take_census(const struct rounds *rounds)
{
    struct census census = { 0 };
    VEC_EACH(seat, &rounds->seats) {
        census.in[seat->take.state]++;
        census.awaited += seat->take.state == TAKE_PREPARING && !seat->was_silent;
        census.down += is_down(&seat->take);
        census.whole += seat->take.is_whole;
    }
    return census;
}

static void stop_all(struct rounds *rounds)
{
    rounds->signalled_at = clock_boottime();
    VEC_EACH(seat, &rounds->seats)
        if ((seat->was_stopped = seat->take.recording != NULL))
            sonde_recording_stop(seat->take.recording);
}

// Ctrl-C is a good end for a single recording. Among repeats, a part would be compared with whole ones.
static void mark_cut_repeats(const struct rounds *rounds)
{
    struct manifest *manifest = rounds->site.manifest;
    VEC_EACH(seat, &rounds->seats) {
        json_t *trace = seat->take.trace;
        if (seat->was_stopped && manifest->shape.repeats > 1 && strcmp(trace_text(trace, "outcome"), "ok") == 0) {
            manifest_set_text(manifest, trace, "outcome", "interrupted");
            manifest_set_text(manifest, trace, "error", "stopped before the repeat was over");
        }
    }
}

static void save(struct rounds *rounds)
{
    mark_cut_repeats(rounds);
    rounds->saved_at = clock_boottime();
    if (!rounds->error && (rounds->error = manifest_save(rounds->site.manifest)))
        stop_all(rounds);
}

static void start_those_ready(struct rounds *rounds, size_t count)
{
    save(rounds);
    uint64_t now = clock_boottime(), late = rounds->started_at ? now - rounds->started_at : 0;
    VEC_EACH(seat, &rounds->seats) {
        struct take *take = &seat->take;
        if (take->state != TAKE_READY)
            continue;
        take_start(take);
        if (late && !take->is_adopted) {
            log_warning("%s was slow to prepare, and starts %s late", take->member->entry->name,
                        units_duration(late).text);
            manifest_set(rounds->site.manifest, take->trace, "late_ns", json_integer((json_int_t)late));
        }
    }
    if (!rounds->started_at) {
        rounds->started_at = now;
        log_info("%s %zu device%s; Ctrl-C stops", rounds->title, count, count == 1 ? "" : "s");
    }
}

// False while some have still to begin.
static bool begin_more(struct rounds *rounds, uint64_t now)
{
    for (; rounds->begun < rounds->seats.count && !rounds->signalled_at; rounds->begun++) {
        struct take *take = &rounds->seats.items[rounds->begun].take;
        if (!member_take_turn(take->member))
            return false;
        take_begin(take);
        rounds->progressed_at = now;
    }
    return true;
}

static bool may_start(const struct rounds *rounds, const struct census *census, uint64_t now)
{
    uint64_t patience = census->awaited ? rounds->patience : rounds->patience / 10;
    return rounds->started_at || !census->in[TAKE_PREPARING] || now - rounds->progressed_at > patience;
}

// Why the round goes on without this device, or NULL.
static struct sonde_error *reason_to_give_up(const struct rounds *rounds, const struct seat *seat,
                                             const struct census *census, uint64_t now)
{
    uint64_t timeout = rounds->fleet->timeout;
    if (seat->take.state == TAKE_PREPARING && now - rounds->progressed_at > timeout)
        return sonde_error_create(SONDE_UNAVAILABLE, "the device was not ready within %s (see --timeout)",
                                  units_duration(timeout).text);
    if (seat->take.state == TAKE_PREPARING && seat->was_silent && rounds->started_at && !census->in[TAKE_RUNNING])
        return sonde_error_create(SONDE_UNAVAILABLE, "the device has still not answered");
    if (!is_down(&seat->take))
        return NULL;
    if (rounds->signalled_at && now - rounds->signalled_at > LINK_PATIENCE)
        return sonde_error_create(SONDE_UNAVAILABLE, "stopped while the link was down");
    // Who has chosen a keep-alive wants outages of that length bridged.
    bool is_patient = rounds->site.manifest->request->session_config->keep_alive_time;
    if (!is_patient && rounds->stuck_since && now - rounds->stuck_since > timeout)
        return sonde_error_create(SONDE_UNAVAILABLE,
                                  "the link was still down %s after the others had finished (see --keep-alive)",
                                  units_duration(timeout).text);
    return NULL;
}

static void advance(evutil_socket_t fd, short what, void *argument)
{
    struct rounds *rounds = argument;
    uint64_t now = clock_boottime();
    if (!begin_more(rounds, now)) {
        timer_set(rounds->site.changed, DIAL_PERIOD);
        return;
    }
    struct census census = take_census(rounds);
    if (census.in[TAKE_OVER] == rounds->seats.count) {
        event_base_loopbreak(rounds->fleet->base);
        return;
    }
    timer_set(rounds->site.changed, TICK);
    if (!rounds->started_at && census.in[TAKE_READY] > rounds->most_ready) {
        rounds->most_ready = census.in[TAKE_READY];
        rounds->progressed_at = now;
    }
    bool is_stuck = census.whole && census.down == census.in[TAKE_RUNNING];
    rounds->stuck_since = !is_stuck ? 0 : rounds->stuck_since ? rounds->stuck_since : now;
    VEC_EACH(seat, &rounds->seats) {
        struct sonde_error *reason = reason_to_give_up(rounds, seat, &census, now);
        if (reason)
            take_give_up(&seat->take, reason);
    }
    if (census.in[TAKE_READY] && !rounds->signalled_at && may_start(rounds, &census, now))
        start_those_ready(rounds, census.in[TAKE_READY]);
    else if (now - rounds->saved_at > SAVE_PERIOD)
        save(rounds);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    struct rounds *rounds = argument;
    if (!rounds->signalled_at) {
        stop_all(rounds);
        return;
    }
    VEC_EACH(seat, &rounds->seats)
        if (seat->take.recording && clock_boottime() - rounds->signalled_at > SAME_SIGNAL)
            sonde_recording_abort(seat->take.recording,
                                  sonde_error_create(SONDE_CANCELLED, "did not wait for the rest"));
}

// `repeat` is 0 for a warm-up.
static void play(struct rounds *rounds, uint32_t repeat)
{
    rounds->begun = rounds->most_ready = 0;
    rounds->started_at = rounds->stuck_since = 0;
    for (size_t i = 0; i < rounds->seats.count; i++) {
        struct seat *seat = &rounds->seats.items[i];
        take_deinit(&seat->take);
        *seat = (struct seat){ { &rounds->site, &rounds->fleet->members.items[i], repeat }, seat->take.is_silent };
    }
    timer_set(rounds->site.changed, 0);
    event_base_dispatch(rounds->fleet->base);
    save(rounds);
}

static void rounds_deinit(struct rounds *rounds)
{
    VEC_EACH(seat, &rounds->seats)
        take_deinit(&seat->take);
    vec_deinit(&rounds->seats);
    ending_signals_deinit(&rounds->signals);
    event_destroy(rounds->site.changed);
    json_decref(rounds->site.notes);
}

struct sonde_error *rounds_record(struct fleet *fleet, struct manifest *manifest, uint64_t patience)
{
    SCOPED(rounds) rounds = { .fleet = fleet, .site = { manifest, .notes = json_object() }, .patience = patience };
    if (!rounds.site.notes || !(rounds.site.changed = evtimer_new(fleet->base, advance, &rounds)))
        return sonde_error_no_memory();
    for (size_t i = 0; i < fleet->members.count; i++)
        if (!vec_add(&rounds.seats))
            return sonde_error_no_memory();
    TRY(ending_signals_watch(&rounds.signals, fleet->base, on_signal, &rounds));

    manifest_drop_interrupted(manifest);
    struct run_shape shape = manifest->shape;
    bool is_warm = manifest_find_trace(manifest, fleet->members.items[0].entry->name, 1);
    for (uint32_t i = 1; i <= shape.warmup && !is_warm && !rounds.signalled_at; i++) {
        snprintf(rounds.title, sizeof rounds.title, "warm-up %u of %u on", i, shape.warmup);
        play(&rounds, 0);
    }
    for (uint32_t i = 1; i <= shape.repeats && !rounds.signalled_at; i++) {
        snprintf(rounds.title, sizeof rounds.title, "repeat %u of %u on", i, shape.repeats);
        if (shape.repeats == 1)
            strcpy(rounds.title, "recording");
        play(&rounds, i);
    }
    return rounds.error;
}
