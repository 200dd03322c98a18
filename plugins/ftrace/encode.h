// Kernel events as protobuf. Field numbers are those of ftrace.proto.
#pragma once

#include "plugins/ftrace/plan.h"
#include "plugins/ftrace/threads.h"
#include "proto/ftrace_fields.h"
#include "proto/pb.h"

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
