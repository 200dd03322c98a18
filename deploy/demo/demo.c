// A program whose profile is known in advance: sonde-demo [SECONDS]
//
// It draws 50 frames a second. Each takes 10 ms of CPU time, so half a core in all, and keeps 64 KiB for ever:
//
//     draw_frame -> simulate_physics 6 ms, shade_pixels 3 ms, mix_audio 1 ms, cache_thumbnail (the leak)
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S (1000 * NS_PER_MS)
// Stays a function of its own, with its own name, at any level of optimisation.
#define VISIBLE __attribute__((noinline, used))

enum {
    FRAMES_PER_SECOND = 50,
    THUMBNAIL_SIZE = 64 * 1024,
    LONGEST_RUN = 300, // Seconds, by which it has leaked a gigabyte.
};

static void *volatile latest_thumbnail;
static volatile uint32_t result;

static int64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

// By CPU time, so the shares hold on any processor and under any load. Inlined, so its caller gets the samples.
__attribute__((always_inline)) static inline void work(int milliseconds)
{
    for (int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * NS_PER_MS; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 10000; i++)
            result = result * 31 + 7;
}

VISIBLE static void simulate_physics(void)
{
    work(6);
}

VISIBLE static void shade_pixels(void)
{
    work(3);
}

VISIBLE static void mix_audio(void)
{
    work(1);
}

VISIBLE static void cache_thumbnail(void)
{
    void *thumbnail = malloc(THUMBNAIL_SIZE);
    if (thumbnail)
        memset(thumbnail, 1, THUMBNAIL_SIZE);
    latest_thumbnail = thumbnail;
}

VISIBLE static void draw_frame(void)
{
    simulate_physics();
    shade_pixels();
    mix_audio();
    cache_thumbnail();
    result++; // A call that came last would become a jump, and take this function off the stack.
}

int main(int argc, char **argv)
{
    char *end = "";
    long seconds = argc > 1 ? strtol(argv[1], &end, 10) : 3;
    if (argc > 2 || *end || seconds < 1 || seconds > LONGEST_RUN) {
        fprintf(stderr, "usage: sonde-demo [SECONDS], from 1 to %d\n", LONGEST_RUN);
        return 2;
    }
    long frames = seconds * FRAMES_PER_SECOND;
    int64_t due = now(CLOCK_MONOTONIC);
    for (long frame = 0; frame < frames; frame++) {
        draw_frame();
        due += NS_PER_S / FRAMES_PER_SECOND;
        struct timespec wake = { .tv_sec = (time_t)(due / NS_PER_S), .tv_nsec = (long)(due % NS_PER_S) };
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
    }
    printf("sonde-demo: drew %ld frames in %.2f s of CPU time, and leaked %.1f MiB\n", frames,
           (double)now(CLOCK_PROCESS_CPUTIME_ID) / (double)NS_PER_S, (double)frames * THUMBNAIL_SIZE / (1 << 20));
    return EXIT_SUCCESS;
}
