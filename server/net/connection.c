#include <fcntl.h>
#include <stdio.h>

#include "common/log.h"
#include "common/loop.h"
#include "common/units.h"
#include "proto/message.h"
#include "server/grpc/door.h"
#include "server/net/frames.h"
#include "server/server.h"

// Connections in their handshake, or on their way out. One more throws out the oldest, so idlers cannot block the door.
enum {
    MAX_UNADMITTED = 128
};

// For all connections of a guest together. It is above the backlog at which a connection's streams pause.
#define GUEST_MEMORY (16 * MIB)

// A frame without TLS, and so in the clear: UNAUTHENTICATED, this text, and `end`.
static const char needs_tls[] = "\x00\x00\x00\x00\x33\x20\x10\x2a\x2d"
                                "this port needs TLS with a client certificate"
                                "\x30\x01";

static void log_refusal(const struct connection *connection, const char *reason)
{
    log_warning("refused %s: %s", connection->peer.text, reason);
}

void connection_expel(struct connection *connection, const struct sonde_error *err)
{
    log_refusal(connection, err->message);
    connection->admitted = false;
}

void connection_refuse(struct connection *connection, struct sonde_error *err)
{
    connection_expel(connection, err);
    connection->protocol->refuse(connection, err);
    sonde_error_destroy(err);
}

static struct sonde_error *check_not_revoked(const struct connection *connection, const struct trust *trust)
{
    if (!link_tls(connection->link) || !trust_is_revoked(trust, &connection->grant.serial))
        return NULL;
    return sonde_error_create(SONDE_UNAUTHENTICATED,
                              "the certificate of '%s' has been revoked; issue a new one with 'sonde certs client'",
                              connection->grant.name);
}

static struct sonde_error *admit(struct connection *connection)
{
    const struct server *server = connection->server;
    const struct tls *tls = link_tls(connection->link);
    if (tls) {
        const struct tls_peer *peer = tls_peer(tls);
        TRY(policy_grant_certificate(server->policy, peer->name, peer->role, &connection->grant));
        connection->grant.serial = serial_from_bytes((struct bytes){ peer->serial, peer->serial_size });
    }
    // The list may have changed between the two halves of the handshake.
    TRY(check_not_revoked(connection, server->trust));
    uint64_t all = 0, own = 0, limit = server->settings->max_connections;
    const struct connection *other;
    TAILQ_FOREACH(other, &server->connections.all, link_in_all) {
        all += other->admitted;
        own += other->admitted && strcmp(other->grant.name, connection->grant.name) == 0;
    }
    if (all >= limit || own >= grant_share(&connection->grant, limit))
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "%s limit of %s connections is reached; close one, or raise `limits { connections }` "
                                  "in the server's config",
                                  all >= limit ? "the device's" : "this user's",
                                  units_count(all >= limit ? all : own).text);
    connection->admitted = true;
    return NULL;
}

static void on_established(void *argument)
{
    struct connection *connection = argument;
    event_del(connection->handshake_timer);
    const struct tls *tls = link_tls(connection->link);
    if (tls && strcmp(tls_protocol(tls), TLS_ALPN_GRPC) == 0)
        connection->protocol = &grpc_protocol;
    struct sonde_error *err = connection->protocol->open ? connection->protocol->open(connection) : NULL;
    if (err || (err = admit(connection)))
        connection_refuse(connection, err);
}

// NULL unless that guest is over its limit. Connections on their way out count too.
static struct connection *find_hoarder(const struct connection *guests)
{
    size_t total = 0, most = 0;
    struct connection *largest = NULL, *other;
    TAILQ_FOREACH(other, &guests->server->connections.all, link_in_all) {
        if (strcmp(other->grant.name, guests->grant.name) != 0)
            continue;
        size_t held = link_memory(other->link) + (other->protocol->memory ? other->protocol->memory(other) : 0);
        total += held;
        largest = held > most ? other : largest;
        most = MAX(most, held);
    }
    return total > GUEST_MEMORY ? largest : NULL;
}

