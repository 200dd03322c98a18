#include "client/cli/top/model.h"

#include "common/procfs.h"
#include "common/text.h"
#include "proto/cpu.pb-c.h"
#include "proto/diskio.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/message.h"
#include "proto/network.pb-c.h"
#include "proto/process.pb-c.h"

// From this size on, a plugin goes on with the same sample in another record.
#define FULL_RECORD (2 * MIB)

#define COPY_NAME(to, from) proc_copy_text(to, sizeof(to), bytes_of_string(from))

void model_deinit(struct model *model)
{
    vec_deinit(&model->cores);
    vec_deinit(&model->disk.ports);
    vec_deinit(&model->network.ports);
    tasks_deinit(&model->processes);
    tasks_deinit(&model->threads);
}

static double load_between(const struct core *before, const struct core *now)
{
    if (!before || now->all_ms < before->all_ms || now->busy_ms < before->busy_ms)
        return NAN;
    if (now->all_ms == before->all_ms)
        return before->load;
    return MIN(100, 100 * (double)(now->busy_ms - before->busy_ms) / (double)(now->all_ms - before->all_ms));
}

static struct sonde_error *add_cpu(struct model *model, const void *message, const struct sonde_record *record)
{
    const Pb__CpuData *data = message;
    const Pb__CpuUsageInfo *usage = data->cpu_usage_info;
    SCOPED(core_vec) before = model->cores;
    model->cores = (struct core_vec){ 0 };
    double sum = 0;
    size_t known = 0;
    // Both lists rise, and either may lack a core.
    for (size_t i = 0, old = 0; usage && i < usage->n_cores; i++) {
        const Pb__CpuCoreUsageInfo *info = usage->cores[i];
        struct core core = {
            .number = info->cpu_core,
            .busy_ms = (uint64_t)info->system_cpu_time_ms,
            .all_ms = (uint64_t)info->system_boot_time_ms,
            .khz = info->frequency ? (uint32_t)MAX(info->frequency->cur_frequency_khz, 0) : 0,
        };
        while (old < before.count && before.items[old].number < core.number)
            old++;
        bool was_online = old < before.count && before.items[old].number == core.number;
        core.load = load_between(was_online ? &before.items[old] : NULL, &core);
        if (!isnan(core.load)) {
            sum += core.load;
            known++;
        }
        if (!vec_push(&model->cores, core))
            return sonde_error_no_memory();
    }
    history_add(&model->cpu, known ? sum / (double)known : NAN);
    model->cpu_user = known ? data->user_load : NAN;
    model->cpu_system = known ? data->sys_load : NAN;
    return NULL;
}

static uint64_t meminfo_bytes(const Pb__MemoryData *data, Pb__SysMeminfoType key, uint64_t fallback)
{
    for (size_t i = 0; i < data->n_meminfo; i++)
        if (data->meminfo[i]->key == key)
            return data->meminfo[i]->value * KIB;
    return fallback;
}

static struct sonde_error *add_memory(struct model *model, const void *data, const struct sonde_record *record)
{
#define MEMINFO(key, fallback) meminfo_bytes(data, PB__SYS_MEMINFO_TYPE__PMEM_##key, fallback)
    struct memory *memory = &model->memory;
    memory->total = MEMINFO(MEM_TOTAL, 0);
    memory->cache = MEMINFO(BUFFERS, 0) + MEMINFO(CACHED, 0) + MEMINFO(SLAB_RECLAIMABLE, 0);
    memory->swap_total = MEMINFO(SWAP_TOTAL, 0);
    uint64_t available = MEMINFO(MEM_AVAILABLE, MEMINFO(MEM_FREE, 0) + memory->cache);
    uint64_t swap_free = MEMINFO(SWAP_FREE, 0);
#undef MEMINFO
    memory->used = memory->total - MIN(available, memory->total);
    memory->swap_used = memory->swap_total - MIN(swap_free, memory->swap_total);
    history_add(&model->memory_used, memory->total ? 100 * (double)memory->used / (double)memory->total : NAN);
    return NULL;
}

static struct sonde_error *add_processes(struct model *model, const void *message, const struct sonde_record *record)
{
    const Pb__ProcessData *data = message;
    const struct task_vec *known = &model->processes.now;
    bool goes_on = model->processes_go_on && known->count && data->n_processesinfo &&
                   data->processesinfo[0]->pid > known->items[known->count - 1].key.id;
    model->processes_go_on = record->payload.size >= FULL_RECORD;
    if (!goes_on)
        TRY(tasks_begin(&model->processes, record->boottime));
    for (size_t i = 0; i < data->n_processesinfo; i++) {
        const Pb__ProcessInfo *info = data->processesinfo[i];
        struct task task = {
            .key = { info->pid, info->start_time },
            .state = info->state[0],
            .uid = (uint32_t)info->uid,
            .threads = info->cpuinfo ? (uint32_t)info->cpuinfo->thread_sum : 0,
            .cpu_ms = info->cpuinfo ? info->cpuinfo->own_cpu_time_ms : 0,
            .resident_bytes = info->rss_kb * KIB,
            .has_io = info->diskinfo,
            .read_bytes = info->diskinfo ? info->diskinfo->rbytes : 0,
            .written_bytes = info->diskinfo ? info->diskinfo->wbytes : 0,
        };
        COPY_NAME(task.name, info->name);
        TRY(tasks_add(&model->processes, task));
    }
    return NULL;
}

// Ports seldom change places, so the search starts where the port was.
static const struct port *find_port(const struct port_vec *ports, const char *name, size_t likely)
{
    for (size_t i = 0; i < ports->count; i++)
        if (strcmp(ports->items[(likely + i) % ports->count].name, name) == 0)
            return &ports->items[(likely + i) % ports->count];
    return NULL;
}

