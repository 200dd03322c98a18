// It has a socket of its own in the user's runtime folder, so that stopping it cannot reach any server that was started
// in another way or by somebody else.
#include <limits.h>
#include <signal.h>
#include <sonde/local_server.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "client/lib/child.h"
#include "common/file.h"
#include "common/launch.h"
#include "common/procfs.h"

enum {
    POLL_US = 2000,
    START_POLLS = 10000,
    STOP_POLLS = 15000
};

#define LOG_NAME "started.log"

struct place {
    char *dir;
    char socket[PATH_MAX];
};

static void place_deinit(struct place *place)
{
    free(place->dir);
}

static struct sonde_error *find_place(bool create, struct place *place)
{
    TRY(user_runtime_dir(create, &place->dir));
    snprintf(place->socket, sizeof place->socket, "%s/" STARTED_SOCKET_NAME, place->dir);
    return NULL;
}

// Asks the kernel who listens there, which unlike a pid file cannot go stale. 0 if it is nobody, or not this user.
static pid_t listening_pid(const struct place *place)
{
    struct socket_address address;
    struct ucred peer;
    AUTO(sonde_error) err = socket_address_from_path(place->socket, &address);
    AUTO_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (err || connect(fd, &address.any, address.size) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return 0;
    return peer.uid == geteuid() ? peer.pid : 0;
}

char *sonde_local_server_device(void)
{
    SCOPED(place) place = { 0 };
    AUTO(sonde_error) err = find_place(false, &place);
    char *device;
    return !err && listening_pid(&place) && asprintf(&device, "unix:%s", place.socket) >= 0 ? device : NULL;
}

static struct sonde_error *launch_server(const struct place *place, int dir_fd, const char *plugin_dir, pid_t *pid)
{
    AUTO_FREE char *server = child_find_server();
    AUTO_FREE char *plugins = plugin_dir ? realpath(plugin_dir, NULL) : NULL;
    if (!server || (plugin_dir && !plugins))
        return sonde_error_errno("find %s", server ? plugin_dir : "sonded");
    AUTO_FD nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    AUTO_FD log = openat(dir_fd, LOG_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (nothing < 0 || log < 0)
        return sonde_error_errno("create %s/" LOG_NAME, place->dir);
    // Only this user can reach the socket, so launching as this user gives nothing away.
    char user[16];
    snprintf(user, sizeof user, "%u", (unsigned)geteuid());
    char *argv[] = {
        server,  "--socket", (char *)place->socket, "--allow-launch", user, plugins ? "--plugin-dir" : NULL,
        plugins, NULL,
    };
    struct environment inherited = { .items = environ };
    while (environ[inherited.count])
        inherited.count++;
    struct launch_options options = { argv, &inherited, .cwd = "/", .stdio = (int[]){ nothing, log, log } };
    SCOPED(launch) launch = { .gate_fd = -1 };
    TRY(launch_hold(&options, &launch));
    *pid = launch.pid;
    TRY(launch_release(&launch));
    return launch_result(&launch);
}

struct sonde_error *sonde_local_server_start(const char *plugin_dir)
{
    SCOPED(place) place = { 0 };
    TRY(find_place(true, &place));
    // Two at once must not start two servers.
    AUTO_FD dir_fd = open(place.dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0 || flock(dir_fd, LOCK_EX) < 0)
        return sonde_error_errno("lock %s", place.dir);
    if (listening_pid(&place))
        return NULL;
    pid_t pid = 0;
    TRY(launch_server(&place, dir_fd, plugin_dir, &pid));
    for (int polls = 0; polls < START_POLLS && waitpid(pid, NULL, WNOHANG) == 0; polls++) {
        if (listening_pid(&place))
            return NULL;
        usleep(POLL_US);
    }
    SCOPED(buf) log = { 0 };
    sonde_error_destroy(file_read(dir_fd, LOG_NAME, 4 * KIB, &log));
    return sonde_error_create(SONDE_UNAVAILABLE, "the server did not start: %.*s", (int)strcspn(buf_string(&log), "\n"),
                              buf_string(&log));
}

struct sonde_error *sonde_local_server_stop(void)
{
    SCOPED(place) place = { 0 };
    AUTO(sonde_error) no_place = find_place(false, &place);
    pid_t pid = no_place ? 0 : listening_pid(&place);
    if (!pid)
        return sonde_error_create(SONDE_NOT_FOUND, "no server that you started with -s is running");
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    AUTO_FD process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (kill(pid, SIGTERM) < 0)
        return sonde_error_errno("stop the server with pid %d", (int)pid);
    for (int polls = 0; polls < STOP_POLLS; polls++) {
        struct proc_stat stat;
        if (waitpid(pid, NULL, WNOHANG) == pid || !proc_stat_read(process, "stat", &stat) || stat.state == 'Z')
            return NULL;
        usleep(POLL_US);
    }
    return sonde_error_create(SONDE_DEADLINE_EXCEEDED, "the server with pid %d is still draining", (int)pid);
}
