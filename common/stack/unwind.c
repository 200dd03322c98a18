#include "common/stack/unwind.h"

#include <string.h>

#include "common/base.h"

// The walk is compiled once for each machine, so that its word size and register numbers are constants.
#define SPECIALISED static inline __attribute__((always_inline))

// A step that worked. Any other result ends the stack.
#define STEPPED STACK_END_UNKNOWN

// A frame pointer further than this above the stack pointer is not one.
#define MAX_FRAME_SIZE (8 * MIB)

struct frame {
    uint64_t pc, sp, fp, spare;
    uint64_t link;                     // Valid if `is_interrupted`.
    const struct stack_registers *all; // In the innermost frame only.
    bool is_interrupted;
    bool is_by_pointer; // It was found through its callee's frame pointer.
};

SPECIALISED bool load(enum stack_arch arch, const struct stack_memory *memory, uint64_t address, uint64_t *value)
{
    size_t size = stack_abi_of(arch).word_size;
    uint64_t offset = address - memory->address, word = 0;
    if (UNLIKELY(offset >= memory->size || memory->size - offset < size))
        return false;
    memcpy(&word, memory->data + offset, size);
    *value = word;
    return true;
}

// Why a word that was needed could not be loaded.
static enum stack_end end_of_memory(const struct stack_memory *memory, uint64_t address)
{
    return address >= memory->address ? STACK_END_TRUNCATED : STACK_END_BAD_FRAME;
}

SPECIALISED bool register_value(enum stack_arch arch, const struct frame *frame, unsigned number, uint64_t *value)
{
    struct stack_abi abi = stack_abi_of(arch);
    if (LIKELY(number == abi.sp))
        *value = frame->sp;
    else if (number == abi.fp)
        *value = frame->fp;
    else if (number == abi.spare)
        *value = frame->spare;
    else if (number >= STACK_REGISTER_COUNT)
        return false;
    else if (number == abi.link && frame->is_interrupted)
        *value = frame->link;
    else if (frame->all && frame->all->known >> number & 1)
        *value = frame->all->values[number];
    else
        return false;
    return true;
}

SPECIALISED enum stack_end step_by_rule(enum stack_arch arch, const struct unwind_rule *rule,
                                        const struct stack_memory *memory, struct frame *frame)
{
    uint64_t base, pc;
    unsigned flags = rule->flags;
    if (UNLIKELY(!register_value(arch, frame, rule->base, &base)))
        return STACK_END_NO_UNWIND_INFO;
    uint64_t cfa = base + (uint64_t)rule->cfa_offset;
    if (UNLIKELY(rule->kind == UNWIND_INDIRECT)) {
        if (!load(arch, memory, cfa, &cfa))
            return end_of_memory(memory, cfa);
        cfa += (uint64_t)rule->cfa_addend;
    } else if (arch == STACK_ARCH_ARM64 && frame->is_by_pointer && flags & UNWIND_FP_SAVED) {
        // A frame record may lie anywhere in its frame, so the sp is only a bound. But fp points at this one's.
        cfa = frame->fp - (uint64_t)rule->fp_offset;
    }

    uint64_t slot = (flags & UNWIND_RETURN_AT_BASE ? base : cfa) + (uint64_t)rule->return_offset;
    if (LIKELY(flags & UNWIND_RETURN_SAVED)) {
        if (UNLIKELY(!load(arch, memory, slot, &pc)))
            return end_of_memory(memory, slot);
    } else if (!frame->is_interrupted || !register_value(arch, frame, rule->return_register, &pc)) {
        return STACK_END_NO_UNWIND_INFO;
    }
    if (UNLIKELY(cfa <= frame->sp) && !(flags & UNWIND_SIGNAL) && !(frame->is_interrupted && cfa == frame->sp))
        return STACK_END_BAD_FRAME;

    // In an epilogue, a slot that has been popped lies below the copy, and the register has its value back.
    if (flags & UNWIND_FP_SAVED)
        load(arch, memory, (flags & UNWIND_FP_AT_BASE ? base : cfa) + (uint64_t)rule->fp_offset, &frame->fp);
    if (flags & UNWIND_SPARE_SAVED)
        load(arch, memory, (flags & UNWIND_SPARE_AT_BASE ? base : cfa) + (uint64_t)rule->spare_offset, &frame->spare);
    frame->is_interrupted = flags & UNWIND_SIGNAL;
    if (arch != STACK_ARCH_X86_64 && frame->is_interrupted)
        load(arch, memory, slot - (arch == STACK_ARCH_ARM ? 4 : 16), &frame->link); // Its place in a sigcontext.
    frame->pc = pc;
    frame->sp = cfa;
    frame->is_by_pointer = false;
    return STEPPED;
}

