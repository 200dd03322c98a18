#include "client/lib/recording.h"

#include "client/lib/client.h"
#include "client/lib/device_clock.h"
#include "client/lib/tally.h"
#include "common/loop.h"
#include "common/random.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/pb.h"

enum {
    DEFAULT_KEEP_ALIVE_MS = 60000,
    PRIVATE_KEEP_ALIVE_MS = 3600000 // That server leaves with us anyway, and Ctrl-Z must not end the session.
};
enum {
    PLUGIN_DATA = 4,
    OPENING = 1000,
    SESSION_DATA = 1001
}; // Of FetchDataResponse.

#define FIRST_BACKOFF (10 * NS_PER_MS)
#define LONGEST_BACKOFF (2 * NS_PER_S)
// Keep-alives also measure the device's clock, which drifts.
#define LONGEST_KEEP_PERIOD (10 * NS_PER_S)
#define MEASURING_PERIOD NS_PER_S
#define FAREWELL_TIME (10 * NS_PER_S)

// Round trips in a row, when the clock is measured closely. The first of them often has to wake a processor.
enum {
    ROUNDS_BEFORE = 8,
    ROUNDS_DURING = 3,
    ROUNDS_AFTER = 4
};

enum stage {
    ADOPTING,
    CREATING,
    MEASURING, // This, PREPARED and CLOSING come with the callback `prepared`.
    PREPARED,
    STARTING,
    FETCHING,
    CLOSING,
    DESTROYING,
    ENDED
};

struct sonde_recording {
    struct sonde_client *client;
    struct sonde_recording_callbacks callbacks;
    void *context;
    Pb__CreateSessionRequest *request;
    enum stage stage;
    uint32_t session_id, adopted_id;
    uint64_t server;
    struct sonde_error *error;

    struct tally tally;
    struct buf name; // Of the record that is being handed over.
    struct sonde_progress progress;
    bool has_opening;
    bool ack_due, ack_open;
    bool stop_wanted, pause_wanted, has_paused;
    Pb__JournalEntry *command_exit;

    struct event *resume, *keep, *finish;
    uint64_t down_since; // 0 while the link is up.
    uint64_t backoff;
    uint32_t redials;

    struct device_clock clock;
    bool knows_delay;
    uint64_t delay;
};

// Only the calls that are open hear of a restart, and those may have been another user's of the client.
static bool has_outlived_server(const struct sonde_recording *recording)
{
    return recording->session_id && client_server_instance(recording->client) != recording->server;
}

static void call(struct sonde_recording *recording, const char *method, const ProtobufCMessage *request,
                 sonde_response_callback *callback)
{
    if (recording->stage >= DESTROYING)
        return;
    struct sonde_error *err = has_outlived_server(recording)
                                  ? client_restart_error()
                                  : client_call(recording->client, method, request, callback, recording);
    if (err)
        sonde_recording_abort(recording, err);
}

static void cancel_calls(struct sonde_recording *recording)
{
    sonde_client_cancel(recording->client, recording);
    device_clock_cancel(&recording->clock);
    event_del(recording->keep);
}

// The end.

static void on_finish(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_recording *recording = argument;
    recording->stage = ENDED;
    cancel_calls(recording);
    recording->callbacks.ended(recording->context, TAKE(recording->error));
}

// If this fails, the keep-alive does the job.
static void on_destroyed(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    sonde_error_destroy(err);
    timer_set(recording->finish, 0);
}

static void wind_up(struct sonde_recording *recording)
{
    recording->stage = DESTROYING;
    cancel_calls(recording);
    event_del(recording->resume);
    Pb__DestroySessionRequest request = PB__DESTROY_SESSION_REQUEST__INIT;
    request.session_id = recording->session_id;
    bool worth_trying = recording->session_id && !recording->down_since && !has_outlived_server(recording);
    AUTO(sonde_error) err =
        worth_trying ? client_call(recording->client, "DestroySession", &request.base, on_destroyed, recording) : NULL;
    timer_set(recording->finish, worth_trying && !err ? FAREWELL_TIME : 0);
}

