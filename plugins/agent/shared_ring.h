// The hub's end of a ring. The program can write to all of its memory, so what matters is kept here.
#pragma once

#include "common/buf.h"
#include "plugins/agent/protocol.h"

struct shared_ring {
    struct agent_ring *header;
    uint32_t size, head, tail, dropped;
    uint32_t uid;
};

// Gives the sealed memfd, or -1 with errno. As a user's rings add up, new ones are smaller than `wanted`, then have no
// room at all, and at last are refused with EDQUOT.
int shared_ring_init(struct shared_ring *ring, uint32_t uid, size_t wanted, struct bytes config);
void shared_ring_deinit(struct shared_ring *ring);

// Notes how far the program has written. False if it has damaged the ring.
bool shared_ring_look(struct shared_ring *ring);

// Appends up to `most` bytes of what the last look found, and frees their room. False if none were left.
bool shared_ring_read(struct shared_ring *ring, size_t most, struct buf *out);

// The events dropped since the last call.
uint32_t shared_ring_take_dropped(struct shared_ring *ring);
