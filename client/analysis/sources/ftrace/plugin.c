// ftrace-plugin's records, decoded in place. Field numbers are those of ftrace.proto.
#include <inttypes.h>

#include "client/analysis/sources/ftrace/events.h"
#include "client/analysis/sources/ftrace/markers.h"
#include "client/analysis/sources/ftrace/sched.h"
#include "client/analysis/sources/ftrace/syscalls.h"
#include "client/analysis/sources/ftrace/tracepoints.h"
#include "client/analysis/track/tasks.h"
#include "proto/ftrace.pb-c.h"
#include "proto/ftrace_fields.h"
#include "proto/pb.h"

enum {
    FLAGS_INTERRUPT = 0x08 | 0x10 // Hard and soft, in an event's common flags.
};

// What hiprofiler's files say about the kernel's overruns. Ours count those in each record's total.
struct cpu_account {
    uint64_t known_lost; // At the start, or reported since.
    int64_t last_ts;
};

struct late_name {
    int32_t tid;
    string_id name;
};

struct ftrace {
    struct trace *trace;
    struct kernel_events *events;
    struct tracepoints *tracepoints;
    clockid_t clock;
    int64_t started;
    struct map cpu_rows;
    VEC(struct cpu_account) cpus;
    VEC(struct late_name) names;
    bool ended; // It is one of our traces, which go on for a moment after the last kernel event.
};

static struct cpu_account *account_of(struct ftrace *ftrace, uint64_t cpu)
{
    uint64_t *row = map_slot(&ftrace->cpu_rows, cpu);
    if (row && !*row && vec_push(&ftrace->cpus, (struct cpu_account){ .last_ts = NO_VALUE }))
        *row = ftrace->cpus.count;
    ftrace->trace->failed |= !row || !*row;
    return row && *row ? &ftrace->cpus.items[*row - 1] : NULL;
}

static inline string_id intern_field(struct trace *trace, struct bytes text)
{
    return text.size ? trace_intern(trace, text) : 0;
}

static bool decode_body(struct ftrace *ftrace, struct event_route *route, struct bytes body, struct kernel_event *event)
{
    const struct event_field *fields = route->kind->fields;
    struct bytes marker = { 0 };
    struct pb_reader reader = pb_read(body);
    for (struct pb_field field; pb_next(&reader, &field);) {
        unsigned i = 0;
        while (i < route->field_count && fields[i].number != field.number)
            i++;
        if (i < route->field_count && fields[i].type == FIELD_MARKER)
            marker = field.bytes;
        else if (i < route->field_count)
            event->values[i] =
                fields[i].type == FIELD_TEXT ? intern_field(ftrace->trace, field.bytes) : (int64_t)field.value;
    }
    // Afterwards, because a state of 0 is not on the wire.
    for (unsigned i = 0; i < route->field_count; i++)
        if (fields[i].type == FIELD_STATE)
            event->values[i] = kernel_events_state(ftrace->events, (uint64_t)event->values[i]);
    if (!reader.damaged && (fields[0].type != FIELD_MARKER || marker_parse(ftrace->trace, route, marker, event)))
        kernel_events_push(route, event);
    return !reader.damaged;
}

// The last varint of that number; 0 if there is none.
static uint64_t find_number(struct bytes message, uint32_t number)
{
    uint64_t value = 0;
    struct pb_reader reader = pb_read(message);
    for (struct pb_field field; pb_next(&reader, &field);)
        value = field.number == number ? field.value : value;
    return value;
}

static void decode_common(struct bytes encoded, struct kernel_event *event)
{
    struct pb_reader reader = pb_read(encoded);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if (field.number == COMMON_PID)
            event->tid = (int32_t)field.value;
        else if (field.number == COMMON_FLAGS)
            event->in_interrupt = field.value & FLAGS_INTERRUPT;
    }
}