void sonde_recording_abort(struct sonde_recording *recording, struct sonde_error *err)
{
    if (recording->stage < DESTROYING) {
        recording->error = err;
        wind_up(recording);
        return;
    }
    sonde_error_destroy(err);
    if (recording->stage == DESTROYING)
        timer_set(recording->finish, 0);
}

// A broken link.

static bool may_come_back(const struct sonde_recording *recording, const struct sonde_error *err)
{
    const struct sonde_link_info *link = sonde_client_info(recording->client);
    // A device that has never answered is more likely a mistake than an outage. On one machine, nothing but the
    // server's death keeps a client out.
    bool dead = link->transport == SONDE_PRIVATE || (link->transport == SONDE_UNIX && link->step == SONDE_STEP_PORT);
    return err->code == SONDE_UNAVAILABLE && link->role && !dead;
}

static void redial_later(struct sonde_recording *recording, struct sonde_error *err)
{
    uint64_t now = clock_boottime(), patience = recording->request->session_config->keep_alive_time * NS_PER_MS;
    if (!recording->down_since) {
        recording->down_since = now;
        recording->backoff = FIRST_BACKOFF;
        if (recording->callbacks.link_changed)
            recording->callbacks.link_changed(recording->context, err);
    }
    if (now - recording->down_since > patience) {
        sonde_recording_abort(recording, sonde_error_wrap(err, "gave up on the link after %s (see --keep-alive)",
                                                          units_duration(patience).text));
        return;
    }
    sonde_error_destroy(err);
    if (recording->stage >= DESTROYING) // The callback has ended it.
        return;
    cancel_calls(recording);
    // With jitter, so that a farm's devices do not all hear from us at once.
    timer_set(recording->resume, recording->backoff / 2 + random_token() % recording->backoff);
    recording->backoff = MIN(2 * recording->backoff, MIN(LONGEST_BACKOFF, patience / 8));
}

// Every response goes through here first. False after a failure, which has been dealt with, or an abort.
static bool succeeded(struct sonde_recording *recording, struct sonde_error *err)
{
    if (err && may_come_back(recording, err)) {
        redial_later(recording, err);
    } else if (err) {
        // Without a link there is nobody to say goodbye to, and a restarted server has other sessions under our id.
        if (err->code == SONDE_UNAVAILABLE || sonde_client_info(recording->client)->step != SONDE_STEP_DONE ||
            (err->code == SONDE_ABORTED && recording->stage == FETCHING))
            recording->session_id = 0;
        sonde_recording_abort(recording, err);
    } else if (recording->down_since) {
        recording->down_since = 0;
        recording->redials++;
        if (recording->callbacks.link_changed)
            recording->callbacks.link_changed(recording->context, NULL);
    }
    return !err && recording->stage < DESTROYING;
}

// The calls beside the stream. They fail when the session is ending, and then the stream has the last word.
static bool side_call_succeeded(struct sonde_recording *recording, struct sonde_error *err)
{
    if (!err || err->code != SONDE_NOT_FOUND)
        return succeeded(recording, err);
    sonde_error_destroy(err);
    return false;
}

static void on_side_call(void *recording, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    side_call_succeeded(recording, err);
}

static void measure_clock(struct sonde_recording *recording, unsigned rounds)
{
    struct sonde_error *err = device_clock_measure(&recording->clock, rounds);
    if (err)
        sonde_recording_abort(recording, err);
}

static void on_measured(void *argument, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    if (err && recording->stage == CLOSING) {
        // Every record is here, and the keep-alive removes the session.
        sonde_error_destroy(err);
        recording->session_id = 0;
        wind_up(recording);
        return;
    }
    if (!succeeded(recording, err))
        return;
    if (recording->stage == CLOSING) {
        wind_up(recording);
    } else if (recording->stage == MEASURING) {
        recording->stage = PREPARED;
        recording->callbacks.prepared(recording->context);
    }
}

