// Prints the thread's CPU time, in nanoseconds, for a begin and an end, and for two reads of the cycle counter.
#include <sonde/trace.h>
#include <stdio.h>

#include "plugins/agent/protocol.h"

enum {
    ROUNDS = 21,
    PAIRS = 200000,
};

static __attribute__((noinline)) void mark_pairs(void)
{
    for (int i = 0; i < PAIRS; i++) {
        SONDE_BEGIN("decode frame");
        SONDE_END();
    }
}

static __attribute__((noinline)) void read_counter(void)
{
    for (int i = 0; i < PAIRS; i++)
        __asm__ volatile("" ::"r"(agent_stamp(true)), "r"(agent_stamp(true)));
}

static double cost_of(void (*loop)(void))
{
    uint64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    loop();
    return (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - start) / PAIRS;
}

int main(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        double pair = cost_of(mark_pairs);
        printf("%f %f\n", pair, cost_of(read_counter));
    }
    printf("%d\n", ROUNDS * PAIRS);
    return 0;
}
