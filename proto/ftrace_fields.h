// Field numbers of ftrace.proto, for the code that writes and reads its events through pb.h.
#pragma once

// TracePluginResult
enum {
    RESULT_STATS = 1,
    RESULT_DETAIL = 2,
    RESULT_SYMBOL = 5,
    RESULT_CLOCK = 6,
    RESULT_COMM = 8,
    RESULT_TRACEPOINT = 1000,
    RESULT_SYSCALL = 1001,
};

// FtraceCpuDetailMsg
enum {
    DETAIL_CPU = 1,
    DETAIL_EVENT = 2,
    DETAIL_OVERWRITE = 3,
};

// FtraceEvent
enum {
    EVENT_TIMESTAMP = 1,
    EVENT_TGID = 2,
    EVENT_COMM = 3,
    EVENT_COMMON = 50,
    EVENT_FIRST_KIND = 100,
    EVENT_TRACEPOINT = 10000,
};

// FtraceEvent.CommonFileds
enum {
    COMMON_TYPE = 1,
    COMMON_FLAGS = 2,
    COMMON_PREEMPT_COUNT = 3,
    COMMON_PID = 4,
};
