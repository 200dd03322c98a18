// sonde report gpu: the load of each GPU, and the engine time and memory of its processes.
#include "client/analysis/report/report.h"

static const char devices_sql[] =
    "SELECT device, max(driver) AS driver, avg(load) AS mean_load_percent, 1.0 * max(load) AS peak_load_percent,"
    " CAST(round(avg(frequency_hz) / 1e6) AS INT) AS mean_mhz, CAST(round(max(frequency_hz) / 1e6) AS INT) AS peak_mhz,"
    " max(used_bytes) AS peak_memory_bytes, max(total_bytes) AS total_memory_bytes"
    " FROM gpu_device WHERE ts >= :from AND ts < :to GROUP BY device ORDER BY device LIMIT :limit";

// An interval that the range cuts counts in proportion. The share is of the time in which the device was watched.
static const char engines_sql[] =
    "WITH cut AS (SELECT *, " REPORT_CLIPPED_DUR " AS length FROM gpu_engine WHERE " REPORT_OVERLAPS "),"
    " watched AS (SELECT device, max(max(ts, :from) + length) - min(max(ts, :from)) AS span FROM cut GROUP BY device)"
    " SELECT p.name AS process, p.pid, device, engine, CAST(round(total(1.0 * busy * length / dur)) AS INT) AS busy_ns,"
    "  100 * total(1.0 * busy * length / dur / capacity) / span AS load_percent"
    " FROM cut JOIN watched USING (device) JOIN process p ON p.id = cut.ipid WHERE chosen_process(cut.ipid)"
    " GROUP BY cut.ipid, device, engine HAVING busy_ns > 0 ORDER BY busy_ns DESC, p.pid, engine LIMIT :limit";

static const char memory_sql[] =
    "SELECT p.name AS process, p.pid, device, region, CAST(max(resident) AS INT) AS peak_resident_bytes,"
    " CAST(avg(resident) AS INT) AS mean_resident_bytes, CAST(max(allocated) AS INT) AS peak_allocated_bytes"
    " FROM (SELECT ipid, device, region, sum(1.0 * resident_bytes) AS resident, sum(1.0 * total_bytes) AS allocated"
    "  FROM gpu_memory WHERE ts >= :from AND ts < :to AND chosen_process(ipid) GROUP BY ts, ipid, device, region) m"
    " JOIN process p ON p.id = m.ipid GROUP BY m.ipid, device, region HAVING max(resident) > 0 OR max(allocated) > 0"
    " ORDER BY coalesce(max(resident), max(allocated)) DESC, p.pid, region LIMIT :limit";

static struct sonde_error *run_gpu(struct report *report)
{
    if (!trace_table(report->trace, "gpu_engine")->count && !trace_table(report->trace, "gpu_memory")->count)
        TRY(report_require(report, "gpu_device", "GPU samples", "--gpu"));
    TRY(report_table_if_any(report, "devices", "Devices", devices_sql));
    TRY(report_table_if_any(report, "engines", "Engine time", engines_sql));
    return report_table_if_any(report, "memory", "Memory", memory_sql);
}

const struct report_kind gpu_report = { "gpu", "Load and frequency of GPUs; engine time and memory of processes",
                                        run_gpu };
