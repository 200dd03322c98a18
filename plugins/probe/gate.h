// Holds a launched command at the moments when new code has been mapped and none of it has run: at exec, and after
// each library that the dynamic linker loads. Only then are addresses known, and no call or write is missed.
//
// It takes ptrace, until the program's own code begins. The kernel lets the command go if this thread ends.
// A process can have one tracer, so the instances that wait for one command share its gate.
#pragma once

#include <sonde/plugin.h>

#include "common/base.h"

// Zero is a ticket that holds nothing.
struct gate_ticket {
    struct gate *gate;
    bool is_tracer, is_done;
    uint32_t stops_seen;
};

enum gate_news {
    GATE_NOTHING,
    GATE_HELD,      // Look at the process, and then call gate_pass().
    GATE_HELD_LAST, // The same, and its libraries are all there.
};

// False, with errno, if the command cannot be traced.
bool gate_join(struct gate_ticket *ticket, const struct sonde_target *target);

// Call it often while the ticket has a gate.
enum gate_news gate_poll(struct gate_ticket *ticket);

// With `is_done`, the command is not held for this ticket again.
void gate_pass(struct gate_ticket *ticket, bool is_done);

void gate_leave(struct gate_ticket *ticket);
