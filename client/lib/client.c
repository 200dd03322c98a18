#include "client/lib/client.h"

#include <sys/queue.h>

#include "certs/certs.h"
#include "client/lib/child.h"
#include "client/lib/dial.h"
#include "common/loop.h"
#include "common/random.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/frame.h"
#include "proto/link.h"
#include "proto/pb.h"

#define DEFAULT_SILENCE_LIMIT (10 * NS_PER_S)

// Silence is counted in ticks and not read off a clock, so that being suspended ourselves does not count.
enum {
    TICKS_TO_PING = 3,
    TICKS_TO_DEATH = 10
};

enum {
    HELLO_CALL_ID = 1,
    LEASE_FIELD = 1010 // Of CreateSessionRequest.
};

struct open_call {
    TAILQ_ENTRY(open_call) link;
    uint32_t id;
    struct buf body; // Until it is sent.
    bool sent;
    sonde_response_callback *callback;
    void *context;
    char method[];
};

struct sonde_client {
    struct event_base *base, *own_base;
    struct device device;
    struct private_options private;
    struct tls_context *tls;
    Pb__HelloRequest greeting;
    Pb__HelloResponse *hello;
    uint64_t silence_limit;
    char *lease;
    struct frame_codec codec;

    struct dial *dial;
    pid_t child;
    struct link *link;
    enum sonde_dial_step step;
    struct event *dial_now, *tick;
    unsigned silent_ticks;
    uint64_t bytes_received;
    struct sonde_link_info info;

    TAILQ_HEAD(, open_call) calls;
    uint32_t last_call_id;
};

static void forget(struct sonde_client *client, struct open_call *call)
{
    TAILQ_REMOVE(&client->calls, call, link);
    buf_deinit(&call->body);
    free(call);
}

static void end_call(struct sonde_client *client, struct open_call *call, struct bytes body, struct sonde_error *err)
{
    sonde_response_callback *callback = call->callback;
    void *context = call->context;
    forget(client, call);
    callback(context, public_bytes(body), true, err);
}

// Gives the child's reason for the end of the link, if it has one.
static struct sonde_error *hang_up(struct sonde_client *client)
{
    dial_destroy(TAKE(client->dial));
    // Closing alone would not end the child's input if the program has forked.
    if (client->child && client->link)
        link_finish(client->link);
    link_destroy(TAKE(client->link));
    pid_t child = client->child;
    client->child = 0;
    return child ? child_reap(&client->device, child) : NULL;
}

// `cause` is NULL if the device has simply hung up.
static void lose_link(void *argument, struct sonde_error *cause)
{
    struct sonde_client *client = argument;
    event_del(client->tick);
    AUTO(sonde_error) own = cause;
    AUTO(sonde_error) childs = hang_up(client);
    bool from_child = childs && (!own || own->errno_value);
    AUTO(sonde_error) err = from_child ? TAKE(childs) : TAKE(own);
    if (!err)
        err = sonde_error_create(SONDE_UNAVAILABLE, "the device closed the connection%s",
                                 client->step == SONDE_STEP_CERTIFICATE ? " during the TLS handshake" : "");
    // Calls that the callbacks make belong to the next link.
    uint32_t last = client->last_call_id;
    for (struct open_call *call; (call = TAILQ_FIRST(&client->calls)) && call->id <= last;)
        end_call(client, call, (struct bytes){ 0 }, sonde_error_copy(err));
}

static void send_envelope(struct sonde_client *client, struct envelope envelope)
{
    struct bytes frame;
    struct sonde_error *err = frame_encode(&client->codec, &envelope, false, &frame);
    if (err)
        link_fail(client->link, err);
    else
        link_write(client->link, frame);
}

static void send_call(struct sonde_client *client, struct open_call *call)
{
    send_envelope(client, (struct envelope){ call->id, bytes_of_string(call->method), buf_bytes(&call->body) });
    buf_deinit(&call->body);
    call->sent = true;
}

