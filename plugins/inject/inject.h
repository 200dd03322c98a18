// Makes a running process load a shared library, by lending one of its threads to dlopen() under ptrace.
//
// The other threads run on. The borrowed one gets back its registers, signal mask, errno and unfinished system call.
// If this process dies at any point, a signal frame that was left on the thread's stack gives back all but errno.
#pragma once

#include "common/error.h"

struct injection {
    int proc_fd;              // Its folder in /proc.
    const char *library;      // An absolute path, which must be valid inside the process's root.
    const char *musl_library; // Taken instead for a process that runs on musl. May be NULL.
    uint64_t patience_ns;     // For finding a safe moment, and then again for the call.
};

struct sonde_error *inject_library(const struct injection *injection);

// Reads an int that one of the process's modules exports, without stopping the process.
struct sonde_error *inject_read_variable(int proc_fd, const char *name, int *ret);
