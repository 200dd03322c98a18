// A sandbox may kill a process for the system calls that loading and running the agent takes. This asks it first.
#pragma once

#include "common/error.h"

// For a thread that the caller has stopped with ptrace.
struct sonde_error *seccomp_check(int proc_fd, int32_t tid);