// It also serves as a ping.
static void send_hello(struct sonde_client *client)
{
    uint8_t body[32];
    size_t size = protobuf_c_message_pack(&client->greeting.base, body);
    send_envelope(client, (struct envelope){ HELLO_CALL_ID, bytes_of_string("Hello"), { body, size } });
}

static void on_established(void *argument)
{
    struct sonde_client *client = argument;
    client->step = SONDE_STEP_HELLO;
    send_hello(client);
}

struct sonde_error *client_restart_error(void)
{
    return sonde_error_create(SONDE_ABORTED, "the device's server has been restarted, and its sessions are gone");
}

// Calls wait for this, because a restarted server gives the same ids to other sessions.
static struct sonde_error *on_hello(struct sonde_client *client, struct bytes body)
{
    if (client->step == SONDE_STEP_DONE)
        return NULL;
    AUTO_PB(Pb__HelloResponse) hello = NULL;
    TRY(message_unpack(&pb__hello_response__descriptor, body, &hello));
    bool restarted = client->hello && client->hello->instance != hello->instance;
    message_destroy(client->hello);
    client->hello = TAKE(hello);
    if (restarted)
        return client_restart_error();
    client->step = SONDE_STEP_DONE;
    struct open_call *call;
    TAILQ_FOREACH(call, &client->calls, link)
        send_call(client, call);
    return NULL;
}

static struct sonde_error *error_of(const struct envelope *envelope)
{
    if (!envelope->status)
        return NULL;
    enum sonde_code code = envelope->status <= SONDE_UNAUTHENTICATED ? envelope->status : SONDE_UNKNOWN;
    // A device that has no room for one more connection may have it in a moment.
    if (!envelope->call_id && code == SONDE_RESOURCE_EXHAUSTED)
        code = SONDE_UNAVAILABLE;
    return sonde_error_create(code, "%.*s", (int)MIN(envelope->error.size, 4 * KIB),
                              envelope->error.size ? (const char *)envelope->error.data : "");
}

// An error ends the link.
static struct sonde_error *on_envelope(struct sonde_client *client, const struct envelope *envelope)
{
    if (envelope->call_id <= HELLO_CALL_ID) {
        TRY(error_of(envelope));
        return on_hello(client, envelope->body);
    }
    struct open_call *call;
    TAILQ_FOREACH(call, &client->calls, link) {
        if (call->id != envelope->call_id)
            continue;
        if (envelope->end || envelope->status)
            end_call(client, call, envelope->body, error_of(envelope));
        else
            call->callback(call->context, public_bytes(envelope->body), false, NULL);
        break;
    }
    return NULL;
}

static size_t on_receive(void *argument, struct bytes input)
{
    struct sonde_client *client = argument;
    client->silent_ticks = 0;
    struct frame_rules rules = { .limit = FRAME_MAX_RESPONSE, .zstd = client->greeting.zstd };
    struct envelope envelope;
    size_t size;
    struct sonde_error *err = frame_decode(&client->codec, rules, input, &envelope, &size);
    client->bytes_received += size;
    if (!err && size)
        err = on_envelope(client, &envelope);
    if (err)
        link_fail(client->link, err);
    return size;
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_client *client = argument;
    // ssh may be asking for a password, and a child that dies closes the link by itself.
    bool patient = client->device.transport == SONDE_PRIVATE || (client->child && !client->hello);
    if (TAILQ_EMPTY(&client->calls) || patient)
        client->silent_ticks = 0;
    else if (++client->silent_ticks == TICKS_TO_PING && client->step == SONDE_STEP_DONE)
        send_hello(client);
    else if (client->silent_ticks >= TICKS_TO_DEATH)
        lose_link(client, sonde_error_create(SONDE_UNAVAILABLE, "the device has not answered for %s",
                                             units_duration(client->silence_limit).text));
}

