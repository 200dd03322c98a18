// gpu-plugin: the load and frequency of each GPU, and the engine time and memory of the processes that use it.
#include "common/clock.h"
#include "plugins/builtin.h"
#include "plugins/gpu/devices.h"
#include "plugins/support/drm_clients.h"
#include "proto/pb.h"

#define ARRAY_INTERVAL (10 * NS_PER_MS)

enum {
    ARRAY_BATCH = 50
};

// Fields of GpuData and GpuClient that are appended one by one.
enum {
    DATA_BOOTTIME = 1,
    DATA_UTILISATION = 2,
    DATA_ARRAY = 3,
    DATA_DEVICES = 1000,
    DATA_CLIENTS = 1001,
    DATA_ARRAY_DEVICE = 1002,
    CLIENT_ENGINES = 9,
    CLIENT_REGIONS = 10,
};

struct gpu {
    struct poller poller;
    struct gpu_devices devices;
    struct drm_clients clients;
    bool wants_devices, wants_clients;

    struct gpu_device *array_device; // NULL unless there is an array.
    Pb__GpuDataExt array[ARRAY_BATCH];
    size_t array_count;
};

static void put_client(struct buf *out, struct drm_client *client)
{
    Pb__GpuClient message = PB__GPU_CLIENT__INIT;
    message.pid = client->process->stat.pid;
    message.start_time = client->process->start_time;
    message.name = (char *)client->process->name;
    message.device = client->device.text;
    message.driver = client->usage.driver.text;
    message.client_id = client->usage.client_id.number;
    message.from = client->from;
    message.to = client->to;
    size_t begin = pb_begin(out, DATA_CLIENTS);
    message_pack(&message.base, out);
    for (size_t i = 0; i < client->usage.engines.count; i++) {
        struct drm_part *part = &client->usage.engines.items[i];
        Pb__GpuEngine engine = PB__GPU_ENGINE__INIT;
        engine.name = part->name;
        engine.busy_ns = client->busy[i].number;
        engine.capacity = MAX(part->capacity.number, 1);
        if (client->busy[i].is_known)
            message_put(out, CLIENT_ENGINES, &engine.base);
    }
    for (size_t i = 0; i < client->usage.regions.count; i++) {
        struct drm_part *part = &client->usage.regions.items[i];
        Pb__GpuRegion region = PB__GPU_REGION__INIT;
        region.name = part->name;
        region.resident_bytes = part->resident_bytes.number;
        region.total_bytes = part->total_bytes.number;
        if (part->resident_bytes.is_known)
            region.resident_case = PB__GPU_REGION__RESIDENT_RESIDENT_BYTES;
        if (part->total_bytes.is_known)
            region.total_case = PB__GPU_REGION__TOTAL_TOTAL_BYTES;
        message_put(out, CLIENT_REGIONS, &region.base);
    }
    pb_end(out, begin);
}

static void put_devices(struct gpu *gpu)
{
    bool has_load = false;
    VEC_EACH(device, &gpu->devices.all) {
        Pb__GpuDevice message;
        gpu_device_describe(device, &message);
        message_put(&gpu->poller.out, DATA_DEVICES, &message.base);
        if (message.load_case && !has_load)
            pb_put_uint(&gpu->poller.out, DATA_UTILISATION, message.load_percent);
        has_load |= message.load_case != 0;
    }
}

static struct sonde_error *gpu_sample(struct poller *poller)
{
    struct gpu *gpu = (struct gpu *)poller;
    pb_put_uint(&poller->out, DATA_BOOTTIME, clock_boottime());
    if (gpu->array_device)
        pb_put_string(&poller->out, DATA_ARRAY_DEVICE, gpu->array_device->name.text);
    for (size_t i = 0; i < gpu->array_count; i++)
        message_put(&poller->out, DATA_ARRAY, &gpu->array[i].base);
    gpu->array_count = 0;
    if (gpu->wants_devices) {
        TRY(gpu_devices_read(&gpu->devices));
        put_devices(gpu);
    }
    if (gpu->wants_clients)
        TRY(drm_clients_update(&gpu->clients, poller));
    VEC_EACH(client, &gpu->clients.all) {
        TRY(poller_split(poller));
        if (client->process)
            put_client(&poller->out, client);
    }
    return NULL;
}

