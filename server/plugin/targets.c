#include "server/plugin/targets.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/shortage.h"

enum {
    MAX_TARGETS = 1024,
    COMM_SIZE = 15,
};

#define SCAN_PERIOD (200 * NS_PER_MS)

struct pin {
    struct sonde_target target;
    enum target_origin origin;
};

struct followed_name {
    char *name;
    enum target_origin origin;
};

struct targets {
    const struct grant *grant;
    int proc_fd;
    VEC(const struct sonde_target *) pins; // Each inside a `struct pin`.
    VEC(struct followed_name) names;
    uint64_t next_scan;
    bool asked_for;
    struct buf text; // Scratch.
};

static struct pin *pin_of(const struct sonde_target *target)
{
    return CONTAINER_OF(target, struct pin, target);
}

static void pin_destroy(struct pin *pin)
{
    if (pin)
        close_fd(&pin->target.proc_fd);
    free(pin);
}
DEFINE_AUTO(pin)

struct sonde_error *targets_create(const char *root, const struct grant *grant, struct targets **ret)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc", root);
    struct targets *targets = calloc(1, sizeof *targets);
    if (!targets)
        return sonde_error_no_memory();
    targets->grant = grant;
    // Without /proc no pid will be found, which is an error only if one is asked for.
    targets->proc_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    *ret = targets;
    return NULL;
}

void targets_destroy(struct targets *targets)
{
    if (!targets)
        return;
    VEC_EACH(target, &targets->pins)
        pin_destroy(pin_of(*target));
    VEC_EACH(followed, &targets->names)
        free(followed->name);
    vec_deinit(&targets->pins);
    vec_deinit(&targets->names);
    buf_deinit(&targets->text);
    close_fd(&targets->proc_fd);
    free(targets);
}

enum verdict {
    PERMITTED,
    GONE,
    FOREIGN,
    A_THREAD,
    UNKNOWN, // There was no descriptor or no memory to look with.
};

static enum verdict verdict_of_failure(void)
{
    return errno_is_shortage(errno) ? UNKNOWN : GONE;
}

// The kernel's rule for ptrace: all three uids are ours to profile, and the process has not asked for protection,
// as it does by running a setuid or setcap program. Root then owns its files in /proc.
static enum verdict check_owner(struct targets *targets, struct pin *pin)
{
    struct stat file;
    struct bytes line = { 0 };
    uint64_t uids[3] = { 0 }, tgid = 0;
    if (fstatat(pin->target.proc_fd, "stat", &file, 0) < 0)
        return GONE;
    // A fixture tree may do without this file.
    if (!proc_read(pin->target.proc_fd, "status", &targets->text))
        return targets->grant->any_user ? PERMITTED : verdict_of_failure();
    if (proc_number(buf_bytes(&targets->text), "Tgid", &tgid) && tgid != (uint64_t)pin->target.pid)
        return A_THREAD;
    proc_value(buf_bytes(&targets->text), "Uid", &line);
    proc_next_numbers(&line, uids, COUNT_OF(uids));
    pin->target.uid = (uint32_t)uids[0];
    for (size_t i = 0; i < COUNT_OF(uids); i++)
        if (!grant_covers_user(targets->grant, (uid_t)uids[i]))
            return FOREIGN;
    return grant_covers_user(targets->grant, file.st_uid) ? PERMITTED : FOREIGN;
}

static enum verdict check(struct targets *targets, struct pin *pin)
{
    struct sonde_target *target = &pin->target;
    struct proc_stat before, after;
    errno = 0;
    if (!proc_stat_read(target->proc_fd, "stat", &before))
        return verdict_of_failure();
    enum verdict verdict = check_owner(targets, pin);
    if (!proc_stat_read(target->proc_fd, "stat", &after))
        return verdict_of_failure();
    // The descriptor already pins a real process. This is for a fixture tree.
    bool known = target->start_time != UINT64_MAX;
    if (known && target->start_time != proc_ticks_to_ns(after.start_ticks))
        return GONE;
    target->start_time = proc_ticks_to_ns(after.start_ticks);
    target->held = target->launched && (before.flags & PROC_FLAG_FORKED_NO_EXEC);
    // A command stays a target as a zombie, which has its final CPU time.
    if (after.state == 'Z' && after.threads <= 1 && !target->launched)
        return GONE;
    // Our own child is still becoming the launch user, and the kernel gives root the files of an exiting process.
    if (verdict == FOREIGN &&
        ((pin->origin == TARGET_LAUNCHED && target->held) ||
         (known && (after.flags & PROC_FLAG_EXITING) && grant_covers_user(targets->grant, target->uid))))
        return PERMITTED;
    return verdict;
}

static struct pin *find_pin(const struct targets *targets, int32_t pid)
{
    VEC_EACH(target, &targets->pins)
        if ((*target)->pid == pid)
            return pin_of(*target);
    return NULL;
}

static int open_process(const struct targets *targets, int32_t pid)
{
    char name[16];
    snprintf(name, sizeof name, "%d", pid);
    return openat(targets->proc_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static struct sonde_error *refusal(const struct targets *targets, const struct sonde_target *target,
                                   enum verdict verdict)
{
    if (verdict == A_THREAD)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%d is a thread; give the pid of its process", target->pid);
    if (verdict == UNKNOWN)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "sonded has no descriptor or memory left to look at process %d", target->pid);
    if (verdict == GONE)
        return sonde_error_create(SONDE_NOT_FOUND, "no process with pid %d is running on the device", target->pid);
    if (grant_covers_user(targets->grant, target->uid))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "process %d is privileged (setuid, or not dumpable); only an admin may profile it",
                                  target->pid);
    return sonde_error_create(SONDE_PERMISSION_DENIED,
                              "process %d belongs to uid %u, whose processes '%s' may not profile; add that user to "
                              "`%s` in the server's config, or connect as an admin",
                              target->pid, target->uid, targets->grant->name,
                              targets->grant->anonymous ? "plain_grpc { users }" : "users");
}

