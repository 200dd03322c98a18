// process-plugin: every process, with its CPU time, memory and I/O.
#include "plugins/builtin.h"
#include "plugins/support/counter.h"
#include "plugins/support/cpu_times.h"
#include "plugins/support/process_table.h"
#include "proto/process.pb-c.h"

enum {
    DATA_PROCESSESINFO = 1
};

struct entry {
    struct process process;
    uint64_t previous_ticks;
    double usage;

    bool has_io;
    Pb__DiskioInfo io;
    // A target's `io` stays open: a zombie's belongs to root, so others could not open it for the final totals.
    bool has_io_fd;
    int io_fd;

    bool has_pss;
    Pb__PssInfo pss;
    uint64_t resident_pages, faults; // When the PSS was read.
};

struct processes {
    struct poller poller;
    struct cpu_times times;
    struct process_table table;
    uint64_t page_kb;
};

static const struct proc_field io_fields[] = {
    { "rchar", offsetof(Pb__DiskioInfo, rchar) },
    { "wchar", offsetof(Pb__DiskioInfo, wchar) },
    { "syscr", offsetof(Pb__DiskioInfo, syscr) },
    { "syscw", offsetof(Pb__DiskioInfo, syscw) },
    { "read_bytes", offsetof(Pb__DiskioInfo, rbytes) },
    { "write_bytes", offsetof(Pb__DiskioInfo, wbytes) },
    { "cancelled_write_bytes", offsetof(Pb__DiskioInfo, cancelled_wbytes) },
    { NULL },
};

static void close_io(struct process *process)
{
    struct entry *entry = (struct entry *)process;
    if (entry->has_io_fd)
        close(entry->io_fd);
    entry->has_io_fd = false;
}

static void refresh_io(struct poller *poller, struct entry *entry)
{
    struct process *process = &entry->process;
    if (!process->has_run && !process->is_due)
        return;
    if (!process->target)
        close_io(process);
    if (!entry->has_io_fd) {
        entry->io_fd = process_open(poller, process, "io");
        entry->has_io_fd = entry->io_fd >= 0;
    }
    entry->has_io = entry->has_io_fd && proc_read_fd(entry->io_fd, &poller->text);
    if (entry->has_io) {
        pb__diskio_info__init(&entry->io);
        proc_fill(buf_bytes(&poller->text), io_fields, &entry->io);
    }
    if (!process->target)
        close_io(process);
}

// The kernel walks every page for this, so it is read when the process's pages have changed, and else in its turn.
static void refresh_pss(struct poller *poller, struct entry *entry)
{
    const struct process *process = &entry->process;
    uint64_t faults = process->stat.minor_faults + process->stat.major_faults;
    if (!process->is_due && entry->resident_pages == process->stat.resident_pages && entry->faults == faults)
        return;
    entry->resident_pages = process->stat.resident_pages;
    entry->faults = faults;
    struct bytes text;
    uint64_t kb = 0;
    entry->has_pss = !(process->stat.flags & PROC_FLAG_KERNEL_THREAD) && !process_is_held(process) &&
                     process_read(poller, process, "smaps_rollup", &text) && proc_number(text, "Pss", &kb);
    pb__pss_info__init(&entry->pss);
    entry->pss.pss_info = (int32_t)MIN(kb, INT32_MAX);
}

static void describe_cpu(const struct cpu_times *times, struct entry *entry, Pb__CpuInfo *cpu)
{
    const struct proc_stat *stat = &entry->process.stat;
    // Children are left out of the usage: their time arrives all at once, when they are waited for.
    uint64_t ticks = stat->utime + stat->stime;
    uint64_t interval = times->now.all - times->previous.all;
    // Two samples within one tick measure nothing, and a usage of 0 would be false.
    if (interval) {
        entry->usage = percent_of(ticks - MIN(ticks, entry->previous_ticks), interval);
        entry->previous_ticks = ticks;
    }
    cpu->cpu_usage = entry->usage;
    cpu->thread_sum = (int32_t)stat->threads;
    cpu->cpu_time_ms = ticks_to_ms(ticks + stat->cutime + stat->cstime);
    cpu->own_cpu_time_ms = ticks_to_ms(ticks);
}

