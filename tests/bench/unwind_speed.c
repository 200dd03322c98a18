// Prints the nanoseconds of CPU time that the live unwinder, and then libc's backtrace(), take for each frame.
#include <execinfo.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/stack/live.h"
#include "tests/own_frame.h"

enum {
    MAX_FRAMES = 64,
};

static struct live_unwinder live;

static OWN_FRAME size_t walk(bool by_libc)
{
    uint64_t addresses[MAX_FRAMES];
    void *pointers[MAX_FRAMES];
    struct stack_trace trace = { .addresses = addresses, .capacity = MAX_FRAMES };
    if (by_libc)
        return (size_t)backtrace(pointers, MAX_FRAMES);
    live_unwind(&live, false, &trace);
    return trace.count;
}

static OWN_FRAME void measure(int depth, bool by_libc, int rounds)
{
    if (depth) {
        measure(depth - 1, by_libc, rounds);
        __asm__ volatile("");
        return;
    }
    uint64_t frames = 0, began = clock_read(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < rounds; i++)
        frames += walk(by_libc);
    printf("%f\n", (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - began) / (double)frames);
}

int main(void)
{
    static struct unwind_cache_entry cache[2048];
    live_unwinder_init(&live, cache, sizeof cache / sizeof *cache);
    measure(15, false, 1000000);
    measure(15, true, 20000);
    return 0;
}
