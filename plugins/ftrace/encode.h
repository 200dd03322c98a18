// Kernel events as protobuf. Field numbers are those of ftrace.proto.
#pragma once

#include "plugins/ftrace/plan.h"
#include "plugins/ftrace/threads.h"
#include "proto/pb.h"

enum {
    RESULT_STATS = 1,
    RESULT_DETAIL = 2,
    RESULT_SYMBOL = 5,
    RESULT_CLOCK = 6,
    RESULT_COMM = 8,
    RESULT_TRACEPOINT = 1000,
    RESULT_SYSCALL = 1001,

    DETAIL_CPU = 1,
    DETAIL_EVENT = 2,
    DETAIL_OVERWRITE = 3,

    EVENT_GENERIC = 10000,
};

struct event {
    const struct plan *plan;
    struct bytes bytes;
    uint64_t timestamp;
    const struct thread *thread;
    const char *caller_name; // May be NULL.
};

// Appends it as a member of FtraceCpuDetailMsg.
void encode_event(struct buf *out, const struct plans *plans, const struct event *event);

// A TracepointDescription as a member of TracePluginResult. Close it with pb_end().
size_t encode_description_begin(struct buf *out, uint32_t id, const char *path);
void encode_description_field(struct buf *out, const char *name, const struct field *field);

// SymbolsDetailMsg, SyscallName and CommDictMsg are all a number and a name.
void encode_name(struct buf *out, uint32_t member, uint64_t number, const char *name);

void encode_syscall_names(struct buf *out);
