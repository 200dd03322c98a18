#include "plugins/perf/record.h"

#include <string.h>

struct sample_head {
    uint64_t id, ip;
    int32_t pid, tid;
    uint64_t time;
};

struct trailer {
    int32_t pid, tid;
    uint64_t time, id;
};

// Takes `count` items off the front. NULL if there are not as many.
static const void *take(struct bytes *rest, uint64_t count, size_t item_size)
{
    if (count > rest->size / item_size)
        return NULL;
    const void *items = rest->data;
    rest->data += count * item_size;
    rest->size -= count * item_size;
    return items;
}

static bool take_word(struct bytes *rest, uint64_t *value)
{
    const uint64_t *word = take(rest, 1, sizeof *word);
    if (word)
        *value = *word;
    return word;
}

bool record_open(struct bytes record, struct record_origin *ret)
{
    const struct perf_event_header *header = take(&record, 1, sizeof *header);
    if (!header || record.size % 8)
        return false;
    if (header->type == PERF_RECORD_SAMPLE) {
        const struct sample_head *head = (const struct sample_head *)record.data;
        if (record.size < sizeof *head)
            return false;
        *ret = (struct record_origin){ header->type, header->misc, head->pid, head->tid, head->time, head->id, record };
        return true;
    }
    if (record.size < sizeof(struct trailer))
        return false;
    record.size -= sizeof(struct trailer);
    const struct trailer *tail = (const struct trailer *)(record.data + record.size);
    *ret = (struct record_origin){ header->type, header->misc, tail->pid, tail->tid, tail->time, tail->id, record };
    return true;
}

static bool read_chain(struct bytes *rest, struct record_sample *sample)
{
    uint64_t count;
    const uint64_t *chain;
    if (!take_word(rest, &count) || !(chain = take(rest, count, sizeof *chain)))
        return false;
    size_t *depth = NULL;
    for (size_t i = 0; i < count; i++) {
        if (chain[i] == PERF_CONTEXT_KERNEL) {
            sample->kernel_chain = chain + i + 1;
            *(depth = &sample->kernel_depth) = 0;
        } else if (chain[i] == PERF_CONTEXT_USER) {
            sample->user_chain = chain + i + 1;
            *(depth = &sample->user_depth) = 0;
        } else if (chain[i] >= PERF_CONTEXT_MAX) {
            depth = NULL;
        } else if (depth) {
            ++*depth;
        }
    }
    return true;
}

static bool read_branches(struct bytes *rest, struct record_sample *sample)
{
    uint64_t count;
    if (!take_word(rest, &count) || !(sample->branches = take(rest, count, sizeof *sample->branches)))
        return false;
    sample->branch_count = (size_t)count;
    return true;
}

static bool read_registers(struct bytes *rest, uint64_t mask, struct record_sample *sample)
{
    return take_word(rest, &sample->abi) &&
           (!sample->abi || (sample->registers = take(rest, (uint64_t)__builtin_popcountll(mask), sizeof(uint64_t))));
}

static bool read_stack(struct bytes *rest, struct record_sample *sample)
{
    uint64_t reserved, copied;
    if (!take_word(rest, &reserved))
        return false;
    if (!reserved)
        return true;
    if (reserved % 8 || !(sample->stack.data = take(rest, reserved, 1)) || !take_word(rest, &copied) ||
        copied > reserved)
        return false;
    sample->stack.size = (size_t)copied;
    return true;
}

bool record_read_sample(const struct record_origin *origin, const struct perf_event_attr *attr,
                        struct record_sample *ret)
{
    struct bytes rest = origin->body;
    const struct sample_head *head = take(&rest, 1, sizeof *head);
    if (!head)
        return false;
    uint64_t fields = attr->sample_type;
    *ret = (struct record_sample){
        .ip = head->ip,
        .period = attr->sample_period,
        .in_kernel = (origin->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER,
    };
    return (!(fields & PERF_SAMPLE_PERIOD) || take_word(&rest, &ret->period)) &&
           (!(fields & PERF_SAMPLE_CALLCHAIN) || read_chain(&rest, ret)) &&
           (!(fields & PERF_SAMPLE_BRANCH_STACK) || read_branches(&rest, ret)) &&
           (!(fields & PERF_SAMPLE_REGS_USER) || read_registers(&rest, attr->sample_regs_user, ret)) &&
           (!(fields & PERF_SAMPLE_STACK_USER) || read_stack(&rest, ret));
}

const void *record_body(const struct record_origin *origin, size_t size, const char **text)
{
    struct bytes rest = origin->body;
    const void *body = take(&rest, 1, size);
    if (!body || (text && !memchr(rest.data, 0, rest.size)))
        return NULL;
    if (text)
        *text = (const char *)rest.data;
    return body;
}
