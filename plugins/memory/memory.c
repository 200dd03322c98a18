// memory-plugin: the memory of the system, of processes, and of one process mapping by mapping.
#include <dirent.h>
#include <errno.h>
#include <stdio.h>

#include "plugins/builtin.h"
#include "plugins/memory/counters.h"
#include "plugins/memory/dma.h"
#include "plugins/memory/gpu.h"
#include "plugins/memory/smaps.h"
#include "plugins/support/triggers.h"
#include "proto/pb.h"

// Fields of MemoryData and ProcessMemoryInfo that are appended one by one.
enum {
    DATA_PROCESSESINFO = 1,
    DATA_ZRAM = 4,
    PROCESS_SMAPINFO = 12,
};

struct entry {
    struct process process;
    Pb__ProcessMemoryInfo status; // As it was last read,
    uint64_t resident_pages;      // when `stat` said this.
};

struct memory {
    struct poller poller;
    struct memory_counters meminfo, vmstat;
    struct process_table table;
    struct drm_clients gpu_clients;
    struct triggers triggers;
    bool reads_gpu, noted_smaps;
};

static const struct proc_field status_fields[] = {
    { "VmSize", offsetof(Pb__ProcessMemoryInfo, vm_size_kb) },
    { "VmRSS", offsetof(Pb__ProcessMemoryInfo, vm_rss_kb) },
    { "RssAnon", offsetof(Pb__ProcessMemoryInfo, rss_anon_kb) },
    { "RssFile", offsetof(Pb__ProcessMemoryInfo, rss_file_kb) },
    { "RssShmem", offsetof(Pb__ProcessMemoryInfo, rss_shmem_kb) },
    { "VmSwap", offsetof(Pb__ProcessMemoryInfo, vm_swap_kb) },
    { "VmLck", offsetof(Pb__ProcessMemoryInfo, vm_locked_kb) },
    { "VmHWM", offsetof(Pb__ProcessMemoryInfo, vm_hwm_kb) },
    { NULL },
};

static void put_zram(struct poller *poller)
{
    int fd = plugin_open_dir(poller->host, "/sys/block");
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir) {
        close_fd(&fd);
        return;
    }
    uint64_t bytes = 0;
    for (struct dirent *device; (device = readdir(dir));) {
        char path[NAME_MAX + 16];
        snprintf(path, sizeof path, "%s/mm_stat", device->d_name);
        if (strncmp(path, "zram", 4) != 0 || !proc_read(fd, path, &poller->text))
            continue;
        struct bytes text = buf_bytes(&poller->text);
        uint64_t columns[3]; // Stored, compressed, and taken in all.
        proc_next_numbers(&text, columns, COUNT_OF(columns));
        bytes += columns[2];
    }
    closedir(dir);
    pb_put_uint(&poller->out, DATA_ZRAM, bytes / KIB);
}

static void refresh_status(struct poller *poller, struct entry *entry)
{
    const struct process *process = &entry->process;
    if (!process->is_due && !process->has_run && entry->resident_pages == process->stat.resident_pages)
        return;
    entry->resident_pages = process->stat.resident_pages;
    pb__process_memory_info__init(&entry->status);
    struct bytes text;
    if (!process_read_public(poller, process, "status", &text))
        return;
    proc_fill(text, status_fields, &entry->status);
    if (process_read_public(poller, process, "oom_score_adj", &text))
        entry->status.oom_score_adj = strtol(buf_string(&poller->text), NULL, 10);
}

// Appends the process with its mappings. If they fill the record, it is repeated with the rest in the next.
static struct sonde_error *put_with_mappings(struct poller *poller, const Pb__ProcessMemoryInfo *info,
                                             struct bytes smaps)
{
    bool shows_paths = poller->host->has_system_grant(poller->host);
    do {
        TRY(poller_split(poller));
        size_t begin = pb_begin(&poller->out, DATA_PROCESSESINFO);
        message_pack(&info->base, &poller->out);
        for (struct mapping mapping; !poller_is_full(poller) && mapping_next(&smaps, &mapping);) {
            if (!shows_paths && mapping.path[0] != '[')
                mapping.path[0] = '\0';
            message_put(&poller->out, PROCESS_SMAPINFO, &mapping.info.base);
        }
        pb_end(&poller->out, begin);
    } while (smaps.size);
    return NULL;
}

