// One thread under ptrace. Use it from one thread only; that thread's end releases a tracee that never came to a stop.
#pragma once

#include "common/error.h"
#include "plugins/inject/machine.h"

struct tracee {
    int32_t tid;   // 0 unless it is traced.
    int memory_fd; // Borrowed.
    struct thread_state state;
    struct system_call call; // The one that it was waiting in.
    bool took_signal;        // On the way to its stop.

    uint64_t stack_top; // What lies below is free.
    uint64_t frame, landing;
    bool is_diverted; // Its registers are not its own, but the frame holds them.
    bool is_lost;     // It is running, inside a call that did not return in time.
};

// Stops a thread and reads its state. NOT_FOUND means that it has ended.
struct sonde_error *tracee_stop(struct tracee *tracee, int proc_fd, int memory_fd, int32_t tid, uint64_t deadline);

// Lets it go on as it was.
void tracee_deinit(struct tracee *tracee);

// Copies bytes onto its stack. Only before the first call.
struct sonde_error *tracee_push(struct tracee *tracee, const void *data, size_t size, uint64_t *address);

// `landing` is unused executable memory that machine.landing fits into.
struct sonde_error *tracee_prepare_calls(struct tracee *tracee, uint64_t landing);
struct sonde_error *tracee_call(struct tracee *tracee, uint64_t function, uint64_t first, uint64_t second,
                                uint64_t deadline, uint64_t *result);

// Through /proc/PID/mem, which also writes to read-only pages.
static inline bool memory_read(int memory_fd, uint64_t address, void *data, size_t size)
{
    return pread(memory_fd, data, size, (off_t)address) == (ssize_t)size;
}

static inline bool memory_write(int memory_fd, uint64_t address, const void *data, size_t size)
{
    return pwrite(memory_fd, data, size, (off_t)address) == (ssize_t)size;
}