// Closing the largest spares those that behave, which a refusal of whoever asks next would not. Last words would have
// to wait behind what is unread, so there are none. It may destroy `connection`.
static void limit_guest_memory(struct connection *connection)
{
    for (bool goes_on = connection->grant.guest; goes_on;) {
        struct connection *hoarder = find_hoarder(connection);
        if (!hoarder)
            return;
        log_warning("closed %s: the connections of %s hold more than %s of unfinished requests and unread responses",
                    hoarder->peer.text, hoarder->grant.name, units_size(GUEST_MEMORY).text);
        goes_on = hoarder != connection;
        connection_destroy(hoarder);
    }
}

static void on_audit(evutil_socket_t fd, short what, void *connection)
{
    limit_guest_memory(connection);
}

void connection_note_growth(struct connection *connection)
{
    if (connection->grant.guest)
        event_active(connection->audit, 0, 0);
}

static size_t on_input(void *argument, struct bytes input)
{
    struct connection *connection = argument;
    size_t used = connection->protocol->receive(connection, input);
    limit_guest_memory(connection);
    return used;
}

static void on_drained(void *argument)
{
    struct connection *connection = argument;
    connection->protocol->wake(connection);
}

static void on_closed(void *argument, struct sonde_error *err)
{
    struct connection *connection = argument;
    if (err && !connection->admitted)
        log_refusal(connection, err->message);
    sonde_error_destroy(err);
    connection_destroy(connection);
}

static void on_handshake_overdue(evutil_socket_t fd, short what, void *argument)
{
    struct connection *connection = argument;
    on_closed(connection, sonde_error_create(SONDE_DEADLINE_EXCEEDED, "it did not finish the TLS handshake within %s",
                                             units_duration(connection->server->settings->handshake_timeout).text));
}

static const struct link_callbacks callbacks = {
    .established = on_established,
    .receive = on_input,
    .drained = on_drained,
    .closed = on_closed,
};

static void make_room_for_handshake(struct connections *connections)
{
    size_t count = 0;
    struct connection *oldest = NULL, *connection;
    TAILQ_FOREACH(connection, &connections->all, link_in_all)
        if (!connection->admitted && !count++)
            oldest = connection;
    if (count >= MAX_UNADMITTED)
        on_closed(oldest, sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "too many handshakes are under way"));
}

// `grant` is NULL if a certificate is to tell.
static struct sonde_error *create(struct server *server, struct link_options options, struct address_text peer,
                                  const struct grant *grant, const struct protocol *protocol)
{
    make_room_for_handshake(&server->connections);
    AUTO(connection) connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(options.in_fd);
        return sonde_error_no_memory();
    }
    connection->server = server;
    connection->peer = peer;
    connection->protocol = protocol;
    TAILQ_INSERT_TAIL(&server->connections.all, connection, link_in_all);
    options.callbacks = &callbacks;
    options.context = connection;
    if (grant) {
        connection->grant = *grant;
    } else {
        options.tls = trust_tls(server->trust);
        options.answer_to_plain_text = (struct bytes){ (const uint8_t *)needs_tls, sizeof needs_tls - 1 };
    }
    TRY(link_create(server->base, &options, &connection->link));
    connection->handshake_timer = evtimer_new(server->base, on_handshake_overdue, connection);
    connection->audit = event_new(server->base, -1, 0, on_audit, connection);
    if (!connection->handshake_timer || !connection->audit)
        return sonde_error_no_memory();
    timer_set(connection->handshake_timer, server->settings->handshake_timeout);
    connection = NULL; // The server's list has it.
    return NULL;
}

