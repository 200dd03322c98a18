// What differs between processors when a stopped thread is made to call a function. The build picks one machine_*.c.
#pragma once

#include <sys/user.h>

#include "common/buf.h"
#include "common/stack/arch.h"

struct system_call {
    int64_t number; // -1 for none.
    uint64_t arguments[6];
    uint64_t sp, pc;
};

// Register sets, as ptrace gives them.
struct thread_state {
    struct user_regs_struct general;
    _Alignas(16) uint8_t floating[1024];
    size_t floating_size;
    _Alignas(16) uint8_t vector[32 * KIB]; // A superset of `floating`.
    size_t vector_size;                    // 0 if the processor has none.
    uint64_t thread_pointer;
    uint64_t signal_mask;
};

struct machine {
    unsigned vector_set;         // The NT_ number of thread_state.vector.
    unsigned thread_pointer_set; // 0 if it is among the general registers.
    size_t red_zone;             // Bytes below the stack pointer that a function may be using.
    size_t call_size;            // Bytes that a call instruction pushes.

    // Where a called function returns to: getpid() with the result as its first argument, and then rt_sigreturn().
    struct bytes landing;
    size_t landing_stop; // The offset behind the first of these system calls.

    struct bytes signal_return; // What signal handlers return to.
};

extern const struct machine machine;

struct stack_registers machine_stack_registers(const struct user_regs_struct *regs);
uint64_t machine_thread_pointer(const struct thread_state *state);
uint64_t machine_first_argument(const struct user_regs_struct *regs);

// The system call that the stop has interrupted. `seen` is what /proc showed just before.
// One that the kernel would let fail with EINTR, such as epoll_wait(), is set up to start again.
struct system_call machine_interrupted_call(struct user_regs_struct *regs, const struct system_call *seen);

// Fills `frame` with what rt_sigreturn() needs to bring back `state`, and gives its address, which lies below `top`.
uint64_t machine_build_frame(const struct thread_state *state, uint64_t top, uint64_t landing, struct buf *frame);

struct remote_call {
    uint64_t function, arguments[2];
    uint64_t frame, landing;
};

void machine_prepare_call(struct user_regs_struct *regs, const struct remote_call *call);
