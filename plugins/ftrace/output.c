#include "plugins/ftrace/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "plugins/support/bridge.h"

// kallsyms gives no sizes, so this keeps a pointer to data from being named after the last function before it.
#define LARGEST_FUNCTION (64 * KIB)

enum {
    STATS_STATUS = 1,
    STATS_CPU = 2,
    STATS_CLOCK = 3,
};

void output_deinit(struct output *output)
{
    VEC_EACH(cpu, &output->cpus)
        buf_deinit(&cpu->events);
    vec_deinit(&output->cpus);
    buf_deinit(&output->clocks);
    buf_deinit(&output->opening);
    buf_deinit(&output->payload);
    map_deinit(&output->named);
    symbol_table_deinit(&output->functions);
}

struct sonde_error *output_load_functions(struct output *output, const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/kallsyms", root);
    SCOPED(buf) text = { 0 };
    if (!proc_read(AT_FDCWD, path, &text))
        return sonde_error_errno("read %s", path);
    if (symbol_table_read_kallsyms(&output->functions, buf_bytes(&text)))
        return NULL;
    symbol_table_deinit(&output->functions);
    return sonde_error_no_memory();
}

static struct sonde_error *define(const struct output *output, const struct buf *payload)
{
    if (payload->failed)
        return sonde_error_no_memory();
    if (payload->size && !output->host->define(output->host, payload->data, payload->size))
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "no room to describe the events; give the session more `buffers { pages }`");
    return NULL;
}

static void put_clocks(const struct sonde_host *host, struct buf *out)
{
    // In the order of ClockDetailMsg.ClockId, from 1.
    static const clockid_t clocks[] = { CLOCK_BOOTTIME,  CLOCK_REALTIME,         CLOCK_REALTIME_COARSE,
                                        CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW };
    uint64_t now = clock_boottime();
    for (size_t i = 0; i < COUNT_OF(clocks); i++) {
        Pb__ClockDetailMsg detail = PB__CLOCK_DETAIL_MSG__INIT;
        Pb__ClockDetailMsg__TimeSpec time = PB__CLOCK_DETAIL_MSG__TIME_SPEC__INIT, resolution = time;
        uint64_t ns = host->convert_time(host, now, clocks[i]);
        struct timespec step = { 0 };
        clock_getres(clocks[i], &step);
        time.tv_sec = (uint32_t)(ns / NS_PER_S);
        time.tv_nsec = (uint32_t)(ns % NS_PER_S);
        resolution.tv_nsec = (uint32_t)step.tv_nsec;
        detail.id = (Pb__ClockDetailMsg__ClockId)(i + 1);
        detail.time = &time;
        detail.resolution = &resolution;
        message_put(out, RESULT_CLOCK, &detail.base);
    }
}

// SmartPerf discards whatever else is in the same record.
static void put_stats(const struct output *output, const struct kernel_ring *ring, Pb__FtraceCpuStatsMsg__Status status,
                      struct buf *out)
{
    size_t message = pb_begin(out, RESULT_STATS);
    pb_put_uint(out, STATS_STATUS, status);
    VEC_EACH(lane, &ring->lanes) {
        Pb__PerCpuStatsMsg stats;
        lane_read_stats(lane, &stats);
        message_put(out, STATS_CPU, &stats.base);
    }
    pb_put_string(out, STATS_CLOCK, output->monotonic ? "mono" : "boot");
    pb_end(out, message);
}

// Megabytes that no event needs, so they go through the ring and are not kept as definitions.
static struct sonde_error *emit_all_functions(struct output *output)
{
    const struct sonde_host *host = output->host;
    size_t count = output->functions.entries.count;
    for (size_t i = 0; i < count; i++) {
        struct symbol function = symbol_table_at(&output->functions, i);
        encode_name(&output->payload, RESULT_SYMBOL, function.start, function.name);
        if (output->payload.size < output->threshold && i + 1 < count)
            continue;
        if (host->room(host) < 2 * output->payload.size) {
            host->note(host, "parse_ksyms: the session's ring is too small for all kernel symbols; those that events "
                             "refer to are still sent");
            buf_clear(&output->payload);
            break;
        }
        TRY(plugin_emit(host, &output->payload, 0));
    }
    return NULL;
}

static struct sonde_error *define_opening(const struct output *output)
{
    TRY(define(output, &output->plans->descriptions));
    return define(output, &output->opening);
}

