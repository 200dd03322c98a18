#include "proto/link.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "common/loop.h"

enum {
    READ_SIZE = 64 * 1024,
    WRITE_PIECES = 32,
    TLS_HANDSHAKE_RECORD = 0x16,
};

static const struct timeval finish_timeout = { .tv_sec = 2 };

struct link {
    struct link_options options;
    struct event *readable, *writable;
    struct event *notice; // Reports, from the loop, what a link_ function has found out.
    struct event *finish_timer;
    struct tls *tls;
    struct evbuffer *out; // Ready for the wire.
    struct buf in;        // Decrypted, not yet consumed.
    struct sonde_error *error;
    bool has_read, announced, paused;
    bool finishing; // Input is discarded.
    bool peer_done; // Input has ended.
    bool over;      // Only `closed` is left to do.
    bool in_callback, destroyed;
};

void link_fail(struct link *link, struct sonde_error *err)
{
    if (link->error || link->over || link->finishing)
        sonde_error_destroy(err);
    else
        link->error = err;
    if (link->over)
        return;
    link->over = true;
    event_del(link->readable);
    event_del(link->writable);
    event_active(link->notice, 0, 0);
}

static ssize_t send_some(struct link *link)
{
    struct iovec pieces[WRITE_PIECES];
    int count = evbuffer_peek(link->out, -1, NULL, pieces, WRITE_PIECES);
    count = MIN(count, WRITE_PIECES);
    // A library must not raise SIGPIPE in its host.
    ssize_t sent =
        sendmsg(link->options.out_fd, &(struct msghdr){ .msg_iov = pieces, .msg_iovlen = (size_t)count }, MSG_NOSIGNAL);
    return sent < 0 && errno == ENOTSOCK ? writev(link->options.out_fd, pieces, count) : sent;
}

static void flush(struct link *link)
{
    while (!link->over && evbuffer_get_length(link->out)) {
        ssize_t sent = send_some(link);
        if (sent >= 0) {
            evbuffer_drain(link->out, (size_t)sent);
        } else if (errno == EAGAIN) {
            event_add(link->writable, NULL);
            return;
        } else if (errno == EPIPE && !link->finishing && !link->paused) {
            // The peer has hung up, perhaps after saying why. Reading gets to both.
            evbuffer_drain(link->out, evbuffer_get_length(link->out));
        } else if (errno != EINTR) {
            link_fail(link, sonde_error_errno("send"));
        }
    }
    // Closing with input unread would reset the connection and could take our last words with it.
    if (link->finishing && (shutdown(link->options.out_fd, SHUT_WR) < 0 || link->peer_done))
        link_fail(link, NULL);
}

void link_finish(struct link *link)
{
    if (link->finishing || link->over)
        return;
    if (link->tls && tls_is_established(link->tls) && !link->error)
        tls_send_goodbye(link->tls);
    link->finishing = true;
    event_add(link->finish_timer, &finish_timeout);
    if (!link->peer_done)
        event_add(link->readable, NULL);
    flush(link);
}

void link_write(struct link *link, struct bytes data)
{
    if (link->finishing || link->over)
        return;
    struct sonde_error *err = NULL;
    if (link->tls)
        err = tls_send(link->tls, data);
    else if (evbuffer_add(link->out, data.data, data.size) < 0)
        err = sonde_error_no_memory();
    if (err)
        link_fail(link, err);
    else if (!event_pending(link->writable, EV_WRITE, NULL))
        flush(link);
}

static bool is_delivering(const struct link *link)
{
    return !link->destroyed && !link->finishing && !link->over && !link->paused;
}

static void deliver(struct link *link)
{
    const struct link_callbacks *callbacks = link->options.callbacks;
    if (!link->announced && is_delivering(link) && (!link->tls || tls_is_established(link->tls))) {
        link->announced = true;
        callbacks->established(link->options.context);
    }
    size_t done = 0;
    for (size_t used = 1; used && done < link->in.size && is_delivering(link); done += used)
        used = callbacks->receive(link->options.context, (struct bytes){ link->in.data + done, link->in.size - done });
    buf_consume(&link->in, done);
    if (!link->in.size && link->in.capacity > MIB)
        buf_deinit(&link->in);
}

static struct sonde_error *take_in(struct link *link, struct bytes data)
{
    if (!link->tls) {
        buf_append(&link->in, data.data, data.size);
        return link->in.failed ? sonde_error_no_memory() : NULL;
    }
    struct bytes answer = link->options.answer_to_plain_text;
    if (!link->has_read && answer.size && data.data[0] != TLS_HANDSHAKE_RECORD) {
        evbuffer_add(link->out, answer.data, answer.size);
        return sonde_error_create(SONDE_UNAUTHENTICATED, "the client sent plain text, but this port needs TLS");
    }
    link->has_read = true;
    return tls_receive(link->tls, data, &link->in);
}

