#include "server/session/command.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/loop.h"
#include "common/output_copy.h"
#include "proto/pb.h"

#define GRACE_PERIOD (2 * NS_PER_S)
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    STREAMS = 2,
    READ_SIZE = 64 * 1024,
    LAST_READS = 32
};
enum {
    OUTPUT_FIELD_FD = 1,
    OUTPUT_FIELD_DATA = 2
};

struct command {
    struct command_options options;
    VEC(char *) argv; // Ends with NULL.
    char *cwd;
    struct environment environment;
    struct launch launch;
    enum command_state state;
    struct sonde_error *error;
    siginfo_t exit;
    bool terminated; // By us.

    int pipes[STREAMS]; // Its stdout and stderr.
    int lifeline;       // Closing it tells the drainer to take the pipes over.
    struct event *readable[STREAMS], *gate, *child_signal, *kill_timer;
    struct buf record;
    struct output_copy copy;
};

// False once there is nothing more to read for now.
static bool forward_output(struct command *command, int stream)
{
    uint8_t data[READ_SIZE];
    ssize_t size = read(command->pipes[stream], data, sizeof data);
    if (size == 0 && command->readable[stream])
        event_del(command->readable[stream]);
    if (size <= 0)
        return false;
    output_copy_write(&command->copy, stream + STDOUT_FILENO, (struct bytes){ data, (size_t)size });
    buf_clear(&command->record);
    pb_put_uint(&command->record, OUTPUT_FIELD_FD, (uint64_t)stream + STDOUT_FILENO);
    pb_put_bytes(&command->record, OUTPUT_FIELD_DATA, data, (size_t)size);
    if (command->record.failed)
        outbox_count_loss(command->options.output, (uint64_t)size);
    else
        outbox_emit(command->options.output, buf_bytes(&command->record), (uint32_t)size, false);
    return true;
}

static void forward_rest(struct command *command)
{
    for (int stream = 0; stream < STREAMS; stream++)
        for (int reads = 0; reads < LAST_READS && command->pipes[stream] >= 0 && forward_output(command, stream);)
            reads++;
}

static void on_output(evutil_socket_t fd, short what, void *argument)
{
    struct command *command = argument;
    forward_output(command, fd == command->pipes[1]);
}

static void check_exit(evutil_socket_t fd, short what, void *argument)
{
    struct command *command = argument;
    if (command->state == COMMAND_RUNNING &&
        waitid(P_PID, (id_t)command->launch.pid, &command->exit, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        command->exit.si_pid && command->exit.si_code != CLD_TRAPPED) { // A plugin may trace its first steps.
        forward_rest(command);                                          // Before the plugins stop.
        command->state = COMMAND_EXITED;
    }
    event_active(command->options.changed, 0, 0);
}

static void on_exec(evutil_socket_t fd, short what, void *argument)
{
    struct command *command = argument;
    command->error = launch_result(&command->launch);
    command->state = command->error ? COMMAND_FAILED : COMMAND_RUNNING;
    check_exit(-1, 0, command);
}

// Until it is reaped, its pid and its group's id cannot come to mean anybody else.
static void signal_command(const struct command *command, int signal_number)
{
    if (kill(-command->launch.pid, signal_number) < 0)
        kill(command->launch.pid, signal_number);
}

static void on_grace_over(evutil_socket_t fd, short what, void *argument)
{
    signal_command(argument, SIGKILL);
}

// If we die, or the command leaves a daemon behind, its next write must not raise SIGPIPE. So a process that is not
// our child keeps the pipes open, and empties them once the lifeline has closed.
_Noreturn static void drain_after_us(const int pipes[STREAMS], int lifeline)
{
    prctl(PR_SET_NAME, "sonded-drain");
    setsid();
    close_other_fds((int[]){ pipes[0], pipes[1], lifeline }, 3);
    for (int fd = 0; fd < 3; fd++)
        close(fd);
    poll(&(struct pollfd){ .fd = lifeline, .events = POLLIN }, 1, -1);
    struct pollfd open[STREAMS] = { { .fd = pipes[0], .events = POLLIN }, { .fd = pipes[1], .events = POLLIN } };
    while ((open[0].fd >= 0 || open[1].fd >= 0) && poll(open, STREAMS, -1) > 0)
        for (size_t i = 0; i < STREAMS; i++)
            if (open[i].revents && read(open[i].fd, (char[READ_SIZE]){ 0 }, READ_SIZE) == 0)
                open[i].fd = -1;
    _exit(EXIT_SUCCESS);
}

static struct sonde_error *start_drainer(struct command *command)
{
    int lifeline[2];
    if (pipe2(lifeline, O_CLOEXEC) < 0)
        return sonde_error_errno("create a pipe");
    AUTO_FD watched = lifeline[0];
    command->lifeline = lifeline[1];
    sigset_t all, ours;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &ours);
    pid_t middle = fork();
    if (middle == 0) {
        pid_t drainer = fork();
        if (drainer == 0)
            drain_after_us(command->pipes, watched);
        _exit(drainer < 0);
    }
    int status = 1;
    if (middle > 0)
        waitpid(middle, &status, 0);
    pthread_sigmask(SIG_SETMASK, &ours, NULL);
    return status ? sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the device cannot start another process") : NULL;
}