static struct sonde_error *extend_array(struct gpu *gpu)
{
    TRY(gpu_device_read_load(gpu->array_device));
    Pb__GpuDevice device;
    gpu_device_describe(gpu->array_device, &device);
    if (device.load_case) {
        Pb__GpuDataExt *point = &gpu->array[gpu->array_count++];
        pb__gpu_data_ext__init(point);
        const struct node *load = gpu->array_device->nodes[GPU_LOAD];
        point->boottime = load->is_resting ? clock_boottime() : load->answer.time;
        point->gpu_utilisation = device.load_percent;
    }
    return NULL;
}

// Whether a beat has come. Those that were missed are skipped.
static bool take_beat(uint64_t *due, uint64_t interval)
{
    uint64_t now = clock_boottime();
    if (now < *due)
        return false;
    *due += ((now - *due) / interval + 1) * interval;
    return true;
}

// It polls by itself, because the array has a faster beat than the samples.
static int gpu_run(void *state)
{
    struct gpu *gpu = state;
    const struct sonde_host *host = gpu->poller.host;
    uint64_t sample_due = clock_boottime(), point_due = gpu->array_device ? sample_due : SONDE_FOREVER;
    int status = SONDE_PLUGIN_OK;
    do {
        if (take_beat(&point_due, ARRAY_INTERVAL))
            status = plugin_status(host, extend_array(gpu));
        if (!status && (take_beat(&sample_due, host->interval_ns) || gpu->array_count == ARRAY_BATCH)) {
            status = poller_sample(gpu);
            host->watermark(host, clock_boottime());
        }
    } while (!status && host->wait(host, NULL, 0, MIN(sample_due, point_due)));
    return status;
}

static int gpu_configure(struct poller *poller)
{
    struct gpu *gpu = (struct gpu *)poller;
    const struct sonde_host *host = poller->host;
    const Pb__GpuConfig *config = poller->config;
    bool wants_all = !config->report_gpu_info && !config->report_gpu_data_array && !config->report_clients;
    gpu->wants_devices = wants_all || config->report_gpu_info;
    gpu->wants_clients = wants_all || config->report_clients || config->pid;
    int status = plugin_status(host, gpu_devices_find(&gpu->devices, host));
    if (status)
        return status;
    VEC_EACH(device, &gpu->devices.all) {
        if (config->report_gpu_data_array && !gpu->array_device && device->nodes[GPU_LOAD])
            gpu->array_device = device;
    }
    plugin_note_ignored(host, config->report_gpu_data_array && !gpu->array_device, "report_gpu_data_array",
                        "no GPU shows its load");
    return poller_authorize(poller, &config->pid, 1);
}

static void gpu_deinit(struct poller *poller)
{
    struct gpu *gpu = (struct gpu *)poller;
    gpu_devices_deinit(&gpu->devices);
    drm_clients_deinit(&gpu->clients);
}

static int gpu_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct gpu),
        .config = &pb__gpu_config__descriptor,
        .configure = gpu_configure,
        .sample = gpu_sample,
        .deinit = gpu_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int gpu_probe(const struct sonde_host *host)
{
    SCOPED(gpu_devices) devices = { 0 };
    int status = plugin_status(host, gpu_devices_find(&devices, host));
    if (!status && !drm_is_present(host))
        host->note(host, "no engine time or memory of processes: that needs a DRM driver");
    else if (!status && geteuid() != 0)
        host->note(host, "no engine time or memory of other users' processes: run sonded as root");
    return status;
}

const struct sonde_plugin gpu_plugin = {
    PLUGIN_BUILTIN("gpu-plugin"),
    .summary = "Load and frequency of GPUs; engine time and memory of their processes",
    .probe = gpu_probe,
    .prepare = gpu_prepare,
    .run = gpu_run,
    .flush = poller_flush,
    .stop = poller_stop,
};
