#include "server/server.h"

#include <signal.h>
#include <stdio.h>

#include "common/log.h"
#include "common/loop.h"
#include "common/random.h"
#include "proto/message.h"
#include "server/device.h"
#include "server/grpc/door.h"
#include "server/notify.h"

// Beyond the plugins' time to stop: for commands to end, and for readers to take what is queued.
#define DRAIN_TIME (15 * NS_PER_S)

static void stop_listening(struct server *server)
{
    VEC_EACH(listener, &server->listeners)
        listener_destroy(*listener);
    vec_deinit(&server->listeners);
}

static void begin_shutdown(struct server *server, const char *reason)
{
    server->shutting_down = true;
    stop_listening(server);
    connections_wake(&server->connections);
    struct session *session;
    LIST_FOREACH(session, &server->sessions.all, link)
        session_doom(session, reason, true);
    timer_set(server->last_call, server->settings->stop_timeout + DRAIN_TIME);
    event_active(server->departure, 0, 0);
}

static void on_departure(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;
    bool no_clients = TAILQ_EMPTY(&server->connections.all);
    if (server->settings->stdio && no_clients && !server->shutting_down)
        begin_shutdown(server, "its client left");
    if (!server->shutting_down || !LIST_EMPTY(&server->sessions.all))
        return;
    if (no_clients)
        event_base_loopbreak(server->base);
    else
        connections_finish(&server->connections);
}

static void on_last_call(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;
    log_warning("not waiting any longer for sessions and clients to finish");
    event_base_loopbreak(server->base);
}

static void on_signal(evutil_socket_t signal_number, short what, void *argument)
{
    struct server *server = argument;
    if (signal_number == SIGHUP && server->trust)
        trust_reload(server->trust);
    else if (server->shutting_down && signal_number != SIGHUP)
        on_last_call(-1, 0, server);
    else if (!server->shutting_down && (signal_number != SIGHUP || server->settings->stdio))
        begin_shutdown(server, "the server was shut down");
}

static struct sonde_error *watch_signals(struct server *server)
{
    static const int watched[] = { SIGTERM, SIGINT, SIGHUP };
    // Both arrive as errors of write() as well.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    // Ignored, as a parent may have left it, it would reap commands before we have seen them.
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        struct event **event = vec_add(&server->signals);
        if (!event || !(*event = evsignal_new(server->base, watched[i], on_signal, server)) ||
            event_add(*event, NULL) < 0)
            return sonde_error_no_memory();
    }
    return NULL;
}

static void on_accepted(void *server, int fd, const struct socket_address *peer)
{
    log_and_drop(connection_accept(server, fd, peer));
}

static void on_revocations(void *argument)
{
    struct server *server = argument;
    connections_drop_revoked(&server->connections, server->trust);
    struct session *session;
    LIST_FOREACH(session, &server->sessions.all, link)
        if (trust_is_revoked(server->trust, &session->grant.serial))
            session_doom(session, "its client's certificate was revoked", true);
}

static struct sonde_error *listen_at(struct server *server, const char *where, bool tcp)
{
    if (!vec_reserve(&server->listeners, 1))
        return sonde_error_no_memory();
    struct listener **place = &server->listeners.items[server->listeners.count];
    TRY((tcp ? listener_create_tcp : listener_create_unix)(server->base, where, on_accepted, server, place));
    server->listeners.count++;
    log_info("listening on %s", listener_name(*place));
    return NULL;
}

static void on_plain_grpc_accepted(void *server, int fd, const struct socket_address *peer)
{
    log_and_drop(connection_accept_plain_grpc(server, fd, peer));
}

static struct sonde_error *listen_for_plain_grpc(struct server *server)
{
    TRY(grpc_check_built());
    char where[32];
    snprintf(where, sizeof where, "127.0.0.1:%d", server->settings->plain_grpc_port);
    AUTO(listener) listener = NULL;
    TRY(listener_create_tcp(server->base, where, on_plain_grpc_accepted, server, &listener));
    log_info("serving plain gRPC to every local user at %s", listener_name(listener));
    if (!vec_push(&server->listeners, listener))
        return sonde_error_no_memory();
    listener = NULL; // The server's list has it.
    return NULL;
}

static struct sonde_error *listen_at_default_socket(struct server *server)
{
    AUTO_FREE char *path = NULL;
    TRY(default_socket_path(true, &path));
    return listen_at(server, path, false);
}

