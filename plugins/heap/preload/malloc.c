// The hooks of the C library's functions.
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "plugins/heap/preload/hooks.h"
#include "plugins/heap/preload/thread.h"

// Declares hook_NAME, which is exported as NAME, and real_NAME, which it forwards to.
#define HOOK(result, name, ...)                                                                                        \
    static result (*real_##name)(__VA_ARGS__);                                                                         \
    AGENT_EXPORT result hook_##name(__VA_ARGS__) __asm__(#name);                                                       \
    result hook_##name(__VA_ARGS__)

#undef mmap64 // musl's header makes it another name for mmap.

#define IS_FOUND(name) (LIKELY(real_##name) || find_original(#name, (void **)&real_##name))

// Serves what dlsym() allocates while it looks for the allocator. It is never reused, so it stays zeroed.
static _Alignas(16) char early_memory[16 * 1024];
static _Atomic size_t early_used;
static AGENT_THREAD_LOCAL bool is_looking;

static __attribute__((noinline)) bool find_original(const char *name, void **original)
{
    if (!is_looking) {
        int saved_errno = errno;
        is_looking = true;
        *original = dlsym(RTLD_NEXT, name);
        is_looking = false;
        errno = saved_errno;
    }
    return *original;
}

static void *no_memory(void)
{
    errno = ENOMEM;
    return NULL;
}

static void *allocate_early(size_t size)
{
    if (size > sizeof early_memory)
        return no_memory();
    size = roundup(size + 1, 16);
    size_t start = atomic_fetch_add(&early_used, size);
    return start + size <= sizeof early_memory ? early_memory + start : no_memory();
}

static bool is_early(const void *block)
{
    return (uintptr_t)block - (uintptr_t)early_memory < sizeof early_memory;
}

#define RETURN_ALLOCATION(call, size)                                                                                  \
    struct agent_writer *writer = heap_enter();                                                                        \
    if (!writer)                                                                                                       \
        return call;                                                                                                   \
    void *allocated = call;                                                                                            \
    heap_report_alloc(writer, allocated, size);                                                                        \
    heap_leave();                                                                                                      \
    return allocated

HOOK(void *, malloc, size_t size)
{
    if (!IS_FOUND(malloc))
        return allocate_early(size);
    RETURN_ALLOCATION(real_malloc(size), size);
}

HOOK(void *, calloc, size_t count, size_t size)
{
    if (!IS_FOUND(calloc))
        return __builtin_mul_overflow(count, size, &size) ? no_memory() : allocate_early(size);
    RETURN_ALLOCATION(real_calloc(count, size), count * size);
}

HOOK(void *, memalign, size_t alignment, size_t size)
{
    if (!IS_FOUND(memalign))
        return no_memory();
    RETURN_ALLOCATION(real_memalign(alignment, size), size);
}

HOOK(void *, aligned_alloc, size_t alignment, size_t size)
{
    if (!IS_FOUND(aligned_alloc))
        return no_memory();
    RETURN_ALLOCATION(real_aligned_alloc(alignment, size), size);
}

HOOK(void *, valloc, size_t size)
{
    if (!IS_FOUND(valloc))
        return no_memory();
    RETURN_ALLOCATION(real_valloc(size), size);
}

HOOK(void *, pvalloc, size_t size)
{
    if (!IS_FOUND(pvalloc))
        return no_memory();
    RETURN_ALLOCATION(real_pvalloc(size), size);
}

HOOK(int, posix_memalign, void **ret, size_t alignment, size_t size)
{
    if (!IS_FOUND(posix_memalign))
        return ENOMEM;
    struct agent_writer *writer = heap_enter();
    int error = real_posix_memalign(ret, alignment, size);
    if (writer) {
        heap_report_alloc(writer, error ? NULL : *ret, size);
        heap_leave();
    }
    return error;
}

HOOK(void, free, void *block)
{
    if (!block || UNLIKELY(is_early(block)) || !IS_FOUND(free))
        return;
    struct agent_writer *writer = heap_enter();
    if (writer)
        heap_report_free(writer, block);
    real_free(block);
    if (writer)
        heap_leave();
}

static void *move_early(const char *block, size_t size)
{
    void *moved = hook_malloc(size);
    if (moved && block)
        memmove(moved, block, MIN(size, (size_t)(early_memory + sizeof early_memory - block)));
    return moved;
}

HOOK(void *, realloc, void *block, size_t size)
{
    if (UNLIKELY(is_early(block)) || !IS_FOUND(realloc))
        return !block || is_early(block) ? move_early(block, size) : no_memory();
    struct agent_writer *writer = heap_enter();
    if (!writer)
        return real_realloc(block, size);
    const struct heap_thread *thread = heap_thread_of(writer);
    uint64_t before = heap_forget(writer, block) ? heap_stamp(writer) : 0;
    void *moved = real_realloc(block, size);
    if (before && (moved || !size))
        heap_report(writer, thread->settings.has_free_stacks, HEAP_LATE_FREE, block, 0, before);
    else if (before && thread->is_selective)
        chosen_add(block);
    heap_report_alloc(writer, moved, size);
    heap_leave();
    return moved;
}

// A `stamp` makes it an unmapping.
ALWAYS_INLINE void report_pages(struct agent_writer *writer, const void *start, size_t size, uint64_t stamp)
{
    const struct heap_settings *settings = &heap_thread_of(writer)->settings;
    uint64_t page_size = (uint64_t)getpagesize();
    if (settings->sees_mmap && start != MAP_FAILED && size)
        heap_report(writer, !stamp || settings->has_munmap_stacks, stamp ? HEAP_LATE_UNMAP : HEAP_MAP, start,
                    roundup(size, page_size) >> HEAP_PAGE_SHIFT, stamp);
}

#define MMAP_HOOK(name, offset_type)                                                                                   \
    HOOK(void *, name, void *address, size_t size, int protection, int flags, int fd, offset_type offset)              \
    {                                                                                                                  \
        if (!IS_FOUND(name))                                                                                           \
            return no_memory(), MAP_FAILED;                                                                            \
        struct agent_writer *writer = heap_enter();                                                                    \
        void *start = real_##name(address, size, protection, flags, fd, offset);                                       \
        if (writer) {                                                                                                  \
            report_pages(writer, start, size, 0);                                                                      \
            heap_leave();                                                                                              \
        }                                                                                                              \
        return start;                                                                                                  \
    }

#ifdef __GLIBC__
MMAP_HOOK(mmap, long)
#else
MMAP_HOOK(mmap, int64_t)
#endif
MMAP_HOOK(mmap64, int64_t)

HOOK(int, munmap, void *start, size_t size)
{
    if (!IS_FOUND(munmap))
        return no_memory(), -1;
    struct agent_writer *writer = heap_enter();
    if (!writer)
        return real_munmap(start, size);
    uint64_t before = heap_stamp(writer);
    int result = real_munmap(start, size);
    if (result == 0)
        report_pages(writer, start, size, before);
    heap_leave();
    return result;
}

HOOK(void *, mremap, void *start, size_t size, size_t new_size, int flags, ...)
{
    const int keeps_old = 4; // MREMAP_DONTUNMAP, which older headers lack.
    va_list more;
    va_start(more, flags);
    void *wanted = flags & (MREMAP_FIXED | keeps_old) ? va_arg(more, void *) : NULL;
    va_end(more);
    if (!IS_FOUND(mremap))
        return no_memory(), MAP_FAILED;
    struct agent_writer *writer = heap_enter();
    if (!writer)
        return real_mremap(start, size, new_size, flags, wanted);
    uint64_t before = heap_stamp(writer);
    void *moved = real_mremap(start, size, new_size, flags, wanted);
    if (moved != MAP_FAILED && !(flags & keeps_old))
        report_pages(writer, start, size, before);
    report_pages(writer, moved, new_size, 0);
    heap_leave();
    return moved;
}

// Before, for code that another thread loads before we return; after, for what the destructors have cached.
HOOK(int, dlclose, void *library)
{
    if (!IS_FOUND(dlclose))
        return -1;
    atomic_fetch_add(&heap_unloads, 1);
    int result = real_dlclose(library);
    atomic_fetch_add(&heap_unloads, 1);
    return result;
}

#define ROW(name)                                                                                                      \
    {                                                                                                                  \
#name, (void *)hook_##name, (void **)&real_##name                                                              \
    }

const struct heap_hook heap_c_hooks[] = {
    ROW(malloc),        ROW(calloc),         ROW(realloc), ROW(free),    ROW(memalign),
    ROW(aligned_alloc), ROW(posix_memalign), ROW(valloc),  ROW(pvalloc), ROW(mmap),
    ROW(mmap64),        ROW(munmap),         ROW(mremap),  ROW(dlclose), { NULL },
};
