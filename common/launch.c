#include "common/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/buf.h"

enum {
    MAX_ADDITIONS = 64,
    ADDITIONS_SIZE = 32 * 1024,
    EXIT_NOT_RUN = 127
};

enum step {
    STEP_SET_UP,
    STEP_USER,
    STEP_FOLDER,
    STEP_EXEC
};

// What the child sends back if it does not get to run the command.
struct failure {
    enum step step;
    int errno_value;
};

static char **find_variable(char **variables, size_t count, const char *name)
{
    size_t size = strcspn(name, "=");
    for (size_t i = 0; i < count; i++)
        if (strncmp(variables[i], name, size) == 0 && variables[i][size] == '=')
            return &variables[i];
    return NULL;
}

void environment_deinit(struct environment *environment)
{
    VEC_EACH(variable, environment)
        free(*variable);
    vec_deinit(environment);
}

struct sonde_error *environment_put(struct environment *environment, const char *assignment)
{
    if (*assignment == '=' || !strchr(assignment, '='))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not of the form NAME=value", assignment);
    char **present = find_variable(environment->items, environment->count, assignment);
    char *copy = strdup(assignment);
    if (!copy || (!present && !vec_push(environment, copy))) {
        free(copy);
        return sonde_error_no_memory();
    }
    if (present) {
        free(*present);
        *present = copy;
    }
    return NULL;
}

static void close_fds(unsigned first, unsigned last)
{
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
        return;
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_NOFILE, &limit);
    for (unsigned fd = first; fd <= last && fd < limit.rlim_cur; fd++)
        close((int)fd);
}

void close_other_fds(const int *keep, size_t count)
{
    for (unsigned first = 3;;) {
        unsigned next_kept = UINT32_MAX;
        for (size_t i = 0; i < count; i++)
            if ((unsigned)keep[i] >= first)
                next_kept = MIN(next_kept, (unsigned)keep[i]);
        close_fds(first, next_kept - 1);
        if (next_kept == UINT32_MAX)
            return;
        first = next_kept + 1;
    }
}

// The child's side. Another thread may have held any lock at the fork, so it only makes system calls.

static bool set_up(const struct launch_options *options, int gate_fd)
{
    for (int signal_number = 1; signal_number < NSIG; signal_number++) {
        struct sigaction action = { 0 };
        sigaction(signal_number, NULL, &action);
        if (options->stdio || action.sa_handler != SIG_IGN)
            signal(signal_number, SIG_DFL);
    }
    if (!options->stdio)
        return !options->output ||
               (dup2(options->output[0], STDOUT_FILENO) >= 0 && dup2(options->output[1], STDERR_FILENO) >= 0);
    for (int fd = 0; fd < 3; fd++)
        if (dup2(options->stdio[fd], fd) < 0)
            return false;
    close_other_fds(&gate_fd, 1);
    return setsid() >= 0;
}

static bool become(const struct launch_user *user)
{
    return setgroups(user->groups.count, user->groups.items) == 0 && setgid(user->gid) == 0 && setuid(user->uid) == 0;
}

// Waits for the release, which is a run of terminated "NAME=value" strings and an empty one. Returns only on failure.
static void wait_and_exec(const struct launch_options *options, int gate_fd, char **variables)
{
    char additions[ADDITIONS_SIZE];
    ssize_t size;
    while ((size = recv(gate_fd, additions, sizeof additions, 0)) < 0 && errno == EINTR)
        ;
    if (size <= 0)
        _exit(EXIT_NOT_RUN);
    size_t added = 0;
    for (char *next = additions; *next; next += strlen(next) + 1)
        variables[added++] = next;
    size_t count = added;
    VEC_EACH(variable, options->environment)
        if (!find_variable(variables, added, *variable))
            variables[count++] = *variable;
    environ = variables;
    if (options->open_files)
        setrlimit(RLIMIT_NOFILE, options->open_files);
    execvp(options->argv[0], options->argv);
}

