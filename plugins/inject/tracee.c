#include "plugins/inject/tracee.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/procfs.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

// Blocking a fault would reset its handler.
#define FAULTS                                                                                                         \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGTRAP) |        \
     SIGNAL_BIT(SIGSYS))

// With these, libc has all threads act together, while it holds locks that dlopen() needs.
#define LIBC_SIGNALS (SIGNAL_BIT(32) | SIGNAL_BIT(33) | SIGNAL_BIT(34))

enum {
    SYSCALL_STOP = SIGTRAP | 0x80,
};

static bool request(const struct tracee *tracee, int what, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, (long)what, (long)tracee->tid, address, data) == 0;
}

// Gives the size, or 0.
static size_t read_registers(const struct tracee *tracee, unsigned set, void *data, size_t size)
{
    struct iovec vector = { data, size };
    return request(tracee, PTRACE_GETREGSET, set, (uintptr_t)&vector) ? vector.iov_len : 0;
}

static bool write_registers(const struct tracee *tracee, unsigned set, void *data, size_t size)
{
    struct iovec vector = { data, size };
    return request(tracee, PTRACE_SETREGSET, set, (uintptr_t)&vector);
}

static bool set_signal_mask(const struct tracee *tracee, uint64_t mask)
{
    return request(tracee, PTRACE_SETSIGMASK, sizeof mask, (uintptr_t)&mask);
}

static struct sonde_error *ended(void)
{
    return sonde_error_create(SONDE_NOT_FOUND, "it has ended");
}

static struct sonde_error *failure(const struct tracee *tracee, const char *action)
{
    return errno == ESRCH ? ended() : sonde_error_errno("%s thread %d", action, tracee->tid);
}

// waitpid() has no timeout, and SIGCHLD belongs to the server.
static struct sonde_error *wait_for_stop(struct tracee *tracee, uint64_t deadline, int *status)
{
    for (uint64_t pause = 10 * NS_PER_US;; pause = MIN(pause * 2, NS_PER_MS)) {
        pid_t changed = waitpid(tracee->tid, status, __WALL | WNOHANG);
        if (changed > 0 && WIFSTOPPED(*status))
            return NULL;
        if (changed) {
            tracee->tid = 0;
            return ended();
        }
        if (clock_boottime() > deadline)
            return sonde_error_create(SONDE_DEADLINE_EXCEEDED, "thread %d does not respond", tracee->tid);
        struct timespec time = timespec_from_ns(pause);
        nanosleep(&time, NULL);
    }
}

// The signal that a stop has held up, or 0.
static int held_signal(int status)
{
    return status >> 16 || WSTOPSIG(status) == SYSCALL_STOP ? 0 : WSTOPSIG(status);
}

// Brings it to the stop where the kernel is about to look for signals, and for a system call to start again.
static struct sonde_error *interrupt(struct tracee *tracee, bool is_stopped, uint64_t deadline)
{
    for (int status = 0, signal_number = 0; status >> 16 != PTRACE_EVENT_STOP; is_stopped = true) {
        if (!request(tracee, PTRACE_INTERRUPT, 0, 0) ||
            (is_stopped && !request(tracee, PTRACE_CONT, 0, (uintptr_t)signal_number)))
            return failure(tracee, "stop");
        TRY(wait_for_stop(tracee, deadline, &status));
        signal_number = held_signal(status);
        tracee->took_signal |= signal_number != 0;
    }
    return NULL;
}

// "NUMBER ARGUMENTS... SP PC" for a thread that sleeps in a system call.
static struct system_call read_system_call(int thread_fd)
{
    SCOPED(buf) file = { 0 };
    struct system_call call = { 0 }, none = { .number = -1 };
    uint64_t number;
    struct bytes text = proc_read(thread_fd, "syscall", &file) ? buf_bytes(&file) : (struct bytes){ 0 };
    if (!proc_next_number(&text, &number))
        return none;
    call.number = (int64_t)number;
    for (size_t i = 0; i < COUNT_OF(call.arguments); i++)
        proc_next_hex(&text, &call.arguments[i]);
    return proc_next_hex(&text, &call.sp) && proc_next_hex(&text, &call.pc) ? call : none;
}

static bool read_state(struct tracee *tracee, const struct system_call *seen)
{
    struct thread_state *state = &tracee->state;
    if (read_registers(tracee, NT_PRSTATUS, &state->general, sizeof state->general) != sizeof state->general)
        return false;
    tracee->call = machine_interrupted_call(&state->general, seen);
    state->vector_size = read_registers(tracee, machine.vector_set, state->vector, sizeof state->vector);
    state->floating_size = read_registers(tracee, NT_PRFPREG, state->floating, sizeof state->floating);
    if (machine.thread_pointer_set)
        read_registers(tracee, machine.thread_pointer_set, &state->thread_pointer, sizeof state->thread_pointer);
    return state->floating_size && write_registers(tracee, NT_PRSTATUS, &state->general, sizeof state->general) &&
           request(tracee, PTRACE_GETSIGMASK, sizeof state->signal_mask, (uintptr_t)&state->signal_mask);
}