// Gives no text if the process has gone. Says once why, if the reason is another.
static struct bytes read_smaps(struct memory *memory, const struct process *process, const char *name)
{
    const struct sonde_host *host = memory->poller.host;
    struct bytes text = { 0 };
    if (process_read(&memory->poller, process, name, &text) || errno == ESRCH || memory->noted_smaps)
        return text;
    host->note(host, "no mappings of process %d: read %s: %s", process->stat.pid, name, strerror(errno));
    memory->noted_smaps = true;
    return text;
}

// By the names that they have in a trace's tables.
static const char *const judged_counters[] = { "mem.rss", "mem.rss.anon", "mem.vm.size", "mem.swap", NULL };

static void judge(struct triggers *triggers, const Pb__ProcessMemoryInfo *info)
{
    struct trigger_task task = { info->pid, .process = info->name };
    const uint64_t values[] = { info->vm_rss_kb, info->rss_anon_kb, info->vm_size_kb, info->vm_swap_kb };
    triggers_sample(triggers, RULE_MEMORY, "the resident size", &task, (double)info->vm_rss_kb);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        triggers_sample(triggers, RULE_COUNTER, judged_counters[i], &task, (double)values[i]);
}

static struct sonde_error *put_process(struct memory *memory, struct entry *entry, bool is_first)
{
    struct poller *poller = &memory->poller;
    const Pb__MemoryConfig *config = poller->config;
    struct process *process = &entry->process;
    Pb__ProcessMemoryInfo info = PB__PROCESS_MEMORY_INFO__INIT;
    if (config->report_process_tree || config->report_process_mem_info) {
        refresh_status(poller, entry);
        info = entry->status;
    }
    info.pid = process->stat.pid;
    info.name = process->name;
    info.start_time = process->start_time;
    judge(&memory->triggers, &info);

    Pb__AppSummary summary;
    struct bytes smaps = { 0 };
    if (process->target && config->report_app_mem_info) {
        smaps = read_smaps(memory, process, "smaps");
        smaps_summarize(smaps, &summary);
        info.memsummary = smaps.size ? &summary : NULL;
    }
    if (!process->target || !is_first || !config->report_smaps_mem_info)
        smaps.size = 0;
    else if (config->parse_smaps_rollup || !smaps.size)
        smaps = read_smaps(memory, process, config->parse_smaps_rollup ? "smaps_rollup" : "smaps");
    return put_with_mappings(poller, &info, smaps);
}

static struct sonde_error *memory_sample(struct poller *poller)
{
    struct memory *memory = (struct memory *)poller;
    const Pb__MemoryConfig *config = poller->config;
    TRY(memory_counters_put(&memory->meminfo, poller));
    TRY(memory_counters_put(&memory->vmstat, poller));
    if (config->report_sysmem_mem_info || config->all_counters)
        put_zram(poller);
    if (memory->reads_gpu) {
        TRY(drm_clients_update(&memory->gpu_clients, poller));
        gpu_memory_put(&poller->out, &memory->gpu_clients);
    }

    TRY(process_table_update(&memory->table, poller));
    bool is_targeted = poller->host->is_targeted(poller->host);
    VEC_EACH(item, &memory->table.processes) {
        struct process *process = *item;
        // The one has no memory of its own yet, and the other none left.
        if (process_is_held(process) || process_has_exited(process))
            continue;
        if (process->target || config->report_process_tree)
            TRY(put_process(memory, (struct entry *)process, item == memory->table.processes.items));
        if (config->report_dma_mem_info && (process->target || !is_targeted)) {
            TRY(poller_split(poller));
            dma_put(poller, process);
        }
    }
    return NULL;
}

