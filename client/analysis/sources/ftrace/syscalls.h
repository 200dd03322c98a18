// System calls, each from its entry to its exit.
#pragma once

#include "client/analysis/trace.h"

// The device says what its numbers mean. One without a name is shown as sys_N.
void syscalls_name(struct trace *trace, uint64_t number, string_id name);

// For the tracepoints of single calls. They count only in a trace without raw_syscalls, which would repeat them.
void syscalls_enter_named(struct trace *trace, int64_t ts, row_id itid, int64_t number, const char *name);
void syscalls_exit_named(struct trace *trace, int64_t ts, row_id itid, int64_t number, int64_t result);
