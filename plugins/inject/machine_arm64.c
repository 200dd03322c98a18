#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "plugins/inject/machine.h"

enum {
    SVC_SIZE = 4,
    NUMBER_REGISTER = 8,
    LINK_REGISTER = 30,
    BRANCH_TYPE = 3 << 10, // In pstate: the kind of landing pad that the next instruction must be.
    FLOATING_MAGIC = 0x46508001,
};

// mov x8, #SYS_getpid; svc #0; mov x8, #SYS_rt_sigreturn; svc #0
static const uint32_t landing[] = { 0xd2801588, 0xd4000001, 0xd2801168, 0xd4000001 };

const struct machine machine = {
    .vector_set = NT_ARM_SVE,
    .thread_pointer_set = NT_ARM_TLS,
    .landing = { (const uint8_t *)landing, sizeof landing },
    .landing_stop = 8,
    .signal_return = { (const uint8_t *)&landing[2], 8 },
};

struct stack_registers machine_stack_registers(const struct user_regs_struct *regs)
{
    struct stack_registers registers = { .pc = regs->pc, .known = UINT32_MAX, .values[31] = regs->sp };
    memcpy(registers.values, regs->regs, sizeof regs->regs);
    return registers;
}

uint64_t machine_thread_pointer(const struct thread_state *state)
{
    return state->thread_pointer;
}

uint64_t machine_first_argument(const struct user_regs_struct *regs)
{
    return regs->regs[0];
}

// By the time of the stop the kernel has forgotten the call: it has either stepped back to it, or written the result
// over its first argument. So only a call that /proc showed is known.
struct system_call machine_interrupted_call(struct user_regs_struct *regs, const struct system_call *seen)
{
    bool is_same = seen->number >= 0 && regs->sp == seen->sp &&
                   memcmp(&regs->regs[1], &seen->arguments[1], sizeof seen->arguments - sizeof *seen->arguments) == 0;
    // close() has done its work even so.
    if (is_same && regs->pc == seen->pc && -regs->regs[0] == EINTR &&
        regs->regs[NUMBER_REGISTER] == (uint64_t)seen->number && seen->number != SYS_close) {
        regs->regs[0] = seen->arguments[0];
        regs->pc -= SVC_SIZE;
    }
    return is_same && regs->pc == seen->pc - SVC_SIZE ? *seen : (struct system_call){ .number = -1 };
}

uint64_t machine_build_frame(const struct thread_state *state, uint64_t top, uint64_t landing_address,
                             struct buf *frame)
{
    struct {
        siginfo_t information;
        ucontext_t context;
    } content = {
        // Invalid, so that the alternate stack stays as it is.
        .context.uc_stack.ss_flags = SS_ONSTACK | SS_DISABLE,
    };
    mcontext_t *registers = &content.context.uc_mcontext;
    memcpy(registers->regs, state->general.regs, sizeof registers->regs);
    registers->sp = state->general.sp;
    registers->pc = state->general.pc;
    registers->pstate = state->general.pstate;
    memcpy(&content.context.uc_sigmask, &state->signal_mask, sizeof state->signal_mask);

    struct user_fpsimd_struct saved;
    memcpy(&saved, state->floating, sizeof saved);
    struct {
        uint32_t magic, size, status, control;
        uint8_t registers[sizeof saved.vregs];
    } floating = { FLOATING_MAGIC, sizeof floating, saved.fpsr, saved.fpcr };
    memcpy(floating.registers, saved.vregs, sizeof saved.vregs);
    memcpy(registers->__reserved, &floating, sizeof floating); // The zeros behind it end the list of records.

    buf_append(frame, &content, sizeof content);
    return (top - sizeof content) & ~UINT64_C(15);
}

void machine_prepare_call(struct user_regs_struct *regs, const struct remote_call *call)
{
    regs->pc = call->function;
    regs->sp = call->frame;
    regs->regs[0] = call->arguments[0];
    regs->regs[1] = call->arguments[1];
    regs->regs[LINK_REGISTER] = call->landing;
    regs->pstate &= ~(uint64_t)BRANCH_TYPE;
}
