// Small programs with a known heap. usage: heap_cases CASE [ARGUMENT...]; the table at the end lists the cases.
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))

static char **arguments;
static atomic_bool is_done;

static inline __attribute__((always_inline)) void *keep(void *block)
{
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

FRAME static void leak(int count)
{
    for (int i = 0; i < count; i++)
        keep(malloc(100));
}

FRAME static void churn(int count)
{
    for (int i = 0; i < count; i++)
        free(keep(malloc(64)));
}

static void *churn_until_done(void *unused)
{
    while (!is_done)
        churn(10);
    return NULL;
}

static void beside_churn(void (*work)(void))
{
    pthread_t thread;
    pthread_create(&thread, NULL, churn_until_done, NULL);
    work();
    is_done = 1;
    pthread_join(thread, NULL);
}

FRAME static void forms(void)
{
    void *aligned;
    volatile size_t too_much = (size_t)-4096;
    assert(posix_memalign(&aligned, 64, 1) == 0 && keep(aligned));
    keep(calloc(2, 5));
    keep(aligned_alloc(64, 128));
    keep(memalign(256, 1000));
    void *grown = keep(realloc(keep(malloc(7)), 10000));
    assert(!keep(realloc(grown, too_much)) && !keep(malloc(too_much)) && errno == ENOMEM);
}

FRAME static void pages(void)
{
    size_t page = (size_t)getpagesize();
    char *start = mmap(NULL, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(munmap(start + page, page) == 0 && mremap(start, page, 3 * page, 0) == MAP_FAILED);
    void *moved =
        mremap(mmap(NULL, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), page, 9 * page, MREMAP_MAYMOVE);
    assert(munmap(moved, 9 * page) == 0);
}

// The threads share one arena, and these blocks are too large for a thread's cache, so addresses change hands.
FRAME static void *trade(void *unused)
{
    static void *_Atomic shelf;
    for (int i = 0; i < 50000; i++)
        free(atomic_exchange(&shelf, realloc(keep(malloc(2000)), i % 2 ? 2000 : 3000)));
    free(atomic_exchange(&shelf, NULL));
    return NULL;
}

static void handover(void)
{
#ifdef M_ARENA_MAX
    mallopt(M_ARENA_MAX, 1);
#endif
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, trade, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void leak_at_exit(void *unused)
{
    leak(1);
}

static void *set_key(void *key)
{
    pthread_setspecific(*(pthread_key_t *)key, key);
    return NULL;
}

static void short_threads(void)
{
    pthread_key_t key;
    pthread_key_create(&key, leak_at_exit);
    for (int i = 0; i < 200; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, set_key, &key);
        pthread_join(thread, NULL);
    }
}

static void reap(pid_t child)
{
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void make_children(void)
{
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (!child)
            leak(3), _exit(0);
        reap(child);
    }
    pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (!child)
        execl("/proc/self/exe", "heap_cases", "seven", NULL), _exit(1); // NOLINT(clang-analyzer-unix.Vfork)
    reap(child);
    leak(5);
}

static void children(void)
{
    beside_churn(make_children);
}

static void seven(void)
{
    leak(7);
}

static void load_each(void)
{
    for (int round = 0; round < 5; round++) {
        for (char **path = arguments; *path; path++) {
            void *library = dlopen(*path, RTLD_NOW);
            ((void (*)(void))dlsym(library, "enter"))();
            dlclose(library);
        }
    }
}

static void libraries(void)
{
    beside_churn(load_each);
}

static void *leak_ten(void *unused)
{
    leak(10);
    return NULL;
}

static void descriptors(void)
{
    leak(1);
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    int fd = open(arguments[0], O_WRONLY | O_CREAT, 0600);
    assert(fd == 3 && dup2(fd, 900) == 900);
    pthread_t thread;
    pthread_create(&thread, NULL, leak_ten, NULL);
    pthread_join(thread, NULL);
    pid_t child = fork();
    if (!child)
        _exit(write(900, "mine", 4) != 4);
    reap(child);
    churn(200000);
}

static void killed(void)
{
    leak(1234);
    raise(SIGKILL);
}

// Overwrites the first page of its thread's ring, as a wild pointer might.
static void scribble(void)
{
    char line[512];
    unsigned long ring = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (!ring && fgets(line, sizeof line, maps))
        ring = strstr(line, "sonde-ring") && strstr(line, " 00000000 ") ? strtoul(line, NULL, 16) : 0;
    fclose(maps);
    pthread_t thread;
    pthread_create(&thread, NULL, leak_ten, NULL);
    pthread_join(thread, NULL);
    assert(ring);
    memset((void *)ring, 0x5a, 4096);
    _exit(0);
}

// For each character of input, a round of work and a line.
static void on_demand(void)
{
    leak(2);
    for (puts("ready"); !fflush(stdout) && getchar() == 'x'; puts("done"))
        churn(200000);
}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    { "children", children },     { "descriptors", descriptors },
    { "forms", forms },           { "handover", handover },
    { "killed", killed },         { "libraries", libraries },
    { "on_demand", on_demand },   { "pages", pages },
    { "scribble", scribble },     { "seven", seven },
    { "threads", short_threads },
};

int main(int argc, char **argv)
{
    arguments = argv + 2;
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
