// Where an x86-64 or arm64 instruction ends, and where it sends the thread.
#pragma once

#include "common/stack/cursor.h"

enum flow {
    FLOW_UNKNOWN, // Nothing can be said of it, not even its length.
    FLOW_ON,      // To the next one, as a call does in the end.
    FLOW_BRANCH,  // To the target, or on.
    FLOW_JUMP,
    FLOW_INDIRECT_JUMP,
    FLOW_RETURN,
};

// Takes one off the front of `code`. A branch and a jump set `*target`.
enum flow instruction_take(enum stack_arch arch, struct cursor *code, uint64_t *target);