static struct sonde_error *open_doors(struct server *server)
{
    const struct settings *settings = server->settings;
    if (settings->stdio)
        return connection_serve_stdio(server);
    if (settings->listen.count)
        TRY(trust_create(server->base, settings->certs, server->state_dir, on_revocations, server, &server->trust));
    VEC_EACH(address, &settings->listen)
        TRY(listen_at(server, *address, true));
    bool plain_grpc = settings->plain_grpc_port >= 0;
    if (plain_grpc)
        TRY(sonde_error_wrap(listen_for_plain_grpc(server), "--plain-grpc"));
    if (settings->socket)
        return listen_at(server, settings->socket, false);
    struct sonde_error *err = listen_at_default_socket(server);
    // Nobody asked for that socket, and a second server on a machine is no mistake.
    if (settings->listen.count || plain_grpc)
        log_and_drop(sonde_error_wrap(TAKE(err), "serving TCP only"));
    return err;
}

static void recover_store(struct job *job)
{
    const struct server *server = CONTAINER_OF(job, struct server, recovery);
    log_and_drop(sonde_error_wrap(store_recover(server->store), "no detached recordings for now"));
}

// A server for one connection leaves the state folder alone until it is asked about recordings.
static struct sonde_error *open_store(struct server *server)
{
    const struct settings *settings = server->settings;
    TRY(store_create(settings->state, settings->state_quota, &server->store));
    TRY(worker_create(server->base, &server->worker));
    TRY(leases_create(server->base, server->worker, (struct lease_place){ server->state_dir, server->device->boot_id },
                      &server->leases));
    if (settings->stdio)
        return NULL;
    // Streaming works without the usual folder, but one that was named must be usable.
    if (settings->state)
        TRY(store_claim(server->store));
    server->recovery = (struct job){ .run = recover_store };
    worker_submit(server->worker, &server->recovery);
    return NULL;
}

// Plugins keep a descriptor per process or per CPU. Gives the limit as it was.
static struct rlimit raise_open_files(void)
{
    struct rlimit found = { 0 };
    getrlimit(RLIMIT_NOFILE, &found);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ found.rlim_max, found.rlim_max });
    return found;
}

struct sonde_error *server_create(const struct settings *settings, struct server **ret)
{
    AUTO(server) server = calloc(1, sizeof *server);
    if (!server)
        return sonde_error_no_memory();
    server->settings = settings;
    server->instance = random_token();
    TAILQ_INIT(&server->connections.all);
    if (!(server->base = event_base_create()) ||
        !(server->departure = event_new(server->base, -1, 0, on_departure, server)) ||
        !(server->last_call = evtimer_new(server->base, on_last_call, server)))
        return sonde_error_errno("create the event loop");
    if (!(server->state_dir = settings->state ? strdup(settings->state) : store_usual_dir()))
        return sonde_error_no_memory();
    TRY(policy_create(settings, &server->policy));
    TRY(registry_init(&server->registry, settings->plugin_dir));
    registry_recover(&server->registry, settings->root);
    TRY(device_describe(settings->root, &server->device));
    TRY(watch_signals(server));
    TRY(open_doors(server));
    TRY(open_store(server));
    server->sessions = (struct sessions){
        .base = server->base,
        .settings = settings,
        .policy = server->policy,
        .registry = &server->registry,
        .device = server->device,
        .store = server->store,
        .historian = settings->stdio ? NULL : server->worker,
        .open_files = raise_open_files(),
        .removed = server->departure,
        .pool = { .limit = settings->max_buffer_memory },
    };
    *ret = TAKE(server);
    return NULL;
}

void server_destroy(struct server *server)
{
    if (!server)
        return;
    stop_listening(server);
    connections_drop_all(&server->connections);
    while (!LIST_EMPTY(&server->sessions.all))
        session_destroy(LIST_FIRST(&server->sessions.all));
    worker_destroy(server->worker);
    leases_destroy(server->leases);
    store_destroy(server->store);
    trust_destroy(server->trust);
    free(server->state_dir);
    VEC_EACH(event, &server->signals)
        event_destroy(*event);
    vec_deinit(&server->signals);
    event_destroy(server->last_call);
    event_destroy(server->departure);
    frame_codec_deinit(&server->codec);
    message_destroy(server->device);
    registry_deinit(&server->registry);
    policy_destroy(server->policy);
    event_base_destroy(server->base);
    free(server);
}

void server_run(struct server *server)
{
    log_info("ready");
    notify_ready();
    event_base_dispatch(server->base);
}