SPECIALISED enum stack_end step_by_pointer(enum stack_arch arch, const struct stack_memory *memory, struct frame *frame)
{
    uint64_t word_size = stack_abi_of(arch).word_size, record = frame->fp, fp, pc;
    if (!record && frame->is_by_pointer)
        return STACK_END_COMPLETE; // This is how the ABIs end a chain.
    if (record - frame->sp > MAX_FRAME_SIZE || record % word_size)
        return STACK_END_NO_UNWIND_INFO;
    // GCC's ARM frames point at the return address, not at the saved pointer below it.
    if (arch == STACK_ARCH_ARM && load(arch, memory, record, &fp) && fp && fp - record > MAX_FRAME_SIZE)
        record -= word_size;
    if (!load(arch, memory, record, &fp) || !load(arch, memory, record + word_size, &pc))
        return end_of_memory(memory, record);
    frame->pc = pc;
    frame->sp = record + 2 * word_size;
    frame->fp = fp;
    frame->is_interrupted = false;
    frame->is_by_pointer = true;
    return STEPPED;
}

// Each key has two entries that it may be in; a new one moves the first to the second.
static __attribute__((noinline)) const struct unwind_rule *
find_rule_slowly(const struct unwinder *unwinder, size_t index, uint64_t key, uint64_t address, enum unwind_place place)
{
    static const struct unwind_rule not_code = { .kind = UNWIND_NOT_CODE };
    struct unwind_cache_entry *first = &unwinder->cache[index], *second = &unwinder->cache[index ^ 1];
    if (second->key == key && second->version == unwinder->version)
        return &second->rule;
    struct unwind_rule rule = unwinder->find_rule(unwinder->context, address, place);
    if (rule.kind == UNWIND_NOT_CODE)
        return &not_code;
    if (first->version)
        *second = *first;
    *first = (struct unwind_cache_entry){ key, unwinder->version, rule };
    return &first->rule;
}

SPECIALISED const struct unwind_rule *find_rule(const struct unwinder *unwinder, uint64_t address,
                                                enum unwind_place place)
{
    uint64_t key = address ^ (uint64_t)place << 62;
    size_t index = (size_t)(address ^ address >> 11) & (unwinder->cache_size - 1);
    const struct unwind_cache_entry *entry = &unwinder->cache[index];
    if (LIKELY(entry->key == key && entry->version == unwinder->version))
        return &entry->rule;
    return find_rule_slowly(unwinder, index, key, address, place);
}

SPECIALISED enum unwind_place place_of(enum stack_arch arch, const struct frame *frame)
{
    if (frame->is_interrupted)
        return UNWIND_INTERRUPTED;
    return arch == STACK_ARCH_ARM && frame->pc & 1 ? UNWIND_IN_THUMB_CALL : UNWIND_IN_CALL;
}

// Keeps the bits of a return address that say where it is: not arm64's signature, nor Thumb's mark.
SPECIALISED uint64_t code_mask(enum stack_arch arch, const struct unwinder *unwinder)
{
    if (arch == STACK_ARCH_ARM64)
        return UINT64_MAX >> (unwinder->highest_code ? __builtin_clzll(unwinder->highest_code) : 16);
    return arch == STACK_ARCH_ARM ? UINT32_MAX - 1 : UINT64_MAX;
}

