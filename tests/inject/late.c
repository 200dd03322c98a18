// A library that the target loads after it was attached to. It allocates at once.
#include <stdlib.h>

static void *volatile block;

__attribute__((constructor)) static void allocate_late(void)
{
    block = malloc(4321);
}
