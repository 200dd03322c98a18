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


def _check_ftrace(trace):
    has_clock = False
    for result in trace.messages("ftrace-plugin", pb.TracePluginResult):
        for stats in result.ftrace_cpu_stats:
            assert len(result.ListFields()) == 1, "ftrace_cpu_stats must have a result to itself"
            has_clock |= bool(stats.per_cpu_stats) and stats.trace_clock in ("boot", "mono")
        for detail in result.ftrace_cpu_detail:
            assert has_clock, "events come before ftrace_cpu_stats"
            assert detail.event, "an ftrace_cpu_detail is empty"
            assert all(event.comm and event.HasField("common_fields") for event in detail.event)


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
