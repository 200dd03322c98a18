// Does what each line of its input says, and answers "done". For the triggers of a flight recorder.
#include <pthread.h>
#include <signal.h>
#include <sonde/trace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static void *volatile kept;

__attribute__((noinline)) static void early_leak(size_t size)
{
    kept = memset(malloc(size), 1, size);
}

__attribute__((noinline)) static void busy_step(void)
{
    SONDE_SCOPE("step");
    kept = malloc(100);
    for (volatile int i = 0; i < 300; i++)
        continue;
    free(kept);
}

static void *work(void *steps)
{
    prctl(PR_SET_NAME, "worker");
    SONDE_SCOPE("shift");
    for (long i = 0; i < (long)steps; i++)
        busy_step();
    return NULL;
}

__attribute__((noinline, noclone)) static void slow_function(long milliseconds)
{
    usleep((useconds_t)milliseconds * 1000);
}

static void *quit_in_section(void *unused)
{
    SONDE_BEGIN("left");
    return unused;
}

static void *ask(void *cookie)
{
    SONDE_ASYNC_BEGIN("request", (long)cookie);
    return NULL;
}

static void in_thread(void *(*run)(void *), long argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, run, (void *)argument);
    pthread_join(thread, NULL);
}

int main(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
    char word[32];
    for (char number[32]; scanf("%31s %31s", word, number) == 2; puts("done"), fflush(stdout)) {
        long value = strtol(number, NULL, 10);
        if (strcmp(word, "leak") == 0)
            early_leak((size_t)value);
        else if (strcmp(word, "work") == 0)
            in_thread(work, value);
        else if (strcmp(word, "quit") == 0)
            in_thread(quit_in_section, 0);
        else if (strcmp(word, "sleep") == 0)
            slow_function(value);
        else if (strcmp(word, "begin") == 0)
            SONDE_BEGIN("wait");
        else if (strcmp(word, "end") == 0)
            SONDE_END();
        else if (strcmp(word, "span") == 0)
            SONDE_ASYNC_BEGIN("request", value);
        else if (strcmp(word, "ask") == 0)
            in_thread(ask, value);
        else if (strcmp(word, "answer") == 0)
            SONDE_ASYNC_END("request", value);
        else if (strcmp(word, "queue") == 0)
            SONDE_COUNTER("queue", value);
        else if (strcmp(word, "load") == 0)
            SONDE_COUNTER_REAL("load", (double)value / 10);
        else if (strcmp(word, "frame") == 0)
            SONDE_FRAME("main");
        else if (strcmp(word, "raise") == 0)
            raise((int)value);
    }
    return 0;
}
