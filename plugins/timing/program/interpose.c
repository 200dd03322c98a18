// The library functions after which calls do not return, or addresses change their meaning.
#undef _FORTIFY_SOURCE // It would rename longjmp().

#include <dlfcn.h>
#include <setjmp.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/timing/program/calls.h"
#include "plugins/timing/program/guard.h"

// Where glibc keeps the stack pointer in a jmp_buf, and how far it rotates it after the XOR with a secret.
#if defined(__x86_64__)
enum {
    STACK_SLOT = 6,
    ROTATION = 17
};
#define READ_STACK_POINTER "mov %%rsp, %0"
#elif defined(__aarch64__)
enum {
    STACK_SLOT = 13,
    ROTATION = 0
};
#define READ_STACK_POINTER "mov %0, sp"
#elif defined(__arm__)
enum {
    STACK_SLOT = 0,
    ROTATION = 0
};
#define READ_STACK_POINTER "mov %0, sp"
#endif

#if defined(__GLIBC__) && defined(READ_STACK_POINTER)
static uintptr_t masked_stack(const jmp_buf buffer)
{
    uintptr_t word = ((const uintptr_t *)buffer)[STACK_SLOT];
    return word >> ROTATION | word << (-ROTATION & (8 * sizeof word - 1));
}

// A buffer whose stack pointer is known gives the mask away.
static __attribute__((noinline)) uintptr_t stack_after_jump(const jmp_buf target)
{
    jmp_buf known;
    uintptr_t stack;
    _setjmp(known);
    __asm__ volatile(READ_STACK_POINTER : "=r"(stack));
    return masked_stack(target) ^ masked_stack(known) ^ stack;
}
#else
// The calls that were jumped out of then end with the next of their callers that returns.
static uintptr_t stack_after_jump(const jmp_buf target)
{
    return 0;
}
#endif

typedef void jump_fn(jmp_buf target, int value);

// The real one is looked up at the start, because dlsym() is not safe in a signal handler.
#define DEFINE_JUMP(name)                                                                                              \
    static jump_fn *real_##name;                                                                                       \
    __attribute__((constructor)) static void find_##name(void)                                                         \
    {                                                                                                                  \
        real_##name = (jump_fn *)dlsym(RTLD_NEXT, #name);                                                              \
    }                                                                                                                  \
    AGENT_EXPORT __attribute__((noreturn)) jump_fn hook_##name __asm__(#name);                                         \
    void hook_##name(jmp_buf target, int value)                                                                        \
    {                                                                                                                  \
        if (!real_##name)                                                                                              \
            find_##name();                                                                                             \
        if (agent_is_wanted(AGENT_CALLS))                                                                              \
            calls_see_jump(stack_after_jump(target));                                                                  \
        real_##name(target, value);                                                                                    \
        __builtin_unreachable();                                                                                       \
    }

DEFINE_JUMP(longjmp)
DEFINE_JUMP(_longjmp)
DEFINE_JUMP(siglongjmp)
DEFINE_JUMP(__longjmp_chk)

#define BEGIN_CATCH "__cxa_begin_catch"

typedef void *begin_catch_fn(void *exception);
AGENT_EXPORT begin_catch_fn hook_begin_catch __asm__(BEGIN_CATCH);

// In a C program, the C++ runtime may be known only to the library that brought it.
static begin_catch_fn *find_private_begin_catch(const void *caller)
{
    Dl_info info;
    void *library = dladdr(caller, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    begin_catch_fn *found = library ? (begin_catch_fn *)dlsym(library, BEGIN_CATCH) : NULL;
    if (library)
        dlclose(library);
    return found;
}

// GCC calls the exit hook as an exception passes, but Clang does not, nor does C code without -fexceptions.
void *hook_begin_catch(void *exception)
{
    static begin_catch_fn *_Atomic real;
    calls_see_catch(CALLER_STACK());
    if (!real)
        real = (begin_catch_fn *)dlsym(RTLD_NEXT, BEGIN_CATCH);
    return (real ? real : find_private_begin_catch(__builtin_return_address(0)))(exception);
}

AGENT_EXPORT int dlclose(void *handle)
{
    int (*real)(void *) = (int (*)(void *))dlsym(RTLD_NEXT, "dlclose");
    int result = real(handle);
    calls_see_unload();
    return result;
}
