// sonde report http: by host, by URL, and request by request. One counts, whole, if it starts in the time range.
#include "client/analysis/report/report.h"

#define CHOSEN " FROM http WHERE ts >= :from AND ts < :to AND chosen_thread(itid)"
#define FAILED "(error IS NOT NULL OR status >= 400)"
#define COUNTS " count(*) AS requests_n, count(*) FILTER (WHERE " FAILED ") AS failed_n,"
#define SPREAD " percentile(dur, 50) AS p50_ns, percentile(dur, 95) AS p95_ns, max(dur) AS max_ns,"

static const char hosts_sql[] = "SELECT" COUNTS " total(reused) AS reused_n, percentile(dns_ns, 50) AS dns_ns,"
                                " percentile(connect_ns, 50) AS connect_ns, percentile(tls_ns, 50) AS tls_ns,"
                                " percentile(first_byte_ns, 50) AS first_byte_ns, percentile(total_ns, 50) AS total_ns,"
                                " total(sent_bytes) AS sent_bytes, total(received_bytes) AS received_bytes, host" CHOSEN
                                " GROUP BY host ORDER BY total(dur) DESC, host LIMIT :limit";

static const char urls_sql[] = "SELECT" COUNTS SPREAD " total(received_bytes) AS received_bytes, method,"
                               " substr(url, 1, instr(url || '?', '?') - 1) AS path" CHOSEN
                               " GROUP BY method, path ORDER BY total(dur) DESC, path LIMIT :limit";

static const char requests_sql[] =
    "SELECT ts - :start AS start_at, pid, status, dns_ns, connect_ns, tls_ns, first_byte_ns, total_ns, sent_bytes,"
    " received_bytes, method, url, iif(dur IS NULL, 'Unfinished', error) AS error" CHOSEN
    " ORDER BY coalesce(dur, :end - ts) DESC, ts LIMIT :limit";

static struct sonde_error *run_http(struct report *report)
{
    TRY(report_require(report, "http_request", "HTTP requests", "--http"));
    TRY(report_table(report, "hosts", "Hosts; times are medians", hosts_sql));
    TRY(report_table(report, "paths", "Paths, by their time in all", urls_sql));
    return report_table(report, "requests", "Requests, longest first", requests_sql);
}

const struct report_kind http_report = { "http", "HTTP requests and where their time went", run_http };
