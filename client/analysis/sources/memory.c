// memory-plugin: the system's and each process's memory as counters, and mappings and buffers as tables.
#include <ctype.h>

#include "client/analysis/module.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/tasks.h"
#include "proto/memory.pb-c.h"

struct memory {
    struct trace *trace;
    struct table smaps, dma;
    struct map system_counters; // From a family and a key to a filter id plus one.
    bool has_zram;
};

DEFINE_TABLE(smaps_spec, "smaps", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "ipid" },
             { "start_addr", COLUMN_TEXT }, { "end_addr", COLUMN_TEXT }, { "permission", COLUMN_TEXT },
             { "path", COLUMN_TEXT }, { "category", COLUMN_TEXT }, { "size" }, { "rss" }, { "pss" }, { "dirty" },
             { "private_clean" }, { "private_dirty" }, { "shared_clean" }, { "shared_dirty" }, { "swap" },
             { "swap_pss" });
DEFINE_TABLE(dma_spec, "dma_buffer", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "ipid" }, { "fd" }, { "ino" },
             { "size" }, { "name", COLUMN_TEXT }, { "exporter", COLUMN_TEXT });

struct gauge {
    const char *name;
    size_t offset; // Of a 64-bit field.
};

#define STATUS(field) offsetof(Pb__ProcessMemoryInfo, field)
#define SUMMARY(field) offsetof(Pb__AppSummary, field)

// The names are SmartPerf's, with their spelling.
static const struct gauge status_gauges[] = {
    { "mem.vm.size", STATUS(vm_size_kb) },         { "mem.rss", STATUS(vm_rss_kb) },
    { "mem.rss.anon", STATUS(rss_anon_kb) },       { "mem.rss.file", STATUS(rss_file_kb) },
    { "mem.rss.schem", STATUS(rss_shmem_kb) },     { "mem.swap", STATUS(vm_swap_kb) },
    { "mem.locked", STATUS(vm_locked_kb) },        { "mem.hwm", STATUS(vm_hwm_kb) },
    { "mm.oom_score_adj", STATUS(oom_score_adj) },
};

static const struct gauge summary_gauges[] = {
    { "mem.app.java_heap", SUMMARY(java_heap) }, { "mem.app.native_heap", SUMMARY(native_heap) },
    { "mem.app.code", SUMMARY(code) },           { "mem.app.stack", SUMMARY(stack) },
    { "mem.app.graphics", SUMMARY(graphics) },   { "mem.app.private_other", SUMMARY(private_other) },
    { "mem.app.system", SUMMARY(system) },
};

// The counters of one file in /proc. PMEM_MEM_TOTAL becomes sys.mem.total.
struct family {
    const ProtobufCEnumDescriptor *keys;
    const char *key_prefix, *prefix;
};

static const struct family meminfo = { &pb__sys_meminfo_type__descriptor, "PMEM_", "sys.mem." };
static const struct family vmstat = { &pb__sys_vmeminfo_type__descriptor, "VMEMINFO_", "sys.virtual.mem." };

static string_id name_of_key(struct trace *trace, const struct family *family, int key)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(family->keys, key);
    if (!value)
        return trace_intern_format(trace, "%skey%d", family->prefix, key);
    const char *word = value->name + strlen(family->key_prefix);
    if (family == &meminfo && strncmp(word, "MEM_", 4) == 0)
        word += 4;
    SCOPED(buf) name = { 0 };
    for (buf_append_string(&name, family->prefix); *word; word++)
        buf_append_byte(&name, *word == '_' ? '.' : (uint8_t)tolower(*word));
    return trace_intern(trace, buf_bytes(&name));
}

static void add_system(struct memory *memory, int64_t ts, const struct family *family, int key, uint64_t value)
{
    struct trace *trace = memory->trace;
    uint64_t *counter = map_slot(&memory->system_counters, (uint64_t)(family == &vmstat) << 32 | (uint32_t)key);
    if (counter && !*counter)
        *counter = 1 + (uint64_t)counters_find(trace, COUNTER_MEMORY, 0, name_of_key(trace, family, key));
    if (counter)
        counters_add(trace, (row_id)(*counter - 1), ts, (int64_t)value);
    trace->failed |= !counter;
}

static void add_gauges(struct trace *trace, int64_t ts, row_id ipid, const void *message, const struct gauge *gauges,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        counters_put(trace, COUNTER_PROCESS, ipid, gauges[i].name, ts,
                     *(const int64_t *)((const char *)message + gauges[i].offset));
}

