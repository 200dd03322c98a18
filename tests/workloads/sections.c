// Marks sections under awkward conditions. usage: sections CASE [ARGUMENT]
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sonde/trace.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *argument;
static atomic_int handled;

static long long now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void mark_pairs(const char *name, int count)
{
    for (int i = 0; i < count; i++) {
        SONDE_SCOPE(name);
        SONDE_SCOPE("inside");
    }
}

// Prints the times just outside each section.
static void spin_and_sleep(void)
{
    for (int i = 0; i < 5; i++) {
        long long before = now(CLOCK_BOOTTIME);
        SONDE_BEGIN("spin");
        for (long long end = now(CLOCK_THREAD_CPUTIME_ID) + 10000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
            ;
        SONDE_END();
        long long between = now(CLOCK_BOOTTIME);
        SONDE_BEGIN("sleep");
        usleep(20000);
        SONDE_END();
        printf("%lld %lld\n%lld %lld\n", before, between, between, now(CLOCK_BOOTTIME));
    }
}

static void *mark_in_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "worker");
    mark_pairs("thread", 20000);
    return NULL;
}

static void threads_and_children(void)
{
    SONDE_SCOPE("parent");
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, mark_in_thread, NULL);
    if (fork() == 0) {
        SONDE_END();
        mark_pairs("forked", 100);
        execl("/proc/self/exe", "sections", "count", "7", NULL);
        _exit(1);
    }
    wait(NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void count(void)
{
    mark_pairs("counted", atoi(argument));
}

static void on_alarm(int signal)
{
    SONDE_SCOPE("handler");
    handled++;
}

// Prints how many sections the loop and the handler have marked.
static void signals(void)
{
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL);
    int loops = 0;
    for (; handled < 200; loops++) {
        errno = EDOM;
        SONDE_SCOPE("loop");
        if (errno != EDOM)
            abort();
    }
    signal(SIGALRM, SIG_IGN);
    printf("%d %d\n", loops, handled);
}

static void crash(void)
{
    mark_pairs("before", 1000);
    SONDE_BEGIN("fatal");
    raise(SIGKILL);
}

static void close_everything(void)
{
    mark_pairs("before", 10);
    closefrom(3);
    FILE *own = fopen(argument, "w");
    mark_pairs("after", 20000);
    fputs("mine", own);
}

// Marks a section for each line of input, inside one that is always open, and says whether it was recorded.
// A line that is a number also marks four times that many events.
static void serve(void)
{
    SONDE_SCOPE("whole life");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = '\0';
        SONDE_BEGIN(line);
        mark_pairs("burst", atoi(line));
        SONDE_END();
        printf("%d\n", (int)SONDE_IS_RECORDED());
        fflush(stdout);
    }
}

static void odd_names(void)
{
    static char long_name[5000];
    memset(long_name, 'x', sizeof long_name - 1);
    SONDE_INSTANT(long_name);
    SONDE_INSTANT(NULL);
    for (int length = 1; length <= 20; length++)
        SONDE_INSTANT(&"abcdefghijklmnopqrst"[20 - length]);
}

static void many_names(void)
{
    for (int i = 0; i < atoi(argument); i++) {
        char name[200];
        snprintf(name, sizeof name, "%0150d", i);
        SONDE_SCOPE(name);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        { "close", close_everything },
        { "count", count },
        { "crash", crash },
        { "family", threads_and_children },
        { "many-names", many_names },
        { "names", odd_names },
        { "serve", serve },
        { "signals", signals },
        { "states", spin_and_sleep },
    };
    argument = argv[argc - 1];
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
