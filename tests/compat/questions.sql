SELECT name, delivered, lost, damaged_records, state FROM source ORDER BY name;
SELECT count(*), sum(dur) FROM slices WHERE name = 'draw';
SELECT count(*), sum(value) FROM counters WHERE name = 'drawn';
SELECT count(*), sum(weight) FROM samples WHERE function = 'draw';
SELECT sum(allocations), sum(allocated), sum(released) FROM heap_changes;
SELECT series, count(*), sum(dur) FROM frames GROUP BY series;
SELECT method, url, status, count(*) FROM http GROUP BY 1, 2, 3;
SELECT name, count(*), max(value) FROM watch_hit GROUP BY name;
SELECT count(*), max(context) FROM log;
SELECT count(*), max(rss_kb) FROM live_process;
SELECT (SELECT count(*) FROM cpu_usage) AS cpu, (SELECT count(*) FROM diskio) AS disk,
    (SELECT count(*) FROM network) AS network, (SELECT count(*) FROM sys_mem_measure) AS memory;
SELECT start_ts, end_ts FROM trace_range;
