#include "server/net/trust.h"

#include <sys/inotify.h>

#include "common/log.h"
#include "common/loop.h"

// Only without inotify, of which a user may have just so many.
#define POLL_PERIOD (2 * NS_PER_S)

struct trust {
    const char *dir, *state_dir;
    struct tls_context *tls;
    struct revocations revoked, sent;
    int inotify_fd;
    struct event *watch;
    void (*changed)(void *context);
    void *context;
};

bool trust_is_revoked(const struct trust *trust, const struct serial *serial)
{
    return revocations_contain(&trust->revoked, serial) || revocations_contain(&trust->sent, serial);
}

// A server can stream without a usable state folder, and nothing can have been sent to it then.
static struct sonde_error *load_sent(struct trust *trust)
{
    return access(trust->state_dir, X_OK) == 0 ? revocations_load(trust->state_dir, &trust->sent) : NULL;
}

void trust_reload(struct trust *trust)
{
    const char *remedy = "keeping the last revocation list";
    log_and_drop(sonde_error_wrap(revocations_load(trust->dir, &trust->revoked), "%s", remedy));
    log_and_drop(sonde_error_wrap(load_sent(trust), "%s", remedy));
    trust->changed(trust->context);
}

static bool check_handshake(void *trust, struct bytes number)
{
    struct serial serial = serial_from_bytes(number);
    return trust_is_revoked(trust, &serial);
}

static void on_change(evutil_socket_t fd, short what, void *trust)
{
    // Whatever has changed in the folder, reading the list is cheap.
    char events[4096];
    while (fd >= 0 && read(fd, events, sizeof events) > 0)
        ;
    trust_reload(trust);
}

static struct sonde_error *watch_folder(struct trust *trust, struct event_base *base)
{
    trust->inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (inotify_add_watch(trust->inotify_fd, trust->dir, IN_CLOSE_WRITE | IN_MOVED_TO | IN_DELETE) < 0)
        close_fd(&trust->inotify_fd);
    bool notified = trust->inotify_fd >= 0;
    trust->watch = event_new(base, trust->inotify_fd, EV_PERSIST | (notified ? EV_READ : 0), on_change, trust);
    struct timeval period = timeval_from_ns(POLL_PERIOD);
    return trust->watch && event_add(trust->watch, notified ? NULL : &period) == 0 ? NULL : sonde_error_no_memory();
}

struct sonde_error *trust_create(struct event_base *base, const char *dir, const char *state_dir,
                                 void (*changed)(void *context), void *context, struct trust **ret)
{
    AUTO(trust) trust = malloc(sizeof *trust);
    if (!trust)
        return sonde_error_no_memory();
    *trust =
        (struct trust){ .dir = dir, .state_dir = state_dir, .inotify_fd = -1, .changed = changed, .context = context };
    struct tls_options options = {
        .is_device = true,
        .dir = dir,
        .ca_file = CERTS_CA_FILE,
        .certificate_file = CERTS_IDENTITY_FILE,
        .key_file = CERTS_KEY_FILE,
        .is_revoked = check_handshake,
        .context = trust,
    };
    TRY(tls_context_create(&options, &trust->tls));
    TRY(watch_folder(trust, base));
    TRY(revocations_load(dir, &trust->revoked));
    TRY(load_sent(trust));
    *ret = TAKE(trust);
    return NULL;
}

void trust_destroy(struct trust *trust)
{
    if (!trust)
        return;
    event_destroy(trust->watch);
    close_fd(&trust->inotify_fd);
    revocations_deinit(&trust->revoked);
    revocations_deinit(&trust->sent);
    tls_context_destroy(trust->tls);
    free(trust);
}

struct tls_context *trust_tls(const struct trust *trust)
{
    return trust->tls;
}
