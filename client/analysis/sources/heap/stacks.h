// nativehook's stacks in its three modes (inline frames, ids, raw addresses), as the table native_hook_frame
// and as stacks of the trace.
#pragma once

#include "client/analysis/module.h"
#include "client/analysis/track/heap.h"
#include "proto/pb.h"

struct heap_stacks;
extern const struct module heap_stacks_module;

// Takes one dictionary member of NativeHookData, and ignores the others. False if it is damaged.
bool heap_stacks_define(struct heap_stacks *stacks, const struct pb_field *member);

// Inline frames are the fields of `event` that have that number.
struct heap_site heap_stacks_by_id(const struct heap_stacks *stacks, int32_t pid, uint32_t id);
struct heap_site heap_stacks_inline(struct heap_stacks *stacks, int32_t pid, struct bytes event, uint32_t number);

string_id heap_stacks_thread_name(const struct heap_stacks *stacks, int32_t pid, uint32_t id);