static const struct link_callbacks link_callbacks = {
    .established = on_established,
    .receive = on_receive,
    .closed = lose_link,
};

static void on_dialled(void *argument, int fd, struct sonde_error *err)
{
    struct sonde_client *client = argument;
    if (!client->dial || dial_has_address(client->dial))
        client->step = err ? SONDE_STEP_PORT : client->tls ? SONDE_STEP_CERTIFICATE : SONDE_STEP_HELLO;
    dial_destroy(TAKE(client->dial));
    struct link_options options = {
        .in_fd = fd,
        .out_fd = fd,
        .tls = client->tls,
        .device_name = client->tls ? client->device.name : NULL,
        .callbacks = &link_callbacks,
        .context = client,
    };
    if (!err)
        err = link_create(client->base, &options, &client->link);
    client->silent_ticks = 0;
    timer_set(client->tick, client->silence_limit / TICKS_TO_DEATH);
    if (err)
        lose_link(client, err);
}

static void begin_dial(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_client *client = argument;
    if (client->dial || client->link || TAILQ_EMPTY(&client->calls))
        return;
    client->step = SONDE_STEP_NAME;
    enum sonde_transport transport = client->device.transport;
    if (transport == SONDE_PRIVATE || transport == SONDE_SSH) {
        int child_fd = -1;
        struct sonde_error *err = child_spawn(&client->device, &client->private, &client->child, &child_fd);
        on_dialled(client, child_fd, err);
        return;
    }
    struct sonde_error *err = dial_create(client->base, &client->device, on_dialled, client, &client->dial);
    if (err)
        lose_link(client, err);
}

static struct sonde_error *load_certs(struct sonde_client *client, const char *given)
{
    AUTO_FREE char *usual = given ? NULL : sonde_default_certs();
    if (!given && !usual)
        return sonde_error_create(SONDE_UNAUTHENTICATED,
                                  "%s needs a client certificate; give a folder from 'sonde certs client' with --certs "
                                  "or in SONDE_CERTS",
                                  client->device.label);
    struct tls_options options = {
        .dir = given ? given : usual,
        .ca_file = CERTS_CA_FILE,
        .certificate_file = CERTS_IDENTITY_FILE,
        .key_file = CERTS_KEY_FILE,
    };
    return tls_context_create(&options, &client->tls);
}

struct sonde_error *sonde_client_create(struct event_base *base, const struct sonde_client_options *given,
                                        struct sonde_client **ret)
{
    struct sonde_client_options options;
    TRY(API_READ(&options, given));
    AUTO(event_base) own_base = base ? NULL : event_base_create();
    if (!base && !(base = own_base))
        return sonde_error_errno("create the event loop");
    AUTO(sonde_client) client = malloc(sizeof *client);
    if (!client)
        return sonde_error_no_memory();
    *client = (struct sonde_client){
        .base = base,
        .own_base = TAKE(own_base),
        .private = { options.plugin_dir ? strdup(options.plugin_dir) : NULL, options.prefer_running },
        .greeting = PB__HELLO_REQUEST__INIT,
        .silence_limit = options.silence_limit ? options.silence_limit : DEFAULT_SILENCE_LIMIT,
        .dial_now = event_new(base, -1, 0, begin_dial, client),
        .tick = event_new(base, -1, EV_PERSIST, on_tick, client),
        .calls = TAILQ_HEAD_INITIALIZER(client->calls),
        .last_call_id = HELLO_CALL_ID,
    };
    if (!client->dial_now || !client->tick || (options.plugin_dir && !client->private.plugin_dir))
        return sonde_error_no_memory();
    const char *lease = options.lease ? options.lease : getenv("SONDE_LEASE");
    if (lease && !(client->lease = strdup(lease)))
        return sonde_error_no_memory();
    AUTO_FREE char *listed_certs = NULL;
    TRY(device_resolve(options.device, &client->device, &listed_certs));
    enum sonde_transport transport = client->device.transport;
    if (transport == SONDE_TCP)
        TRY(load_certs(client, options.certs ? options.certs : listed_certs));
    client->greeting.link_token = random_token();
    client->greeting.zstd = options.compression == SONDE_COMPRESS_REMOTE
                                ? transport == SONDE_TCP || transport == SONDE_SSH
                                : options.compression == SONDE_COMPRESS_ALWAYS;
    *ret = TAKE(client);
    return NULL;
}

