// Shared by the files of the runtime. They use bare system calls: libc's wrappers are cancellation points, and
// a program or another source may have replaced them.
#pragma once

#include <errno.h>
#include <sys/syscall.h>

#include "plugins/agent/runtime/agent.h"

static inline void restore_errno(const int *saved)
{
    errno = *saved;
}

#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) const int saved_errno_ = errno

// door.c

// Fills in what a request says about the process. False in the child of a vfork(), which must not speak for it.
bool door_describe(enum agent_source source, struct agent_request *request);

// writer.c

// In a new child, whose rings stayed with its parent.
void writers_forget(void);

// link.c

enum link_result {
    LINK_ANSWERED,
    LINK_REFUSED, // No such session, or it does not want us.
    LINK_FAILED,  // It may work later.
};

// `memory_fd` gets the ring, or -1.
enum link_result link_ask(uint64_t address, const struct agent_request *request, struct agent_reply *reply,
                          int *memory_fd);

// Wakes the hub. False if it has gone.
bool link_ring_bell(enum agent_source source, uint64_t address);
