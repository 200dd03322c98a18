// usage: sampled SCENE [ARGUMENT...]
// Small scenes with a known truth, for the tests of CPU sampling. Built with -DLIBRARY=name, it is a library whose
// function `name` spins.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static volatile long sink;

static inline __attribute__((always_inline)) void burn(long ms)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (int i = 0; i < 100000; i++)
            sink++;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < ms);
    sink++;
}

#ifdef LIBRARY
void LIBRARY(void);
void LIBRARY(void)
{
    burn(150);
}
#else
#define SPINNER(name, ms)                                                                                              \
    FRAME static void *name(void *unused)                                                                              \
    {                                                                                                                  \
        burn(ms);                                                                                                      \
        return NULL;                                                                                                   \
    }
SPINNER(in_main, 150)
SPINNER(in_thread, 150)
SPINNER(in_child, 150)
SPINNER(briefly, 10)

static void spin(char **arguments)
{
    in_main(NULL);
}

static void *named_thread(void *unused)
{
    prctl(PR_SET_NAME, "a) R (b\n\xff");
    return in_thread(NULL);
}

// Says that it is ready, and goes on when its input ends.
static void await_input(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
}

static void *waiting_thread(void *unused)
{
    await_input();
    return named_thread(NULL);
}

// A thread that exists from the start, then a child, which goes on to run the arguments.
static void family(char **arguments)
{
    pthread_t thread;
    pthread_create(&thread, NULL, waiting_thread, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        in_child(NULL);
        execv(arguments[0], arguments);
        _exit(1);
    }
    wait(NULL);
}

static void brief(char **arguments)
{
    briefly(NULL);
}

// Pairs of a library and its function.
static void load(char **arguments)
{
    for (; arguments[0]; arguments += 2) {
        void *library = dlopen(arguments[0], RTLD_NOW);
        void (*function)(void) = dlsym(library, arguments[1]);
        printf("%p\n", function);
        function();
        dlclose(library);
    }
}

static void deep(char **arguments)
{
    volatile char pad[40000];
    for (size_t i = 0; i < sizeof pad; i++)
        pad[i] = 0;
    in_main(NULL);
    sink += pad[0];
}

static void on_signal(int number)
{
    for (long i = 0; i < 5000000; i++) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        sink += (long)getpagesize();
    }
}

// In the PLT, the vDSO and prologues, below a signal frame.
static void stubs(char **arguments)
{
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL);
    raise(SIGUSR1);
}

FRAME static void nap(void)
{
    usleep(1300000);
    sink++;
}

static void sleeper(char **arguments)
{
    in_main(NULL);
    nap();
}

FRAME static void touch(char **arguments)
{
    long page = getpagesize(), count = 5000;
    volatile char *memory = mmap(NULL, count * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, count * page, MADV_NOHUGEPAGE);
    if (arguments[0])
        await_input();
    for (long i = 0; i < count; i++)
        memory[i * page] = 1;
    for (int i = 0; i < 77; i++)
        sink += getppid();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(char **arguments);
    } scenes[] = { { "spin", spin }, { "family", family }, { "brief", brief },     { "load", load },
                   { "deep", deep }, { "stubs", stubs },   { "sleeper", sleeper }, { "touch", touch } };
    for (size_t i = 0; argc > 1 && i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(argv[1], scenes[i].name) == 0) {
            scenes[i].play(argv + 2);
            return 0;
        }
    }
    return 2;
}
#endif
