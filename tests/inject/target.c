// usage: target MODE    Prints "ready", and behaves as MODE says until SIGUSR1 or a line on stdin, whichever it waits
// for. Then it allocates 4321 bytes in several ways, and exits with 0 if it has noticed nothing.
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), _exit(1)))

enum {
    MARKED = 4321
};

static volatile sig_atomic_t is_told, signal_count;
static void *(*volatile allocate)(size_t) = malloc;
static void *volatile kept;

static void say(const char *line)
{
    CHECK(dprintf(STDOUT_FILENO, "%s\n", line) > 0);
}

static void on_signal(int number)
{
    if (number == SIGUSR1)
        is_told = 1;
    else
        signal_count++;
}

static void wait_in_read(void)
{
    char byte;
    say("ready");
    errno = EXDEV;
    CHECK(read(STDIN_FILENO, &byte, 1) == 1 && errno == EXDEV);
}

static void wait_in_epoll(void)
{
    struct epoll_event event = { .events = EPOLLIN };
    int fd = epoll_create1(0);
    CHECK(epoll_ctl(fd, EPOLL_CTL_ADD, STDIN_FILENO, &event) == 0);
    say("ready");
    CHECK(epoll_wait(fd, &event, 1, 600000) == 1);
}

static void wait_in_poll(void)
{
    say("ready");
    CHECK(poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, 600000) == 1);
}

static void wait_in_sigsuspend(void)
{
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, &before);
    say("ready");
    sigsuspend(&before);
    sigprocmask(SIG_SETMASK, &before, &blocked);
    CHECK(is_told && sigismember(&blocked, SIGUSR1));
}

static void *churn(void *unused)
{
    for (size_t i = 0; !is_told; i++) {
        void *volatile block = malloc(5000 + i % 3000); // Too large for the caches that take no lock.
        free(block);
    }
    return NULL;
}

static void allocate_alone(void)
{
    say("ready");
    churn(NULL);
}

static void allocate_in_threads(void)
{
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++)
        CHECK(pthread_create(&threads[i], NULL, churn, NULL) == 0);
    allocate_alone();
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static void fill_memory(void)
{
    static char area[1 << 22];
    static void *(*volatile fill)(void *, int, size_t) = memset;
    say("ready");
    while (!is_told)
        fill(area, 1, sizeof area);
}

// Built with -mavx where there is that, the sums live in the upper halves of registers too.
static void calculate(void)
{
    typedef double numbers __attribute__((vector_size(32)));
    numbers sums = { 0 };
    long rounds = 0;
    say("ready");
    for (; !is_told; rounds++)
        sums += (numbers){ 1, 2, 3, 4 };
    for (int i = 0; i < 4; i++)
        CHECK(sums[i] == (double)rounds * (i + 1));
}

static void count_signals(void)
{
    wait_in_read();
    CHECK(dprintf(STDOUT_FILENO, "%d\n", signal_count) > 0);
}

static int wait_in_callback(struct dl_phdr_info *info, size_t size, void *unused)
{
    wait_in_read();
    return 1;
}

static void hold_loader_lock(void)
{
    dl_iterate_phdr(wait_in_callback, NULL);
}

static void wait_in_handler(int number)
{
    wait_in_read();
}

static void stay_in_handler(void)
{
    signal(SIGUSR2, wait_in_handler);
    raise(SIGUSR2);
}

static void forbid(unsigned number)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, steps }) == 0);
    wait_in_read();
}

static void forbid_sockets(void)
{
    forbid(SYS_socket);
}

static void forbid_reboot(void)
{
    forbid(SYS_reboot);
}

static void enter_chroot(void)
{
    CHECK(chroot(".") == 0);
    wait_in_read();
}

static const struct {
    const char *name;
    void (*run)(void);
} modes[] = {
    { "read", wait_in_read },       { "epoll", wait_in_epoll },
    { "poll", wait_in_poll },       { "sigsuspend", wait_in_sigsuspend },
    { "allocate", allocate_alone }, { "threads", allocate_in_threads },
    { "fill", fill_memory },        { "calculate", calculate },
    { "signals", count_signals },   { "loader", hold_loader_lock },
    { "handler", stay_in_handler }, { "no-sockets", forbid_sockets },
    { "no-reboot", forbid_reboot }, { "chroot", enter_chroot },
};

// A direct call, a stored pointer, a call inside libc, and a library that is loaded now.
static void allocate_marked(void)
{
    static char text[MARKED];
    kept = malloc(MARKED);
    kept = allocate(MARKED);
    kept = strdup(memset(text, 'x', MARKED - 1));
#ifndef STATIC
    const char *late = getenv("LATE");
    CHECK(!late || dlopen(late, RTLD_NOW));
#endif
}

int main(int argc, char **argv)
{
    static char other_stack[1 << 16];
    stack_t stack = { .ss_sp = other_stack, .ss_size = sizeof other_stack };
    struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
    sigset_t mask;
    CHECK(argc == 2 && sigaction(SIGUSR1, &action, NULL) == 0 && sigaction(SIGRTMAX, &action, NULL) == 0);
    CHECK(sigaltstack(&stack, NULL) == 0 && fesetround(FE_UPWARD) == 0);
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (strcmp(argv[1], modes[i].name) == 0)
            modes[i].run();
    CHECK(fegetround() == FE_UPWARD);
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == other_stack);
    CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGTERM));
    allocate_marked();
    return 0;
}
