#include <cpuid.h>
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "plugins/inject/machine.h"

// The kernel's own results for a call that it will start again.
enum {
    RESTART_FIRST = 512,
    RESTART_UNLESS_HANDLED = 514,
    RESTART_LAST = 516,
};

enum {
    SYSCALL_SIZE = 2,
    DIRECTION_FLAG = 0x400,
    LEGACY_SIZE = 512,     // The FXSAVE area, which the XSAVE header follows.
    SOFTWARE_OFFSET = 464, // Its part that describes the rest to the kernel.
    XSAVE_HEADER_SIZE = 64,
};

// mov %rax,%rdi; mov $SYS_getpid,%eax; syscall; mov $SYS_rt_sigreturn,%rax; syscall
static const uint8_t landing[] = { 0x48, 0x89, 0xc7, 0xb8, 39, 0, 0, 0,    0x0f, 0x05,
                                   0x48, 0xc7, 0xc0, 15,   0,  0, 0, 0x0f, 0x05 };

const struct machine machine = {
    .vector_set = NT_X86_XSTATE,
    .red_zone = 128,
    .call_size = 8,
    .landing = { landing, sizeof landing },
    .landing_stop = 10,
    .signal_return = { landing + 10, sizeof landing - 10 },
};

struct stack_registers machine_stack_registers(const struct user_regs_struct *regs)
{
    return (struct stack_registers){
        .pc = regs->rip,
        .known = 0xffff,
        .values = { regs->rax, regs->rdx, regs->rcx, regs->rbx, regs->rsi, regs->rdi, regs->rbp, regs->rsp, regs->r8,
                    regs->r9, regs->r10, regs->r11, regs->r12, regs->r13, regs->r14, regs->r15 },
    };
}

uint64_t machine_thread_pointer(const struct thread_state *state)
{
    return state->general.fs_base;
}

uint64_t machine_first_argument(const struct user_regs_struct *regs)
{
    return regs->rdi;
}

static bool will_restart(const struct user_regs_struct *regs)
{
    return (int64_t)regs->orig_rax >= 0 && -regs->rax >= RESTART_FIRST && -regs->rax <= RESTART_LAST;
}

struct system_call machine_interrupted_call(struct user_regs_struct *regs, const struct system_call *seen)
{
    // close() has done its work even so.
    if ((int64_t)regs->orig_rax >= 0 && -regs->rax == EINTR && regs->orig_rax != SYS_close)
        regs->rax = (uint64_t)-RESTART_UNLESS_HANDLED;
    return (struct system_call){ will_restart(regs) ? (int64_t)regs->orig_rax : -1,
                                 { regs->rdi, regs->rsi, regs->rdx, regs->r10, regs->r8, regs->r9 } };
}

// The kernel takes no more than the thread may use, which can be less than ptrace gives. So end at the last part in
// use.
static uint32_t xsave_size(uint64_t features)
{
    uint32_t end = LEGACY_SIZE + XSAVE_HEADER_SIZE;
    for (unsigned feature = 2; feature < 64; feature++) {
        unsigned size = 0, offset = 0, unused;
        if (features >> feature & 1 && __get_cpuid_count(0xd, feature, &size, &offset, &unused, &unused))
            end = MAX(end, offset + size);
    }
    return end;
}

static void append_vector_state(const struct thread_state *state, struct buf *out)
{
    if (!state->vector_size) {
        buf_append(out, state->floating, LEGACY_SIZE);
        return;
    }
    uint64_t features;
    memcpy(&features, state->vector + LEGACY_SIZE, sizeof features);
    uint32_t size = MIN(xsave_size(features), (uint32_t)state->vector_size), end_mark = FP_XSTATE_MAGIC2;
    struct _fpx_sw_bytes software = { FP_XSTATE_MAGIC1, size + sizeof end_mark, features | 3, size };
    buf_append(out, state->vector, SOFTWARE_OFFSET);
    buf_append(out, &software, sizeof software);
    buf_append(out, state->vector + LEGACY_SIZE, size - LEGACY_SIZE);
    buf_append(out, &end_mark, sizeof end_mark);
}

uint64_t machine_build_frame(const struct thread_state *state, uint64_t top, uint64_t landing_address,
                             struct buf *frame)
{
    struct {
        uint64_t flags, link;
        stack_t stack;
        struct sigcontext registers;
        uint64_t signal_mask;
        uint8_t information[144]; // A siginfo_t, and padding up to the alignment of XSAVE.
    } context;
    _Static_assert(sizeof context % 64 == 0, "the vector state must be aligned");

    SCOPED(buf) vector = { 0 };
    append_vector_state(state, &vector);
    uint64_t vector_address = (top - vector.size) & ~UINT64_C(63);
    struct user_regs_struct r = state->general;
    if (will_restart(&r)) {
        r.rax = r.orig_rax;
        r.rip -= SYSCALL_SIZE;
    }
    context = (__typeof__(context)){
        .stack.ss_flags = SS_ONSTACK | SS_DISABLE, // Invalid, so that the alternate stack stays as it is.
        .registers = { r.r8,  r.r9,  r.r10,    r.r11,          r.r12,
                       r.r13, r.r14, r.r15,    r.rdi,          r.rsi,
                       r.rbp, r.rbx, r.rdx,    r.rax,          r.rcx,
                       r.rsp, r.rip, r.eflags, (uint16_t)r.cs, .__fpstate_word = vector_address },
        .signal_mask = state->signal_mask,
    };
    buf_append(frame, &landing_address, sizeof landing_address);
    buf_append(frame, &context, sizeof context);
    buf_append(frame, vector.data, vector.size);
    frame->failed |= vector.failed;
    return vector_address - sizeof context - sizeof landing_address;
}

void machine_prepare_call(struct user_regs_struct *regs, const struct remote_call *call)
{
    regs->rip = call->function;
    regs->rsp = call->frame;
    regs->rdi = call->arguments[0];
    regs->rsi = call->arguments[1];
    regs->orig_rax = (uint64_t)-1; // No system call to start again.
    regs->eflags &= ~(uint64_t)DIRECTION_FLAG;
}
