// The parts of perf-plugin that no real program on this machine can reach, on constructed records.
#include <fcntl.h>
#include <sys/ioctl.h>

#include "common/clock.h"
#include "plugins/perf/follow.h"
#include "tests/unit/fake_host.h"

enum {
    ID = 7,
    PID = 0x7ffffff0, // No process has it.
};

// A collector without a kernel. Its host keeps every record, and counts the loss.
static struct {
    struct sonde_host host;
    Pb__PerfConfig config;
    struct perf_settings settings;
    struct taps taps;
    struct cpu_slot slot;
    struct collector collector;
    struct buf sent, notes;
    struct sonde_target self;
    uint64_t lost, time;
    bool renews;
} rig;

static void keep(const struct sonde_host *host, const void *payload, size_t size, uint32_t events)
{
    buf_append(&rig.sent, payload, size);
}

static bool keep_definition(const struct sonde_host *host, const void *payload, size_t size)
{
    keep(host, payload, size, 0);
    return true;
}

static bool renew(const struct sonde_host *host)
{
    return rig.renews;
}

static void count_loss(const struct sonde_host *host, uint64_t events)
{
    rig.lost += events;
}

static void ignore_time(const struct sonde_host *host, uint64_t time)
{
}

PRINTF_LIKE(2) static void keep_note(const struct sonde_host *host, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buf_vprintf(&rig.notes, format, args);
    va_end(args);
}

static size_t give_self(const struct sonde_host *host, const struct sonde_target *const **targets)
{
    static const struct sonde_target *const self = &rig.self;
    *targets = &self;
    return 1;
}

static int set_up(void **state)
{
    memset(&rig, 0, sizeof rig);
    rig.host = (struct sonde_host){ .emit = keep,
                                    .define = keep_definition,
                                    .renew = renew,
                                    .loss = count_loss,
                                    .watermark = ignore_time,
                                    .targets = give_self,
                                    .note = keep_note };
    rig.settings = (struct perf_settings){ &rig.config, .event_count = 1, .max_depth = 8, .whole_system = true };
    assert_ok(perf_event_parse(NULL, "cpu-clock:u", &rig.settings.events[0]));
    rig.settings.events[0].attr.sample_period = 100000;
    perf_event_choose_fields(&rig.settings.events[0], PB__PERF_CONFIG__CALL_GRAPH__LBR, 0);
    rig.taps.settings = &rig.settings;
    assert_true(map_put(&rig.taps.by_id, ID, UINT64_C(1) << 32));
    assert_ok(collector_init(&rig.collector, &rig.host, &rig.taps));
    return 0;
}

static int tear_down(void **state)
{
    collector_deinit(&rig.collector);
    taps_deinit(&rig.taps);
    buf_deinit(&rig.sent);
    buf_deinit(&rig.notes);
    return 0;
}

#define BOTH(low, high) ((uint64_t)(high) << 32 | (low))
#define TRAILER BOTH(PID, PID), 0, ID
#define TAKE_RECORD(type, ...)                                                                                         \
    do {                                                                                                               \
        uint64_t words[] = { 0, __VA_ARGS__ };                                                                         \
        words[0] = BOTH(type, sizeof words << 16 | PERF_RECORD_MISC_USER);                                             \
        struct bytes record = { (const uint8_t *)words, sizeof words };                                                \
        assert_ok(collector_take(&rig.collector, &rig.slot, record, rig.time));                                        \
    } while (0)

// At 0x30, called from 0x20, called from 0x10.
#define SAMPLE ID, 0x30, BOTH(PID, PID), 0, 2, PERF_CONTEXT_USER, 0x30, 2, 0x20, 0, 0, 0x10, 0, 0

// What has been sent since the last call, as one message.
static Pb__PerfRecord *send_batch(void)
{
    Pb__PerfRecord *record = NULL;
    assert_ok(batch_send(&rig.collector.batch, rig.time));
    assert_ok(message_unpack(&pb__perf_record__descriptor, buf_bytes(&rig.sent), &record));
    buf_clear(&rig.sent);
    return record;
}

static void branch_records_give_a_stack_that_a_new_generation_defines_again(void **state)
{
    rig.renews = true;
    for (uint32_t generation = 0; generation < 2; generation++) {
        TAKE_RECORD(PERF_RECORD_SAMPLE, SAMPLE);
        AUTO_PB(Pb__PerfRecord) record = send_batch();
        const Pb__StackFrames *frames = record->definitions->frames;
        assert_int_equal(frames->n_addresses, 3);
        assert_memory_equal(frames->addresses, ((uint64_t[]){ 0x10, 0x20, 0x30 }), 3 * sizeof(uint64_t));
        assert_int_equal(frames->first_id, 1 + 3 * generation);
        assert_true(record->n_events == 1 && record->definitions->n_threads == 1 &&
                    record->definitions->n_modules == 1);
    }
}