static void add_mappings(struct memory *memory, int64_t ts, row_id ipid, const Pb__ProcessMemoryInfo *process)
{
    struct trace *trace = memory->trace;
    uint64_t pss = 0;
    for (size_t i = 0; i < process->n_smapinfo; i++) {
        const Pb__SmapsInfo *map = process->smapinfo[i];
        pss += map->pss;
        TABLE_ADD(&memory->smaps, ts, ipid, trace_intern_string(trace, map->start_addr),
                  trace_intern_string(trace, map->end_addr), trace_intern_string(trace, map->permission),
                  trace_intern_string(trace, map->path), trace_intern_string(trace, map->category), map->size, map->rss,
                  map->pss, map->dirty, map->private_clean, map->private_dirty, map->shared_clean, map->shared_dirty,
                  map->swap, map->swap_pss);
    }
    if (process->n_smapinfo)
        counters_put(trace, COUNTER_PROCESS, ipid, "mem.pss", ts, (int64_t)pss);
}

static void add_process(struct memory *memory, const struct delivery *delivery, const Pb__ProcessMemoryInfo *process)
{
    struct trace *trace = memory->trace;
    row_id ipid = tasks_process_started(trace, process->pid, (int64_t)process->start_time);
    tasks_name_process(trace, ipid, trace_intern_string(trace, process->name));
    // In our traces a size of 0 says that the figures were not read. hiprofiler's zeros count, as in SmartPerf.
    if (process->vm_size_kb || !delivery->source->counted)
        add_gauges(trace, delivery->ts, ipid, process, status_gauges, COUNT_OF(status_gauges));
    if (process->memsummary)
        add_gauges(trace, delivery->ts, ipid, process->memsummary, summary_gauges, COUNT_OF(summary_gauges));
    add_mappings(memory, delivery->ts, ipid, process);
}

static void add_gpu(struct trace *trace, int64_t ts, const Pb__GpuMemoryInfo *gpu)
{
    string_id name = trace_intern_format(trace, "mem.gpu.%s", gpu->gpu_name);
    for (size_t i = 0; i < gpu->n_gpu_process_info; i++) {
        const Pb__GpuMemoryInfo__GpuProcessInfo *process = gpu->gpu_process_info[i];
        row_id ipid = tasks_process_started(trace, process->pid, (int64_t)process->start_time);
        tasks_name_process(trace, ipid, trace_intern_string(trace, process->name));
        counters_add(trace, counters_find(trace, COUNTER_PROCESS, ipid, name), ts,
                     (int64_t)(process->used_gpu_size / KIB));
    }
}

static bool memory_decode(void *state, struct delivery *delivery)
{
    struct memory *memory = state;
    struct trace *trace = memory->trace;
    int64_t ts = delivery->ts;
    AUTO_PB(Pb__MemoryData) data = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__memory_data__descriptor, &data))
        return false;
    for (size_t i = 0; i < data->n_processesinfo; i++)
        add_process(memory, delivery, data->processesinfo[i]);
    for (size_t i = 0; i < data->n_meminfo; i++)
        add_system(memory, ts, &meminfo, data->meminfo[i]->key, data->meminfo[i]->value);
    for (size_t i = 0; i < data->n_vmeminfo; i++)
        add_system(memory, ts, &vmstat, data->vmeminfo[i]->key, data->vmeminfo[i]->value);
    memory->has_zram |= data->zram != 0;
    if (memory->has_zram && data->n_meminfo)
        counters_put(trace, COUNTER_MEMORY, 0, "sys.mem.zram", ts, (int64_t)data->zram);
    for (size_t i = 0; i < data->n_gpumemoryinfo; i++)
        add_gpu(trace, ts, data->gpumemoryinfo[i]);
    for (size_t i = 0; i < data->n_dmainfo; i++) {
        const Pb__DmaInfo *buffer = data->dmainfo[i];
        TABLE_ADD(&memory->dma, ts, tasks_process_started(trace, buffer->pid, (int64_t)buffer->start_time), buffer->fd,
                  buffer->ino, buffer->size, trace_intern_string(trace, buffer->buf_name),
                  trace_intern_string(trace, buffer->exp_name));
    }
    return true;
}

static void memory_init(void *state, struct trace *trace)
{
    struct memory *memory = state;
    memory->trace = trace;
    trace_add_table(trace, &memory->smaps, &smaps_spec);
    trace_add_table(trace, &memory->dma, &dma_spec);
}

static void memory_deinit(void *state)
{
    map_deinit(&((struct memory *)state)->system_counters);
}

const struct module memory_module = {
    .state_size = sizeof(struct memory),
    .init = memory_init,
    .deinit = memory_deinit,
    .plugins = { "memory-plugin" },
    .polled = true,
    .decode = memory_decode,
};
