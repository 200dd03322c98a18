// The columns of sched_slice and thread_state.
#pragma once

#include "client/analysis/trace.h"

// The kernel was not watched beyond `ts`: closes what is open, and notes switches that were missing.
void sched_end(struct trace *trace, int64_t ts);

enum {
    SCHED_TS = 1,
    SCHED_DUR,
    SCHED_TS_END,
    SCHED_CPU,
    SCHED_ITID,
    SCHED_IPID,
    SCHED_END_STATE,
    SCHED_PRIORITY,
    SCHED_ARGSET,
    SCHED_PREV_ITID,
    SCHED_PREV_STATE,
};

enum {
    STATE_ID,
    STATE_TS,
    STATE_DUR,
    STATE_CPU,
    STATE_ITID,
    STATE_TID,
    STATE_PID,
    STATE_STATE,
    STATE_ARGSET,
    STATE_WAKER,
};
