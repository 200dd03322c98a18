// The kernel's records, from a ring into perf-plugin's stacks and batches.
//
// The first number picks the call graph and whether the event is off-CPU time. The records follow.
#include "common/clock.h"
#include "plugins/perf/collector.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/mutate.h"

enum {
    EVENT_ID = 7,
    RING_SIZE = 4096,
    BEYOND_ALL_PIDS = 1 << 30,
};

// The plugin looks ids up in the real /proc, where it must find nobody.
static void disown(const void *start, size_t count)
{
    for (int32_t *id = (int32_t *)start; count--; id++)
        *id |= *id ? BEYOND_ALL_PIDS : 0;
}

static void disown_record(struct bytes bytes)
{
    struct record_origin record;
    if (!record_open(bytes, &record))
        return;
    if (record.type == PERF_RECORD_SAMPLE) {
        disown(record.body.data + 2 * sizeof(uint64_t), 2);
        return;
    }
    disown(record.body.data + record.body.size, 2);
    bool is_task = record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT;
    if (is_task || record.type == PERF_RECORD_COMM || record.type == PERF_RECORD_MMAP2)
        disown(record.body.data, MIN(record.body.size / sizeof(int32_t), is_task ? 4U : 2U));
}

static void read_ring(struct collector *collector, struct bytes input)
{
    static struct perf_event_mmap_page control;
    AUTO_FREE uint8_t *memory = calloc(1, RING_SIZE);
    REQUIRE(memory);
    // Both the ring and a 32-bit kernel's positions soon wrap.
    struct cpu_slot slot = { .ring = { &control, memory, RING_SIZE, .tail = UINT32_MAX - 127 } };
    input.size = MIN(input.size, RING_SIZE);
    for (size_t i = 0; i < input.size; i++)
        memory[(slot.ring.tail + i) % RING_SIZE] = input.data[i];
    control.data_head = (uint32_t)(slot.ring.tail + input.size);
    perf_ring_refresh(&slot.ring);
    for (uint64_t time; (time = perf_ring_next_time(&slot.ring)) != UINT64_MAX;) {
        struct bytes record = perf_ring_peek(&slot.ring, collector->scratch);
        AUTO_FREE uint8_t *copy = fuzz_copy(record);
        record.data = copy;
        disown_record(record);
        REQUIRE(fuzz_accepts(collector_take(collector, &slot, record, time)));
        perf_ring_consume(&slot.ring, record.size);
        if (time % 8 == 0) {
            collector->drained_to = time;
            REQUIRE(fuzz_accepts(collector_cut_waits(collector, false)));
            perf_tasks_sweep(&collector->tasks, time);
            REQUIRE(fuzz_accepts(batch_send(&collector->batch, time)));
        }
    }
    REQUIRE(fuzz_accepts(batch_send(&collector->batch, clock_boottime())));
}

static void run(struct bytes input)
{
    static const Pb__PerfConfig__CallGraph graphs[] = { PB__PERF_CONFIG__CALL_GRAPH__DWARF,
                                                        PB__PERF_CONFIG__CALL_GRAPH__FP,
                                                        PB__PERF_CONFIG__CALL_GRAPH__LBR };
    uint64_t choice = fuzz_take_number(&input, 8);
    struct fuzz_host host;
    fuzz_host_init(&host, "perf-plugin");
    host.renews = choice & 8;
    Pb__PerfConfig config = PB__PERF_CONFIG__INIT;
    struct perf_settings settings = { &config, .event_count = 1, .max_depth = 8, .whole_system = choice & 16 };
    struct perf_event *event = &settings.events[0];
    REQUIRE(fuzz_accepts(perf_event_parse(NULL, "cpu-clock", event)));
    event->attr.sample_period = 100000;
    event->is_off_cpu = choice & 4;
    config.off_cpu = event->is_off_cpu;
    perf_event_choose_fields(event, graphs[choice % 4 % COUNT_OF(graphs)], 64);
    SCOPED(taps) taps = { &settings };
    SCOPED(collector) collector = { 0 };
    REQUIRE(map_put(&taps.by_id, EVENT_ID, UINT64_C(1) << 32));
    REQUIRE(fuzz_accepts(collector_init(&collector, &host.table, &taps)));
    read_ring(&collector, input);
}

const struct fuzz_target perf_ring_target = { "perf_ring", run, mutate_words };
