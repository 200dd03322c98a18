// The domains KERNEL and MEMORY, from the kernel's log.
#pragma once

#include "plugins/support/kernel_log.h"
#include "plugins/sysevent/events.h"

struct kernel_faults {
    struct kernel_log log;
    uint64_t dump_until; // Warnings before this time are the registers and stacks of the previous event.
};

// Handles one message. False if there is none now.
bool kernel_faults_read(struct kernel_faults *faults, struct events *events);