static void read_some(struct link *link)
{
    uint8_t data[READ_SIZE];
    ssize_t size = read(link->options.in_fd, data, sizeof data);
    if (size < 0) {
        if (errno != EAGAIN && errno != EINTR)
            link_fail(link, sonde_error_errno("receive"));
    } else if (size == 0) {
        link->peer_done = true;
        event_del(link->readable);
        if (link->finishing)
            flush(link);
        else
            link_finish(link);
    } else if (!link->finishing) {
        link->error = take_in(link, (struct bytes){ data, (size_t)size });
        if (link->error) {
            link_finish(link); // An alert may be waiting to go out.
            return;
        }
        if (!event_pending(link->writable, EV_WRITE, NULL))
            flush(link);
        deliver(link);
    }
}

static void write_backlog(struct link *link)
{
    flush(link);
    if (!link_backlog(link) && !link->finishing && !link->over && link->options.callbacks->drained)
        link->options.callbacks->drained(link->options.context);
}

static void on_event(evutil_socket_t fd, short what, void *argument)
{
    struct link *link = argument;
    link->in_callback = true;
    if (what & EV_READ)
        read_some(link);
    else if (what & EV_WRITE)
        write_backlog(link);
    else if (what & EV_TIMEOUT)
        link_fail(link, NULL);
    else if (link->over)
        link->options.callbacks->closed(link->options.context, TAKE(link->error));
    else
        deliver(link);
    link->in_callback = false;
    if (link->destroyed)
        link_destroy(link);
}

struct sonde_error *link_create(struct event_base *base, const struct link_options *options, struct link **ret)
{
    AUTO(link) link = calloc(1, sizeof *link);
    if (!link) {
        if (options->out_fd != options->in_fd)
            close(options->out_fd);
        close(options->in_fd);
        return sonde_error_no_memory();
    }
    link->options = *options;
    link->readable = event_new(base, options->in_fd, EV_READ | EV_PERSIST, on_event, link);
    link->writable = event_new(base, options->out_fd, EV_WRITE, on_event, link);
    link->notice = event_new(base, -1, 0, on_event, link);
    link->finish_timer = evtimer_new(base, on_event, link);
    link->out = evbuffer_new();
    if (!link->readable || !link->writable || !link->notice || !link->finish_timer || !link->out)
        return sonde_error_no_memory();
    if (evutil_make_socket_nonblocking(options->in_fd) < 0 || evutil_make_socket_nonblocking(options->out_fd) < 0 ||
        event_add(link->readable, NULL) < 0)
        return sonde_error_errno("watch the connection, which must be a socket or a pipe");
    if (options->tls)
        TRY(tls_create(options->tls, options->device_name, link->out, &link->tls));
    if (options->tls && options->device_name) {
        TRY(tls_receive(link->tls, (struct bytes){ 0 }, &link->in));
        flush(link);
    }
    event_active(link->notice, 0, 0);
    *ret = TAKE(link);
    return NULL;
}

void link_destroy(struct link *link)
{
    if (!link)
        return;
    event_destroy(TAKE(link->readable));
    event_destroy(TAKE(link->writable));
    event_destroy(TAKE(link->notice));
    event_destroy(TAKE(link->finish_timer));
    if (link->options.out_fd == link->options.in_fd)
        link->options.out_fd = -1;
    close_fd(&link->options.out_fd);
    close_fd(&link->options.in_fd);
    // A callback's caller still needs the memory, and comes back here.
    link->destroyed = true;
    if (link->in_callback)
        return;
    tls_destroy(link->tls);
    if (link->out)
        evbuffer_free(link->out);
    buf_deinit(&link->in);
    sonde_error_destroy(link->error);
    free(link);
}

size_t link_backlog(const struct link *link)
{
    return evbuffer_get_length(link->out);
}

size_t link_memory(const struct link *link)
{
    return link_backlog(link) + link->in.capacity;
}

void link_pause(struct link *link, bool paused)
{
    if (link->paused == paused || link->finishing || link->over)
        return;
    link->paused = paused;
    if (paused) {
        event_del(link->readable);
    } else {
        event_add(link->readable, NULL);
        event_active(link->notice, 0, 0);
    }
}

const struct tls *link_tls(const struct link *link)
{
    return link->tls;
}

bool link_is_open(const struct link *link)
{
    return !link->finishing && !link->over;
}
