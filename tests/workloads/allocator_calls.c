// Calls each of the allocator's entry points a known number of times, from a function of its own.
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

#define FRAME __attribute__((noinline)) static void

static void *volatile kept;
static void *volatile nothing;

FRAME leak(void)
{
    for (int i = 0; i < 10; i++)
        kept = malloc(1000);
}

FRAME borrow(void)
{
    for (int i = 0; i < 20; i++)
        free(kept = calloc(3, 100));
}

FRAME grow(void)
{
    static volatile size_t too_much = PTRDIFF_MAX;
    kept = realloc(nothing, 100);
    kept = realloc(kept, 500000);
    nothing = realloc(kept, too_much);
    kept = realloc(kept, 200);
}

FRAME align(void)
{
    kept = memalign(64, 640);
}

int main(void)
{
    leak();
    borrow();
    grow();
    align();
    return 0;
}
