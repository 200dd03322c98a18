// diskio-plugin: what the system reads and writes, in all and per block device.
#include <stdio.h>

#include "common/clock.h"
#include "plugins/builtin.h"
#include "plugins/support/cpu_times.h"
#include "plugins/support/devices.h"
#include "plugins/support/poller.h"
#include "proto/diskio.pb-c.h"
#include "proto/pb.h"

// Fields of DiskioData and StatsData that are appended one by one.
enum {
    DATA_STATS = 7,
    STATS_CPUINFO = 1,
    STATS_STATSINFO = 2,
    STATS_ESTATSINFO = 3,
};

// Columns of /proc/diskstats behind the name. Old kernels lack the discards and flushes.
enum {
    DISK_READS = 0,
    DISK_WRITES = 4,
    DISK_BUSY_MS = 9,
    DISK_DISCARDS = 11,
    DISK_FLUSHES = 15,
    DISK_FLUSH_MS = 16,
};

// Reads, writes and discards each have these four.
enum {
    REQUESTS,
    MERGES,
    SECTORS,
    WAIT_MS,
};

enum {
    SECTORS_PER_KB = 2
};

struct diskio {
    struct poller poller;
    struct counter read_kb, written_kb;
    Pb__CollectTimeStamp previous_stamp;
    struct counter uptime_ms;
    struct devices disks;
};

static struct sonde_error *put_totals(struct diskio *diskio)
{
    struct bytes vmstat;
    TRY(poller_read(&diskio->poller, "vmstat", &vmstat));
    uint64_t now = clock_read(CLOCK_MONOTONIC);
    uint64_t read_kb, written_kb;
    if (!proc_number(vmstat, "pgpgin", &read_kb) || !proc_number(vmstat, "pgpgout", &written_kb))
        return sonde_error_create(
            SONDE_FAILED_PRECONDITION,
            "/proc/vmstat lacks pgpgin or pgpgout; build the kernel with CONFIG_VM_EVENT_COUNTERS");
    Pb__DiskioData data = PB__DISKIO_DATA__INIT;
    data.prev_rd_sectors_kb = (int64_t)diskio->read_kb.total;
    data.prev_wr_sectors_kb = (int64_t)diskio->written_kb.total;
    counter_update(&diskio->read_kb, read_kb);
    counter_update(&diskio->written_kb, written_kb);
    data.rd_sectors_kb = (int64_t)diskio->read_kb.total;
    data.wr_sectors_kb = (int64_t)diskio->written_kb.total;

    Pb__CollectTimeStamp stamp = PB__COLLECT_TIME_STAMP__INIT;
    stamp.tv_sec = now / NS_PER_S;
    stamp.tv_nsec = now % NS_PER_S;
    data.timestamp = &stamp;
    data.prev_timestamp = &diskio->previous_stamp;
    message_pack(&data.base, &diskio->poller.out);
    diskio->previous_stamp = stamp;
    return NULL;
}

static struct sonde_error *put_cpus(struct poller *poller)
{
    struct bytes stat;
    TRY(poller_read(poller, "stat", &stat));
    for (struct cpu_line line; cpu_line_next(&stat, &line);) {
        const uint64_t *ticks = line.ticks;
        uint64_t all = 0;
        for (size_t i = 0; i < CPU_COLUMNS; i++)
            all += ticks[i];
        char name[16] = "cpu";
        if (line.core >= 0)
            snprintf(name, sizeof name, "cpu%d", line.core);
        Pb__CpuStats cpu = PB__CPU_STATS__INIT;
        cpu.name = name;
        cpu.cpu_user = percent_of(ticks[CPU_USER], all);
        cpu.cpu_nice = percent_of(ticks[CPU_NICE], all);
        cpu.cpu_sys = percent_of(ticks[CPU_SYSTEM] + ticks[CPU_IRQ] + ticks[CPU_SOFTIRQ], all);
        cpu.cpu_idle = percent_of(ticks[CPU_IDLE], all);
        cpu.cpu_iowait = percent_of(ticks[CPU_IOWAIT], all);
        cpu.cpu_steal = percent_of(ticks[CPU_STEAL], all);
        message_put(&poller->out, STATS_CPUINFO, &cpu.base);
    }
    return NULL;
}