static void a_pid_that_is_used_again_is_another_process(void **state)
{
    for (int life = 1; life <= 2; life++) {
        rig.time = (uint64_t)life * NS_PER_S;
        TAKE_RECORD(PERF_RECORD_FORK, BOTH(PID, PID + 1), BOTH(PID, PID + 1), 0, TRAILER);
        TAKE_RECORD(PERF_RECORD_SAMPLE, SAMPLE);
        TAKE_RECORD(PERF_RECORD_EXIT, BOTH(PID, PID + 1), BOTH(PID, PID + 1), 0, TRAILER);
        AUTO_PB(Pb__PerfRecord) record = send_batch();
        assert_int_equal(record->definitions->threads[0]->process_start_time, rig.time);
    }
    perf_tasks_sweep(&rig.collector.tasks, clock_boottime() + 10 * NS_PER_S);
    assert_int_equal(rig.collector.tasks.processes.count, 0);
}

static void overruns_and_throttling_are_counted_and_marked(void **state)
{
    rig.time = NS_PER_S;
    TAKE_RECORD(PERF_RECORD_LOST, ID, 5, TRAILER);
    TAKE_RECORD(PERF_RECORD_THROTTLE, 0, ID, ID, TRAILER);
    rig.time += 3 * NS_PER_MS;
    TAKE_RECORD(PERF_RECORD_UNTHROTTLE, 0, ID, ID, TRAILER);
    AUTO_PB(Pb__PerfRecord) record = send_batch();
    assert_int_equal(rig.lost, 5 + 30);
    assert_int_equal(record->n_gaps, 2);
    assert_int_equal(record->gaps[1]->end - record->gaps[1]->begin, 3 * NS_PER_MS);
}

static void each_event_is_throttled_by_itself(void **state)
{
    rig.settings.events[rig.settings.event_count++] = rig.settings.events[0];
    assert_true(map_put(&rig.taps.by_id, ID + 1, UINT64_C(1) << 32 | 1));
    rig.time = NS_PER_S;
    for (uint32_t type = PERF_RECORD_THROTTLE; type <= PERF_RECORD_UNTHROTTLE; type++, rig.time += 3 * NS_PER_MS) {
        TAKE_RECORD(type, 0, ID, ID, TRAILER);
        TAKE_RECORD(type, 0, ID + 1, ID + 1, TRAILER + 1);
    }
    assert_int_equal(rig.lost, 30 + 30);
}

static void an_event_that_shared_its_counter_is_noted(void **state)
{
    assert_ok(perf_event_parse(NULL, "cycles", &rig.settings.events[0]));
    struct tap *tap = vec_add(&rig.taps.of_threads);
    for (uint64_t cpu = 0; cpu < 2; cpu++) {
        const uint64_t count_enabled_running[] = { 0, 1000, 100 + 200 * cpu };
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        assert_int_equal(write(ends[1], count_enabled_running, 24), 24);
        close(ends[1]);
        assert_true(vec_push(&tap->outlets, (struct tap_outlet){ ends[0] }));
    }
    collector_settle_loss(&rig.collector);
    assert_contains(&rig.notes, "cycles had one of the CPU's counters for 40 % of the time");
}

// As one does that is born while its creator's events are being opened, CPU by CPU.
static void a_thread_known_only_by_its_samples_gets_a_whole_tap(void **state)
{
    skip_under_qemu_user();
    AUTO_FD trial = perf_event_open((struct perf_event_attr[]){ perf_event_dummy() }, 0, -1, 0);
    if (trial < 0)
        skip(); // This user may not sample.
    AUTO_FD folder = open("/proc/self", O_RDONLY);
    rig.self = (struct sonde_target){ .pid = getpid(), .proc_fd = folder };
    rig.settings.whole_system = false;
    rig.settings.events[0].attr = perf_event_dummy();
    taps_deinit(&rig.taps);
    assert_ok(taps_init(&rig.taps, &rig.host, &rig.settings));
    struct thread *thread = perf_tasks_thread(&rig.collector.tasks, getpid(), getpid());
    thread->tap = UINT32_MAX;
    rig.self.start_time = thread->process->start_time;
    SCOPED(follower) follower = { &rig.collector };
    assert_ok(follower_update(&follower));
    size_t count = rig.taps.of_threads.count;
    assert_true(count && thread->tap == rig.taps.of_threads.items[0].serial);
    assert_ok(follower_update(&follower));
    assert_int_equal(rig.taps.of_threads.count, count);

    // A software event shares nothing, on however many CPUs it is open.
    struct tally tally = { 0 };
    while (tally.enabled[0] < 20 * NS_PER_MS || tally.running[0] < tally.enabled[0] / 10 * 9) {
        assert_true(tally.enabled[0] < 5 * NS_PER_S);
        tally = taps_tally(&rig.taps);
    }
}