static void keep_alive(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_recording *recording = argument;
    bool closely = recording->callbacks.prepared;
    // With jitter, so that a farm's answers do not wait for each other, nor each for its device's next sample.
    uint64_t longest = closely ? MEASURING_PERIOD / 2 + random_token() % MEASURING_PERIOD : LONGEST_KEEP_PERIOD;
    timer_set(recording->keep, MIN(recording->request->session_config->keep_alive_time * NS_PER_MS / 4, longest));
    Pb__KeepSessionRequest request = PB__KEEP_SESSION_REQUEST__INIT;
    request.session_id = recording->session_id;
    measure_clock(recording, recording->stage == MEASURING ? ROUNDS_BEFORE : closely ? ROUNDS_DURING : 1);
    call(recording, "KeepSession", &request.base, on_side_call);
}

static void close_stream(struct sonde_recording *recording)
{
    if (!recording->callbacks.prepared) {
        wind_up(recording);
        return;
    }
    recording->stage = CLOSING;
    cancel_calls(recording);
    measure_clock(recording, ROUNDS_AFTER);
}

static void send_stop(struct sonde_recording *recording)
{
    Pb__StopSessionRequest request = PB__STOP_SESSION_REQUEST__INIT;
    request.session_id = recording->session_id;
    request.command_exit = recording->command_exit;
    call(recording, "StopSession", &request.base, on_side_call);
}

static void send_pause(struct sonde_recording *recording)
{
    Pb__PauseSessionRequest request = PB__PAUSE_SESSION_REQUEST__INIT;
    request.session_id = recording->session_id;
    request.paused = recording->pause_wanted;
    call(recording, "PauseSession", &request.base, on_side_call);
}

// The stream.

static void on_acknowledged(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err);

// One at a time, so a fast stream is acknowledged once per round trip.
static void acknowledge(struct sonde_recording *recording)
{
    if (recording->ack_open || !recording->ack_due || recording->stage != FETCHING)
        return;
    recording->ack_open = true;
    recording->ack_due = false;
    Pb__SourceCursor *cursors[MAX_SOURCES];
    Pb__AcknowledgeDataRequest request = PB__ACKNOWLEDGE_DATA_REQUEST__INIT;
    request.session_id = recording->session_id;
    request.cursors = cursors;
    request.n_cursors = tally_cursors(&recording->tally, cursors);
    call(recording, "AcknowledgeData", &request.base, on_acknowledged);
}

static void on_acknowledged(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    recording->ack_open = false;
    if (side_call_succeeded(recording, err))
        acknowledge(recording);
}

static struct sonde_error *hand_over(struct sonde_recording *recording, const struct record *fields,
                                     struct bytes encoded, __typeof__(recording->callbacks.record) callback)
{
    buf_clear(&recording->name);
    buf_append(&recording->name, fields->name.data, fields->name.size);
    struct sonde_record record = {
        .name = buf_string(&recording->name),
        .payload = public_bytes(fields->payload),
        .encoded = public_bytes(encoded),
        .boottime = fields->boottime,
        .watermark = fields->watermark,
        .sequence = fields->sequence,
        .definition = fields->definition,
        .generation = fields->generation,
        .event_count = fields->event_count,
    };
    if (recording->name.failed)
        return sonde_error_no_memory();
    TRY(tally_add(&recording->tally, fields, &record.source));
    return callback ? callback(recording->context, &record) : NULL;
}

struct sonde_error *recording_replay(struct sonde_recording *recording, const struct record *record,
                                     struct bytes encoded)
{
    recording->has_opening = true;
    if (bytes_equal_string(record->name, RECORD_CLOCK))
        return device_clock_recall(&recording->clock, record->payload);
    return hand_over(recording, record, encoded, recording->callbacks.replayed);
}

static struct sonde_error *deliver(struct sonde_recording *recording, struct bytes response)
{
    uint64_t oldest = UINT64_MAX;
    struct pb_reader reader = pb_read(response);
    for (struct pb_field field; recording->stage == FETCHING && pb_next(&reader, &field);) {
        if (field.number != PLUGIN_DATA && field.number != OPENING && field.number != SESSION_DATA)
            continue;
        struct record record;
        if (!record_decode(field.bytes, &record))
            return sonde_error_create(SONDE_DATA_LOSS, "the device sent a damaged record");
        TRY(hand_over(recording, &record, field.bytes, recording->callbacks.record));
        recording->has_opening |= field.number == OPENING;
        recording->ack_due |= record.sequence != 0;
        if (record.sequence && field.number == PLUGIN_DATA)
            oldest = MIN(oldest, record.boottime);
    }
    if (reader.damaged)
        return sonde_error_create(SONDE_DATA_LOSS, "the device sent a damaged FetchDataResponse");
    if (oldest != UINT64_MAX)
        recording->knows_delay = device_clock_time_since(&recording->clock, oldest, &recording->delay);
    return recording->callbacks.commit ? recording->callbacks.commit(recording->context) : NULL;
}

