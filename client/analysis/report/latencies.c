// sonde report syscalls and io: counts and latencies. A call or a request counts, whole, if it starts in the time
// range.
#include "client/analysis/report/report.h"

#define CHOSEN " WHERE ts >= :from AND ts < :to AND chosen_thread(itid)"
#define LATENCIES                                                                                                      \
    " sum(dur) AS total_ns, sum(dur) / count(dur) AS mean_ns, percentile(dur, 50) AS p50_ns,"                          \
    " percentile(dur, 99) AS p99_ns, max(dur) AS max_ns, count(*) - count(dur) AS unfinished_n"
#define CALLS " count(*) AS calls_n, count(iif(ret BETWEEN -4095 AND -1, 1, NULL)) AS errors_n," LATENCIES
#define REQUESTS " count(*) AS requests_n, sum(bytes) AS size_bytes, count(nullif(error, 0)) AS errors_n," LATENCIES

static struct sonde_error *run_syscalls(struct report *report)
{
    TRY(report_require(report, "syscall", "system calls", "--syscalls"));
    TRY(report_table(report, "syscalls", "System calls, by total time",
                     "SELECT name," CALLS " FROM syscall" CHOSEN
                     " GROUP BY name ORDER BY total_ns DESC, name LIMIT :limit"));
    return report_table(report, "processes", "Processes, by calls",
                        "SELECT pid, process," CALLS " FROM syscalls" CHOSEN
                        " GROUP BY ipid ORDER BY calls_n DESC, pid LIMIT :limit");
}

static struct sonde_error *run_io(struct report *report)
{
    TRY(report_require(report, "block_io", "block I/O", "--block-io"));
    TRY(report_table(report, "devices", "Block devices; latency is from issue to completion",
                     "SELECT device, operation," REQUESTS " FROM block_io" CHOSEN
                     " GROUP BY device, operation ORDER BY device, operation"));
    return report_table(report, "processes", "Processes that issued the requests",
                        "SELECT pid, process, operation," REQUESTS " FROM block_io JOIN threads USING (itid)" CHOSEN
                        " GROUP BY ipid, operation ORDER BY total_ns DESC, pid LIMIT :limit");
}

const struct report_kind syscalls_report = { "syscalls", "Counts, errors and latencies of system calls", run_syscalls };
const struct report_kind io_report = { "io", "Counts, sizes and latencies of requests to block devices", run_io };
