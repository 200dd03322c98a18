// libsonde-calls.so: the two hooks that -finstrument-functions calls, and each thread's stack of open calls.
#include "plugins/timing/program/calls.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/timing/program/guard.h"
#include "plugins/timing/program/modules.h"

struct open_call {
    uintptr_t function, stack;
    uint64_t stamp;
    uint32_t offset;
    uint8_t module;
};

struct call_thread {
    uint32_t depth;
    uint32_t written;   // The plugin knows this many of the open calls. The others are too young or too deep.
    uint32_t untracked; // Open calls beyond `calls`.
    uint32_t max_depth;
    uint64_t min_duration; // In the unit of stamps.
    uint8_t loss;          // For the next record's kind.
    uint32_t epoch;        // Of `modules`; 0 in a new state.
    struct module_list modules;
    struct open_call calls[CALLS_MAX_DEPTH];
};

enum hook {
    HOOK_ENTER,
    HOOK_EXIT,
    HOOK_JUMP,
    HOOK_CATCH,
    HOOK_END_THREAD,
};

struct hook_event {
    enum hook hook;
    uintptr_t function, stack;
};

static _Atomic uint32_t epoch = 1; // Rises when a library is unloaded.
static pthread_key_t thread_key;
static atomic_bool has_thread_key;
static AGENT_THREAD_LOCAL struct guard guard;

ALWAYS_INLINE void write_record(struct agent_writer *writer, struct call_record record)
{
    struct call_thread *thread = (void *)writer->state;
    struct call_record *room = agent_reserve(writer, sizeof record);
    if (UNLIKELY(!room)) {
        thread->loss = CALL_FOLLOWS_LOSS;
        return;
    }
    ring_prefetch(room);
    record.kind |= thread->loss;
    thread->loss = 0;
    *room = record;
    atomic_signal_fence(memory_order_seq_cst);
    agent_commit(writer, sizeof record);
}

// Writes the open calls that have lasted long enough by `now`.
ALWAYS_INLINE void write_ripe_calls(struct agent_writer *writer, struct call_thread *thread, uint64_t now)
{
    while (thread->written < MIN(thread->depth, thread->max_depth)) {
        const struct open_call *call = &thread->calls[thread->written];
        if (now < call->stamp + thread->min_duration)
            break;
        write_record(writer, (struct call_record){ call->stamp, call->offset, (uint16_t)thread->written, call->module,
                                                   CALL_ENTER });
        thread->written++;
    }
}

ALWAYS_INLINE void leave_to(struct agent_writer *writer, struct call_thread *thread, uint32_t depth, uint64_t now)
{
    if (UNLIKELY(thread->min_duration))
        write_ripe_calls(writer, thread, now);
    thread->depth = depth;
    if (thread->written > depth) {
        thread->written = depth;
        write_record(writer, (struct call_record){ .stamp = now, .depth = (uint16_t)depth, .kind = CALL_LEAVE });
    }
}

static void refresh(struct agent_writer *writer, struct call_thread *thread)
{
    // Calls that are not written yet still need the present numbers of their modules.
    if (thread->written == MIN(thread->depth, thread->max_depth))
        thread->modules.count = 0;
    module_list_forget(&thread->modules);
    if (!thread->epoch) {
        struct calls_settings settings = { 0 };
        memcpy(&settings, writer->ring->config, MIN(writer->config_size, sizeof settings));
        thread->min_duration = settings.min_duration;
        thread->max_depth = settings.max_depth ? settings.max_depth : UINT32_MAX;
        if (has_thread_key)
            pthread_setspecific(thread_key, thread);
    }
    thread->epoch = epoch;
}

// NULL if the function is not to be recorded.
ALWAYS_INLINE const struct module *module_if_chosen(struct agent_writer *writer, struct call_thread *thread,
                                                    uintptr_t function)
{
    if (UNLIKELY(thread->epoch != atomic_load_explicit(&epoch, memory_order_relaxed)))
        refresh(writer, thread);
    const struct module *module = module_list_find(&thread->modules, writer, function);
    return module && choice_has(&module->choice, function - module->start) ? module : NULL;
}

ALWAYS_INLINE void on_enter(struct agent_writer *writer, struct call_thread *thread, const struct module *module,
                            struct hook_event event, uint64_t now)
{
    uint32_t depth = thread->depth, offset = (uint32_t)(event.function - module->start);
    if (UNLIKELY(depth == CALLS_MAX_DEPTH)) {
        thread->untracked++;
        agent_drop(writer, thread->max_depth > CALLS_MAX_DEPTH ? 2 : 0);
        return;
    }
    thread->calls[depth] = (struct open_call){ event.function, event.stack, now, offset, module->number };
    // In this order, a handler that jumps out of here leaves no open call that the plugin has not heard of.
    if (LIKELY(!thread->min_duration && depth < thread->max_depth)) {
        write_record(writer, (struct call_record){ now, offset, (uint16_t)depth, module->number, CALL_ENTER });
        thread->written = depth + 1;
    }
    atomic_signal_fence(memory_order_seq_cst);
    thread->depth = depth + 1;
    if (UNLIKELY(thread->min_duration))
        write_ripe_calls(writer, thread, now);
}

// The depth that is left when a function returns that is not the innermost one known.
static uint32_t depth_after_stray_exit(struct agent_writer *writer, struct call_thread *thread, uintptr_t function)
{
    if (!module_if_chosen(writer, thread, function))
        return thread->depth;
    if (thread->untracked) {
        thread->untracked--;
        return thread->depth;
    }
    for (uint32_t depth = thread->depth; depth--;)
        if (thread->calls[depth].function == function)
            return depth;
    return thread->depth; // It was called before the session began.
}