void sonde_client_destroy(struct sonde_client *client)
{
    if (!client)
        return;
    while (!TAILQ_EMPTY(&client->calls))
        forget(client, TAILQ_FIRST(&client->calls));
    sonde_error_destroy(hang_up(client));
    event_destroy(client->tick);
    event_destroy(client->dial_now);
    frame_codec_deinit(&client->codec);
    message_destroy(client->hello);
    tls_context_destroy(client->tls);
    free(client->lease);
    free(client->private.plugin_dir);
    event_base_destroy(client->own_base);
    free(client);
}

struct sonde_error *sonde_client_call(struct sonde_client *client, const char *method, struct sonde_bytes request,
                                      sonde_response_callback *callback, void *context)
{
    if (request.size + KIB > FRAME_MAX_REQUEST)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the %s request has %s, and the limit is %s", method,
                                  units_size(request.size).text, units_size(FRAME_MAX_REQUEST).text);
    SCOPED(buf) body = { 0 };
    // In front, so that a request's own token counts.
    if (client->lease && strcmp(method, "CreateSession") == 0)
        pb_put_string(&body, LEASE_FIELD, client->lease);
    buf_append(&body, request.data, request.size);
    size_t method_size = strlen(method) + 1;
    struct open_call *call = body.failed ? NULL : malloc(sizeof *call + method_size);
    if (!call)
        return sonde_error_no_memory();
    client->last_call_id = MAX(client->last_call_id + 1, HELLO_CALL_ID + 1);
    *call = (struct open_call){ .id = client->last_call_id, .body = body };
    body = (struct buf){ 0 };
    memcpy(call->method, method, method_size);
    call->callback = callback;
    call->context = context;
    TAILQ_INSERT_TAIL(&client->calls, call, link);
    if (client->link && client->step == SONDE_STEP_DONE)
        send_call(client, call);
    else
        event_active(client->dial_now, 0, 0);
    return NULL;
}

struct sonde_error *client_call(struct sonde_client *client, const char *method, const ProtobufCMessage *request,
                                sonde_response_callback *callback, void *context)
{
    SCOPED(buf) body = { 0 };
    TRY(message_encode(request, &body));
    return sonde_client_call(client, method, public_bytes(buf_bytes(&body)), callback, context);
}

void sonde_client_cancel(struct sonde_client *client, void *context)
{
    for (struct open_call *call = TAILQ_FIRST(&client->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->context != context)
            continue;
        if (call->sent && client->link)
            send_envelope(client, (struct envelope){ .call_id = call->id, .end = true });
        forget(client, call);
    }
}

const struct sonde_link_info *sonde_client_info(struct sonde_client *client)
{
    const struct tls *tls = client->link ? link_tls(client->link) : NULL;
    client->info = (struct sonde_link_info){
        .transport = client->device.transport,
        .label = client->device.label,
        .name = client->device.name,
        .host = client->device.where.host,
        .port = client->device.where.port,
        .step = client->step,
        .client = client->hello ? client->hello->client : NULL,
        .role = client->hello ? client->hello->role : NULL,
        .cipher = tls && tls_is_established(tls) ? tls_cipher(tls) : NULL,
        .bytes_received = client->bytes_received,
    };
    return &client->info;
}

uint64_t client_server_instance(const struct sonde_client *client)
{
    return client->hello ? client->hello->instance : 0;
}

struct event_base *sonde_client_base(const struct sonde_client *client)
{
    return client->base;
}
