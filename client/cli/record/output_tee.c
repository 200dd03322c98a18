#include "client/cli/record/output_tee.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/file.h"
#include "common/launch.h"
#include "common/log.h"
#include "common/output_copy.h"

enum {
    STREAMS = 2,
    CONTROL = STREAMS,
    PIPE_SIZE = 64 * 1024,
    PATIENCE_MS = 5000,
};

// When our reader has gone, the command finds that out as it would without us.
static void pass_on(struct pollfd *stream, int fd, struct output_copy *copy)
{
    uint8_t data[PIPE_SIZE];
    ssize_t size = read(stream->fd, data, sizeof data);
    if (size > 0)
        output_copy_write(copy, fd, (struct bytes){ data, (size_t)size });
    if (size == 0 || (size > 0 && !file_write_all(fd, data, (size_t)size)))
        close_fd(&stream->fd);
}

_Noreturn static void run_tee(int out, int err, int control, struct output_copy *copy)
{
    // It ends when the last writer does, whatever the terminal sends to our group.
    static const int ignored[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM };
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    close_other_fds((int[]){ out, err, control, copy->fd }, 4);
    close(STDIN_FILENO);
    struct pollfd fds[] = { { out, POLLIN }, { err, POLLIN }, { control, POLLIN } };
    while (fds[0].fd >= 0 || fds[1].fd >= 0) {
        if (poll(fds, COUNT_OF(fds), -1) < 0)
            continue;
        for (int i = 0; i < STREAMS; i++)
            if (fds[i].revents || fds[CONTROL].revents)
                pass_on(&fds[i], STDOUT_FILENO + i, copy);
        char byte;
        if (fds[CONTROL].revents && (read(control, &byte, 1) != 1 || write(control, &byte, 1) != 1))
            close_fd(&fds[CONTROL].fd);
    }
    _exit(0);
}

static bool open_stream(int *read_end, int *write_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    *read_end = ends[0];
    *write_end = ends[1];
    return fcntl(*read_end, F_SETFL, O_NONBLOCK) == 0;
}

struct sonde_error *output_tee_open(struct output_tee *tee, const int *onward)
{
    *tee = (struct output_tee){ true, { -1, -1 }, -1, -1 };
    AUTO_FD out = -1;
    AUTO_FD err = -1;
    int control[2];
    if (!open_stream(&out, &tee->output[0]) || !open_stream(&err, &tee->output[1]) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0)
        return sonde_error_errno("create pipes for the command's output");
    tee->control = control[0];
    AUTO_FD far_end = control[1];
    struct output_copy copy = { .fd = -1 };
    pid_t pid = output_copy_open(&copy, &tee->copy) ? fork() : -1;
    if (pid == 0) {
        for (int i = 0; onward && i < STREAMS; i++)
            dup2(onward[i], STDOUT_FILENO + i);
        run_tee(out, err, far_end, &copy);
    }
    struct sonde_error *error = pid < 0 ? sonde_error_errno("copy the command's output") : NULL;
    close_fd(&copy.fd);
    return error;
}

void output_tee_deinit(struct output_tee *tee)
{
    output_tee_hand_over(tee);
    if (tee->is_open)
        close_fd(&tee->control);
}

void output_tee_hand_over(struct output_tee *tee)
{
    if (!tee->is_open)
        return;
    close_fd(&tee->output[0]);
    close_fd(&tee->output[1]);
    close_fd(&tee->copy);
}

void output_tee_catch_up(struct output_tee *tee)
{
    char byte = 0;
    if (!tee->is_open || send(tee->control, &byte, 1, MSG_NOSIGNAL) != 1)
        return;
    int ready;
    while ((ready = poll(&(struct pollfd){ tee->control, POLLIN }, 1, PATIENCE_MS)) < 0 && errno == EINTR)
        ;
    if (ready > 0)
        recv(tee->control, &byte, 1, 0);
    else
        log_warning("nothing reads the command's output, so the trace may lack its last lines");
}
