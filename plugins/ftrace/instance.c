#include "plugins/ftrace/instance.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "common/shortage.h"
#include "common/vec.h"
#include "plugins/support/tracefs.h"

#define LOCK_PATIENCE (20 * NS_PER_S)
#define BUSY_PATIENCE NS_PER_S

// In the order of the SWITCH_ bits.
static const struct {
    const char *tag, *path;
} top_switches[] = {
    { "+markers", "options/markers" },
    { "+tracing_on", "tracing_on" },
};

struct sibling {
    char name[sizeof((struct instance *)0)->name];
    bool orphan;
};

// The instances of every Sonde on this machine.
struct family {
    int top_fd, fd;
    char prefix[32];
    VEC(struct sibling) siblings;
};

static void family_deinit(struct family *family)
{
    if (family->fd >= 0)
        flock(family->fd, LOCK_UN); // Closing is not enough while a forked child has the descriptor.
    close_fd(&family->fd);
    vec_deinit(&family->siblings);
}

// The names say which top level they belong to, because a --fixture-root can put an instance in its place.
static struct sonde_error *family_open(struct family *family, int top_fd)
{
    struct stat status;
    family->top_fd = top_fd;
    if ((family->fd = tracefs_open_dir(top_fd, "instances")) < 0 || fstatat(top_fd, "tracing_on", &status, 0) < 0)
        return sonde_error_errno("open tracefs instances");
    snprintf(family->prefix, sizeof family->prefix, "sonde-%ju-", (uintmax_t)status.st_ino);
    return NULL;
}

static bool is_orphan(const struct family *family, const char *name)
{
    AUTO_FD fd = tracefs_open_dir(family->fd, name);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) == 0;
}

static struct sonde_error *family_list(struct family *family)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(family->fd, ".", &entries, NULL, NULL);
    struct sonde_error *err = count < 0 ? sonde_error_errno("list tracefs instances") : NULL;
    family->siblings.count = 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        struct sibling sibling = { 0 };
        size_t size = strlen(entry->d_name);
        if (err || size >= sizeof sibling.name || strncmp(entry->d_name, family->prefix, strlen(family->prefix)) != 0)
            continue;
        memcpy(sibling.name, entry->d_name, size);
        sibling.orphan = is_orphan(family, sibling.name);
        if (!vec_push(&family->siblings, sibling))
            err = sonde_error_no_memory();
    }
    return err;
}

// Nobody else makes or removes an instance, or touches a switch, until family_deinit().
static struct sonde_error *family_lock(struct family *family)
{
    if (!lock_within(family->fd, LOCK_PATIENCE))
        return sonde_error_hint(sonde_error_errno("lock tracefs instances"), "is another sonded stopped?");
    return family_list(family);
}

static bool is_borrowed(const struct family *family, const char *tag, const char *except)
{
    VEC_EACH(sibling, &family->siblings)
        if (strstr(sibling->name, tag) && strcmp(sibling->name, except) != 0)
            return true;
    return false;
}

// It needs no descriptor and no memory. A child that was just forked may keep the instance busy for a moment.
static bool remove_dir(int top_fd, const char *name)
{
    char path[sizeof "instances/" + sizeof((struct instance *)0)->name];
    snprintf(path, sizeof path, "instances/%s", name);
    uint64_t deadline = clock_boottime() + BUSY_PATIENCE;
    while (unlinkat(top_fd, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
        if (errno != EBUSY || !may_retry(deadline))
            return false;
    return true;
}

// A step that fails does not keep the next from being tried. The name goes last, because it is the record of the rest.
static struct sonde_error *remove_locked(struct family *family, const char *name)
{
    AUTO_FD fd = tracefs_open_dir(family->fd, name);
    // While an instance that copies markers is stopped, every program's writes to trace_marker fail.
    sonde_error_destroy(tracefs_write(fd, "options/copy_trace_marker", "0"));
    for (size_t i = 0; i < COUNT_OF(top_switches); i++)
        if (strstr(name, top_switches[i].tag) && !is_borrowed(family, top_switches[i].tag, name))
            log_and_drop(tracefs_write(family->top_fd, top_switches[i].path, "0"));
    if (remove_dir(family->top_fd, name))
        return NULL;
    struct sonde_error *err = sonde_error_errno("remove the tracefs instance %s", name);
    sonde_error_destroy(tracefs_write(fd, "events/enable", "0"));
    return err;
}

static void remove_orphans_locked(struct family *family)
{
    for (size_t i = family->siblings.count; i--;) {
        const struct sibling *sibling = &family->siblings.items[i];
        if (!sibling->orphan)
            continue;
        log_info("removing the tracefs instance %s, which a crash left behind", sibling->name);
        log_and_drop(remove_locked(family, sibling->name));
        vec_remove(&family->siblings, i);
    }
}

struct sonde_error *instance_remove_orphans(int top_fd)
{
    SCOPED(family) family = { .fd = -1 };
    TRY(family_open(&family, top_fd));
    TRY(family_list(&family));
    bool any = false;
    VEC_EACH(sibling, &family.siblings)
        any |= sibling->orphan;
    if (any) {
        TRY(family_lock(&family));
        remove_orphans_locked(&family);
    }
    return NULL;
}

struct sonde_error *instance_init(struct instance *instance, int top_fd, unsigned switches)
{
    *instance = (struct instance){ .top_fd = top_fd, .fd = -1 };
    SCOPED(family) family = { .fd = -1 };
    TRY(family_open(&family, top_fd));
    TRY(family_lock(&family));
    remove_orphans_locked(&family);

    char *name = instance->name;
    int size = snprintf(name, sizeof instance->name, "%s%d-%08x", family.prefix, getpid(), (unsigned)random_token());
    for (size_t i = 0; i < COUNT_OF(top_switches); i++)
        if (switches & 1U << i &&
            (is_borrowed(&family, top_switches[i].tag, "") || tracefs_says(top_fd, top_switches[i].path, "0")))
            size += snprintf(name + size, sizeof instance->name - (size_t)size, "%s", top_switches[i].tag);
    if (mkdirat(family.fd, name, 0750) < 0 || (instance->fd = tracefs_open_dir(family.fd, name)) < 0 ||
        flock(instance->fd, LOCK_EX) < 0) {
        struct sonde_error *err = sonde_error_errno("create a tracefs instance");
        remove_dir(top_fd, name);
        return err;
    }
    for (size_t i = 0; i < COUNT_OF(top_switches); i++)
        if (strstr(name, top_switches[i].tag))
            TRY(tracefs_write(top_fd, top_switches[i].path, "1"));
    return NULL;
}

static struct sonde_error *remove_own(const struct instance *instance)
{
    SCOPED(family) family = { .fd = -1 };
    TRY(family_open(&family, instance->top_fd));
    TRY(family_lock(&family));
    remove_orphans_locked(&family);
    return remove_locked(&family, instance->name);
}

void instance_deinit(struct instance *instance)
{
    struct sonde_error *err = instance->fd >= 0 ? remove_own(instance) : NULL;
    // A name that records borrowed switches stays, for the next session or server to put them back.
    if (error_is_shortage(err) && !strchr(instance->name, '+') && remove_dir(instance->top_fd, instance->name))
        sonde_error_destroy(TAKE(err));
    log_and_drop(err);
    close_fd(&instance->fd);
}