// Neither end counts: a stack that was made with alloca() lies exactly between two stack pointers of its maker.
static bool is_on(const stack_t *stack, uintptr_t pointer)
{
    return pointer > (uintptr_t)stack->ss_sp && pointer - (uintptr_t)stack->ss_sp < stack->ss_size;
}

static uint32_t depth_after_unwinding(struct call_thread *thread, struct hook_event event)
{
    // A handler's own stack, which the jump leaves, may lie anywhere.
    stack_t left = { 0 };
    if (event.hook == HOOK_JUMP &&
        (sigaltstack(NULL, &left) < 0 || !(left.ss_flags & SS_ONSTACK) || is_on(&left, event.stack)))
        left.ss_size = 0;
    const struct open_call *calls = thread->calls;
    uint32_t depth = thread->depth;
    while (depth && (calls[depth - 1].stack < event.stack || is_on(&left, calls[depth - 1].stack)))
        depth--;
    // Inlined functions share their caller's stack pointer, and one that calls setjmp() is never inlined.
    while (event.hook == HOOK_JUMP && depth > 1 && calls[depth - 1].stack == calls[depth - 2].stack)
        depth--;
    if (depth < thread->depth)
        thread->untracked = 0;
    return depth;
}

ALWAYS_INLINE uint32_t depth_after(struct agent_writer *writer, struct call_thread *thread, struct hook_event event)
{
    uint32_t depth = thread->depth;
    if (event.hook != HOOK_EXIT)
        return depth_after_unwinding(thread, event);
    if (LIKELY(depth && thread->calls[depth - 1].function == event.function && !thread->untracked))
        return depth - 1;
    return depth_after_stray_exit(writer, thread, event.function);
}

static void replay(const struct deferred_event *deferred, uint32_t missed);

// The clock is read last, and only for a function that may be recorded. False if a handler's events must come first.
ALWAYS_INLINE bool take_stamp(const struct agent_writer *writer, const struct deferred_event *deferred, uint64_t *ret)
{
    if (deferred)
        *ret = deferred_stamp(deferred, writer->counts_cycles);
    else
        *ret = agent_stamp(writer->counts_cycles);
    return deferred || LIKELY(!guard.deferred);
}

// False if it must be tried again, as for take_stamp().
ALWAYS_INLINE bool handle(struct hook_event event, const struct deferred_event *deferred)
{
    struct agent_writer *writer = agent_writer(AGENT_CALLS, sizeof(struct call_thread));
    if (UNLIKELY(!writer))
        return true;
    struct call_thread *thread = (void *)writer->state;
    uint64_t now;
    if (event.hook == HOOK_ENTER) {
        const struct module *module = module_if_chosen(writer, thread, event.function);
        if (!module)
            return true;
        if (!take_stamp(writer, deferred, &now))
            return false;
        on_enter(writer, thread, module, event, now);
    } else {
        uint32_t depth = depth_after(writer, thread, event);
        if (depth == thread->depth)
            return true;
        if (!take_stamp(writer, deferred, &now))
            return false;
        leave_to(writer, thread, depth, now);
    }
    return true;
}

static void replay(const struct deferred_event *deferred, uint32_t missed)
{
    if (deferred) {
        struct hook_event event;
        memcpy(&event, deferred->data, sizeof event);
        handle(event, deferred);
        return;
    }
    struct agent_writer *writer = agent_writer(AGENT_CALLS, sizeof(struct call_thread));
    if (writer)
        agent_drop(writer, missed);
}

static __attribute__((noinline)) void defer(struct hook_event event)
{
    guard_defer(&guard, &(struct bytes){ (const uint8_t *)&event, sizeof event }, 1);
}

// An event that handlers got ahead of takes its turn behind theirs.
ALWAYS_INLINE void see(struct hook_event event)
{
    if (!agent_is_wanted(AGENT_CALLS))
        return;
    if (UNLIKELY(!guard_enter(&guard))) {
        defer(event);
        return;
    }
    if (UNLIKELY(guard.deferred) || UNLIKELY(!handle(event, NULL)))
        defer(event);
    guard_leave(&guard, replay);
}

static __attribute__((noinline)) void see_unwinding(enum hook hook, uintptr_t stack)
{
    if (agent_writers[AGENT_CALLS])
        see((struct hook_event){ hook, 0, stack });
}

void calls_see_jump(uintptr_t stack)
{
    see_unwinding(HOOK_JUMP, stack);
    // A handler is about to jump out of a hook.
    if (guard.owner && guard.owner <= stack) {
        guard.owner = 0;
        guard_catch_up(&guard, replay);
    }
}

void calls_see_catch(uintptr_t stack)
{
    see_unwinding(HOOK_CATCH, stack);
}

void calls_see_unload(void)
{
    epoch++;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler chose these names.
AGENT_EXPORT void __cyg_profile_func_enter(void *function, void *call_site);
AGENT_EXPORT void __cyg_profile_func_exit(void *function, void *call_site);

void __cyg_profile_func_enter(void *function, void *call_site)
{
    see((struct hook_event){ HOOK_ENTER, (uintptr_t)function, CALLER_STACK() });
}

void __cyg_profile_func_exit(void *function, void *call_site)
{
    see((struct hook_event){ HOOK_EXIT, (uintptr_t)function });
}
// NOLINTEND(bugprone-reserved-identifier)

// After pthread_exit(), a cancellation or exit(), the calls that led there never return.
static void end_thread(void *unused)
{
    see_unwinding(HOOK_END_THREAD, UINTPTR_MAX);
}

__attribute__((constructor)) static void start(void)
{
    has_thread_key = pthread_key_create(&thread_key, end_thread) == 0;
    agent_start(AGENT_CALLS);
}

__attribute__((destructor)) static void end_process(void)
{
    end_thread(NULL);
}