static struct sonde_error *read_disks(struct diskio *diskio)
{
    struct bytes text;
    TRY(poller_read(&diskio->poller, "uptime", &text));
    // Seconds, a point and two digits.
    uint64_t seconds = 0, hundredths = 0;
    if (proc_next_number(&text, &seconds) && text.size && text.data[0] == '.')
        proc_next_number(&(struct bytes){ text.data + 1, text.size - 1 }, &hundredths);
    counter_update(&diskio->uptime_ms, seconds * 1000 + hundredths * 10);

    TRY(poller_read(&diskio->poller, "diskstats", &text));
    if (!devices_begin(&diskio->disks))
        return sonde_error_no_memory();
    for (struct bytes line, name; proc_next_line(&text, &line);) {
        uint64_t device_number[2], columns[DEVICE_COUNTERS];
        if (proc_next_numbers(&line, device_number, 2) == 2 && proc_next_word(&line, &name) &&
            proc_next_numbers(&line, columns, DEVICE_COUNTERS) > DISK_BUSY_MS &&
            !devices_update(&diskio->disks, name, columns))
            return sonde_error_no_memory();
    }
    return NULL;
}

static void put_disk(struct diskio *diskio, struct device *disk)
{
    const struct counter *reads = &disk->counters[DISK_READS], *writes = &disk->counters[DISK_WRITES],
                         *discards = &disk->counters[DISK_DISCARDS];
    uint64_t uptime_ms = diskio->uptime_ms.total;
    Pb__IoStatData data = PB__IO_STAT_DATA__INIT;
    data.name = disk->name;
    data.reads = reads[REQUESTS].total;
    data.writes = writes[REQUESTS].total;
    data.rd_kb = reads[SECTORS].total / SECTORS_PER_KB;
    data.wr_kb = writes[SECTORS].total / SECTORS_PER_KB;
    data.dc_kb = discards[SECTORS].total / SECTORS_PER_KB;
    data.ios_per_sec = ratio_of(1000 * (data.reads + data.writes + discards[REQUESTS].total), uptime_ms);
    data.rd_per_sec = ratio_of(1000 * data.rd_kb, uptime_ms);
    data.wr_per_sec = ratio_of(1000 * data.wr_kb, uptime_ms);
    data.dc_per_sec = ratio_of(1000 * data.dc_kb, uptime_ms);
    data.read_time_ms = reads[WAIT_MS].total;
    data.write_time_ms = writes[WAIT_MS].total;
    data.busy_time_ms = disk->counters[DISK_BUSY_MS].total;
    message_put(&diskio->poller.out, STATS_STATSINFO, &data.base);
}

static uint64_t rounded(double value)
{
    return value < 0x1p63 ? (uint64_t)(value + 0.5) : UINT64_MAX;
}

// The six fields that IoStatExData has for each of reads, writes and discards.
struct request_fields {
    uint64_t *requests, *sectors, *merges, *merged_percent, *wait_ms, *size_kb;
};

static void describe_requests(const struct counter *columns, struct request_fields fields)
{
    uint64_t requests = columns[REQUESTS].change, merges = columns[MERGES].change;
    *fields.requests = columns[REQUESTS].total;
    *fields.sectors = columns[SECTORS].total;
    *fields.merges = columns[MERGES].total;
    *fields.merged_percent = rounded(percent_of(merges, merges + requests));
    *fields.wait_ms = rounded(ratio_of(columns[WAIT_MS].change, requests));
    *fields.size_kb = rounded(ratio_of(columns[SECTORS].change, requests) / SECTORS_PER_KB);
}

