#include "plugins/probe/gate.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "common/procfs.h"

enum {
    SYSCALL_STOP = SIGTRAP | 0x80,
    MAX_STEPS = 100000,
};

struct gate {
    struct gate *next;
    int32_t pid;
    int proc_fd;
    uint32_t tickets;
    uint32_t wanting; // Tickets that are not done.
    uint32_t looking; // Those that have yet to pass this stop.
    uint32_t stops, steps;
    uint64_t linker_start, linker_end; // The mapping in which the process began.
    bool is_held, is_last, is_gone;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // Guards every gate.
static struct gate *gates;

static struct gate *gate_create(const struct sonde_target *target)
{
    const long options = PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD;
    AUTO_FREE struct gate *gate = malloc(sizeof *gate);
    AUTO_FD folder = fcntl(target->proc_fd, F_DUPFD_CLOEXEC, 0);
    if (!gate || folder < 0 || ptrace(PTRACE_SEIZE, target->pid, NULL, options) != 0)
        return NULL;
    *gate = (struct gate){ gates, target->pid, take_fd(&folder) };
    return gates = TAKE(gate);
}

bool gate_join(struct gate_ticket *ticket, const struct sonde_target *target)
{
    pthread_mutex_lock(&lock);
    struct gate *gate = gates;
    while (gate && (gate->pid != target->pid || gate->is_gone))
        gate = gate->next;
    *ticket = (struct gate_ticket){ gate ? gate : gate_create(target), .is_tracer = !gate };
    if (ticket->gate) {
        ticket->gate->tickets++;
        ticket->gate->wanting++;
    }
    pthread_mutex_unlock(&lock);
    return ticket->gate;
}

// /proc/PID/syscall starts with the call's number and ends with the program counter.
static uint64_t read_position(const struct gate *gate, long *number)
{
    SCOPED(buf) text = { 0 };
    const char *last = proc_read(gate->proc_fd, "syscall", &text) ? strrchr(buf_string(&text), ' ') : NULL;
    *number = last ? strtol(buf_string(&text), NULL, 10) : -1;
    return last ? strtoull(last, NULL, 16) : 0;
}

static void find_linker(struct gate *gate, uint64_t position)
{
    SCOPED(buf) text = { 0 };
    if (!proc_read(gate->proc_fd, "maps", &text))
        return;
    for (struct bytes rest = buf_bytes(&text), line; proc_next_line(&rest, &line);) {
        char range[48], *end;
        proc_copy_text(range, sizeof range, line);
        gate->linker_start = strtoull(range, &end, 16);
        gate->linker_end = *end ? strtoull(end + 1, NULL, 16) : 0;
        if (position >= gate->linker_start && position < gate->linker_end)
            break;
    }
    // Without a dynamic linker the process begins in its own file, and nothing more will come.
    char path[64], own[256] = "", first[256] = "";
    snprintf(path, sizeof path, "map_files/%" PRIx64 "-%" PRIx64, gate->linker_start, gate->linker_end);
    gate->is_last = readlinkat(gate->proc_fd, "exe", own, sizeof own - 1) > 0 &&
                    readlinkat(gate->proc_fd, path, first, sizeof first - 1) > 0 && strcmp(own, first) == 0;
}

static void resume(struct gate *gate, int signal)
{
    gate->is_gone = gate->is_last || !gate->wanting;
    gate->is_held = false;
    ptrace(gate->is_gone ? PTRACE_DETACH : gate->stops ? PTRACE_SYSCALL : PTRACE_CONT, gate->pid, NULL, (long)signal);
}

// Whether the stop is one to look at. The linker closes each library once it is mapped whole.
static bool take_stop(struct gate *gate, bool is_exec)
{
    long number;
    uint64_t position = read_position(gate, &number);
    if (is_exec)
        find_linker(gate, position);
    else
        gate->is_last = position < gate->linker_start || position >= gate->linker_end || ++gate->steps > MAX_STEPS;
    return is_exec || gate->is_last || number == SYS_close;
}

// No wait() is used, which would take the command's exit from its parent.
static void drive(struct gate *gate)
{
    siginfo_t stop;
    if (gate->is_held && !gate->looking)
        resume(gate, 0);
    if (gate->is_held || gate->is_gone)
        return;
    if (ptrace(PTRACE_GETSIGINFO, gate->pid, NULL, &stop) != 0) {
        gate->is_gone = faccessat(gate->proc_fd, "stat", F_OK, 0) != 0;
        return;
    }
    int event = stop.si_code > 0 ? stop.si_code >> 8 : 0;
    if (event == PTRACE_EVENT_EXEC || (stop.si_signo == SIGTRAP && stop.si_code == SYSCALL_STOP)) {
        gate->is_held = take_stop(gate, event);
        gate->stops += gate->is_held;
        gate->looking = gate->is_held ? gate->wanting : 0;
        if (!gate->is_held)
            resume(gate, 0);
    } else {
        gate->is_last = event; // It exits, or is being stopped.
        resume(gate, event ? 0 : stop.si_signo);
    }
}

enum gate_news gate_poll(struct gate_ticket *ticket)
{
    struct gate *gate = ticket->gate;
    enum gate_news news = GATE_NOTHING;
    pthread_mutex_lock(&lock);
    if (ticket->is_tracer)
        drive(gate);
    if (gate->is_held && !ticket->is_done && ticket->stops_seen != gate->stops)
        news = gate->is_last ? GATE_HELD_LAST : GATE_HELD;
    bool is_over = gate->is_gone || (ticket->is_done && !ticket->is_tracer);
    pthread_mutex_unlock(&lock);
    if (is_over)
        gate_leave(ticket);
    return is_over ? GATE_NOTHING : news;
}

static void pass_locked(struct gate_ticket *ticket, bool is_done)
{
    struct gate *gate = ticket->gate;
    if (ticket->is_done)
        return;
    gate->looking -= gate->is_held && ticket->stops_seen != gate->stops;
    gate->wanting -= is_done;
    ticket->stops_seen = gate->stops;
    ticket->is_done = is_done;
}

void gate_pass(struct gate_ticket *ticket, bool is_done)
{
    pthread_mutex_lock(&lock);
    pass_locked(ticket, is_done);
    pthread_mutex_unlock(&lock);
}

void gate_leave(struct gate_ticket *ticket)
{
    struct gate *gate = ticket->gate;
    if (!gate)
        return;
    pthread_mutex_lock(&lock);
    pass_locked(ticket, true);
    if (ticket->is_tracer && !gate->is_gone) {
        // This fails if the command is running, and the end of this thread does it then.
        ptrace(PTRACE_DETACH, gate->pid, NULL, 0L);
        gate->is_gone = true;
    }
    if (!--gate->tickets) {
        struct gate **link = &gates;
        while (*link != gate)
            link = &(*link)->next;
        *link = gate->next;
        close(gate->proc_fd);
        free(gate);
    }
    pthread_mutex_unlock(&lock);
    ticket->gate = NULL;
}
