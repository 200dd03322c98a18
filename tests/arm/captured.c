// usage: captured FILE COUNT
// Interrupts itself COUNT times and writes what a perf sample would hold, for `replay` to unwind on another machine.
// Then it prints how many frames the live unwinder finds on its own stack, and whether they are whole.
#include <alloca.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/stack/live.h"
#include "tests/arm/capture.h"

#define FRAME static __attribute__((noipa))
#ifdef __arm__
#define NOT_THUMB __attribute__((target("arm")))
#else
#define NOT_THUMB
#endif

static int output;
static volatile sig_atomic_t left;
static volatile unsigned sink;
static __thread uintptr_t stack_top;

static void put(const void *data, size_t size)
{
    if (write(output, data, size) != (ssize_t)size)
        _exit(1);
}

static int put_mappings(struct dl_phdr_info *info, size_t size, void *program)
{
    for (const ElfW(Phdr) *header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++) {
        uintptr_t start = info->dlpi_addr + header->p_vaddr;
        struct capture mapping = { .start = start, .size = header->p_memsz, .offset = header->p_offset };
        snprintf(mapping.path, sizeof mapping.path, "%s", *info->dlpi_name ? info->dlpi_name : (char *)program);
        if (header->p_type == PT_LOAD && header->p_flags & PF_X)
            put(&mapping, sizeof mapping);
    }
    return 0;
}

static void on_timer(int number, siginfo_t *info, void *context)
{
    const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    struct capture sample = { 0 };
#if defined(__arm__)
    for (int i = 0; i < 16; i++)
        sample.registers[i] = (&machine->arm_r0)[i];
    sample.start = machine->arm_sp;
#elif defined(__aarch64__)
    memcpy(sample.registers, machine->regs, sizeof machine->regs);
    sample.start = sample.registers[31] = machine->sp;
    sample.registers[32] = machine->pc;
#endif
    if (left <= 0 || !machine)
        return;
    left--;
    sample.size = stack_top - sample.start;
    put(&sample, sizeof sample);
    put((void *)(uintptr_t)sample.start, sample.size);
}

// Short functions, so that most samples fall into prologues, epilogues and PLT stubs.
FRAME unsigned leaf(unsigned value)
{
    return value * 3 + 1;
}

FRAME NOT_THUMB unsigned other_mode(unsigned value)
{
    volatile unsigned pad[5] = { value };
    return leaf(pad[0]) + leaf(value + 1) * pad[1];
}

FRAME unsigned variable_size(unsigned value)
{
    volatile char *bytes = alloca(8 + value % 64);
    bytes[0] = (char)value;
    return other_mode(value) + bytes[0];
}

FRAME double floating(double value)
{
    volatile char pad[5000];
    pad[0] = 1;
    return value * variable_size(sink) + value * leaf(pad[0]);
}

FRAME int compare(const void *a, const void *b)
{
    sink += (unsigned)floating(1.5) + (unsigned)abs(*(const int *)a);
    return *(const int *)a - *(const int *)b;
}

FRAME void *work(void *unused)
{
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &timer, NULL);
    while (left > 0) {
        int numbers[] = { 3, 1, 2 };
        qsort(numbers, 3, sizeof *numbers, compare);
    }
    pthread_sigmask(SIG_BLOCK, &timer, NULL);
    return NULL;
}

FRAME void *thread_main(void *unused)
{
    stack_top = (uintptr_t)pthread_self();
    work(NULL);
    sink++;
    return NULL;
}

FRAME int unwind_live(const void *a, const void *b)
{
    static struct unwind_cache_entry cache[256];
    uint64_t addresses[64];
    struct live_unwinder live;
    struct stack_trace trace = { .addresses = addresses, .capacity = 64 };
    live_unwinder_init(&live, cache, 256);
    live_unwind(&live, false, &trace);
    printf("%zu %s\n", trace.count, trace.end == STACK_END_COMPLETE ? "whole" : "cut");
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3 || (output = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0600)) < 0)
        return 2;
    dl_iterate_phdr(put_mappings, argv[0]);
    stack_top = (uintptr_t)argv;
    sigaction(SIGALRM, &(struct sigaction){ .sa_sigaction = on_timer, .sa_flags = SA_SIGINFO | SA_RESTART }, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
    int count = (int)strtol(argv[2], NULL, 10), pair[2] = { 0 };
    left = count / 2;
    work(NULL);
    left = count - count / 2;
    pthread_t thread;
    if (pthread_create(&thread, NULL, thread_main, NULL) != 0 || pthread_join(thread, NULL) != 0)
        return 1;
    qsort(pair, 2, sizeof *pair, unwind_live);
    return 0;
}
