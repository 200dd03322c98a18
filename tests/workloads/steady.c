// Gives every source a steady trickle: allocations, sections, frames, a function to probe, a variable to
// watch, and threads and children that come and go. It prints "ready", and runs until its input ends.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sonde/trace.h>

enum {
    STEP_MS = 4,
    KEPT_BLOCKS = 64,
    STEPS_PER_THREAD = 16,
    STEPS_PER_CHILD = 128,
};

volatile unsigned steps;

__attribute__((noipa)) static void *steady_step(void *old)
{
    SONDE_SCOPE("step");
    for (volatile int i = 0; i < 20000; i++)
        continue;
    free(old);
    return malloc(16 + steps % 4096);
}

static void *visit(void *unused)
{
    free(steady_step(NULL));
    return NULL;
}

static void have_visitors(void)
{
    pthread_t thread;
    if (steps % STEPS_PER_THREAD == 0 && (pthread_create(&thread, NULL, visit, NULL) || pthread_join(thread, NULL)))
        exit(1);
    if (steps % STEPS_PER_CHILD != 0)
        return;
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(visit(NULL) != NULL);
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
        exit(1);
}

int main(void)
{
    static void *kept[KEPT_BLOCKS];
    puts("ready");
    fflush(stdout);
    while (poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, STEP_MS) <= 0) {
        void **block = &kept[++steps % KEPT_BLOCKS];
        *block = steady_step(*block);
        SONDE_COUNTER("steps", steps);
        SONDE_FRAME("main");
        have_visitors();
    }
    return 0;
}
