// Recognises a stack without recording it: a walk that knows only the common kind of frame, and keeps only a hash.
//
// The real unwinder takes over for new stacks and for unusual frames.
#pragma once

#include "common/base.h"
#include "common/stack/live.h"

enum {
    FINGERPRINT_STEPS = 4096
};

// How to get from a return address to the next one.
struct fingerprint_step {
    uintptr_t pc;
    int32_t return_offset; // From the base, which is the sp or the fp, to the caller's return address.
    int16_t fp_offset;     // From there to the saved fp, or 0.
    uint8_t is_from_fp;
    uint8_t stop; // 0, or an enum fingerprint_stop.
};

enum fingerprint_stop {
    FINGERPRINT_OUTERMOST = 1,
    FINGERPRINT_UNUSUAL,
};

// Zero is a valid empty cache.
struct fingerprint_cache {
    struct fingerprint_step steps[FINGERPRINT_STEPS];
};

// Each pc may be in either entry of a pair. This leaves it in `first`.
void fingerprint_learn(struct fingerprint_cache *cache, size_t first, const struct unwinder *unwinder, uintptr_t pc);

static inline uint64_t fingerprint_add(uint64_t hash, uint64_t address)
{
    hash = (hash ^ address) * UINT64_C(0x9e3779b97f4a7c15);
    return hash << 29 | hash >> 35;
}

// Adds at most `depth` frames to `hash`. False if it takes the real unwinder, as on other machines than x86-64.
static inline bool fingerprint_take(struct fingerprint_cache *cache, const struct live_unwinder *live,
                                    const struct stack_registers *registers, uint32_t depth, uint64_t *ret)
{
    const enum stack_arch arch = STACK_ARCH_NATIVE;
    const struct stack_abi abi = stack_abi_of(arch);
    uintptr_t pc = (uintptr_t)registers->pc + 1, fp = (uintptr_t)registers->values[abi.fp];
    uintptr_t sp = (uintptr_t)registers->values[abi.sp], lowest = sp, last = live->stack_end - sizeof sp;
    if (arch != STACK_ARCH_X86_64 || sp < live->stack_start || sp >= live->stack_end)
        return false;
    uint64_t hash = *ret;
    for (;;) {
        size_t index = pc % FINGERPRINT_STEPS;
        const struct fingerprint_step *step = &cache->steps[index];
        if (UNLIKELY(step->pc != pc) && (step = &cache->steps[index ^ 1])->pc != pc) {
            fingerprint_learn(cache, index, &live->unwinder, pc);
            step = &cache->steps[index];
        }
        hash = fingerprint_add(hash, pc);
        if (UNLIKELY(step->stop || !depth--)) {
            *ret = hash;
            return step->stop != FINGERPRINT_UNUSUAL;
        }
        uintptr_t slot = (step->is_from_fp ? fp : sp) + (uintptr_t)step->return_offset;
        uintptr_t fp_slot = slot + (uintptr_t)step->fp_offset;
        if (UNLIKELY(slot < sp || slot > last || fp_slot < lowest))
            return false;
        uintptr_t saved_fp = *(const uintptr_t *)fp_slot;
        fp = step->fp_offset ? saved_fp : fp;
        pc = *(const uintptr_t *)slot;
        sp = slot + sizeof sp;
        if (UNLIKELY(!pc))
            return false;
    }
}
