#include "plugins/inject/seccomp.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/procfs.h"
#include "common/stack/arch.h"

enum {
    GET_FILTER = 0x420c // PTRACE_SECCOMP_GET_FILTER, which not every libc names.
};

// clang-format off
#define CALL(name, ...) { #name, SYS_##name, { __VA_ARGS__ } }
// clang-format on

static const struct needed_call {
    const char *name;
    int number;
    uint64_t arguments[6];
} needed_calls[] = {
    CALL(openat, (uint64_t)AT_FDCWD, 0, O_RDONLY | O_CLOEXEC),
    CALL(read, 3),
    CALL(fstat, 3),
    CALL(newfstatat, 3),
    CALL(close, 3),
    CALL(mmap, 0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, 3),
    CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, 3),
    CALL(mprotect, 0, 4096, PROT_READ | PROT_WRITE),
    CALL(futex, 0, FUTEX_WAKE_OP_PRIVATE),
    CALL(munmap, 0),
    CALL(madvise, 0),
    CALL(getpid, 0),
    CALL(gettid, 0),
    CALL(rt_sigreturn, 0),
    CALL(memfd_create, 0),
    CALL(ftruncate, 3),
    CALL(fcntl, 3, F_DUPFD_CLOEXEC),
    CALL(geteuid, 0),
    CALL(ppoll, 0),
    CALL(nanosleep, 0),
    CALL(prctl, PR_GET_NAME),
    CALL(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK),
    CALL(connect, 3),
    CALL(getsockopt, 3, SOL_SOCKET, SO_PEERCRED),
    CALL(sendto, 3),
    CALL(recvmsg, 3),
};

static uint32_t calculate(uint16_t operation, uint32_t a, uint32_t b)
{
    switch (operation) {
    case BPF_ADD:
        return a + b;
    case BPF_SUB:
        return a - b;
    case BPF_MUL:
        return a * b;
    case BPF_DIV:
        return b ? a / b : 0;
    case BPF_AND:
        return a & b;
    case BPF_OR:
        return a | b;
    case BPF_XOR:
        return a ^ b;
    case BPF_LSH:
        return a << (b & 31);
    case BPF_RSH:
        return a >> (b & 31);
    default:
        return -a;
    }
}

static uint32_t jump_length(const struct sock_filter *step, uint32_t a, uint32_t b)
{
    uint16_t test = BPF_OP(step->code);
    if (test == BPF_JA)
        return step->k;
    bool holds = test == BPF_JEQ ? a == b : test == BPF_JGT ? a > b : test == BPF_JGE ? a >= b : (a & b) != 0;
    return holds ? step->jt : step->jf;
}

static uint32_t load(const struct sock_filter *step, const struct seccomp_data *data, const uint32_t *memory)
{
    uint32_t value = BPF_MODE(step->code) == BPF_LEN ? sizeof *data : step->k;
    if (BPF_MODE(step->code) == BPF_ABS && step->k <= sizeof *data - sizeof value)
        memcpy(&value, (const uint8_t *)data + step->k, sizeof value);
    return BPF_MODE(step->code) == BPF_MEM ? memory[step->k % BPF_MEMWORDS] : value;
}

// Classic BPF, which the kernel has verified.
static uint32_t run_filter(const struct sock_filter *steps, size_t count, const struct seccomp_data *data)
{
    uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = { 0 };
    for (size_t i = 0; i < count; i++) {
        const struct sock_filter *step = &steps[i];
        uint32_t operand = BPF_SRC(step->code) == BPF_X ? x : step->k;
        uint16_t kind = BPF_CLASS(step->code);
        if (kind == BPF_RET)
            return BPF_RVAL(step->code) == BPF_A ? a : step->k;
        if (kind == BPF_LD || kind == BPF_LDX)
            *(kind == BPF_LD ? &a : &x) = load(step, data, memory);
        else if (kind == BPF_ST || kind == BPF_STX)
            memory[step->k % BPF_MEMWORDS] = kind == BPF_ST ? a : x;
        else if (kind == BPF_ALU)
            a = calculate(BPF_OP(step->code), a, operand);
        else if (kind == BPF_JMP)
            i += jump_length(step, a, operand);
        else if (BPF_MISCOP(step->code) == BPF_TAX)
            x = a;
        else
            a = x;
    }
    return SECCOMP_RET_KILL;
}

static struct sonde_error *check_filter(const struct sock_filter *steps, size_t count)
{
    for (const struct needed_call *call = needed_calls; call < needed_calls + COUNT_OF(needed_calls); call++) {
        struct seccomp_data data = { call->number,
                                     STACK_ARCH_NATIVE == STACK_ARCH_ARM64 ? AUDIT_ARCH_AARCH64 : AUDIT_ARCH_X86_64 };
        memcpy(data.args, call->arguments, sizeof data.args);
        uint32_t action = run_filter(steps, count, &data) & SECCOMP_RET_ACTION_FULL;
        if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
            return sonde_error_create(
                SONDE_FAILED_PRECONDITION,
                "its seccomp filter forbids %s(), which the agent needs; run it without that filter", call->name);
    }
    return NULL;
}

// 0 if the field is missing.
static uint64_t status_number(int dir_fd, const char *path, const char *key)
{
    SCOPED(buf) status = { 0 };
    uint64_t value = 0;
    return proc_read(dir_fd, path, &status) && proc_number(buf_bytes(&status), key, &value) ? value : 0;
}

struct sonde_error *seccomp_check(int proc_fd, int32_t tid)
{
    char path[48];
    snprintf(path, sizeof path, "task/%d/status", tid);
    uint64_t mode = status_number(proc_fd, path, "Seccomp");
    if (mode == SECCOMP_MODE_DISABLED)
        return NULL;
    if (mode == SECCOMP_MODE_STRICT)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "it runs in strict seccomp mode, and can load nothing");
    AUTO_FREE struct sock_filter *steps = calloc(BPF_MAXINSNS, sizeof *steps);
    if (!steps)
        return sonde_error_no_memory();
    for (long index = 0, count; (count = syscall(SYS_ptrace, (long)GET_FILTER, (long)tid, index, steps)) > 0; index++)
        TRY(check_filter(steps, (size_t)count));
    if (errno == ENOENT)
        return NULL;
    // A server that is filtered itself may not read filters. As many as it has are taken for those of a common
    // container.
    uint64_t own_count = status_number(AT_FDCWD, "/proc/self/status", "Seccomp_filters");
    if (own_count && own_count == status_number(proc_fd, path, "Seccomp_filters"))
        return NULL;
    return sonde_error_create(SONDE_PERMISSION_DENIED,
                              "it has a seccomp filter that might kill it for loading a library; to read that filter, "
                              "sonded needs CAP_SYS_ADMIN and no filter of its own");
}