static uint64_t known_value(const struct stack_registers *registers, unsigned number)
{
    return number < STACK_REGISTER_COUNT && registers->known >> number & 1 ? registers->values[number] : 0;
}

SPECIALISED void walk(enum stack_arch arch, bool use_rules, const struct unwinder *unwinder,
                      const struct stack_registers *registers, struct stack_memory memory, struct stack_trace *trace)
{
    static const struct unwind_rule no_rule = { .kind = UNWIND_NO_RULE };
    struct stack_abi abi = stack_abi_of(arch);
    struct frame frame = {
        .pc = registers->pc,
        .sp = known_value(registers, abi.sp),
        .fp = known_value(registers, abi.fp),
        .spare = known_value(registers, abi.spare),
        .link = known_value(registers, abi.link),
        .all = registers,
        .is_interrupted = true,
    };
    uint64_t mask = code_mask(arch, unwinder), address = frame.pc, *addresses = trace->addresses;
    size_t count = 0, capacity = trace->capacity;
    enum stack_end end;
    for (;;) {
        const struct unwind_rule *rule = use_rules ? find_rule(unwinder, address, place_of(arch, &frame)) : &no_rule;
        if (UNLIKELY(rule->kind == UNWIND_NOT_CODE) && count) {
            end = frame.is_by_pointer ? STACK_END_NO_UNWIND_INFO : STACK_END_BAD_FRAME;
            break;
        }
        if (UNLIKELY(count == capacity)) {
            end = STACK_END_DEPTH_LIMIT;
            break;
        }
        addresses[count++] = address;
        if (LIKELY(rule->kind >= UNWIND_DIRECT))
            end = step_by_rule(arch, rule, &memory, &frame);
        else
            end = rule->kind == UNWIND_OUTERMOST ? STACK_END_COMPLETE : step_by_pointer(arch, &memory, &frame);
        if (UNLIKELY(end != STEPPED))
            break;
        if (UNLIKELY(!frame.pc)) { // Some thread starts have a return address of 0 in place of a rule that says so.
            end = frame.is_by_pointer && frame.fp ? STACK_END_NO_UNWIND_INFO : STACK_END_COMPLETE;
            break;
        }
        frame.all = NULL;
        address = (frame.pc & mask) - !frame.is_interrupted;
    }
    trace->count = count;
    trace->end = end;
}

void unwind_stack(const struct unwinder *unwinder, const struct stack_registers *registers,
                  const struct stack_memory *memory, struct stack_trace *trace)
{
    if (unwinder->arch == STACK_ARCH_ARM64)
        walk(STACK_ARCH_ARM64, true, unwinder, registers, *memory, trace);
    else if (unwinder->arch == STACK_ARCH_ARM)
        walk(STACK_ARCH_ARM, true, unwinder, registers, *memory, trace);
    else
        walk(STACK_ARCH_X86_64, true, unwinder, registers, *memory, trace);
}

void unwind_frame_pointers(const struct unwinder *unwinder, const struct stack_registers *registers,
                           const struct stack_memory *memory, struct stack_trace *trace)
{
    if (unwinder->arch == STACK_ARCH_ARM64)
        walk(STACK_ARCH_ARM64, false, unwinder, registers, *memory, trace);
    else if (unwinder->arch == STACK_ARCH_ARM)
        walk(STACK_ARCH_ARM, false, unwinder, registers, *memory, trace);
    else
        walk(STACK_ARCH_X86_64, false, unwinder, registers, *memory, trace);
    // Code that keeps no frame pointer is skipped unseen, so the end of the chain proves nothing.
    if (trace->end != STACK_END_DEPTH_LIMIT)
        trace->end = STACK_END_UNKNOWN;
}