// Takes `process_fd` over.
static struct sonde_error *add_pin(struct targets *targets, int32_t pid, int process_fd, enum target_origin origin)
{
    AUTO_FD fd = process_fd;
    if (fd < 0 && errno != ENOENT && errno != ESRCH)
        return sonde_error_errno("open /proc/%d", pid);
    if (targets->pins.count == MAX_TARGETS)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "a session can have at most %d targets", MAX_TARGETS);
    AUTO(pin) pin = malloc(sizeof *pin);
    if (!pin)
        return sonde_error_no_memory();
    *pin = (struct pin){
        .target = { .pid = pid, .start_time = UINT64_MAX, .proc_fd = take_fd(&fd), .launched = origin >= TARGET_HELD },
        .origin = origin,
    };
    enum verdict verdict = check(targets, pin);
    if (verdict != PERMITTED)
        return refusal(targets, &pin->target, verdict);
    if (!vec_push(&targets->pins, &pin->target))
        return sonde_error_no_memory();
    size_t place = targets->pins.count - 1;
    for (; place && origin == TARGET_OF_PLUGIN && pin_of(targets->pins.items[place - 1])->origin != origin; place--)
        targets->pins.items[place] = targets->pins.items[place - 1];
    targets->pins.items[place] = &TAKE(pin)->target;
    return NULL;
}

struct sonde_error *targets_add_pid(struct targets *targets, int32_t pid, enum target_origin origin)
{
    targets->asked_for = true;
    return find_pin(targets, pid) ? NULL : add_pin(targets, pid, open_process(targets, pid), origin);
}

// As pidof does: by argv[0], with or without its folder, or by the kernel's name, which is cut short.
static bool has_name(int process_fd, const char *wanted)
{
    char name[PATH_MAX];
    struct proc_stat stat;
    if (proc_name_read(process_fd, name, sizeof name) &&
        (strcmp(name, wanted) == 0 || strcmp(basename(name), wanted) == 0))
        return true;
    return proc_stat_read(process_fd, "stat", &stat) && strncmp(stat.comm, wanted, COMM_SIZE) == 0 &&
           (strlen(stat.comm) == COMM_SIZE || strcmp(stat.comm, wanted) == 0);
}

// NULL if a target has that name now.
static struct sonde_error *scan(struct targets *targets, const struct followed_name *followed)
{
    SCOPED(pid_vec) pids = { 0 };
    if (!proc_list_ids(targets->proc_fd, ".", &pids))
        return sonde_error_errno("list /proc");
    AUTO(sonde_error) denied = NULL;
    bool found = false;
    VEC_EACH(pid, &pids) {
        AUTO_FD fd = open_process(targets, *pid);
        if (fd < 0 || !has_name(fd, followed->name))
            continue;
        AUTO(sonde_error) err = find_pin(targets, *pid) ? NULL : add_pin(targets, *pid, take_fd(&fd), followed->origin);
        found |= !err;
        if (err && !denied && err->code != SONDE_NOT_FOUND)
            denied = TAKE(err);
    }
    if (found)
        return NULL;
    return denied ? TAKE(denied)
                  : sonde_error_create(SONDE_NOT_FOUND,
                                       "no process named '%.100s' is running on the device; --wait waits for it",
                                       followed->name);
}

struct sonde_error *targets_add_name(struct targets *targets, const char *name, bool wait, enum target_origin origin)
{
    targets->asked_for = true;
    struct followed_name followed = { .name = strdup(name), .origin = origin };
    if (!followed.name || !vec_push(&targets->names, followed)) {
        free(followed.name);
        return sonde_error_no_memory();
    }
    AUTO(sonde_error) err = scan(targets, &followed);
    return err && !(wait && err->code == SONDE_NOT_FOUND) ? TAKE(err) : NULL;
}

bool targets_were_asked_for(const struct targets *targets)
{
    return targets->asked_for;
}

void targets_rescan(struct targets *targets)
{
    targets->next_scan = 0;
}

// What can be told without a descriptor: root gets the files of a process that becomes privileged or changes its user.
static enum verdict glance(const struct targets *targets, const struct pin *pin)
{
    struct stat file;
    if (fstatat(pin->target.proc_fd, "stat", &file, 0) < 0)
        return GONE;
    return grant_covers_user(targets->grant, file.st_uid) ? PERMITTED : FOREIGN;
}

size_t targets_refresh(struct targets *targets, const struct sonde_target *const **list, int32_t *revoked)
{
    *revoked = 0;
    for (size_t i = targets->pins.count; i-- > 0;) {
        struct pin *pin = pin_of(targets->pins.items[i]);
        enum verdict verdict = check(targets, pin);
        if (verdict == UNKNOWN)
            verdict = glance(targets, pin);
        if (verdict == FOREIGN)
            *revoked = pin->target.pid;
        if (verdict != PERMITTED) {
            pin_destroy(pin);
            vec_remove(&targets->pins, i);
        }
    }
    if (targets->names.count && clock_boottime() >= targets->next_scan) {
        VEC_EACH(followed, &targets->names)
            sonde_error_destroy(scan(targets, followed));
        targets->next_scan = clock_boottime() + SCAN_PERIOD;
    }
    *list = targets->pins.items;
    return targets->pins.count;
}
