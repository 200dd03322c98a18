// The state of the process: its door, how it finds a session at its start, and what a fork changes.
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "plugins/agent/runtime/internal.h"

enum {
    DOOR_FD = 900, // Out of the way of the numbers that programs expect.
};

enum phase {
    UNTOUCHED,
    STARTING,
    STARTED,
};

// In memory that a fork wipes, so that even a child of a bare clone() knows that it is one.
struct identity {
    int32_t pid;
    uint64_t image;
};

typedef int at_fork_fn(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *module);

// glibc has this one, and musl has pthread_atfork().
extern at_fork_fn __register_atfork __attribute__((weak)); // NOLINT(bugprone-reserved-identifier,cert-dcl*)

static struct agent_door first_door = {
    .calls = { [0 ... AGENT_SOURCE_COUNT - 1] = AGENT_UNSTARTED },
    .version = AGENT_VERSION,
};
struct agent_door *agent_door = &first_door;

static struct identity first_identity, *identity = &first_identity;
static _Atomic int process_phase, source_phases[AGENT_SOURCE_COUNT];
static int door_fd = -1;
static struct stat door_file;
static bool is_forked;

void *agent_map(void *fixed_address, size_t size, int fd, size_t offset)
{
    KEEP_ERRNO;
    int flags = (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (fixed_address ? MAP_FIXED : 0);
#ifdef SYS_mmap2
    long address = syscall(SYS_mmap2, fixed_address, size, PROT_READ | PROT_WRITE, flags, fd, offset / 4096);
#else
    long address = syscall(SYS_mmap, fixed_address, size, PROT_READ | PROT_WRITE, flags, (long)fd, offset);
#endif
    return address == -1 ? NULL : (void *)address;
}

void agent_unmap(void *address, size_t size)
{
    KEEP_ERRNO;
    if (address)
        syscall(SYS_munmap, address, size);
}

// A hub finds the door by the memfd's name, and writes to it through /proc/PID/mem or, where Yama forbids that,
// through the descriptor. Without a memfd the process still serves the sessions that it has met at its start.
static void open_door(void)
{
    struct agent_door contents = *agent_door;
    struct stat file;
    if (door_fd >= 0 && fstat(door_fd, &file) == 0 && file.st_ino == door_file.st_ino &&
        file.st_dev == door_file.st_dev)
        syscall(SYS_close, door_fd);
    door_fd = -1;

    void *place = agent_door == &first_door ? NULL : agent_door;
    struct agent_door *door = NULL;
    int fd = (int)syscall(SYS_memfd_create, AGENT_DOOR_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, sizeof *door) == 0 && syscall(SYS_fcntl, fd, F_ADD_SEALS, AGENT_SEALS) == 0 &&
        fstat(fd, &door_file) == 0) {
        door = agent_map(place, sizeof *door, fd, 0);
        door_fd = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, DOOR_FD);
    }
    if (fd >= 0)
        syscall(SYS_close, fd);
    if (door || (door = agent_map(place, sizeof *door, -1, 0))) {
        *door = contents;
        agent_door = door;
    }
}

static void take_identity(void)
{
    *identity = (struct identity){ .pid = getpid(), .image = clock_boottime() };
    open_door();
}

// Handlers that were registered before ours run before it, and their events get here first.
static void after_fork(void)
{
    KEEP_ERRNO;
    if (identity->pid == getpid())
        return;
    is_forked = true;
    writers_forget();
    take_identity();
}

static void start_process(void)
{
    struct identity *wiped = agent_map(NULL, sizeof *wiped, -1, 0);
    if (wiped) {
        madvise(wiped, sizeof *wiped, MADV_WIPEONFORK);
        identity = wiped;
    }
    take_identity();
}

// Not part of the start, which may happen inside a malloc() that pthread_atfork() itself has called.
__attribute__((constructor)) static void watch_forks(void)
{
    at_fork_fn *at_fork = __register_atfork ? __register_atfork : (at_fork_fn *)dlsym(RTLD_DEFAULT, "pthread_atfork");
    if (at_fork)
        at_fork(NULL, NULL, after_fork, NULL);
}

bool door_describe(enum agent_source source, struct agent_request *request)
{
    if (!identity->pid)
        after_fork();
    *request = (struct agent_request){
        .version = AGENT_VERSION,
        .source = source,
        .secret = agent_door->invitations[source].secret,
        .image = identity->image,
        .pid = identity->pid,
        .is_late = agent_door->is_late[source],
        .is_forked = is_forked,
    };
    return identity->pid == getpid();
}

static struct agent_invitation inherited_invitation(enum agent_source source)
{
    char name[] = AGENT_VARIABLE;
    name[sizeof name - 2] = (char)('0' + source);
    uint64_t halves[2] = { 0 };
    // Not getenv(): bash has its own, which does not work yet.
    for (char **entry = environ; entry && *entry && !getauxval(AT_SECURE); entry++) {
        if (strncmp(*entry, name, sizeof name - 1) != 0 || strlen(*entry) != sizeof name + 32)
            continue;
        for (size_t i = 0; i < 32; i++) {
            char digit = (*entry)[sizeof name + i];
            halves[i / 16] = halves[i / 16] << 4 | ((digit <= '9' ? digit - '0' : digit - 'a' + 10) & 15);
        }
    }
    return (struct agent_invitation){ halves[0], halves[1] };
}

static bool join(enum agent_source source, struct agent_invitation invitation)
{
    struct agent_request request;
    struct agent_reply reply = { .invitation = invitation };
    int no_ring;
    if (!invitation.address || !door_describe(source, &request))
        return false;
    request.secret = invitation.secret;
    enum link_result result = link_ask(invitation.address, &request, &reply, &no_ring);
    // A busy session that we are sure of is asked again with the first event.
    if (result == LINK_REFUSED || (result == LINK_FAILED && !invitation.secret))
        return false;
    agent_door->invitations[source] = reply.invitation;
    atomic_store(&agent_door->calls[source], agent_call_of(reply.invitation));
    return true;
}

static void start_source(enum agent_source source, bool may_join)
{
    bool has_joined = may_join && join(source, inherited_invitation(source));
    for (uint64_t lobby = 1; may_join && lobby <= AGENT_LOBBY_COUNT && !has_joined; lobby++)
        has_joined = join(source, (struct agent_invitation){ .address = lobby });
    if (!has_joined)
        atomic_store(&agent_door->calls[source], 0);
    agent_door->is_present[source] = true;
}

// True for the one caller that is to do the work. The others wait for it, but not for ever: a signal may have
// interrupted it, or a fork left it behind.
static bool is_first(_Atomic int *phase)
{
    int expected = UNTOUCHED;
    if (atomic_compare_exchange_strong(phase, &expected, STARTING))
        return true;
    for (int tries = 0; tries < 1000 && atomic_load(phase) == STARTING; tries++)
        syscall(SYS_nanosleep, (long[]){ 0, NS_PER_MS }, NULL);
    return false;
}

static void start(enum agent_source source, bool may_join)
{
    KEEP_ERRNO;
    if (is_first(&process_phase)) {
        start_process();
        atomic_store(&process_phase, STARTED);
    }
    if (is_first(&source_phases[source])) {
        start_source(source, may_join);
        atomic_store(&source_phases[source], STARTED);
    }
}

void agent_start(enum agent_source source)
{
    start(source, true);
}

void agent_start_dormant(enum agent_source source)
{
    start(source, false);
}
