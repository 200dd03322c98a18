// What a profiled program writes into its rings, through the real hub into each plugin that has one.
//
// The first number picks the plugin. Each step is then flags, a size, and so much data. Each number has 8 bytes.
#include "plugins/agent/hub_internal.h"
#include "plugins/builtin.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/mutate.h"

enum {
    SECOND_THREAD = 1,
    DRAINS = 2,
    FLUSHES = 4,
    DROPS = 8,
    ABANDONS = 16,
    LIES = 32, // About how much it has written.
};

static const struct {
    const struct sonde_plugin *plugin;
    const char *config;
} setups[] = {
    { &heap_plugin, "statistics_interval: 1" },
    { &heap_plugin, "free_stack_report: true munmap_stack_report: true js_stack_report: 1" },
    { &heap_plugin, "malloc_free_matching_interval: 1 offline_symbolization: true" },
    { &heap_plugin, "statistics_interval: 1 sample_interval: 256" },
    { &sections_plugin, "" },
    { &sections_plugin, "categories: 'a*'" },
    { &calls_plugin, "" },
    { &calls_plugin, "exclude: '*1*' max_depth: 3 min_duration_ns: 2" },
    { &hidump_plugin, "report_fps: true" },
    { &http_plugin, "" },
};

static struct {
    const struct sonde_plugin *plugin;
    void *state;
    struct agent_hub *hub;
    struct bytes steps;
} running;

// The linker puts this in the place of agent_hub_start(): a process with two threads joins, and no socket is opened.
struct sonde_error *admit_process(struct agent_hub *hub) __asm__("__wrap_agent_hub_start");

struct sonde_error *admit_process(struct agent_hub *hub)
{
    running.hub = hub;
    hub->clock = (struct stamp_clock){ 0 };
    hub->next_review = UINT64_MAX;
    hub->joined++;
    struct hub_process *owner = calloc(1, sizeof *owner);
    REQUIRE(owner && vec_push(&hub->processes, owner));
    struct agent_process *process = &owner->process;
    *process = (struct agent_process){ .pid = 7, .uid = geteuid(), .proc_fd = -1, .root_fd = -1 };
    for (int32_t tid = 7; tid <= 8; tid++) {
        struct hub_stream *added = calloc(1, sizeof *added);
        REQUIRE(added && vec_push(&process->streams, &added->stream));
        AUTO_FD fd = shared_ring_init(&added->ring, process->uid, AGENT_MIN_RING, buf_bytes(&hub->config));
        REQUIRE(fd >= 0);
        added->stream.tid = tid;
        added->ring.header->head = added->ring.tail = UINT32_MAX - 127; // Both the ring and its positions soon wrap.
    }
    const struct agent_hub_calls *calls = hub->options.calls;
    return calls->begin_process ? calls->begin_process(hub->options.context, process) : NULL;
}

static void write_step(struct shared_ring *ring, uint64_t flags, struct bytes data)
{
    struct agent_ring *header = ring->header;
    uint8_t *memory = (uint8_t *)header + AGENT_HEADER_SIZE;
    uint32_t head = header->head, start = head % ring->size;
    size_t size = MIN(data.size, ring->size), first = MIN(size, ring->size - start);
    memcpy(memory + start, data.data, first);
    memcpy(memory, data.data + first, size - first);
    header->head = head + (uint32_t)(flags & LIES ? fuzz_take_number(&data, 4) : size);
    header->dropped += !!(flags & DROPS);
    header->is_abandoned |= !!(flags & ABANDONS);
}

static bool write_until_drain(const struct sonde_host *host, struct pollfd *fds, size_t count, uint64_t deadline)
{
    while (running.steps.size) {
        uint64_t flags = fuzz_take_number(&running.steps, 8), size = fuzz_take_number(&running.steps, 8);
        struct bytes data = fuzz_take(&running.steps, size);
        struct agent_process *process = &running.hub->processes.items[0]->process;
        if (!process->streams.count)
            break;
        write_step(&hub_stream_of(process->streams.items[(flags & SECOND_THREAD) % process->streams.count])->ring,
                   flags, data);
        if (flags & FLUSHES && running.plugin->flush(running.state))
            break;
        if (flags & DRAINS)
            return true;
    }
    return false;
}

static void run(struct bytes input)
{
    uint64_t choice = fuzz_take_number(&input, 8);
    size_t setup = choice % 128 % COUNT_OF(setups);
    running.plugin = setups[setup].plugin;
    running.steps = input;
    struct fuzz_host host;
    fuzz_host_init(&host, running.plugin->name);
    host.table.wait = write_until_drain;
    host.is_targeted = true;
    host.renews = choice & 128;
    host.is_flight_recorder = !(choice & 256);
    REQUIRE(running.state = fuzz_host_start(&host, running.plugin, setups[setup].config));
    running.plugin->run(running.state);
    running.plugin->stop(running.state);
}

const struct fuzz_target ring_target = { "ring", run, mutate_words };