static void put_disk_extended(struct diskio *diskio, struct device *disk)
{
    const struct counter *columns = disk->counters;
    Pb__IoStatExData ex = PB__IO_STAT_EX_DATA__INIT;
    ex.name = disk->name;
    describe_requests(&columns[DISK_READS], (struct request_fields){ &ex.io_rd, &ex.io_rsectors, &ex.io_rrqm,
                                                                     &ex.io_rrqm_pc, &ex.io_r_await, &ex.io_rarqsz });
    describe_requests(&columns[DISK_WRITES], (struct request_fields){ &ex.io_wr, &ex.io_wsectors, &ex.io_wrqm,
                                                                      &ex.io_wrqm_pc, &ex.io_w_await, &ex.io_warqsz });
    describe_requests(&columns[DISK_DISCARDS],
                      (struct request_fields){ &ex.io_dc, &ex.io_dsectors, &ex.io_drqm, &ex.io_drqm_pc, &ex.io_d_await,
                                               &ex.io_darqsz });
    ex.io_fd = columns[DISK_FLUSHES].total;
    ex.io_f_await = rounded(ratio_of(columns[DISK_FLUSH_MS].change, columns[DISK_FLUSHES].change));
    uint64_t interval_ms = disk->is_new ? diskio->uptime_ms.total : diskio->uptime_ms.change;
    ex.disk_util = rounded(percent_of(columns[DISK_BUSY_MS].change, interval_ms));
    message_put(&diskio->poller.out, STATS_ESTATSINFO, &ex.base);
}

static struct sonde_error *diskio_sample(struct poller *poller)
{
    struct diskio *diskio = (struct diskio *)poller;
    const Pb__DiskioConfig *config = poller->config;
    TRY(put_totals(diskio));
    if (!config->report_io_stats)
        return NULL;
    TRY(read_disks(diskio));
    size_t begin = pb_begin(&poller->out, DATA_STATS);
    TRY(put_cpus(poller));
    VEC_EACH(disk, &diskio->disks.present) {
        put_disk(diskio, disk);
        if (config->report_io_stats == PB__DISKIO_CONFIG__IO_REPORT_TYPE__IO_REPORT_EX)
            put_disk_extended(diskio, disk);
    }
    pb_end(&poller->out, begin);
    return NULL;
}

static int diskio_configure(struct poller *poller)
{
    const struct sonde_host *host = poller->host;
    const Pb__DiskioConfig *config = poller->config;
    pb__collect_time_stamp__init(&((struct diskio *)poller)->previous_stamp);
    if ((unsigned)config->report_io_stats > PB__DISKIO_CONFIG__IO_REPORT_TYPE__IO_REPORT_EX)
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "report_io_stats is %d; use IO_REPORT or IO_REPORT_EX",
                          (int)config->report_io_stats);
    plugin_note_ignored(host, config->unspeci_fied, "unspeci_fied", "it is a placeholder");
    int status = poller_probe(host, "vmstat");
    return status || !config->report_io_stats ? status : poller_probe(host, "diskstats");
}

static void diskio_deinit(struct poller *poller)
{
    devices_deinit(&((struct diskio *)poller)->disks);
}

static int diskio_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct diskio),
        .config = &pb__diskio_config__descriptor,
        .configure = diskio_configure,
        .sample = diskio_sample,
        .deinit = diskio_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int diskio_probe(const struct sonde_host *host)
{
    if (!poller_has_file(host, "diskstats"))
        host->note(host, "no figures per device: build the kernel with CONFIG_BLOCK");
    return poller_probe(host, "vmstat");
}

const struct sonde_plugin diskio_plugin = {
    PLUGIN_BUILTIN("diskio-plugin"),
    .summary = "Reads and writes of the system and of each block device",
    .probe = diskio_probe,
    .prepare = diskio_prepare,
    POLLER_VERBS,
};