static bool decode_event(struct ftrace *ftrace, struct bytes encoded, struct kernel_event *event)
{
    struct pb_field body = { 0 };
    uint64_t timestamp = 0;
    struct pb_reader reader = pb_read(encoded);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if (field.number == EVENT_TIMESTAMP)
            timestamp = field.value;
        else if (field.number == EVENT_TGID)
            event->tgid = MAX((int32_t)field.value, 0);
        else if (field.number == EVENT_COMM)
            event->comm = bytes_equal_string(field.bytes, "<...>") ? 0 : intern_field(ftrace->trace, field.bytes);
        else if (field.number == EVENT_COMMON)
            decode_common(field.bytes, event);
        else if (field.number >= EVENT_FIRST_KIND && field.type == PB_BYTES)
            body = field;
    }
    if (reader.damaged)
        return false;
    event->ts = trace_time(ftrace->trace, ftrace->clock, timestamp);
    if (body.number == EVENT_TRACEPOINT)
        return tracepoints_push(ftrace->tracepoints, event, body.bytes);
    struct event_route *route = kernel_events_by_number(ftrace->events, body.number);
    if (route && !route->kind->handle)
        return tracepoints_push_member(ftrace->tracepoints, event, body.number, body.bytes);
    if (route)
        return decode_body(ftrace, route, body.bytes, event);
    kernel_events_count(ftrace->events, trace_intern_format(ftrace->trace, "event %u", (unsigned)body.number),
                        TALLY_NOT_SUPPORTED);
    return true;
}

static void add_overrun(struct ftrace *ftrace, struct delivery *delivery, uint64_t cpu, uint64_t lost, int64_t from,
                        int64_t to)
{
    if (lost && !delivery->source->counted)
        health_loss(ftrace->trace, delivery->source, from, to, (uint32_t)cpu, (int64_t)MIN(lost, INT64_MAX),
                    "kernel buffer overrun");
}

// Flattened, because calls of pb_next() would take a sixth of a whole import.
__attribute__((flatten)) static bool decode_detail(struct ftrace *ftrace, struct bytes encoded,
                                                   struct delivery *delivery)
{
    uint32_t cpu = (uint32_t)find_number(encoded, DETAIL_CPU);
    uint64_t overwritten = 0;
    int64_t first_ts = NO_VALUE, last_ts = NO_VALUE;
    struct pb_reader reader = pb_read(encoded);
    for (struct pb_field field; pb_next(&reader, &field);) {
        overwritten += field.number == DETAIL_OVERWRITE ? field.value : 0;
        if (field.number != DETAIL_EVENT)
            continue;
        struct kernel_event event = { .cpu = cpu };
        if (!decode_event(ftrace, field.bytes, &event))
            return false;
        delivery->events++;
        first_ts = first_ts == NO_VALUE ? event.ts : first_ts;
        last_ts = event.ts;
    }
    struct cpu_account *account = reader.damaged ? NULL : account_of(ftrace, cpu);
    if (account) {
        add_overrun(ftrace, delivery, cpu, overwritten, account->last_ts,
                    first_ts == NO_VALUE ? delivery->ts : first_ts);
        account->known_lost += overwritten;
        account->last_ts = MAX(account->last_ts, last_ts);
    }
    return !reader.damaged;
}

static void take_clock(struct ftrace *ftrace, const char *name)
{
    if (*name)
        ftrace->clock = strcmp(name, "mono") == 0       ? CLOCK_MONOTONIC
                        : strcmp(name, "mono_raw") == 0 ? CLOCK_MONOTONIC_RAW
                                                        : CLOCK_BOOTTIME;
}

static bool decode_stats(struct ftrace *ftrace, struct bytes encoded, struct delivery *delivery)
{
    AUTO_PB(Pb__FtraceCpuStatsMsg) stats = NULL;
    if (!payload_unpack(ftrace->trace, encoded, &pb__ftrace_cpu_stats_msg__descriptor, &stats))
        return false;
    take_clock(ftrace, stats->trace_clock);
    bool at_start = stats->status == PB__FTRACE_CPU_STATS_MSG__STATUS__TRACE_START;
    ftrace->ended = !at_start && delivery->source->counted;
    if (at_start)
        ftrace->started = delivery->ts;
    for (size_t i = 0; i < stats->n_per_cpu_stats; i++) {
        const Pb__PerCpuStatsMsg *cpu = stats->per_cpu_stats[i];
        struct cpu_account *account = account_of(ftrace, cpu->cpu);
        uint64_t lost = cpu->overrun + cpu->commit_overrun + cpu->dropped_events;
        if (account && !at_start && lost > account->known_lost)
            add_overrun(ftrace, delivery, cpu->cpu, lost - account->known_lost, ftrace->started, delivery->ts);
        // The source's own count has these, but not by CPU.
        if (lost && !at_start && delivery->source->counted)
            health_warn(ftrace->trace, "overrun",
                        "CPU %" PRIu64 ": the kernel overwrote %" PRIu64
                        " events; record fewer, or raise --kernel-buffer",
                        cpu->cpu, lost);
        if (account)
            account->known_lost = lost;
    }
    return true;
}