static void on_data(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    if (!succeeded(recording, err))
        return;
    if ((err = deliver(recording, bytes_of_public(body))))
        sonde_recording_abort(recording, err);
    else if (end && recording->stage == FETCHING)
        close_stream(recording);
    else
        acknowledge(recording);
}

static void send_fetch(struct sonde_recording *recording)
{
    Pb__SourceCursor *cursors[MAX_SOURCES];
    Pb__FetchDataRequest request = PB__FETCH_DATA_REQUEST__INIT;
    request.session_id = recording->session_id;
    request.acknowledged = true;
    request.skip_opening = recording->has_opening;
    request.cursors = cursors;
    request.n_cursors = tally_cursors(&recording->tally, cursors);
    recording->ack_open = recording->ack_due = false;
    call(recording, "FetchData", &request.base, on_data);
    if (recording->has_paused && recording->stage == FETCHING)
        send_pause(recording);
    if (recording->stop_wanted && recording->stage == FETCHING)
        send_stop(recording);
}

// The beginning.

static void on_started(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    if (!succeeded(recording, err))
        return;
    recording->stage = FETCHING;
    send_fetch(recording);
    if (recording->callbacks.started && (err = recording->callbacks.started(recording->context, body)))
        sonde_recording_abort(recording, err);
}

static void resume(evutil_socket_t fd, short what, void *argument);

static void take_session(struct sonde_recording *recording, uint32_t id)
{
    recording->session_id = id;
    recording->server = client_server_instance(recording->client);
    recording->stage = recording->callbacks.prepared ? MEASURING : STARTING;
    resume(-1, 0, recording);
}

static void on_reached(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    if (!err && client_server_instance(recording->client) != recording->server)
        err = client_restart_error();
    if (succeeded(recording, err))
        take_session(recording, recording->adopted_id);
}

static void on_created(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct sonde_recording *recording = argument;
    AUTO_PB(Pb__CreateSessionResponse) response = NULL;
    err = err ? err : message_unpack(&pb__create_session_response__descriptor, bytes_of_public(body), &response);
    if (succeeded(recording, err))
        take_session(recording, response->session_id);
}

static void send_start(struct sonde_recording *recording)
{
    Pb__StartSessionRequest request = PB__START_SESSION_REQUEST__INIT;
    request.session_id = recording->session_id;
    request.once = true;
    call(recording, "StartSession", &request.base, on_started);
}

// Makes the calls of the present stage. Each is safe to repeat.
static void resume(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_recording *recording = argument;
    Pb__DescribeDeviceRequest anything = PB__DESCRIBE_DEVICE_REQUEST__INIT;
    if (recording->stage == ADOPTING)
        call(recording, "DescribeDevice", &anything.base, on_reached);
    else if (recording->stage == CREATING)
        call(recording, "CreateSession", &recording->request->base, on_created);
    else
        keep_alive(-1, 0, recording);
    if (recording->stage == STARTING)
        send_start(recording);
    else if (recording->stage == FETCHING)
        send_fetch(recording);
}

