// To preload into sonded: counts its blocks, and fails the allocations that a test asks for. The test shares `struct
// control` through the file that FAILING_ALLOCATOR names; tests/e2e/harness/allocator.py is the other side.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

struct control {
    _Atomic int64_t calls;
    _Atomic int64_t fail_from, fail_until; // The calls with these numbers, without the last.
    _Atomic int64_t failures;
    _Atomic int64_t blocks, bytes; // In use.
};

static struct control unshared, *control = &unshared;

// The allocator behind this one is libc's, or a sanitizer's.
#define NEXT(function)                                                                                                 \
    ({                                                                                                                 \
        static __typeof__(function) *_Atomic next;                                                                     \
        if (!next)                                                                                                     \
            next = (__typeof__(function) *)dlsym(RTLD_NEXT, #function);                                                \
        (__typeof__(function) *)next;                                                                                  \
    })

static void leave_control(void)
{
    control = &unshared;
}

__attribute__((constructor)) static void share_control(void)
{
    const char *path = getenv("FAILING_ALLOCATOR");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct control *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    close(fd);
    *shared = unshared;
    control = shared;
    pthread_atfork(NULL, NULL, leave_control);
}

EXPORT void free_resources(void) __asm__("__libc_freeres") __attribute__((weak));

// What glibc keeps for itself is no leak.
__attribute__((destructor)) static void empty_libc(void)
{
    if (free_resources && COUNTS_BLOCKS)
        free_resources();
}

static __typeof__(free) *next_free(void)
{
    return NEXT(free);
}

static __thread bool is_spared __attribute__((tls_model("initial-exec")));

#define SPARED(call)                                                                                                   \
    ({                                                                                                                 \
        is_spared = true;                                                                                              \
        int result = (call);                                                                                           \
        is_spared = false;                                                                                             \
        result;                                                                                                        \
    })

// A sanitizer calls it as each thread starts, and aborts if it fails.
EXPORT int pthread_getattr_np(pthread_t th, pthread_attr_t *attr)
{
    return SPARED(NEXT(pthread_getattr_np)(th, attr));
}

// libtraceevent's parser leaks and crashes when an allocation fails.
EXPORT int tep_parse_format(void *tep, void *event, const char *text, unsigned long size, const char *system);
int tep_parse_format(void *tep, void *event, const char *text, unsigned long size, const char *system)
{
    return SPARED(NEXT(tep_parse_format)(tep, event, text, size, system));
}

static bool must_fail(void)
{
    next_free(); // Before there is a block: dlsym() frees its last error, and would come back here.
    if (is_spared)
        return false;
    int64_t call = control->calls++;
    if (call < control->fail_from || call >= control->fail_until)
        return false;
    control->failures++;
    errno = ENOMEM;
    return true;
}

static void *count(void *block, int sign)
{
    if (block && COUNTS_BLOCKS) {
        control->blocks += sign;
        control->bytes += sign * (int64_t)malloc_usable_size(block);
    }
    return block;
}

EXPORT void *malloc(size_t size)
{
    return must_fail() ? NULL : count(NEXT(malloc)(size), 1);
}

EXPORT void *calloc(size_t nmemb, size_t size)
{
    return must_fail() ? NULL : count(NEXT(calloc)(nmemb, size), 1);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    return must_fail() ? NULL : count(NEXT(aligned_alloc)(alignment, size), 1);
}

EXPORT int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    int error = must_fail() ? ENOMEM : NEXT(posix_memalign)(memptr, alignment, size);
    if (!error)
        count(*memptr, 1);
    return error;
}

EXPORT void *realloc(void *ptr, size_t size)
{
    if (size && must_fail())
        return NULL;
    void *moved = NEXT(realloc)(count(ptr, -1), size);
    count(moved || !size ? moved : ptr, 1);
    return moved;
}

EXPORT void free(void *ptr)
{
    if (ptr)
        next_free()(count(ptr, -1));
}