// SymbolsDetailMsg, SyscallName and CommDictMsg are all a number and a name.
static bool decode_name(struct ftrace *ftrace, const struct pb_field *entry)
{
    string_id name = 0;
    struct pb_reader reader = pb_read(entry->bytes);
    for (struct pb_field field; pb_next(&reader, &field);)
        name = field.number == 2 ? intern_field(ftrace->trace, field.bytes) : name;
    uint64_t number = find_number(entry->bytes, 1);
    if (entry->number == RESULT_SYMBOL)
        kernel_events_add_symbol(ftrace->events, number, name);
    else if (entry->number == RESULT_SYSCALL)
        syscalls_name(ftrace->trace, number, name);
    else
        ftrace->trace->failed |= !vec_push(&ftrace->names, (struct late_name){ (int32_t)number, name });
    return !reader.damaged;
}

static void ftrace_find_clocks(void *state, struct bytes payload)
{
    struct ftrace *ftrace = state;
    uint64_t times[PB__CLOCK_DETAIL_MSG__CLOCK_ID__MONOTONIC_RAW + 1] = { 0 };
    struct pb_reader reader = pb_read(payload);
    for (struct pb_field field; pb_next(&reader, &field);) {
        AUTO_PB(Pb__ClockDetailMsg) clock = NULL;
        if (field.number == RESULT_CLOCK &&
            payload_unpack(ftrace->trace, field.bytes, &pb__clock_detail_msg__descriptor, &clock) && clock->time &&
            (size_t)clock->id < COUNT_OF(times))
            times[clock->id] = clock->time->tv_sec * NS_PER_S + clock->time->tv_nsec;
    }
    trace_set_clocks(ftrace->trace,
                     &(struct clock_snapshot){ times[1], times[2], times[3], times[4], times[5], times[6] });
}

static bool ftrace_decode(void *state, struct delivery *delivery)
{
    struct ftrace *ftrace = state;
    bool intact = true;
    delivery->events = 0;
    if (delivery->source->counted)
        kernel_events_trust_names(ftrace->events);
    struct pb_reader reader = pb_read(delivery->record.payload);
    for (struct pb_field field; intact && pb_next(&reader, &field);) {
        if (field.number == RESULT_DETAIL)
            intact = decode_detail(ftrace, field.bytes, delivery);
        else if (field.number == RESULT_STATS)
            intact = decode_stats(ftrace, field.bytes, delivery);
        else if (field.number == RESULT_SYMBOL || field.number == RESULT_COMM || field.number == RESULT_SYSCALL)
            intact = decode_name(ftrace, &field);
        else if (field.number == RESULT_TRACEPOINT)
            intact = tracepoints_describe(ftrace->tracepoints, field.bytes);
    }
    return intact && !reader.damaged;
}

static void ftrace_finish(void *state)
{
    struct ftrace *ftrace = state;
    int64_t last_ts = NO_VALUE;
    VEC_EACH(account, &ftrace->cpus)
        last_ts = MAX(last_ts, account->last_ts);
    if (ftrace->ended && last_ts != NO_VALUE)
        sched_end(ftrace->trace, last_ts);
    VEC_EACH(entry, &ftrace->names)
        tasks_name_if_unnamed(ftrace->trace, entry->tid, entry->name);
}

static void ftrace_init(void *state, struct trace *trace)
{
    *(struct ftrace *)state = (struct ftrace){ trace, trace_module(trace, &kernel_events_module),
                                               trace_module(trace, &tracepoints_module), CLOCK_BOOTTIME, NO_VALUE };
}

static void ftrace_deinit(void *state)
{
    struct ftrace *ftrace = state;
    map_deinit(&ftrace->cpu_rows);
    vec_deinit(&ftrace->cpus);
    vec_deinit(&ftrace->names);
}

const struct module ftrace_module = {
    .state_size = sizeof(struct ftrace),
    .init = ftrace_init,
    .deinit = ftrace_deinit,
    .plugins = { "ftrace-plugin", "/data/local/tmp/libftrace_plugin.z.so" },
    .decode = ftrace_decode,
    .find_clocks = ftrace_find_clocks,
    .finish = ftrace_finish,
};