static void damaged_records_are_counted_as_lost(void **state)
{
    const uint64_t whole[] = { BOTH(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER), SAMPLE };
    for (uint64_t round = 0; round < 20000; round++) {
        size_t count = 1 + hash_mix(round) % COUNT_OF(whole);
        AUTO_FREE uint64_t *words = memcpy(malloc(count * 8), whole, count * 8);
        words[0] = round % 2 ? words[0] : round / 2 % 16;
        words[round / 32 % count] ^= round % 3 ? hash_mix(~round) >> round % 64 : 0;
        assert_ok(collector_take(&rig.collector, &rig.slot, (struct bytes){ (uint8_t *)words, count * 8 }, round));
    }
    assert_true(rig.lost > 5000);
}

static void a_record_that_straddles_the_end_of_the_ring_is_intact(void **state)
{
    const uint64_t record[] = { BOTH(PERF_RECORD_SAMPLE, 48 << 16), ID, 1, 2, 12345, 3 };
    uint64_t data[8] = { 0 }, scratch[8];
    for (size_t i = 0; i < COUNT_OF(record); i++)
        data[(6 + i) % 8] = record[i];
    struct perf_event_mmap_page control = { .data_head = 48 + 48 + 16 };
    struct perf_ring ring = { &control, (uint8_t *)data, sizeof data, .tail = 48 };
    perf_ring_refresh(&ring);
    assert_int_equal(perf_ring_next_time(&ring), 12345);
    assert_memory_equal(perf_ring_peek(&ring, (uint8_t *)scratch).data, record, sizeof record);
    perf_ring_consume(&ring, sizeof record);
    assert_int_equal(perf_ring_next_time(&ring), UINT64_MAX); // What follows claims a size of 0.
    assert_true(ring.damaged == 1 && control.data_tail == control.data_head);
}

static void a_cpu_whose_events_have_stopped_is_tapped_again(void **state)
{
    skip_under_qemu_user();
    rig.settings.events[0].attr = perf_event_dummy();
    taps_deinit(&rig.taps);
    assert_ok(taps_init(&rig.taps, &rig.host, &rig.settings));
    struct cpu_slot *slot = rig.taps.cpus.items;
    uint64_t gap_start;
    AUTO(sonde_error) refused = taps_tend_cpu(&rig.taps, slot, 100, &gap_start);
    if (refused)
        skip(); // This user may not sample the whole system.
    assert_int_equal(ioctl(slot->tap.outlets.items[0].fd, PERF_EVENT_IOC_DISABLE, 0), 0);
    assert_ok(taps_tend_cpu(&rig.taps, slot, 200, &gap_start));
    assert_ok(taps_tend_cpu(&rig.taps, slot, 300, &gap_start));
    assert_int_equal(gap_start, 200);
    assert_ok(taps_tend_cpu(&rig.taps, slot, 400, &gap_start));
    assert_int_equal(gap_start, 0);
}

static void events_are_encoded_as_the_kernel_has_them(void **state)
{
    struct perf_event event;
    assert_ok(perf_event_parse(NULL, "LLC-store-misses:u", &event));
    assert_true(event.attr.type == PERF_TYPE_HW_CACHE && event.attr.exclude_kernel);
    assert_int_equal(event.attr.config, PERF_COUNT_HW_CACHE_LL | PERF_COUNT_HW_CACHE_OP_WRITE << 8 |
                                            PERF_COUNT_HW_CACHE_RESULT_MISS << 16);
    assert_ok(perf_event_parse(NULL, "r01c2", &event));
    assert_true(event.attr.type == PERF_TYPE_RAW && event.attr.config == 0x1c2);
    assert_fails(perf_event_parse("", "../..:x", &event), "GROUP:NAME");
}

static void each_cpu_gets_the_counters_of_its_kind_of_core(void **state)
{
    struct fake_host *host = *state;
    fake_host_write(host, "/sys/bus/event_source/devices/cpu_core/cpus", "0,2-3\n");
    fake_host_write(host, "/sys/bus/event_source/devices/cpu_core/type", "4\n");
    fake_host_write(host, "/sys/bus/event_source/devices/cpu_atom/cpus", "4-7\n");
    fake_host_write(host, "/sys/bus/event_source/devices/cpu_atom/type", "10\n");
    assert_int_equal(perf_event_core_type(host->root, 3), 4);
    assert_int_equal(perf_event_core_type(host->root, 4), 10);
    assert_int_equal(perf_event_core_type(host->root, 1), 0);
}

#define rig_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(branch_records_give_a_stack_that_a_new_generation_defines_again),
        rig_test(a_pid_that_is_used_again_is_another_process),
        rig_test(overruns_and_throttling_are_counted_and_marked),
        rig_test(each_event_is_throttled_by_itself),
        rig_test(an_event_that_shared_its_counter_is_noted),
        rig_test(a_thread_known_only_by_its_samples_gets_a_whole_tap),
        rig_test(damaged_records_are_counted_as_lost),
        rig_test(a_cpu_whose_events_have_stopped_is_tapped_again),
        cmocka_unit_test(a_record_that_straddles_the_end_of_the_ring_is_intact),
        cmocka_unit_test(events_are_encoded_as_the_kernel_has_them),
        fake_host_test(each_cpu_gets_the_counters_of_its_kind_of_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
