// Does a little of everything that Sonde records. Its traces and its own file are seeds.
#include <sonde/trace.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

static void *volatile block;

__attribute__((noinline)) static void allocate(size_t size)
{
    SONDE_SCOPE("b");
    free(block);
    block = malloc(size);
    munmap(mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

int main(void)
{
    for (int i = 1; i < 4; i++) {
        SONDE_SCOPE("a");
        SONDE_ARG("turn", i);
        SONDE_ARG_TEXT("text", "a");
        SONDE_ASYNC_BEGIN("span", i);
        allocate(100 * (size_t)i);
        SONDE_ASYNC_END("span", i);
        SONDE_COUNTER_REAL("half", i / 2.0);
        SONDE_INSTANT("instant");
        SONDE_FRAME("frame");
    }
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 200;)
        continue;
    return 0;
}