static struct sonde_error *copy_argument(ProtobufCBinaryData text, char **ret)
{
    if (text.len && memchr(text.data, '\0', text.len))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a command's words and variables cannot hold a NUL byte");
    *ret = strndup(text.len ? (const char *)text.data : "", text.len);
    return *ret ? NULL : sonde_error_no_memory();
}

static struct sonde_error *build_arguments(struct command *command)
{
    const Pb__LaunchCommand *request = command->options.request;
    if (!request->n_argv)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the command to launch has no `argv`");
    for (size_t i = 0; i <= request->n_argv; i++) {
        char **word = vec_add(&command->argv);
        if (!word)
            return sonde_error_no_memory();
        if (i < request->n_argv)
            TRY(copy_argument(request->argv[i], word));
    }
    return copy_argument(request->cwd, &command->cwd);
}

// As after a login. The server's own variables are none of the client's business.
static struct sonde_error *build_environment(struct command *command)
{
    const struct launch_account *account = command->options.account;
    const char *const defaults[][2] = {
        { "PATH", DEFAULT_PATH },     { "HOME", account->home },   { "USER", account->name },
        { "LOGNAME", account->name }, { "SHELL", account->shell },
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        SCOPED(buf) assignment = { 0 };
        buf_printf(&assignment, "%s=%s", defaults[i][0], defaults[i][1]);
        TRY(assignment.failed ? sonde_error_no_memory()
                              : environment_put(&command->environment, buf_string(&assignment)));
    }
    for (size_t i = 0; i < command->options.request->n_env; i++) {
        AUTO_FREE char *assignment = NULL;
        TRY(copy_argument(command->options.request->env[i], &assignment));
        TRY(environment_put(&command->environment, assignment));
    }
    return NULL;
}

static struct sonde_error *open_stream(struct command *command, int stream, int *write_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return sonde_error_errno("create a pipe");
    command->pipes[stream] = ends[0];
    *write_end = ends[1];
    // Without this, a command of another user could not reopen /dev/stdout.
    const struct launch_user *user = &command->options.account->user;
    if (geteuid() == 0 && fchown(ends[1], user->uid, user->gid) < 0)
        return sonde_error_errno("hand a pipe to user %u", (unsigned)user->uid);
    evutil_make_socket_nonblocking(ends[0]);
    command->readable[stream] =
        event_new(event_get_base(command->options.changed), ends[0], EV_READ | EV_PERSIST, on_output, command);
    return command->readable[stream] && event_add(command->readable[stream], NULL) == 0 ? NULL
                                                                                        : sonde_error_no_memory();
}

static struct sonde_error *hold(struct command *command)
{
    AUTO_FD in = open("/dev/null", O_RDONLY | O_CLOEXEC);
    AUTO_FD out = -1;
    AUTO_FD err = -1;
    if (in < 0)
        return sonde_error_errno("open /dev/null");
    TRY(open_stream(command, 0, &out));
    TRY(open_stream(command, 1, &err));
    TRY(start_drainer(command));
    if (!output_copy_open(&command->copy, command->options.output_copy))
        return sonde_error_errno("create a pipe");
    const struct launch_account *account = command->options.account;
    struct launch_options options = {
        .argv = command->argv.items,
        .environment = &command->environment,
        .cwd = *command->cwd ? command->cwd : account->home,
        .user = geteuid() == 0 ? &account->user : NULL,
        .stdio = (int[]){ in, out, err },
        .open_files = command->options.open_files,
    };
    return launch_hold(&options, &command->launch);
}