struct sonde_error *sonde_recording_create(struct sonde_client *client, struct sonde_bytes encoded,
                                           const struct sonde_recording_callbacks *callbacks, void *context,
                                           struct sonde_recording **ret)
{
    AUTO(sonde_recording) recording = malloc(sizeof *recording);
    if (!recording)
        return sonde_error_no_memory();
    struct event_base *base = sonde_client_base(client);
    *recording = (struct sonde_recording){
        .client = client,
        .context = context,
        .stage = CREATING,
        .resume = evtimer_new(base, resume, recording),
        .keep = evtimer_new(base, keep_alive, recording),
        .finish = evtimer_new(base, on_finish, recording),
    };
    device_clock_init(&recording->clock, client, on_measured, recording);
    if (!recording->resume || !recording->keep || !recording->finish)
        return sonde_error_no_memory();
    TRY(API_READ(&recording->callbacks, callbacks));
    if (!recording->callbacks.record || !recording->callbacks.ended)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a recording needs the callbacks `record` and `ended`");

    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    TRY(message_unpack(&pb__create_session_request__descriptor, bytes_of_public(encoded), &request));
    Pb__CreateSessionRequest online = *request;
    Pb__ProfilerSessionConfig config = PB__PROFILER_SESSION_CONFIG__INIT;
    if (request->session_config)
        config = *request->session_config;
    config.session_mode = PB__PROFILER_SESSION_CONFIG__MODE__ONLINE;
    bool is_private = sonde_client_info(client)->transport == SONDE_PRIVATE;
    if (!config.keep_alive_time)
        config.keep_alive_time = is_private ? PRIVATE_KEEP_ALIVE_MS : DEFAULT_KEEP_ALIVE_MS;
    online.session_config = &config;
    online.token = random_token();
    TRY(message_copy(&online.base, &recording->request));
    timer_set(recording->resume, 0);
    *ret = TAKE(recording);
    return NULL;
}

void sonde_recording_destroy(struct sonde_recording *recording)
{
    if (!recording)
        return;
    sonde_client_cancel(recording->client, recording);
    device_clock_cancel(&recording->clock);
    event_destroy(recording->finish);
    event_destroy(recording->keep);
    event_destroy(recording->resume);
    message_destroy(recording->command_exit);
    tally_deinit(&recording->tally);
    buf_deinit(&recording->name);
    sonde_error_destroy(recording->error);
    message_destroy(recording->request);
    free(recording);
}

void sonde_recording_adopt(struct sonde_recording *recording, uint64_t server, uint32_t session_id)
{
    recording->stage = ADOPTING;
    recording->server = server;
    recording->adopted_id = session_id;
}

void sonde_recording_start(struct sonde_recording *recording)
{
    if (recording->stage != PREPARED)
        return;
    recording->stage = STARTING;
    if (!evtimer_pending(recording->resume, NULL))
        send_start(recording);
}

static void stop(struct sonde_recording *recording, const struct sonde_bytes *command_exit)
{
    if (recording->stop_wanted || recording->stage > FETCHING)
        return;
    recording->stop_wanted = true;
    struct sonde_error *err = command_exit ? message_unpack(&pb__journal_entry__descriptor,
                                                            bytes_of_public(*command_exit), &recording->command_exit)
                                           : NULL;
    if (!err && recording->stage < FETCHING)
        err = sonde_error_create(SONDE_CANCELLED, "stopped before the recording had begun");
    if (err)
        sonde_recording_abort(recording, err);
    else if (!evtimer_pending(recording->resume, NULL))
        send_stop(recording);
}

void sonde_recording_stop(struct sonde_recording *recording)
{
    stop(recording, NULL);
}

void sonde_recording_command_exited(struct sonde_recording *recording, struct sonde_bytes entry)
{
    stop(recording, &entry);
}

void sonde_recording_pause(struct sonde_recording *recording, bool paused)
{
    recording->pause_wanted = paused;
    recording->has_paused = true;
    if (recording->stage == FETCHING && !evtimer_pending(recording->resume, NULL))
        send_pause(recording);
}

const struct sonde_progress *sonde_recording_progress(struct sonde_recording *recording)
{
    recording->progress = (struct sonde_progress){
        .session_id = recording->session_id,
        .delivered = tally_delivered(&recording->tally),
        .lost = tally_lost(&recording->tally),
        .delay = recording->delay,
        .knows_delay = recording->knows_delay,
        .redials = recording->redials,
        .link_is_down = recording->down_since != 0,
        .server = recording->server,
    };
    return &recording->progress;
}

const struct sonde_clock_estimate *sonde_recording_clock(const struct sonde_recording *recording)
{
    return device_clock_estimate(&recording->clock);
}

const struct sonde_source *sonde_recording_source(const struct sonde_recording *recording, size_t index)
{
    return index < recording->tally.sources.count ? &recording->tally.sources.items[index].counts : NULL;
}
