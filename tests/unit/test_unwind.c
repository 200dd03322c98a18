// The unwinder on this program's own stacks. libgcc's, behind backtrace(), gives the right answers.
#include <alloca.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>

#include "common/stack/live.h"
#include "tests/own_frame.h"
#include "tests/unit/unit.h"

#define FRAME static OWN_FRAME
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

enum {
    MAX_FRAMES = 256,
};

static struct unwind_cache_entry cache[64]; // Small, so that entries are evicted.
static struct live_unwinder live;
static uint64_t addresses[MAX_FRAMES];
static struct stack_trace trace;
static void *expected[MAX_FRAMES];
static size_t expected_count;

static int reset(void **state)
{
    memset(cache, 0, sizeof cache);
    live_unwinder_init(&live, cache, COUNT_OF(cache));
    trace = (struct stack_trace){ .addresses = addresses, .capacity = MAX_FRAMES };
    return 0;
}

FRAME void capture(void)
{
    live_unwind(&live, false, &trace);
    expected_count = (size_t)backtrace(expected, MAX_FRAMES);
    NO_TAIL_CALL();
}

// From the outside in, since a sanitizer adds a frame to backtrace(). An interrupted frame is not one before its pc.
static void assert_whole_stack(size_t at_least)
{
    assert_int_equal(trace.end, STACK_END_COMPLETE);
    assert_true(trace.count >= at_least);
    if (STACK_ARCH_NATIVE == STACK_ARCH_ARM) // There backtrace() stops before the first function without tables.
        trace.count = MIN(trace.count, expected_count);
    assert_in_range(trace.count, 2, expected_count);
    for (size_t i = 1; i < trace.count; i++)
        assert_in_range((uintptr_t)expected[expected_count - i] - addresses[trace.count - i], 0, 1);
}

FRAME void descend(int depth)
{
    depth ? descend(depth - 1) : capture();
    NO_TAIL_CALL();
}

FRAME int compare(const void *a, const void *b)
{
    descend(20);
    return 0;
}

static void a_stack_through_libc_is_whole_cached_or_not(void **state)
{
    for (int round = 0; round < 2; round++) {
        int pair[2] = { 0 };
        qsort(pair, 2, sizeof *pair, compare);
        assert_whole_stack(25);
    }
}

FRAME void realigned(size_t size)
{
    _Alignas(64) char aligned[64];
    char *sized = alloca(size);
    __asm__ volatile("" ::"r"(aligned), "r"(sized) : "memory");
    descend(1);
    NO_TAIL_CALL();
}

static void frames_that_are_realigned_or_of_variable_size_are_crossed(void **state)
{
    realigned(70000);
    assert_whole_stack(6);
}

static void on_signal(int number)
{
    realigned(16);
}

static void a_signal_frame_is_crossed(void **state)
{
    skip_under_qemu_user();
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL);
    raise(SIGUSR1);
    assert_whole_stack(9);
}

static void *thread_main(void *unused)
{
    descend(3);
    return NULL;
}

static void a_thread_ends_at_its_start(void **state)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, thread_main, NULL), 0);
    pthread_join(thread, NULL);
    assert_whole_stack(7);
}

static void a_deep_stack_says_that_it_met_the_limit(void **state)
{
    trace.capacity = 10;
    descend(20);
    assert_int_equal(trace.count, 10);
    assert_int_equal(trace.end, STACK_END_DEPTH_LIMIT);
}

// A made-up x86-64 program: tables cover the code below JIT, where each frame is a return address alone.
enum {
    ENTRY = 0x1000,
    COMPILED = 0x2000,
    JIT = 0x3000,
    UNMAPPED = 0x4000,
    STACK = 0x10000,
};

static struct unwind_rule made_up_rule(void *context, uint64_t address, enum unwind_place place)
{
    if (address < COMPILED)
        return (struct unwind_rule){ .kind = UNWIND_OUTERMOST };
    if (address >= JIT)
        return (struct unwind_rule){ .kind = address < UNMAPPED ? UNWIND_NO_RULE : UNWIND_NOT_CODE };
    return (struct unwind_rule){
        .kind = UNWIND_DIRECT, .base = 7, .cfa_offset = 8, .return_offset = -8, .flags = UNWIND_RETURN_SAVED
    };
}

static enum stack_end walk_made_up(uint64_t fp, const uint64_t *words, size_t count)
{
    struct unwinder unwinder = { STACK_ARCH_X86_64, cache, COUNT_OF(cache), 1, .find_rule = made_up_rule };
    struct stack_registers registers = { .pc = COMPILED, .known = 3 << 6, .values = { [6] = fp, [7] = STACK } };
    struct stack_memory memory = { (const uint8_t *)words, count * sizeof *words, STACK };
    unwind_stack(&unwinder, &registers, &memory, &trace);
    return trace.end;
}

static void every_stack_says_why_it_ended(void **state)
{
    const uint64_t through_jit[] = { JIT + 9, 0, 0, COMPILED + 9, ENTRY + 9 };
    assert_int_equal(walk_made_up(STACK + 16, through_jit, 5), STACK_END_COMPLETE);
    assert_memory_equal(addresses, ((uint64_t[]){ COMPILED, JIT + 8, COMPILED + 8, ENTRY + 8 }), 4 * sizeof(uint64_t));
    assert_int_equal(walk_made_up(STACK + 16, through_jit, 4), STACK_END_TRUNCATED);
    assert_int_equal(trace.count, 3);
    assert_int_equal(walk_made_up(42, through_jit, 5), STACK_END_NO_UNWIND_INFO);
    assert_int_equal(trace.count, 2);
    assert_int_equal(walk_made_up(0, (uint64_t[]){ UNMAPPED + 9 }, 1), STACK_END_BAD_FRAME);
    assert_int_equal(trace.count, 1);
}

static void a_frame_pointer_that_points_at_itself_ends_the_walk(void **state)
{
    assert_int_equal(walk_made_up(STACK + 8, (uint64_t[]){ JIT + 9, STACK + 8, JIT + 9 }, 3), STACK_END_NO_UNWIND_INFO);
    assert_int_equal(trace.count, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_stack_through_libc_is_whole_cached_or_not, reset),
        cmocka_unit_test_setup(frames_that_are_realigned_or_of_variable_size_are_crossed, reset),
        cmocka_unit_test_setup(a_signal_frame_is_crossed, reset),
        cmocka_unit_test_setup(a_thread_ends_at_its_start, reset),
        cmocka_unit_test_setup(a_deep_stack_says_that_it_met_the_limit, reset),
        cmocka_unit_test_setup(every_stack_says_why_it_ended, reset),
        cmocka_unit_test_setup(a_frame_pointer_that_points_at_itself_ends_the_walk, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