static void put_process(struct processes *processes, struct entry *entry)
{
    struct poller *poller = &processes->poller;
    const Pb__ProcessConfig *config = poller->config;
    struct process *process = &entry->process;
    char state[2];
    proc_copy_text(state, sizeof state, (struct bytes){ (const uint8_t *)&process->stat.state, 1 });
    Pb__ProcessInfo info = PB__PROCESS_INFO__INIT;
    info.pid = process->stat.pid;
    info.name = process->name;
    info.ppid = process->stat.ppid;
    info.uid = (int32_t)process->uid;
    info.start_time = process->start_time;
    info.state = state;
    if (!process_is_held(process)) {
        info.rss_kb = process->stat.resident_pages * processes->page_kb;
        info.vm_size_kb = process->stat.virtual_bytes / KIB;
    }

    Pb__CpuInfo cpu = PB__CPU_INFO__INIT;
    if (config->report_cpu) {
        describe_cpu(&processes->times, entry, &cpu);
        info.cpuinfo = &cpu;
    }
    if (config->report_diskio)
        refresh_io(poller, entry);
    if (config->report_pss)
        refresh_pss(poller, entry);
    info.diskinfo = entry->has_io ? &entry->io : NULL;
    info.pssinfo = entry->has_pss ? &entry->pss : NULL;
    message_put(&poller->out, DATA_PROCESSESINFO, &info.base);
}

static struct sonde_error *processes_sample(struct poller *poller)
{
    struct processes *processes = (struct processes *)poller;
    const Pb__ProcessConfig *config = poller->config;
    if (!config->report_process_tree)
        return NULL;
    // The machine's time last, so that it does not move on in a sample that is lost.
    TRY(process_table_update(&processes->table, poller));
    if (config->report_cpu) {
        struct bytes stat;
        TRY(poller_read(poller, "stat", &stat));
        TRY(cpu_times_update(&processes->times, stat));
    }
    VEC_EACH(process, &processes->table.processes) {
        TRY(poller_split(poller));
        put_process(processes, (struct entry *)*process);
    }
    return NULL;
}

static void note_kernel_limits(const struct sonde_host *host, bool wants_io, bool wants_pss)
{
    if (host->root[0])
        return;
    if (wants_io && !poller_has_file(host, "self/io"))
        host->note(host, "no I/O of processes: build the kernel with CONFIG_TASK_IO_ACCOUNTING");
    if (wants_pss && !poller_has_file(host, "self/smaps_rollup"))
        host->note(host, "no PSS: it needs Linux 4.14 with CONFIG_PROC_PAGE_MONITOR");
}

static int processes_configure(struct poller *poller)
{
    struct processes *processes = (struct processes *)poller;
    const struct sonde_host *host = poller->host;
    const Pb__ProcessConfig *config = poller->config;
    processes->table =
        (struct process_table){ .entry_size = sizeof(struct entry), .forget = close_io, .everyone = true };
    processes->page_kb = (uint64_t)sysconf(_SC_PAGESIZE) / KIB;
    if (!config->report_process_tree)
        host->note(host, "nothing is reported without report_process_tree");
    note_kernel_limits(host, config->report_diskio, config->report_pss);
    return config->report_cpu ? poller_probe(host, "stat") : SONDE_PLUGIN_OK;
}

static void processes_deinit(struct poller *poller)
{
    struct processes *processes = (struct processes *)poller;
    cpu_times_deinit(&processes->times);
    process_table_deinit(&processes->table);
}

static int processes_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct processes),
        .config = &pb__process_config__descriptor,
        .configure = processes_configure,
        .sample = processes_sample,
        .deinit = processes_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int processes_probe(const struct sonde_host *host)
{
    note_kernel_limits(host, true, true);
    if (!poller_has_file(host, "1/stat"))
        host->note(host, "other users' processes are hidden: run sonded as root, or mount /proc without hidepid");
    else if (geteuid() != 0)
        host->note(host, "no I/O or PSS of other users' processes: run sonded as root");
    return poller_probe(host, "stat");
}

const struct sonde_plugin process_plugin = {
    PLUGIN_BUILTIN("process-plugin"),
    .summary = "Every process, with its CPU time, memory and I/O",
    .probe = processes_probe,
    .prepare = processes_prepare,
    POLLER_VERBS,
};
