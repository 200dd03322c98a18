// gpu-plugin: GPUs, and the engine time and memory of their clients, as tables and as counters.
#include "client/analysis/sources/span.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/tasks.h"
#include "proto/gpu.pb-c.h"

// A counter of a process, summed over its clients in one record.
struct sum {
    row_id counter;
    int64_t ts;
    double value;
};

struct gpu {
    struct trace *trace;
    struct table devices, engines, memory;
    VEC(struct sum) sums;
    struct map sum_index; // From a counter to its place in `sums`, plus one.
};

DEFINE_TABLE(device_spec, "gpu_device", { "ts", COLUMN_START }, { "device", COLUMN_TEXT }, { "driver", COLUMN_TEXT },
             { "load" }, { "frequency_hz" }, { "used_bytes" }, { "total_bytes" });
DEFINE_TABLE(engine_spec, "gpu_engine", { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "ipid" },
             { "device", COLUMN_TEXT }, { "client_id" }, { "engine", COLUMN_TEXT }, { "busy" }, { "capacity" });
DEFINE_TABLE(memory_spec, "gpu_memory", { "ts", COLUMN_START }, { "ipid" }, { "device", COLUMN_TEXT }, { "client_id" },
             { "region", COLUMN_TEXT }, { "resident_bytes" }, { "total_bytes" });

static int64_t known_cell(bool is_known, uint64_t value)
{
    return is_known && value <= INT64_MAX ? (int64_t)value : NO_VALUE;
}

static void count(struct trace *trace, int64_t ts, const char *device, const char *what, int64_t value)
{
    if (value != NO_VALUE)
        counters_add(trace,
                     counters_find(trace, COUNTER_SYSTEM, 0, trace_intern_format(trace, "gpu.%s %s", what, device)), ts,
                     value);
}

static void add_device(struct gpu *gpu, int64_t ts, const Pb__GpuDevice *device, bool has_array)
{
    struct trace *trace = gpu->trace;
    int64_t load = known_cell(device->load_case, device->load_percent);
    int64_t used = known_cell(device->used_case, device->used_bytes);
    TABLE_ADD(&gpu->devices, ts, trace_intern_string(trace, device->name), trace_intern_string(trace, device->driver),
              load, known_cell(device->frequency_case, device->frequency_hz), used,
              known_cell(device->total_case, device->total_bytes));
    count(trace, ts, device->name, "load", has_array ? NO_VALUE : load);
    count(trace, ts, device->name, "frequency", known_cell(device->frequency_case, device->frequency_hz / 1000));
    count(trace, ts, device->name, "used_bytes", used);
}

static void add_load(struct gpu *gpu, int64_t ts, const char *name, uint64_t percent)
{
    Pb__GpuDevice device = PB__GPU_DEVICE__INIT;
    device.name = (char *)(name[0] ? name : "gpufreq");
    device.load_case = PB__GPU_DEVICE__LOAD_LOAD_PERCENT;
    device.load_percent = percent;
    add_device(gpu, ts, &device, false);
}

static void add_to_sum(struct gpu *gpu, row_id ipid, string_id name, int64_t ts, double value)
{
    row_id counter = counters_find(gpu->trace, COUNTER_PROCESS, ipid, name);
    uint64_t *place = map_slot(&gpu->sum_index, counter);
    if (place && !*place && vec_push(&gpu->sums, (struct sum){ counter, ts }))
        *place = gpu->sums.count;
    if (place && *place)
        gpu->sums.items[*place - 1].value += value;
    else
        gpu->trace->failed = true;
}

static void add_client(struct gpu *gpu, const struct delivery *delivery, const Pb__GpuClient *client)
{
    struct trace *trace = gpu->trace;
    row_id ipid = tasks_process_started(trace, client->pid, (int64_t)client->start_time);
    tasks_name_process(trace, ipid, trace_intern_string(trace, client->name));
    string_id device = trace_intern_string(trace, client->device);
    int64_t id = known_cell(client->client_id, client->client_id);
    struct span span = span_of(trace, delivery, client->from, client->to);
    for (size_t i = 0; span.dur && i < client->n_engines; i++) {
        const Pb__GpuEngine *engine = client->engines[i];
        uint64_t capacity = MAX(engine->capacity, 1);
        TABLE_ADD(&gpu->engines, span.ts, span.dur, ipid, device, id, trace_intern_string(trace, engine->name),
                  known_cell(true, engine->busy_ns), known_cell(true, capacity));
        add_to_sum(gpu, ipid, trace_intern_format(trace, "gpu.%s.load %s", engine->name, client->device), span.ts,
                   100 * (double)engine->busy_ns / (double)span.dur / (double)capacity);
    }
    for (size_t i = 0; i < client->n_regions; i++) {
        const Pb__GpuRegion *region = client->regions[i];
        TABLE_ADD(&gpu->memory, delivery->ts, ipid, device, id, trace_intern_string(trace, region->name),
                  known_cell(region->resident_case, region->resident_bytes),
                  known_cell(region->total_case, region->total_bytes));
        add_to_sum(gpu, ipid, trace_intern_string(trace, "gpu.memory_bytes"), delivery->ts,
                   (double)(region->resident_case ? region->resident_bytes : region->total_bytes));
    }
}

static bool gpu_decode(void *state, struct delivery *delivery)
{
    struct gpu *gpu = state;
    struct trace *trace = gpu->trace;
    AUTO_PB(Pb__GpuData) data = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__gpu_data__descriptor, &data))
        return false;
    for (size_t i = 0; i < data->n_gpu_data_array; i++) {
        const Pb__GpuDataExt *point = data->gpu_data_array[i];
        add_load(gpu, trace_time(trace, CLOCK_BOOTTIME, point->boottime), data->array_device, point->gpu_utilisation);
    }
    // hiprofiler knows one GPU, and its 0 is a reading.
    if (!delivery->source->counted && !data->n_devices && !data->n_clients && !data->n_gpu_data_array)
        add_load(gpu, delivery->ts, "", data->gpu_utilisation);
    for (size_t i = 0; i < data->n_devices; i++)
        add_device(gpu, delivery->ts, data->devices[i], strcmp(data->devices[i]->name, data->array_device) == 0);
    for (size_t i = 0; i < data->n_clients; i++)
        add_client(gpu, delivery, data->clients[i]);
    VEC_EACH(sum, &gpu->sums)
        counters_add_real(trace, sum->counter, sum->ts, sum->value);
    gpu->sums.count = 0;
    map_clear(&gpu->sum_index);
    return true;
}

static void gpu_init(void *state, struct trace *trace)
{
    struct gpu *gpu = state;
    gpu->trace = trace;
    trace_add_table(trace, &gpu->devices, &device_spec);
    trace_add_table(trace, &gpu->engines, &engine_spec);
    trace_add_table(trace, &gpu->memory, &memory_spec);
}

static void gpu_deinit(void *state)
{
    struct gpu *gpu = state;
    vec_deinit(&gpu->sums);
    map_deinit(&gpu->sum_index);
}

const struct module gpu_module = {
    .state_size = sizeof(struct gpu),
    .init = gpu_init,
    .deinit = gpu_deinit,
    .plugins = { "gpu-plugin" },
    .polled = true,
    .decode = gpu_decode,
};
