#include "client/lib/child.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/file.h"

enum {
    SHELL_NOT_FOUND = 127,
    SSH_FAILED = 255,
    SSH_PATIENCE_MS = 300
};

char *child_find_server(void)
{
    static const char *const places[] = { "sonded", "../sbin/sonded", "../../server/sonded" };
    char self[PATH_MAX];
    ssize_t size = readlink("/proc/self/exe", self, sizeof self);
    const char *slash = size > 0 ? memrchr(self, '/', (size_t)size) : NULL;
    for (size_t i = 0; slash && i < COUNT_OF(places); i++) {
        char *path;
        if (asprintf(&path, "%.*s/%s", (int)(slash - self), self, places[i]) < 0)
            return NULL;
        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return strdup("sonded");
}

static struct sonde_error *spawn(char *const *argv, bool own_session, pid_t *pid, int *fd)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return sonde_error_errno("create a socket pair");
    AUTO_FD ours = ends[0];
    AUTO_FD theirs = ends[1];
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, theirs, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | (own_session ? POSIX_SPAWN_SETSID : 0));
    int result = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (result != 0) {
        errno = result;
        return sonde_error_errno("run %s", argv[0]);
    }
    *fd = take_fd(&ours);
    return NULL;
}

static struct sonde_error *spawn_private(const struct private_options *options, pid_t *pid, int *fd)
{
    AUTO_FREE char *server = child_find_server();
    if (!server)
        return sonde_error_no_memory();
    char *argv[6] = { server, "--stdio" }, **next = argv + 2;
    if (!options->prefer_running)
        *next++ = "--no-relay";
    if (options->plugin_dir) {
        *next++ = "--plugin-dir";
        *next = options->plugin_dir;
    }
    // In a session of its own, Ctrl-C does not reach it, and it can deliver what is queued.
    return sonde_error_hint(spawn(argv, true, pid, fd), "install sonded beside sonde, or name a --device");
}

static void append_quoted(struct buf *out, const char *word)
{
    buf_append_byte(out, '\'');
    for (; *word; word++)
        if (*word == '\'')
            buf_append_string(out, "'\\''");
        else
            buf_append_byte(out, (uint8_t)*word);
    buf_append_byte(out, '\'');
}

static struct sonde_error *spawn_ssh(const struct device *device, struct buf *remote, pid_t *pid, int *fd)
{
    // ssh needs the terminal for a password, so it cannot leave our session. It ignores Ctrl-C instead.
    SCOPED(buf) script = { 0 };
    const char *ssh = getenv("SONDE_SSH");
    buf_printf(&script, "trap '' INT; exec %s -T -e none -o ConnectTimeout=10", ssh && *ssh ? ssh : "ssh");
    if (device->where.port)
        buf_printf(&script, " -p %u", device->where.port);
    if (*device->name) {
        buf_append_string(&script, " -l ");
        append_quoted(&script, device->name);
    }
    buf_append_string(&script, " -- \"$@\"");
    if (remote->failed || script.failed)
        return sonde_error_no_memory();
    char *argv[] = {
        "/bin/sh", "-c", (char *)buf_string(&script), "sh", (char *)device->where.host, (char *)buf_string(remote),
        NULL,
    };
    return spawn(argv, false, pid, fd);
}

struct sonde_error *child_spawn(const struct device *device, const struct private_options *options, pid_t *pid, int *fd)
{
    if (device->transport != SONDE_SSH)
        return spawn_private(options, pid, fd);
    SCOPED(buf) remote = { 0 };
    append_quoted(&remote, *device->path ? device->path : "sonded");
    // Whoever has a shell there can run commands anyway. A server that is relayed to keeps its own policy.
    buf_append_string(&remote, " --stdio --allow-launch \"$(id -u)\"");
    return spawn_ssh(device, &remote, pid, fd);
}

// A command that stops reading says why by itself.
static void send_all(int fd, struct bytes input)
{
    while (input.size) {
        ssize_t sent = send(fd, input.data, input.size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            break;
        if (sent > 0)
            input = (struct bytes){ input.data + sent, input.size - (size_t)sent };
    }
    shutdown(fd, SHUT_WR);
}

struct sonde_error *child_run_remote(const struct device *device, const char *const *argv, struct bytes input,
                                     struct buf *output)
{
    SCOPED(buf) remote = { 0 };
    for (; *argv; argv++) {
        append_quoted(&remote, *argv);
        buf_append_byte(&remote, ' ');
    }
    pid_t pid = 0;
    int fd = -1, status = 0;
    TRY(spawn_ssh(device, &remote, &pid, &fd));
    send_all(fd, input);
    AUTO(sonde_error) err = file_read_fd(fd, "the device's answer", MIB, output);
    close_fd(&fd);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        ;
    if (status)
        return sonde_error_create(SONDE_UNAVAILABLE, "%s, for the reason above",
                                  WEXITSTATUS(status) == SSH_FAILED ? "ssh failed" : "it failed on the device");
    return TAKE(err);
}

struct sonde_error *child_reap(const struct device *device, pid_t pid)
{
    int status = 0;
    pid_t reaped = 0;
    // A private server is putting the machine back as it was, within its own deadlines. ssh may hang on a dead link.
    if (device->transport == SONDE_SSH) {
        for (int waited = 0; waited < SSH_PATIENCE_MS && !(reaped = waitpid(pid, &status, WNOHANG)); waited++)
            usleep(1000);
        if (!reaped)
            kill(pid, SIGKILL);
    }
    while (!reaped && waitpid(pid, &status, 0) < 0 && errno == EINTR)
        ;
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    if (device->transport != SONDE_SSH && WIFSIGNALED(status))
        return sonde_error_create(SONDE_UNAVAILABLE, "sonded was killed by signal %d", WTERMSIG(status));
    if (code == SHELL_NOT_FOUND)
        return sonde_error_create(SONDE_NOT_FOUND, "ssh is missing here, or sonded is not on the device's PATH; "
                                                   "ssh://HOST/path/to/sonded says where it is");
    if (code)
        return sonde_error_create(SONDE_UNAVAILABLE, "%s failed with status %d, for the reason that it gave above",
                                  code == SSH_FAILED ? "ssh" : "sonded", code);
    return NULL;
}