static void note_idle_fields(const struct sonde_host *host, const Pb__MemoryConfig *config)
{
    const char *openharmony = "it asks a service that only OpenHarmony has";
    const char *no_target = "it needs a target, such as a pid";
    bool is_untargeted = !host->is_targeted(host);
    const struct {
        bool is_idle;
        const char *field, *reason;
    } fields[] = {
        { config->report_app_mem_by_memory_service, "report_app_mem_by_memory_service", openharmony },
        { config->report_gpu_dump_info, "report_gpu_dump_info", openharmony },
        { config->report_purgeable_ashmem_info, "report_purgeable_ashmem_info", "Linux has no purgeable ashmem" },
        { config->report_gpu_mem_info && !drm_is_present(host), "report_gpu_mem_info",
          "this device has no DRM driver" },
        { config->report_fake_data, "report_fake_data", "Sonde reports only what it measures" },
        { config->parse_smaps_rollup && !config->report_smaps_mem_info, "parse_smaps_rollup",
          "it needs report_smaps_mem_info" },
        { is_untargeted && config->report_process_mem_info && !config->report_process_tree, "report_process_mem_info",
          no_target },
        { is_untargeted && config->report_app_mem_info, "report_app_mem_info", no_target },
        { is_untargeted && config->report_smaps_mem_info, "report_smaps_mem_info", no_target },
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        plugin_note_ignored(host, fields[i].is_idle, fields[i].field, fields[i].reason);

    if (config->report_smaps_mem_info && config->n_pid > 1)
        host->note(host, "report_smaps_mem_info covers only the first pid");
    if (config->report_smaps_mem_info && !config->parse_smaps_rollup && !host->has_system_grant(host))
        host->note(host, "the paths of mapped files are left out: they need the system grant");
}

static int memory_configure(struct poller *poller)
{
    struct memory *memory = (struct memory *)poller;
    const struct sonde_host *host = poller->host;
    const Pb__MemoryConfig *config = poller->config;
    int status = poller_authorize(poller, config->pid, config->n_pid);
    if (status)
        return status;
    note_idle_fields(host, config);
    memory->reads_gpu = config->report_gpu_mem_info && drm_is_present(host);
    memory->table = (struct process_table){
        .entry_size = sizeof(struct entry),
        .everyone = config->report_process_tree || (config->report_dma_mem_info && !host->is_targeted(host)),
    };
    memory->triggers = (struct triggers){ judged_counters, .counts_kib = true };
    bool has_sizes = config->report_process_tree || (config->report_process_mem_info && host->is_targeted(host));
    struct sonde_error *err =
        triggers_init(&memory->triggers, host, has_sizes ? TRIGGER_ON(RULE_MEMORY) | TRIGGER_ON(RULE_COUNTER) : 0);
    if (!err)
        err = memory_counters_init_meminfo(&memory->meminfo, poller);
    return plugin_status(host, err ? err : memory_counters_init_vmstat(&memory->vmstat, poller));
}

static void memory_deinit(struct poller *poller)
{
    struct memory *memory = (struct memory *)poller;
    memory_counters_deinit(&memory->meminfo);
    memory_counters_deinit(&memory->vmstat);
    process_table_deinit(&memory->table);
    drm_clients_deinit(&memory->gpu_clients);
    triggers_deinit(&memory->triggers);
}

static int memory_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct memory),
        .config = &pb__memory_config__descriptor,
        .configure = memory_configure,
        .sample = memory_sample,
        .deinit = memory_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int memory_probe(const struct sonde_host *host)
{
    if (!poller_has_file(host, "vmstat"))
        host->note(host, "no vmstat counters: /proc/vmstat cannot be read");
    if (!poller_has_file(host, "self/smaps"))
        host->note(host, "no mappings: build the kernel with CONFIG_PROC_PAGE_MONITOR");
    else if (!poller_has_file(host, "self/smaps_rollup"))
        host->note(host, "no parse_smaps_rollup: it needs Linux 4.14");
    return poller_probe(host, "meminfo");
}

const struct sonde_plugin memory_plugin = {
    PLUGIN_BUILTIN("memory-plugin"),
    .summary = "meminfo and vmstat; memory, mappings and dma-bufs of processes",
    .probe = memory_probe,
    .prepare = memory_prepare,
    POLLER_VERBS,
};