struct sonde_error *command_create(const struct command_options *options, struct command **ret)
{
    AUTO(command) command = malloc(sizeof *command);
    if (!command)
        return sonde_error_no_memory();
    *command = (struct command){
        .options = *options, .launch.gate_fd = -1, .pipes = { -1, -1 }, .lifeline = -1, .copy.fd = -1
    };
    struct event_base *base = event_get_base(options->changed);
    command->child_signal = evsignal_new(base, SIGCHLD, check_exit, command);
    command->kill_timer = evtimer_new(base, on_grace_over, command);
    if (!command->child_signal || !command->kill_timer || event_add(command->child_signal, NULL) < 0)
        return sonde_error_no_memory();
    TRY(build_arguments(command));
    TRY(build_environment(command));
    TRY(hold(command));
    if (!(command->gate = event_new(base, command->launch.gate_fd, EV_READ, on_exec, command)))
        return sonde_error_no_memory();
    *ret = TAKE(command);
    return NULL;
}

// SIGKILL works at once, unless the process is stuck in the kernel. Then a zombie is the lesser evil.
static void reap(const struct command *command)
{
    if (command->state != COMMAND_EXITED)
        signal_command(command, SIGKILL);
    for (int tries = 0; tries < 200 && waitpid(command->launch.pid, NULL, WNOHANG) == 0; tries++)
        usleep(100);
}

void command_destroy(struct command *command)
{
    if (!command)
        return;
    if (command->launch.pid)
        reap(command);
    forward_rest(command);
    close_fd(&command->copy.fd);
    for (int stream = 0; stream < STREAMS; stream++) {
        event_destroy(command->readable[stream]);
        close_fd(&command->pipes[stream]);
    }
    close_fd(&command->lifeline);
    event_destroy(command->gate);
    event_destroy(command->child_signal);
    event_destroy(command->kill_timer);
    launch_deinit(&command->launch);
    environment_deinit(&command->environment);
    VEC_EACH(word, &command->argv)
        free(*word);
    vec_deinit(&command->argv);
    buf_deinit(&command->record);
    sonde_error_destroy(command->error);
    free(command->cwd);
    free(command);
}

struct sonde_error *command_open_held_output(const Pb__SessionTarget *target, const struct grant *grant, int *ret)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", target->held_pid, target->held_output_fd);
    AUTO_FD found = open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    // A local client's first user is itself.
    if (found < 0 || fstat(found, &status) < 0 || !S_ISFIFO(status.st_mode) || status.st_uid != grant->users[0] ||
        (*ret = file_reopen(found)) < 0)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the command's output is not in a pipe of this client's that the server can open");
    return NULL;
}

enum command_state command_state(const struct command *command)
{
    return command->state;
}

pid_t command_pid(const struct command *command)
{
    return command->launch.pid;
}

struct sonde_error *command_release(struct command *command, Pb__LaunchVariable *const *variables, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TRY(launch_set_variable(&command->launch, variables[i]->name, variables[i]->value, variables[i]->prepend));
    TRY(launch_release(&command->launch));
    command->state = COMMAND_RELEASED;
    return event_add(command->gate, NULL) == 0 ? NULL : sonde_error_no_memory();
}

const struct sonde_error *command_error(const struct command *command)
{
    return command->error;
}

bool command_terminate(struct command *command)
{
    if (command->terminated || command->state != COMMAND_RUNNING)
        return false;
    command->terminated = true;
    signal_command(command, SIGTERM);
    timer_set(command->kill_timer, GRACE_PERIOD);
    return true;
}

void command_describe_exit(const struct command *command, struct command_exit *exit)
{
    command_exit_init(exit, command->argv.items[0], &command->exit, command->terminated);
}