// Takes `ports` over, and gives the bytes that they have moved. One that is new or was reset adds nothing.
static struct port flow_advance(struct flow *flow, struct port_vec *ports)
{
    struct port moved = { 0 };
    uint64_t most = 0;
    for (size_t i = 0; i < ports->count; i++) {
        const struct port *now = &ports->items[i], *before = find_port(&flow->ports, now->name, i);
        if (!before || now->in < before->in || now->out < before->out)
            continue;
        uint64_t in = now->in - before->in, out = now->out - before->out;
        moved.in += in;
        moved.out += out;
        if (in + out > most) {
            most = in + out;
            memcpy(flow->busiest, now->name, sizeof flow->busiest);
        }
    }
    vec_deinit(&flow->ports);
    flow->ports = *ports;
    *ports = (struct port_vec){ 0 };
    return moved;
}

static struct sonde_error *add_port(struct port_vec *ports, const char *name, uint64_t in, uint64_t out)
{
    struct port port = { .in = in, .out = out };
    COPY_NAME(port.name, name);
    return vec_push(ports, port) ? NULL : sonde_error_no_memory();
}

static struct sonde_error *add_disk(struct model *model, const void *message, const struct sonde_record *record)
{
    const Pb__DiskioData *data = message;
    SCOPED(port_vec) ports = { 0 };
    for (size_t i = 0; data->statsdata && i < data->statsdata->n_statsinfo; i++) {
        const Pb__IoStatData *device = data->statsdata->statsinfo[i];
        TRY(add_port(&ports, device->name, device->rd_kb * KIB, device->wr_kb * KIB));
    }
    flow_advance(&model->disk, &ports);

    // Not the devices' sum, which has the bytes of partitions and stacked devices more than once.
    uint64_t read_kb = (uint64_t)data->rd_sectors_kb, written_kb = (uint64_t)data->wr_sectors_kb;
    uint64_t before = model->times[MODEL_DISK];
    history_add(&model->disk.in, rate_between(model->read_kb, read_kb, before, record->boottime) * KIB);
    history_add(&model->disk.out, rate_between(model->written_kb, written_kb, before, record->boottime) * KIB);
    model->read_kb = read_kb;
    model->written_kb = written_kb;
    return NULL;
}

static struct sonde_error *add_network(struct model *model, const void *message, const struct sonde_record *record)
{
    const Pb__NetworkSystemData *system = ((const Pb__NetworkDatas *)message)->network_system_info;
    SCOPED(port_vec) ports = { 0 };
    for (size_t i = 0; system && i < system->n_details; i++) {
        const Pb__NetworkSystemDetails *interface = system->details[i];
        if (strcmp(interface->type, "lo") != 0)
            TRY(add_port(&ports, interface->type, interface->rx_bytes, interface->tx_bytes));
    }
    struct port moved = flow_advance(&model->network, &ports);
    history_add(&model->network.in, rate_between(0, moved.in, model->times[MODEL_NETWORK], record->boottime));
    history_add(&model->network.out, rate_between(0, moved.out, model->times[MODEL_NETWORK], record->boottime));
    return NULL;
}

static const struct {
    const char *name;
    const ProtobufCMessageDescriptor *type;
    struct sonde_error *(*add)(struct model *model, const void *message, const struct sonde_record *record);
} sources[MODEL_SOURCE_COUNT] = {
    [MODEL_CPU] = { "cpu-plugin", &pb__cpu_data__descriptor, add_cpu },
    [MODEL_MEMORY] = { "memory-plugin", &pb__memory_data__descriptor, add_memory },
    [MODEL_PROCESSES] = { "process-plugin", &pb__process_data__descriptor, add_processes },
    [MODEL_DISK] = { "diskio-plugin", &pb__diskio_data__descriptor, add_disk },
    [MODEL_NETWORK] = { "network-plugin", &pb__network_datas__descriptor, add_network },
};

const char *model_source_name(enum model_source source)
{
    return sources[source].name;
}

struct sonde_error *model_add(struct model *model, const struct sonde_record *record)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (strcmp(record->name, sources[i].name) != 0)
            continue;
        AUTO_PB(ProtobufCMessage) message = NULL;
        TRY(sonde_error_wrap(message_unpack(sources[i].type, bytes_of_public(record->payload), &message), "%s",
                             sources[i].name));
        TRY(sources[i].add(model, message, record));
        model->times[i] = record->boottime;
    }
    return NULL;
}

struct sonde_error *model_add_threads(struct model *model, const struct sonde_record *record, struct task_key process)
{
    static const char states[] = "?RSTD"; // By ThreadState.
    if (strcmp(record->name, sources[MODEL_CPU].name) != 0)
        return NULL;
    AUTO_PB(Pb__CpuData) data = NULL;
    TRY(message_unpack(&pb__cpu_data__descriptor, bytes_of_public(record->payload), &data));
    // Without the machine's times, it is the rest of a large sample.
    if (data->cpu_usage_info) {
        if (!data->n_processes || (process.start_time && data->processes[0]->start_time != process.start_time))
            return sonde_error_create(SONDE_NOT_FOUND, "process %d has exited", process.id);
        TRY(tasks_begin(&model->threads, record->boottime));
    }
    for (size_t i = 0; i < data->n_thread_info; i++) {
        const Pb__ThreadInfo *info = data->thread_info[i];
        struct task task = {
            .key = { info->tid, info->start_time },
            .state = states[(size_t)info->thread_state < strlen(states) ? info->thread_state : 0],
            .cpu_ms = (uint64_t)info->thread_cpu_time_ms,
        };
        COPY_NAME(task.name, info->thread_name);
        TRY(tasks_add(&model->threads, task));
    }
    return NULL;
}
