#include "common/vec.h"

void *vec_grow(void *items, size_t *capacity, size_t count, size_t extra, size_t item_size)
{
    if (extra > SIZE_MAX / 2 / item_size - count)
        return items;
    size_t wanted = MAX(MAX(count + extra, *capacity + *capacity / 2), 4);
    void *moved = realloc(items, wanted * item_size);
    if (!moved)
        return items;
    *capacity = wanted;
    return moved;
}
