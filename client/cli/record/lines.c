#include "client/cli/record/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sonde/jsonl.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "client/cli/record/spool.h"
#include "common/thread.h"

enum {
    PATIENCE_MS = 2000,
    CHUNK = 64 * 1024,
};

struct lines {
    // Set before the thread starts.
    struct spool spool;
    int bell;
    int command_fds[2];
    pthread_t thread;
    bool has_thread;

    atomic_bool output_flows, over, finishing;
    struct lines_ending ending;     // Written before `finishing`.
    struct sonde_error *push_error; // The main thread's.

    // The thread's, until it is joined.
    struct sonde_jsonl *jsonl;
    int output_fds[2];
    struct buf record, text;
    struct sonde_error *error;
};

static void ring(struct lines *lines)
{
    eventfd_write(lines->bell, 1);
}

// The thread.

static void fail_on(struct lines *lines, struct sonde_error *err)
{
    if (!err)
        return;
    if (!lines->error)
        lines->error = TAKE(err);
    sonde_error_destroy(err);
    lines->over = true;
}

// Standard output is shared with others, so it stays blocking. A write this small does not block after poll().
static void flush(struct lines *lines)
{
    if (lines->text.failed)
        fail_on(lines, sonde_error_no_memory());
    for (size_t done = 0; done < lines->text.size && !lines->over;) {
        if (poll(&(struct pollfd){ STDOUT_FILENO, POLLOUT }, 1, PATIENCE_MS) <= 0) {
            if (lines->finishing && lines->ending.impatient)
                lines->over = true;
            continue;
        }
        ssize_t size = write(STDOUT_FILENO, lines->text.data + done, MIN(lines->text.size - done, PIPE_BUF));
        if (size >= 0)
            done += (size_t)size;
        else if (errno == EPIPE || errno == ECONNRESET)
            lines->over = true;
        else if (errno != EAGAIN && errno != EINTR)
            fail_on(lines, sonde_error_errno("write to standard output"));
    }
    buf_clear(&lines->text);
}

static void on_line(void *context, const char *line, size_t size)
{
    struct lines *lines = context;
    buf_append(&lines->text, line, size);
    if (lines->text.size >= CHUNK)
        flush(lines);
}

// What is in the pipes now and no more, as the command's children may write for ever.
static void take_output(struct lines *lines)
{
    for (int i = 0; i < 2; i++) {
        uint8_t data[CHUNK];
        int left = 0;
        ioctl(lines->output_fds[i], FIONREAD, &left);
        for (ssize_t size; left > 0 && (size = read(lines->output_fds[i], data, sizeof data)) > 0; left -= (int)size)
            fail_on(lines, sonde_jsonl_add_output(lines->jsonl, i + 1, data, (size_t)size));
    }
}

// Gives whether there may be more.
static bool take_records(struct lines *lines)
{
    for (size_t taken = 0; taken < CHUNK && !lines->over; taken += lines->record.size) {
        fail_on(lines, spool_take(&lines->spool, &lines->record));
        if (!lines->record.size)
            return false;
        fail_on(lines, sonde_jsonl_add_record(lines->jsonl, lines->record.data, lines->record.size));
        lines->output_flows = true;
    }
    return !lines->over;
}

static void await_work(struct lines *lines)
{
    bool flows = lines->output_flows || lines->over;
    struct pollfd fds[] = {
        { flows ? lines->output_fds[0] : -1, POLLIN },
        { flows ? lines->output_fds[1] : -1, POLLIN },
        { lines->over ? -1 : STDOUT_FILENO },
        { lines->bell, POLLIN },
    };
    poll(fds, COUNT_OF(fds), -1);
    for (int i = 0; i < 2; i++)
        if (fds[i].revents && !(fds[i].revents & POLLIN))
            close_fd(&lines->output_fds[i]);
    if (fds[2].revents)
        lines->over = true;
    eventfd_read(lines->bell, &(eventfd_t){ 0 });
}

static void *run(void *argument)
{
    struct lines *lines = argument;
    for (;;) {
        bool is_last_turn = lines->finishing, has_more = take_records(lines);
        if (lines->output_flows || lines->over || is_last_turn)
            take_output(lines);
        flush(lines);
        if (!has_more && is_last_turn)
            break;
        if (!has_more)
            await_work(lines);
    }
    const struct lines_ending *ending = &lines->ending;
    if (ending->has_command)
        sonde_jsonl_set_command_exit(lines->jsonl, ending->exit_code, ending->signal);
    fail_on(lines, sonde_jsonl_end(lines->jsonl, ending->status, ending->error, ending->trace_path));
    flush(lines);
    return NULL;
}

// The main thread.

struct sonde_error *lines_create(const char *trace_path, struct lines **ret)
{
    if (fcntl(STDOUT_FILENO, F_GETFL) < 0)
        return sonde_error_errno("write to standard output");
    AUTO(lines) lines = malloc(sizeof *lines);
    if (!lines)
        return sonde_error_no_memory();
    *lines = (struct lines){ .bell = -1, .command_fds = { -1, -1 }, .output_fds = { -1, -1 } };
    if ((lines->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return sonde_error_errno("make an eventfd");
    for (int i = 0; i < 2; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return sonde_error_errno("make a pipe");
        lines->output_fds[i] = ends[0];
        lines->command_fds[i] = ends[1];
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
    }
    TRY(spool_init(&lines->spool, trace_path));
    TRY(sonde_jsonl_create(on_line, lines, &lines->jsonl));
    *ret = TAKE(lines);
    return NULL;
}

void lines_destroy(struct lines *lines)
{
    if (!lines)
        return;
    for (int i = 0; i < 2; i++) {
        close_fd(&lines->command_fds[i]);
        close_fd(&lines->output_fds[i]);
    }
    close_fd(&lines->bell);
    spool_deinit(&lines->spool);
    sonde_jsonl_destroy(lines->jsonl);
    buf_deinit(&lines->record);
    buf_deinit(&lines->text);
    sonde_error_destroy(lines->error);
    sonde_error_destroy(lines->push_error);
    free(lines);
}

const int *lines_command_fds(const struct lines *lines)
{
    return lines->command_fds;
}

struct sonde_error *lines_start(struct lines *lines)
{
    close_fd(&lines->command_fds[0]);
    close_fd(&lines->command_fds[1]);
    TRY(thread_start("lines", run, lines, &lines->thread));
    lines->has_thread = true;
    return NULL;
}

void lines_add(struct lines *lines, struct bytes record)
{
    bool was_empty = false;
    if (!lines_are_over(lines) && record.size)
        lines->push_error = spool_push(&lines->spool, record, &was_empty);
    if (was_empty)
        ring(lines);
}

void lines_let_output_through(struct lines *lines)
{
    lines->output_flows = true;
    ring(lines);
}

bool lines_are_over(const struct lines *lines)
{
    return lines->over || lines->push_error;
}

struct sonde_error *lines_finish(struct lines *lines, const struct lines_ending *ending)
{
    lines->ending = *ending;
    if (lines->push_error) {
        lines->ending.status = EXIT_FAILURE;
        lines->ending.error = lines->push_error->message;
    }
    lines->finishing = true;
    ring(lines);
    if (lines->has_thread)
        pthread_join(lines->thread, NULL);
    else
        run(lines);
    return lines->push_error ? TAKE(lines->push_error) : TAKE(lines->error);
}