struct sonde_error *tracee_stop(struct tracee *tracee, int proc_fd, int memory_fd, int32_t tid, uint64_t deadline)
{
    char name[32];
    snprintf(name, sizeof name, "task/%d", tid);
    AUTO_FD thread_fd = openat(proc_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct proc_stat stat;
    if (thread_fd < 0 || !proc_stat_read(thread_fd, "stat", &stat) || stat.state == 'Z')
        return ended();
    *tracee = (struct tracee){ .tid = tid, .memory_fd = memory_fd };
    if (!request(tracee, PTRACE_SEIZE, 0, PTRACE_O_TRACESYSGOOD)) {
        struct sonde_error *err = failure(tracee, "trace");
        tracee->tid = 0;
        // A thread that is on its way out gives EPERM too.
        if (proc_stat_read(thread_fd, "stat", &stat) && !strchr("ZX", stat.state))
            return err;
        sonde_error_destroy(err);
        return ended();
    }
    struct system_call seen = read_system_call(thread_fd);
    TRY(interrupt(tracee, false, deadline));
    if (!read_state(tracee, &seen))
        return failure(tracee, "read the registers of");
    // Its id may have gone to another process before it was seized.
    if (!proc_stat_read(thread_fd, "stat", &stat))
        return ended();
    struct stack_registers registers = machine_stack_registers(&tracee->state.general);
    tracee->stack_top = registers.values[stack_abi_of(STACK_ARCH_NATIVE).sp] - machine.red_zone;
    return NULL;
}

// The general registers come last: until then, the thread would get everything back from the frame.
static void restore(struct tracee *tracee)
{
    struct thread_state *state = &tracee->state;
    if ((state->vector_size ? write_registers(tracee, machine.vector_set, state->vector, state->vector_size)
                            : write_registers(tracee, NT_PRFPREG, state->floating, state->floating_size)) &&
        set_signal_mask(tracee, state->signal_mask))
        write_registers(tracee, NT_PRSTATUS, &state->general, sizeof state->general);
}

void tracee_deinit(struct tracee *tracee)
{
    if (!tracee->tid)
        return;
    if (tracee->is_diverted && !tracee->is_lost)
        restore(tracee);
    request(tracee, PTRACE_DETACH, 0, 0);
    tracee->tid = 0;
}

struct sonde_error *tracee_push(struct tracee *tracee, const void *data, size_t size, uint64_t *address)
{
    *address = tracee->stack_top -= size;
    return memory_write(tracee->memory_fd, *address, data, size) ? NULL : failure(tracee, "write to the stack of");
}

struct sonde_error *tracee_prepare_calls(struct tracee *tracee, uint64_t landing)
{
    SCOPED(buf) frame = { 0 };
    tracee->landing = landing;
    tracee->frame = machine_build_frame(&tracee->state, tracee->stack_top, landing, &frame);
    if (frame.failed)
        return sonde_error_no_memory();
    if (!memory_write(tracee->memory_fd, landing, machine.landing.data, machine.landing.size) ||
        !memory_write(tracee->memory_fd, tracee->frame, frame.data, frame.size))
        return failure(tracee, "write to the memory of");
    return NULL;
}

static bool is_fault(const struct tracee *tracee, int signal_number)
{
    siginfo_t information = { 0 };
    return signal_number && FAULTS & SIGNAL_BIT(signal_number) &&
           request(tracee, PTRACE_GETSIGINFO, 0, (uintptr_t)&information) && information.si_code > 0;
}

// A breakpoint would kill a thread whose tracer has died. A system call does not.
static struct sonde_error *run_to_landing(struct tracee *tracee, uint64_t deadline, uint64_t *result)
{
    for (int status = 0, signal_number = 0;;) {
        if (!request(tracee, PTRACE_SYSCALL, 0, (uintptr_t)signal_number))
            return failure(tracee, "continue");
        tracee->is_lost = true;
        TRY(wait_for_stop(tracee, deadline, &status));
        signal_number = held_signal(status);
        if (is_fault(tracee, signal_number)) {
            tracee->is_lost = false;
            return sonde_error_create(SONDE_ABORTED, "the call was given up after a fault (%s)",
                                      strsignal(signal_number));
        }
        struct user_regs_struct general;
        if (WSTOPSIG(status) == SYSCALL_STOP && read_registers(tracee, NT_PRSTATUS, &general, sizeof general) &&
            machine_stack_registers(&general).pc == tracee->landing + machine.landing_stop) {
            *result = machine_first_argument(&general);
            TRY(interrupt(tracee, true, deadline));
            tracee->is_lost = false;
            return NULL;
        }
    }
}

struct sonde_error *tracee_call(struct tracee *tracee, uint64_t function, uint64_t first, uint64_t second,
                                uint64_t deadline, uint64_t *result)
{
    struct user_regs_struct general = tracee->state.general;
    machine_prepare_call(&general,
                         &(struct remote_call){ function, { first, second }, tracee->frame, tracee->landing });
    if (!write_registers(tracee, NT_PRSTATUS, &general, sizeof general))
        return failure(tracee, "set the registers of");
    tracee->is_diverted = true;
    // Signals stay pending, so that handlers find the thread as the program left it.
    if (!set_signal_mask(tracee, tracee->state.signal_mask | ~(FAULTS | LIBC_SIGNALS)))
        return failure(tracee, "block the signals of");
    return run_to_landing(tracee, deadline, result);
}
