"""CPU sampling beside perf, on Debian's stripped sqlite3."""
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from figures import percentile, report, skip
from harness import BUILD, ROOT, SONDE, Pki, Proxy, Server, Session, htrace, pb, plugin, records_of
from harness.programs import Process
from harness.samples import decode

RATE, SNAPSHOT = 4000, 32768
SQLITE = ["sqlite3", ":memory:", f".read {ROOT}/tests/workloads/sqlite.sql"]
# The shell's `times` tells the workload's CPU time from that of the profiler, which waits for it.
TIMED = ["bash", "-c", '"$@" >/dev/null; times >&2', "-", *SQLITE]


def start(*argv):
    return subprocess.Popen([str(word) for word in argv], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process):
    """The CPU seconds of a command without its workload's, those of the workload, and what it said."""
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, said
    workload = sum(60 * int(minutes) + float(seconds) for minutes, seconds in re.findall(r"(\d+)m([\d.]+)s", said))
    return usage.ru_utime + usage.ru_stime - workload, workload, said


def perf_record(path, *flags):
    cost, _, _ = finish(start("perf", "record", "-N", "-e", "cpu-clock", "-F", RATE, *flags, "-o", path, "--", *TIMED))
    times = subprocess.run(["perf", "script", "-i", path, "-G", "-F", "time"], capture_output=True, check=True).stdout
    return cost, times.count(b"\n")


def compare_with_perf(folder):
    trace, data = folder / "trace", folder / "perf.data"
    flags = ["--cpu-event=cpu-clock", f"--cpu-hz={RATE}", "-o", trace]
    ours = finish(start(SONDE, "record", *flags, "--", *TIMED))[0] + finish(start(SONDE, "report", "cpu", trace))[0]
    read = htrace.read(trace)
    samples = decode(read.records)
    whole = sum(sample.is_whole for sample in samples)
    report("stacks that reach the entry point", 100 * whole / len(samples), "%", at_least=99)
    report("samples lost", read.accounts["perf-plugin"].lost)
    file_bytes = trace.stat().st_size / len(samples)

    with Server(pki=Pki(folder)) as server, Proxy(server.address) as proxy:
        with Process(["sh", "-c", 'read _; exec "$@" >/dev/null', "-", *SQLITE], stdin=subprocess.PIPE) as workload:
            client = start(SONDE, "record", *server.device_flags(address=proxy.address), "--compress=zstd", *flags,
                           "--pid", workload.pid)
            time.sleep(0.5)
            workload.stdin.close()
            finish(client)
        wire_bytes = proxy.bytes_to_client / htrace.read(trace).accounts["perf-plugin"].delivered

    _, count = perf_record(data, "--call-graph", "dwarf")
    report("file bytes a sample", file_bytes, "B")
    report("  perf's", data.stat().st_size / count, "B")
    report("  perf's / ours", data.stat().st_size / count / file_bytes, "x", at_least=100)
    _, count = perf_record(data, "--call-graph", "dwarf", "-z")
    report("wire bytes a sample, with TLS", wire_bytes, "B")
    report("  perf record -z", data.stat().st_size / count, "B")
    report("  perf's / ours", data.stat().st_size / count / wire_bytes, "x", at_least=3)
    theirs, count = perf_record(data, "--call-graph", f"dwarf,{SNAPSHOT}", "-m", "4096")
    theirs += finish(start("perf", "script", "--no-inline", "-i", data))[0]
    report("CPU a sample, recording and report", 1e6 * ours / len(samples), "us")
    report("  perf record and perf script", 1e6 * theirs / count, "us")
    report("  perf's / ours", theirs / count / (ours / len(samples)), "x", at_least=3)


def measure_delay():
    with Server() as server, Process(SQLITE, stdout=subprocess.DEVNULL) as workload:
        session = Session(server.connect_unix(), plugin("perf-plugin", pb.PerfConfig(pids=[workload.pid])))
        session.start()
        delays = []
        for response in session.fetch():
            now = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
            for record in (record for record in records_of(response) if record.name == "perf-plugin"):
                sampled = 0
                for delta in pb.PerfRecord.FromString(record.data).samples.time_deltas:
                    sampled += delta
                    delays.append((now - sampled) / 1e6)
            if len(delays) >= 700 or workload.poll() is not None:
                break
    report("sample to client, median", percentile(delays, 50), "ms")
    report("sample to client, worst", max(delays), "ms", at_most=250)


def measure_slowdown(folder):
    """Beside a twin on the same core at the same time, since runs in sequence differ by more than is measured."""
    pinned = ["taskset", "-c", max(os.sched_getaffinity(0)), *TIMED]
    ratios = []
    for _ in range(3):
        pair = start(SONDE, "record", "--cpu", "-o", folder / "trace", "--", *pinned), start(*pinned)
        sampled, alone = (finish(process)[1] for process in pair)
        ratios.append(sampled / alone)
    report("more CPU time for the program at 499 Hz", 100 * (percentile(ratios, 50) - 1), "%", at_most=3)


def main():
    ours, theirs = map(float, subprocess.check_output([BUILD / "tests/bench/unwind_speed"]).split())
    report("unwinding a live stack, a frame", ours, "ns")
    report("  backtrace() / ours", theirs / ours, "x")
    if subprocess.run(["perf", "record", "-q", "-o", "/dev/null", "true"], capture_output=True).returncode:
        return skip("CPU sampling", "perf may not sample here")
    with tempfile.TemporaryDirectory() as folder:
        compare_with_perf(Path(folder))
        measure_delay()
        measure_slowdown(Path(folder))


main()
