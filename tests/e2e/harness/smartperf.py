"""What SmartPerf, hiprofiler's reader, needs of a trace beyond a sound container."""
from .schema import pb

REALTIME_SOURCES = {"cpu-plugin", "diskio-plugin", "hilog-plugin", "memory-plugin", "nativehook", "network-plugin",
                    "process-plugin"}
TV_SEC, TV_NSEC = 5, 6


def _varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7f) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def wire_fields(data):
    """(number, value) of each field as it is written. Unlike a parsed message, this shows explicit zeros."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if tag & 7 == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            value, at = data[at:at + size], at + size
        yield tag >> 3, value


def _check_cpu(trace):
    assert all(data.HasField("cpu_usage_info") for data in trace.messages("cpu-plugin", pb.CpuData))


def _check_ftrace_events(detail, known):
    assert detail.event, "an ftrace_cpu_detail is empty"
    for event in detail.event:
        assert event.comm and event.HasField("common_fields") and event.WhichOneof("event"), f"incomplete: {event}"
        # A thread that was already exiting at the start is in no list that we could have read.
        known["threads"][event.common_fields.pid] = bool(event.tgid or not event.common_fields.pid)
        assert not event.HasField("tracepoint") or event.tracepoint.id in known["tracepoints"], "used before described"
        assert event.sched_switch_format.prev_state not in (3, 21, 22, 131, 132, 2049), "that state is the reader's own"


def _check_ftrace(trace):
    has_clocks = has_stats = has_ended = False
    known = {"tracepoints": set(), "threads": {}}
    newest = watermark = 0
    for record in trace.named("ftrace-plugin"):
        result = pb.TracePluginResult.FromString(record.data)
        if result.clocks_detail:
            assert sorted(clock.id for clock in result.clocks_detail if clock.time.tv_sec) == [1, 2, 3, 4, 5, 6]
            has_clocks = True
        known["tracepoints"] |= {description.id for description in result.tracepoints}
        for stats in result.ftrace_cpu_stats:
            assert len(result.ListFields()) == 1, "ftrace_cpu_stats must have a result to itself"
            assert has_clocks and stats.per_cpu_stats and stats.trace_clock in ("boot", "mono")
            has_stats, has_ended, on_boottime = True, stats.status == stats.TRACE_END, stats.trace_clock == "boot"
        assert not result.comm_dict or has_ended, "comm_dict comes last"
        assert sum(len(detail.event) for detail in result.ftrace_cpu_detail) == record.event_count
        for detail in result.ftrace_cpu_detail:
            assert has_stats and not has_ended, "events are outside the two ftrace_cpu_stats"
            _check_ftrace_events(detail, known)
            times = [event.timestamp for event in detail.event]
            assert times == sorted(times), "a CPU's events are out of order"
            assert times[0] > newest - 10**9, "the CPUs are not interleaved"
            assert not on_boottime or times[0] >= watermark, "an event is behind the watermark"
        newest = max([newest, *(detail.event[-1].timestamp for detail in result.ftrace_cpu_detail)])
        watermark = max(watermark, record.watermark)
    if not trace.accounts["ftrace-plugin"].lost_at_source:
        assert list(known["threads"].values()).count(False) <= 2 + len(known["threads"]) // 10, "threads lack a tgid"


def _check_heap(trace):
    config = trace.named("nativehook_config")[0]
    assert all(value for _, value in wire_fields(config.data)), "the reader takes a written zero for true"


SOURCE_CHECKS = {
    "cpu-plugin": _check_cpu,
    "ftrace-plugin": _check_ftrace,
    "nativehook": _check_heap,
}


def check(trace, encoded_records):
    for record, encoded in zip(trace.records, encoded_records):
        if record.name in REALTIME_SOURCES and record.sequence:
            assert record.clock_id == record.CLOCKID_REALTIME, f"{record.name} is not stamped in REALTIME"
            assert {TV_SEC, TV_NSEC} <= dict(wire_fields(encoded)).keys(), f"{record.name} lacks a part of its time"
    for source in SOURCE_CHECKS.keys() & trace.header.sources:
        SOURCE_CHECKS[source](trace)
