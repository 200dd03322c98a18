// The easy handles that are under way, also while nobody records, so that a session can join in the middle.
// libcurl lets only one thread at a time use a handle, and so only the search needs atomics.
#pragma once

#include "common/base.h"

struct transfer {
    void *_Atomic easy; // NULL while it is free.
    uint64_t start;
    uint32_t id;
    bool is_performed; // By curl_easy_perform(), which has a multi handle inside.
    bool is_announced;
    struct bodies *bodies; // NULL unless they are being copied.
};

struct transfer *transfer_find(const void *easy);

// The handle must have none yet. NULL if there is no room.
struct transfer *transfer_add(void *easy);
void transfer_remove(struct transfer *transfer);
