#include "client/analysis/input/perf/sample.h"

// These are newer than some systems' headers.
enum {
    FORMAT_LOST = 1 << 4,
    BRANCH_HARDWARE_INDEX = 1 << 17,
    BRANCH_COUNTERS = 1 << 19,
};

static size_t size_of(uint64_t fields)
{
    return sizeof(uint64_t) * (size_t)__builtin_popcountll(fields);
}

static void take_counters(uint64_t format, struct cursor *body, struct perf_sample *sample)
{
    size_t times = size_of(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
    bool is_group = format & PERF_FORMAT_GROUP;
    uint64_t count = is_group ? take_u64(body) : 1;
    cursor_take(body, is_group ? times : 0);
    sample->counter_id_offset = sizeof(uint64_t) + (is_group ? 0 : times);
    sample->counter_size = sample->counter_id_offset + size_of(format & (PERF_FORMAT_ID | FORMAT_LOST));
    struct cursor counters = take_array(body, count, sample->counter_size);
    if (format & PERF_FORMAT_ID)
        sample->counters = counters;
}

static void take_branches(uint64_t kind, struct cursor *body, struct perf_sample *sample)
{
    uint64_t count = take_u64(body);
    cursor_take(body, size_of(kind & BRANCH_HARDWARE_INDEX));
    sample->branches = take_array(body, count, sizeof(struct perf_branch_entry));
    take_array(body, count, size_of(kind & BRANCH_COUNTERS));
}

static void take_stack(struct cursor *body, struct perf_sample *sample)
{
    struct cursor copy = cursor_take(body, take_u64(body));
    if (!cursor_left(&copy))
        return;
    sample->stack = cursor_take(&copy, take_u64(body));
    body->failed |= copy.failed;
}

bool perf_sample_parse(const struct perf_event_attr *attr, struct cursor body, struct perf_sample *ret)
{
    uint64_t fields = attr->sample_type;
    *ret = (struct perf_sample){ 0 };
    cursor_take(&body, size_of(fields & PERF_SAMPLE_IDENTIFIER));
    ret->ip = fields & PERF_SAMPLE_IP ? take_u64(&body) : 0;
    ret->pid = fields & PERF_SAMPLE_TID ? take_u32(&body) : 0;
    ret->tid = fields & PERF_SAMPLE_TID ? take_u32(&body) : 0;
    ret->time = fields & PERF_SAMPLE_TIME ? take_u64(&body) : 0;
    cursor_take(&body, size_of(fields & (PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
    ret->cpu = fields & PERF_SAMPLE_CPU ? (uint32_t)take_u64(&body) : 0;
    ret->period = fields & PERF_SAMPLE_PERIOD ? take_u64(&body) : attr->sample_period;
    if (fields & PERF_SAMPLE_READ)
        take_counters(attr->read_format, &body, ret);
    if (fields & PERF_SAMPLE_CALLCHAIN)
        ret->chain = take_array(&body, take_u64(&body), sizeof(uint64_t));
    if (fields & PERF_SAMPLE_RAW)
        ret->raw = cursor_take(&body, take_u32(&body));
    if (fields & PERF_SAMPLE_BRANCH_STACK)
        take_branches(attr->branch_sample_type, &body, ret);
    if (fields & PERF_SAMPLE_REGS_USER && (ret->abi = take_u64(&body)))
        ret->registers = cursor_take(&body, size_of(attr->sample_regs_user));
    if (fields & PERF_SAMPLE_STACK_USER)
        take_stack(&body, ret);
    ret->rest = body;
    return !body.failed;
}

uint64_t perf_record_time(const struct perf_event_attr *attr, uint32_t type, struct cursor body)
{
    uint64_t fields = attr->sample_type;
    if (!(fields & PERF_SAMPLE_TIME) || (type != PERF_RECORD_SAMPLE && !attr->sample_id_all))
        return 0;
    size_t before = size_of(fields & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID));
    size_t from_end = size_of(fields & (PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
                                        PERF_SAMPLE_IDENTIFIER));
    cursor_take(&body, type == PERF_RECORD_SAMPLE ? before : cursor_left(&body) - from_end);
    return take_u64(&body);
}
