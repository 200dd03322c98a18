// diskio-plugin: the system's reads and writes, and those of each block device.
#include "client/analysis/module.h"
#include "client/analysis/sources/rate.h"
#include "proto/diskio.pb-c.h"

struct diskio {
    struct trace *trace;
    struct table totals, devices;
    int64_t previous, read, written; // The last sample's time and totals.
};

DEFINE_TABLE(diskio_spec, "diskio", { "ts", COLUMN_START }, { "dur" }, { "rd" }, { "wr" }, { "rd_speed", COLUMN_REAL },
             { "wr_speed", COLUMN_REAL }, { "rd_count" }, { "wr_count" }, { "rd_count_speed", COLUMN_REAL },
             { "wr_count_speed", COLUMN_REAL });
DEFINE_TABLE(device_spec, "disk_device", { "ts", COLUMN_START }, { "name", COLUMN_TEXT }, { "rd_kb" }, { "wr_kb" },
             { "reads" }, { "writes" }, { "read_time_ms" }, { "write_time_ms" }, { "busy_time_ms" });

static bool diskio_decode(void *state, struct delivery *delivery)
{
    struct diskio *diskio = state;
    AUTO_PB(Pb__DiskioData) data = NULL;
    if (!payload_unpack(diskio->trace, delivery->record.payload, &pb__diskio_data__descriptor, &data))
        return false;
    uint64_t read = 0, written = 0;
    double read_speed = 0, write_speed = 0;
    for (size_t i = 0; data->statsdata && i < data->statsdata->n_statsinfo; i++) {
        const Pb__IoStatData *device = data->statsdata->statsinfo[i];
        read += device->rd_kb;
        written += device->wr_kb;
        read_speed += device->rd_per_sec;
        write_speed += device->wr_per_sec;
        TABLE_ADD(&diskio->devices, delivery->ts, trace_intern_string(diskio->trace, device->name), device->rd_kb,
                  device->wr_kb, device->reads, device->writes, device->read_time_ms, device->write_time_ms,
                  device->busy_time_ms);
    }
    if (diskio->previous != NO_VALUE) {
        int64_t dur = delivery->ts - diskio->previous;
        // Not from `prev_*`, which spans less than `dur` if samples were lost.
        TABLE_ADD(&diskio->totals, delivery->ts, dur, data->rd_sectors_kb, data->wr_sectors_kb,
                  rate_cell(diskio->read, data->rd_sectors_kb, dur),
                  rate_cell(diskio->written, data->wr_sectors_kb, dur), read, written, real_cell(read_speed),
                  real_cell(write_speed));
    }
    diskio->previous = delivery->ts;
    diskio->read = data->rd_sectors_kb;
    diskio->written = data->wr_sectors_kb;
    return true;
}

static void diskio_init(void *state, struct trace *trace)
{
    struct diskio *diskio = state;
    diskio->trace = trace;
    diskio->previous = NO_VALUE;
    trace_add_table(trace, &diskio->totals, &diskio_spec);
    trace_add_table(trace, &diskio->devices, &device_spec);
}

const struct module diskio_module = {
    .state_size = sizeof(struct diskio),
    .init = diskio_init,
    .plugins = { "diskio-plugin" },
    .polled = true,
    .decode = diskio_decode,
};