struct sonde_error *connection_accept(struct server *server, int fd, const struct socket_address *peer)
{
    struct link_options options = { .in_fd = fd, .out_fd = fd };
    if (peer->any.sa_family != AF_UNIX) {
        socket_tune_tcp(fd);
        return create(server, options, socket_address_text(peer), NULL, &frames_protocol);
    }
    struct ucred credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){ sizeof credentials }) < 0) {
        struct sonde_error *err = sonde_error_errno("identify a local client");
        close(fd);
        return err;
    }
    struct grant grant = policy_grant_local(server->policy, credentials.uid);
    struct address_text name;
    snprintf(name.text, sizeof name.text, "local process %d", (int)credentials.pid);
    return create(server, options, name, &grant, &frames_protocol);
}

struct sonde_error *connection_accept_plain_grpc(struct server *server, int fd, const struct socket_address *peer)
{
    socket_tune_tcp(fd);
    return create(server, (struct link_options){ .in_fd = fd, .out_fd = fd }, socket_address_text(peer),
                  policy_grant_plain_grpc(server->policy), &grpc_protocol);
}

struct sonde_error *connection_serve_stdio(struct server *server)
{
    // The frames move to descriptors of their own, where a plugin's stray printf cannot damage them.
    AUTO_FD nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_FD in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    AUTO_FD out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    if (nothing < 0 || in < 0 || out < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDOUT_FILENO) < 0)
        return sonde_error_errno("take over standard input and output");
    struct grant grant = policy_grant_local(server->policy, geteuid());
    return create(server, (struct link_options){ .in_fd = take_fd(&in), .out_fd = take_fd(&out) },
                  (struct address_text){ "the client on standard input" }, &grant, &frames_protocol);
}

void connection_destroy(struct connection *connection)
{
    if (!connection)
        return;
    connection->protocol->close(connection);
    event_destroy(connection->handshake_timer);
    event_destroy(connection->audit);
    link_destroy(connection->link);
    TAILQ_REMOVE(&connection->server->connections.all, connection, link_in_all);
    event_active(connection->server->departure, 0, 0);
    free(connection);
}

// A link that has died silently can look alive from here for a long time. Its client knows better.
static void close_predecessor(struct connection *connection)
{
    struct connection *other;
    TAILQ_FOREACH(other, &connection->server->connections.all, link_in_all) {
        if (other != connection && other->link_token == connection->link_token &&
            strcmp(other->grant.name, connection->grant.name) == 0) {
            connection_destroy(other);
            return;
        }
    }
}

struct sonde_error *connection_hello(struct connection *connection, struct bytes body, bool *zstd, struct buf *out)
{
    AUTO_PB(Pb__HelloRequest) request = NULL;
    TRY(message_unpack(&pb__hello_request__descriptor, body, &request));
    connection->link_token = request->link_token;
    if (request->link_token)
        close_predecessor(connection);
    Pb__HelloResponse response = PB__HELLO_RESPONSE__INIT;
    response.version = SONDE_VERSION;
    response.instance = connection->server->instance;
    response.client = connection->grant.name;
    response.role = (char *)role_name(connection->grant.role);
    if (zstd)
        response.zstd = *zstd = request->zstd;
    message_pack(&response.base, out);
    return out->failed ? sonde_error_no_memory() : NULL;
}

void connections_wake(struct connections *connections)
{
    struct connection *connection;
    TAILQ_FOREACH(connection, &connections->all, link_in_all)
        connection->protocol->wake(connection);
}

void connections_finish(struct connections *connections)
{
    struct connection *connection;
    TAILQ_FOREACH(connection, &connections->all, link_in_all)
        connection->protocol->finish(connection);
}

void connections_drop_all(struct connections *connections)
{
    while (!TAILQ_EMPTY(&connections->all))
        connection_destroy(TAILQ_FIRST(&connections->all));
}

void connections_drop_revoked(struct connections *connections, const struct trust *trust)
{
    struct connection *connection;
    TAILQ_FOREACH(connection, &connections->all, link_in_all) {
        struct sonde_error *err = connection->admitted ? check_not_revoked(connection, trust) : NULL;
        if (err)
            connection_refuse(connection, err);
    }
}
