#include "plugins/memory/gpu.h"

#include "proto/memory.pb-c.h"
#include "proto/pb.h"

enum {
    DATA_GPUMEMORYINFO = 7,
    DATA_GPU_USED_SIZE = 10,
    INFO_GPU_NAME = 1,
    INFO_ALL_GPU_SIZE = 2,
    INFO_GPU_PROCESS_INFO = 3,
};

struct sum {
    const struct drm_client *first;
    uint64_t bytes;
};

// Over the clients on a device, and of one process unless that is NULL.
static struct sum sum_of(const struct drm_clients *clients, const char *device, const struct process *process)
{
    struct sum sum = { 0 };
    VEC_EACH(client, &clients->all) {
        if (!client->process || (process && client->process != process) || strcmp(client->device.text, device) != 0)
            continue;
        struct drm_value memory = drm_usage_memory(&client->usage);
        sum.first = sum.first || !memory.is_known ? sum.first : client;
        sum.bytes += memory.number;
    }
    return sum;
}

static void put_processes(struct buf *out, const struct drm_clients *clients, const char *device)
{
    VEC_EACH(client, &clients->all) {
        if (!client->process)
            continue;
        struct sum sum = sum_of(clients, device, client->process);
        Pb__GpuMemoryInfo__GpuProcessInfo info = PB__GPU_MEMORY_INFO__GPU_PROCESS_INFO__INIT;
        info.pid = client->process->stat.pid;
        info.start_time = client->process->start_time;
        info.name = (char *)client->process->name;
        info.used_gpu_size = sum.bytes;
        if (sum.first == client)
            message_put(out, INFO_GPU_PROCESS_INFO, &info.base);
    }
}

void gpu_memory_put(struct buf *out, const struct drm_clients *clients)
{
    uint64_t used = 0;
    VEC_EACH(client, &clients->all) {
        struct sum sum = sum_of(clients, client->device.text, NULL);
        if (sum.first != client)
            continue;
        size_t begin = pb_begin(out, DATA_GPUMEMORYINFO);
        pb_put_string(out, INFO_GPU_NAME, client->device.text);
        pb_put_uint(out, INFO_ALL_GPU_SIZE, sum.bytes);
        put_processes(out, clients, client->device.text);
        pb_end(out, begin);
        used += sum.bytes;
    }
    pb_put_uint(out, DATA_GPU_USED_SIZE, used);
}
