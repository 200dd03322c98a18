"""Small traces made by hand, and what sonde answers about them."""
import json
import struct

from .programs import sonde
from .schema import pb

CLOCKS = (1000 * 10**9, 1_700_000_000 * 10**9, 0, 400 * 10**9, 0, 0)
BOOT, REAL, _, MONO, _, _ = CLOCKS


def query(path, sql, **options):
    """The rows, as lists."""
    out = sonde("sql", "--format=json", path, sql, **options).stdout
    return json.loads(out, object_pairs_hook=lambda pairs: [value for _, value in pairs])


def report(kind, path, *flags):
    return json.loads(sonde("report", kind, path, "--format=json", *flags).stdout)


def warnings(path):
    return "\n".join(row[0] for row in query(path, "SELECT detail FROM health WHERE severity = 'warning'"))


def record(name, message=b"", **fields):
    """With its size in front."""
    data = message if isinstance(message, bytes) else message.SerializeToString()
    encoded = pb.ProfilerPluginData(name=name, data=data, **fields).SerializeToString()
    return struct.pack("<I", len(encoded)) + encoded


def section(*records, kind=0, clocks=CLOCKS, length=None, duration=1):
    payload = b"".join(records)
    header = struct.pack("<8sQII32sI6Q128s8sQ", b"OHOSPROF", length or 1024 + len(payload), 0x10000, 2 * len(records),
                         b"", kind, *clocks, b"other-plugin" if kind else b"", b"", duration)
    return header.ljust(1024, b"\0") + payload


def marks(cpu, *events):
    """An ftrace record of (time, text) markers from thread 7."""
    return record("ftrace-plugin", pb.TracePluginResult(ftrace_cpu_detail=[{"cpu": cpu, "event": [
        {"timestamp": ts, "tgid": 7, "comm": "app", "common_fields": {"pid": 7}, "print_format": {"buf": text}}
        for ts, text in events]}]))


def ftrace_text(script):
    """Each line of `script` is: microseconds, CPU, name-tid, tgid and the event. "B|..." is short for a marker."""
    lines = ["# tracer: nop"]
    for line in script.strip().splitlines():
        us, cpu, task, tgid, event = line.split(None, 4)
        event = f"tracing_mark_write: {event}" if event[1:2] in ("|", "") else event
        seconds, fraction = divmod(int(us), 10**6)
        lines.append(f"{task:>20} ({tgid:>5}) [{int(cpu):03}] d..2 {seconds}.{fraction:06}: {event}")
    return "\n".join(lines) + "\n"


def switch(before, state, after):
    (prev, prev_tid), (following, tid) = before.rsplit("-", 1), after.rsplit("-", 1)
    return (f"sched_switch: prev_comm={prev} prev_pid={prev_tid} prev_prio=120 prev_state={state} ==> "
            f"next_comm={following} next_pid={tid} next_prio=120")