_Noreturn static void run_child(const struct launch_options *options, int gate_fd, char **variables,
                                const sigset_t *mask)
{
    enum step step = STEP_EXEC;
    if (!set_up(options, gate_fd))
        step = STEP_SET_UP;
    else if (options->user && !become(options->user))
        step = STEP_USER;
    else if (options->cwd && chdir(options->cwd) < 0)
        step = STEP_FOLDER;
    int cause = errno;
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (step == STEP_EXEC) {
        wait_and_exec(options, gate_fd, variables);
        cause = errno;
    } else {
        // Stay until the release, so that the failure is reported as what it is and not as a vanished process.
        recv(gate_fd, &(char){ 0 }, 1, 0);
    }
    send(gate_fd, &(struct failure){ step, cause }, sizeof(struct failure), MSG_NOSIGNAL);
    _exit(EXIT_NOT_RUN);
}

struct sonde_error *launch_hold(const struct launch_options *options, struct launch *launch)
{
    *launch = (struct launch){ .gate_fd = -1, .options = *options };
    AUTO_FREE char **variables = calloc(options->environment->count + MAX_ADDITIONS + 1, sizeof *variables);
    if (!variables)
        return sonde_error_no_memory();
    int gate[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, gate) < 0)
        return sonde_error_errno("launch %s", options->argv[0]);

    // Our handlers must not run in the child.
    sigset_t all, ours, none;
    sigfillset(&all);
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &all, &ours);
    pid_t pid = fork();
    if (pid == 0) {
        close(gate[0]);
        run_child(options, gate[1], variables, options->stdio ? &none : &ours);
    }
    struct sonde_error *err = pid < 0 ? sonde_error_errno("launch %s", options->argv[0]) : NULL;
    pthread_sigmask(SIG_SETMASK, &ours, NULL);
    close(gate[1]);
    launch->gate_fd = gate[0];
    launch->pid = MAX(pid, 0);
    return err;
}

void launch_deinit(struct launch *launch)
{
    close_fd(&launch->gate_fd);
    environment_deinit(&launch->additions);
}

struct sonde_error *launch_set_variable(struct launch *launch, const char *name, const char *value, bool prepend)
{
    const struct environment *base = launch->options.environment;
    char **present = find_variable(launch->additions.items, launch->additions.count, name);
    if (!present)
        present = find_variable(base->items, base->count, name);
    const char *rest = prepend && present ? strchr(*present, '=') + 1 : "";
    SCOPED(buf) assignment = { 0 };
    buf_printf(&assignment, "%s=%s%s%s", name, value, *rest ? ":" : "", rest);
    return assignment.failed ? sonde_error_no_memory() : environment_put(&launch->additions, buf_string(&assignment));
}

struct sonde_error *launch_release(struct launch *launch)
{
    SCOPED(buf) message = { 0 };
    VEC_EACH(variable, &launch->additions)
        buf_append(&message, *variable, strlen(*variable) + 1);
    buf_append_byte(&message, '\0');
    if (message.failed)
        return sonde_error_no_memory();
    if (launch->additions.count > MAX_ADDITIONS || message.size > ADDITIONS_SIZE)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "plugins may set at most %d variables, of %d bytes in all",
                                  MAX_ADDITIONS, ADDITIONS_SIZE);
    if (send(launch->gate_fd, message.data, message.size, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        return sonde_error_create(SONDE_ABORTED, "%s was killed before it could start", launch->options.argv[0]);
    return NULL;
}

struct sonde_error *launch_result(struct launch *launch)
{
    struct failure failure;
    ssize_t size;
    while ((size = recv(launch->gate_fd, &failure, sizeof failure, 0)) < 0 && errno == EINTR)
        ;
    if (size != sizeof failure)
        return NULL;
    const struct launch_options *options = &launch->options;
    errno = failure.errno_value;
    if (failure.step == STEP_USER)
        return sonde_error_errno("run %s as user %u", options->argv[0], (unsigned)options->user->uid);
    if (failure.step == STEP_FOLDER)
        return sonde_error_errno("run %s in the folder %s", options->argv[0], options->cwd);
    if (errno == ENOENT && !strchr(options->argv[0], '/'))
        return sonde_error_create(SONDE_NOT_FOUND, "there is no command '%s' on the PATH", options->argv[0]);
    return sonde_error_errno("run %s", options->argv[0]);
}
