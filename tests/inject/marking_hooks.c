// Hooks for the real redirect.c that show that they ran: each request for MARKED bytes prints "hooked".
// The constructor is as unkind to the borrowed thread as a library may be.
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <stdlib.h>
#include <unistd.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/heap/preload/hooks.h"

enum {
    MARKED = 4321
};

static void *original_malloc;

static void *marking_malloc(size_t size)
{
    if (size == MARKED && write(STDOUT_FILENO, "hooked\n", 7) < 0)
        abort();
    return ((void *(*)(size_t))original_malloc)(size);
}

const struct heap_hook heap_c_hooks[] = { { "malloc", marking_malloc, &original_malloc }, { 0 } };
const struct heap_hook heap_cxx_hooks[] = { { 0 } };

// There is no agent behind these hooks.
void agent_start_dormant(enum agent_source source)
{
}

__attribute__((constructor)) static void disturb(void)
{
    // Says "loading", and stays here until the test opens that FIFO.
    const char *gate = getenv("GATE");
    if (gate && write(STDOUT_FILENO, "loading\n", 8) > 0)
        close(open(gate, O_RDONLY));
    else
        errno = EDOM; // Only an injector that lives to the end can put this back.
    fesetround(FE_TOWARDZERO);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroall");
#endif
}
