// Calls and writes in exactly known numbers. usage: probed [--wait] MODE
// With -DLIBRARY it is the library that the program links.
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

void library_step(void);

#ifdef LIBRARY

static volatile int library_count;

KEPT void library_step(void)
{
    library_count = library_count + 1;
}

__attribute__((constructor)) static void library_start(void)
{
    library_step();
}

#else

volatile long counter = -5;
volatile int state, sink;
volatile short table[8];
volatile char flag;
static jmp_buf escape;

KEPT static void work_leaf(void)
{
    sink = 1;
}

KEPT static void *work_batch(void *unused)
{
    for (int i = 0; i < 10; i++)
        work_leaf();
    return unused;
}

KEPT static void nap(void)
{
    usleep(30000);
    sink = 2;
}

KEPT static void jump_out(void)
{
    longjmp(escape, 1);
}

KEPT static void jump_over(void)
{
    if (!setjmp(escape))
        jump_out();
}

KEPT static void descend(int depth) // NOLINT(misc-no-recursion)
{
    if (depth > 1)
        descend(depth - 1);
    sink = depth;
}

KEPT static void *count_up(void *unused)
{
    for (long i = 1; i <= 1000; i++)
        counter = i;
    return unused;
}

// Once here, once in a thread and once in a child.
static void everywhere(void *(*function)(void *))
{
    pthread_t thread;
    function(NULL);
    if (pthread_create(&thread, NULL, function, NULL) || pthread_join(thread, NULL))
        exit(1);
    pid_t child = fork();
    if (!child)
        _exit(function(NULL) != NULL);
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        exit(1);
}

KEPT static void change_state(void)
{
    state = 1;
    nap();
    __atomic_fetch_add(&state, 1, __ATOMIC_SEQ_CST); // No register holds the sum.
    table[3] = -7;
    flag = 1;
    (void)getchar();
}

int main(int argc, char **argv)
{
    const char *mode = argv[argc - 1];
    if (argc > 2) {
        printf("ready\n%p\n", (void *)&counter);
        fflush(stdout);
        (void)getchar();
    }
    if (strcmp(mode, "calls") == 0) {
        everywhere(work_batch);
        nap();
        library_step();
    } else if (strcmp(mode, "jumps") == 0) {
        jump_over();
        descend(70);
        work_leaf();
    } else if (strcmp(mode, "count") == 0) {
        count_up(NULL);
    } else if (strcmp(mode, "count-everywhere") == 0) {
        everywhere(count_up);
    } else {
        change_state();
    }
    return 0;
}

#endif
