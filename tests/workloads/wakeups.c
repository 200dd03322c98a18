// usage: wakeups TRACE_MARKER SCENE [COUNT]  Known patterns of sleeps, wake-ups and markers, on one CPU.
// It prints what the kernel's own accounting says, as "name value" lines.
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000

static int marker_fd, count;
static sem_t asked, answered;

__attribute__((format(printf, 1, 2))) static void mark(const char *format, ...)
{
    char text[200];
    va_list args;
    va_start(args, format);
    int size = vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (write(marker_fd, text, (size_t)size) != size)
        err(1, "write a marker");
}

static int64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (int64_t)time.tv_sec * 1000 * MS + time.tv_nsec;
}

static void spin(int64_t ns)
{
    for (int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + ns; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        ;
}

static void nap(long ns)
{
    nanosleep(&(struct timespec){ .tv_nsec = ns }, NULL);
}

// Back from a nap, the figures are up to date. They belong to the time between two readings that agree.
static void print_schedstat(const char *name)
{
    char before[100] = "", after[100] = "";
    int64_t time;
    int fd = open("/proc/thread-self/schedstat", O_RDONLY);
    do {
        nap(MS);
        ssize_t size = pread(fd, before, sizeof before - 1, 0);
        time = now(CLOCK_BOOTTIME);
        if (size <= 0 || pread(fd, after, sizeof after - 1, 0) <= 0)
            err(1, "read schedstat");
    } while (strcmp(before, after) != 0);
    close(fd);
    printf("%s %d %lld %s", name, gettid(), (long long)time, after);
}

static pthread_t start(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument))
        errx(1, "cannot start a thread");
    return thread;
}

static void *serve(void *unused)
{
    pthread_setname_np(pthread_self(), "server");
    for (int i = 0; i < count; i++) {
        sem_wait(&asked);
        spin(5 * MS);
        sem_post(&answered);
    }
    print_schedstat("server");
    return NULL;
}

// Each "frame" sleeps 2 ms in "nap", works 5 ms, and waits for 5 ms of the server's work in "ask".
static void frames(void)
{
    pthread_t server = start(serve, NULL);
    mark("S|%d|all|7", getpid());
    for (int i = 0; i < count; i++) {
        mark("B|%d|frame", getpid());
        int64_t before = now(CLOCK_BOOTTIME);
        mark("B|%d|nap", getpid());
        nap(2 * MS);
        mark("E|%d", getpid());
        printf("nap %lld %lld\n", (long long)before, (long long)now(CLOCK_BOOTTIME));
        spin(5 * MS);
        mark("B|%d|ask", getpid());
        sem_post(&asked);
        sem_wait(&answered);
        mark("E|%d", getpid());
        mark("C|%d|frames|%d", getpid(), i + 1);
        mark("E|%d", getpid());
    }
    mark("F|%d|all|7", getpid());
    pthread_join(server, NULL);
    print_schedstat("main");
}

static void *live_briefly(void *name)
{
    mark("C|%d|before|1", getpid());
    pthread_setname_np(pthread_self(), name);
    mark("C|%d|%s|1", getpid(), (const char *)name);
    return NULL;
}

// Threads and processes that are gone within a millisecond.
static void mayflies(void)
{
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "fly-%d", i % 100000);
        pthread_join(start(live_briefly, name), NULL);
        if (fork() == 0) {
            live_briefly("a) \xff\nb");
            _exit(0);
        }
        wait(NULL);
    }
}

static void *hog(void *unused)
{
    pthread_setname_np(pthread_self(), "hog");
    sem_post(&answered);
    while (sem_trywait(&asked) < 0)
        ;
    return NULL;
}

// "crowded" needs 30 ms of a CPU that the hog wants as well.
static void crowded(void)
{
    pthread_t thread = start(hog, NULL);
    sem_wait(&answered);
    mark("B|%d|crowded", getpid());
    spin(30 * MS);
    mark("E|%d", getpid());
    sem_post(&asked);
    pthread_join(thread, NULL);
}

static void flood(void)
{
    for (int i = 0; i < count; i++)
        mark("C|%d|flood|%d", getpid(), i);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = { { "crowded", crowded }, { "flood", flood }, { "frames", frames }, { "mayflies", mayflies } };
    if (argc < 3 || (marker_fd = open(argv[1], O_WRONLY)) < 0)
        errx(2, "usage: wakeups TRACE_MARKER SCENE [COUNT]");
    count = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 1;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    sem_init(&asked, 0, 0);
    sem_init(&answered, 0, 0);
    printf("pid %d\n", getpid());
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(scenes[i].name, argv[2]) == 0) {
            scenes[i].play();
            return 0;
        }
    }
    errx(2, "no scene %s", argv[2]);
}
