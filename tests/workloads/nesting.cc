// Calls that do not simply return, for -finstrument-functions. usage: nesting CASE [LIBRARY...]
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALLED extern "C" __attribute__((noinline))

static sigjmp_buf target;
static volatile int handled;

namespace app {
struct Settings {
    Settings() { load(); }
    void load() {}
};
static Settings settings;
} // namespace app

// Its frame is larger than the others', so the stack pointer alone would not show that they are gone.
CALLED void afterwards()
{
    volatile char room[4096];
    room[0] = 0;
    (void)room[0];
}

CALLED void thrower() { throw 1; }
CALLED void jumper() { siglongjmp(target, 1); }
CALLED void quitter() { pthread_exit(nullptr); }
CALLED void exiter() { exit(0); }
CALLED void raiser() { raise(SIGUSR1); }
CALLED void middle(void (*function)()) { function(); }
CALLED void jump_out(int) { jumper(); }
CALLED void tick(int) { handled = handled + 1; }

CALLED void run_throw(char **)
{
    try {
        middle(thrower);
    } catch (int) {
    }
    afterwards();
}

CALLED void run_jump(char **)
{
    if (!sigsetjmp(target, 1))
        middle(jumper);
    afterwards();
}

// The handler's stack lies above the frames that it interrupts.
CALLED void run_signal_jump(char **)
{
    static char *room;
    struct sigaction action = {};
    stack_t stack = { room = (char *)__builtin_alloca(1 << 17), 0, 1 << 17 };
    action.sa_handler = jump_out;
    action.sa_flags = SA_ONSTACK;
    sigaltstack(&stack, nullptr);
    sigaction(SIGUSR1, &action, nullptr);
    if (!sigsetjmp(target, 1))
        middle(raiser);
    stack.ss_flags = SS_DISABLE;
    sigaltstack(&stack, nullptr);
    afterwards();
}

CALLED void *worker(void *)
{
    middle(quitter);
    return nullptr;
}

CALLED void run_thread(char **)
{
    pthread_t thread;
    pthread_create(&thread, nullptr, worker, nullptr);
    pthread_join(thread, nullptr);
    afterwards();
}

CALLED void run_exit(char **) { middle(exiter); }

CALLED void run_fork(char **)
{
    if (fork())
        wait(nullptr);
    afterwards();
}

// Prints how often the loop and the handler were called.
CALLED void run_signals(char **)
{
    struct itimerval often = { { 0, 100 }, { 0, 100 } };
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &often, nullptr);
    int loops = 0;
    for (; handled < 200; loops++)
        afterwards();
    signal(SIGALRM, SIG_IGN);
    printf("%d %d\n", loops, handled);
}

// Most of these jumps leave one of the hooks.
CALLED void run_jump_storm(char **)
{
    struct itimerval once = { { 0, 0 }, { 0, 50 } };
    signal(SIGALRM, jump_out);
    for (; handled < 200; handled = handled + 1) {
        if (sigsetjmp(target, 1))
            continue;
        setitimer(ITIMER_REAL, &once, nullptr);
        for (;;)
            middle(afterwards);
    }
}

CALLED void run_serve(char **)
{
    for (; getchar() != EOF; fflush(stdout)) {
        middle(afterwards);
        putchar('\n');
    }
}

CALLED void slow() { usleep(300000); }

CALLED void run_slow(char **)
{
    for (int i = 0; i < 100; i++)
        afterwards();
    middle(slow);
}

CALLED int recurse(int levels) { return levels > 1 ? recurse(levels - 1) + 1 : 1; }

CALLED void run_deep(char **)
{
    handled = recurse(5000);
    afterwards();
}

CALLED void run_load(char **libraries)
{
    for (; *libraries; libraries++) {
        void *library = dlopen(*libraries, RTLD_NOW);
        ((void (*)())dlsym(library, "entry"))();
        dlclose(library);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(char **);
    } cases[] = {
        { "deep", run_deep },       { "exit", run_exit }, { "fork", run_fork },
        { "jump", run_jump },       { "load", run_load }, { "signal_jump", run_signal_jump },
        { "signals", run_signals }, { "slow", run_slow }, { "thread", run_thread },
        { "throw", run_throw },     { "serve", run_serve }, { "jump_storm", run_jump_storm },
    };
    for (const auto &known : cases)
        if (argc > 1 && strcmp(argv[1], known.name) == 0)
            known.run(argv + 2);
}
