#include "plugins/heap/preload/fingerprint.h"

static struct fingerprint_step step_of(const struct unwind_rule *rule, uintptr_t pc)
{
    const struct stack_abi abi = stack_abi_of(STACK_ARCH_NATIVE);
    const int32_t word = abi.word_size;
    const unsigned usual = UNWIND_RETURN_SAVED | UNWIND_FP_SAVED | UNWIND_SPARE_SAVED;
    bool saves_fp = rule->flags & UNWIND_FP_SAVED;
    if (rule->kind == UNWIND_OUTERMOST)
        return (struct fingerprint_step){ .pc = pc, .stop = FINGERPRINT_OUTERMOST };
    if (rule->kind != UNWIND_DIRECT || rule->flags & ~usual || !(rule->flags & UNWIND_RETURN_SAVED) ||
        rule->return_offset != -word || rule->cfa_offset < word || (rule->base != abi.sp && rule->base != abi.fp) ||
        (saves_fp && (rule->fp_offset >= -word || rule->fp_offset < INT16_MIN)))
        return (struct fingerprint_step){ .pc = pc, .stop = FINGERPRINT_UNUSUAL };
    return (struct fingerprint_step){ .pc = pc,
                                      .return_offset = rule->cfa_offset - word,
                                      .fp_offset = (int16_t)(saves_fp ? rule->fp_offset + word : 0),
                                      .is_from_fp = rule->base == abi.fp };
}

void fingerprint_learn(struct fingerprint_cache *cache, size_t first, const struct unwinder *unwinder, uintptr_t pc)
{
    struct unwind_rule rule = unwinder->find_rule(unwinder->context, pc - 1, UNWIND_IN_CALL);
    if (cache->steps[first].pc)
        cache->steps[first ^ 1] = cache->steps[first];
    cache->steps[first] = step_of(&rule, pc);
}