struct sonde_error *output_begin(struct output *output, const struct kernel_ring *ring, bool all_functions)
{
    const struct sonde_host *host = output->host;
    output->clock_offset = output->monotonic ? host->convert_time(host, 0, CLOCK_MONOTONIC) : 0;
    put_clocks(host, &output->clocks);
    put_stats(output, ring, PB__FTRACE_CPU_STATS_MSG__STATUS__TRACE_START, &output->opening);
    TRY(define(output, &output->clocks));
    if (all_functions)
        TRY(emit_all_functions(output));
    return define_opening(output);
}

struct sonde_error *output_flush(struct output *output)
{
    const struct sonde_host *host = output->host;
    if (!output->events)
        return NULL;
    struct buf *out = &output->payload;
    VEC_EACH(cpu, &output->cpus) {
        out->failed |= cpu->events.failed;
        if (!cpu->events.size) // SmartPerf loses what follows an empty detail.
            continue;
        size_t detail = pb_begin(out, RESULT_DETAIL);
        pb_put_uint(out, DETAIL_CPU, (uint64_t)(cpu - output->cpus.items));
        pb_put_uint(out, DETAIL_OVERWRITE, cpu->overwritten);
        buf_append(out, cpu->events.data, cpu->events.size);
        pb_end(out, detail);
        buf_clear(&cpu->events);
        cpu->overwritten = 0;
    }
    TRY(plugin_emit(host, out, output->events));
    output->size = output->events = 0;
    if (!host->renew(host))
        return NULL;
    map_clear(&output->named);
    TRY(define(output, &output->clocks));
    return define_opening(output);
}

static struct cpu_batch *batch_of(struct output *output, uint32_t cpu)
{
    while (UNLIKELY(output->cpus.count <= cpu))
        if (!vec_add(&output->cpus))
            return NULL;
    return &output->cpus.items[cpu];
}

// Readers look an address up as it is, so one inside a function gets an entry of its own.
static struct sonde_error *name_address(struct output *output, uint64_t address, struct event *event)
{
    struct symbol function = symbol_table_find(&output->functions, address);
    if (!function.name || address - function.start >= LARGEST_FUNCTION)
        return NULL;
    event->caller_name = function.name;
    if (map_find(&output->named, address))
        return NULL;
    SCOPED(buf) name = { 0 };
    SCOPED(buf) payload = { 0 };
    buf_append_string(&name, event->caller_name);
    if (address != function.start)
        buf_printf(&name, "+0x%" PRIx64, address - function.start);
    encode_name(&payload, RESULT_SYMBOL, address, buf_string(&name));
    payload.failed |= name.failed || !map_put(&output->named, address, 1);
    return define(output, &payload);
}

struct sonde_error *output_add(struct output *output, uint32_t cpu, struct event *event)
{
    struct cpu_batch *batch = batch_of(output, cpu);
    if (!batch)
        return sonde_error_no_memory();
    if (event->plan->has_address)
        VEC_EACH(field, &event->plan->fields)
            if (field->is_address)
                TRY(name_address(output, field_number(field, event->bytes), event));
    size_t before = batch->events.size;
    if (!output->events)
        output->oldest = event->timestamp;
    event->timestamp += output->clock_offset;
    encode_event(&batch->events, output->plans, event);
    output->size += batch->events.size - before;
    output->events++;
    return output->size >= output->threshold ? output_flush(output) : NULL;
}

struct sonde_error *output_gap(struct output *output, uint32_t cpu, uint64_t lost)
{
    struct cpu_batch *batch = batch_of(output, cpu);
    if (!batch)
        return sonde_error_no_memory();
    if (batch->events.size)
        TRY(output_flush(output));
    batch->overwritten += lost;
    output->host->loss(output->host, lost);
    return NULL;
}

struct sonde_error *output_name_processes(struct output *output, const struct threads *threads)
{
    threads_put_processes(threads, &output->payload);
    return output->payload.size ? plugin_emit(output->host, &output->payload, 0) : NULL;
}

struct sonde_error *output_end(struct output *output, const struct kernel_ring *ring, const struct threads *threads)
{
    TRY(output_flush(output));
    put_stats(output, ring, PB__FTRACE_CPU_STATS_MSG__STATUS__TRACE_END, &output->payload);
    TRY(plugin_emit(output->host, &output->payload, 0));
    return output_name_processes(output, threads);
}
