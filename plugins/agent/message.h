// The records of sources whose events are rare, and come from more than one library. The body follows.
#pragma once

#include "plugins/agent/protocol.h"

struct agent_message {
    uint64_t stamp;
    uint32_t size;         // Of the body. Padding to a multiple of 8 follows that.
    uint32_t follows_loss; // This thread has dropped an event since its last message.
};

static inline size_t agent_message_span(size_t body_size)
{
    return sizeof(struct agent_message) + roundup(body_size, 8);
}
