"""Two sched events under `taskset -c 0 perf bench sched pipe`, beside `perf record -a` of the same two."""
import collections
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from figures import cpu_seconds, report, skip
from harness import Pki, Proxy, Server, htrace, sonde, start_sonde, wait_until

EVENTS = ("sched/sched_switch", "sched/sched_wakeup")
ROUNDS = 5
WORKLOAD = ["taskset", "-c", "0", "perf", "bench", "sched", "pipe", "--loop", "150000"]

Run = collections.namedtuple("Run", "cpu wall events lost size own_cpu", defaults=(0, 0, 0, 0))


def run_workload():
    begun = time.monotonic()
    _, status, usage = os.wait4(os.posix_spawnp(WORKLOAD[0], WORKLOAD, os.environ, file_actions=[
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]), 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, time.monotonic() - begun


def under_sonde(server, folder):
    """Over TLS, through a proxy that counts the bytes."""
    path = folder / "trace.htrace"
    path.unlink(missing_ok=True)
    flags = [word for event in EVENTS for word in ("--tracepoint", event)]
    with Proxy(server.address) as proxy, \
            start_sonde("record", *server.device_flags(address=proxy.address), *flags, "-o", path) as client:
        wait_until(lambda: any(record.event_count for record in htrace.read_unfinished(path).records), "events")
        before = cpu_seconds(server.pid)
        times = run_workload()
        client.send_signal(signal.SIGINT)
        assert client.wait() == 0, client.stderr.read()
        own_cpu, size = cpu_seconds(server.pid) - before, proxy.bytes_to_client
    [source] = json.loads(sonde("info", "--format=json", path).stdout)["sources"]
    return Run(*times, source["delivered"], source["lost"], size, own_cpu)


def under_perf(folder):
    """In a mount namespace of its own, because perf leaves tracefs mounted."""
    path = folder / "perf.data"
    flags = [word for event in EVENTS for word in ("-e", event.replace("/", ":"))]
    command = ["unshare", "--mount", "perf", "record", "-a", "--no-buildid", "--no-buildid-cache", *flags, "-o", path,
               "--", "sh", "-c", "echo; read -r _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as perf:
        perf.stdout.readline()
        before = cpu_seconds(perf.pid)
        times = run_workload()
        own_cpu = cpu_seconds(perf.pid) - before
        perf.communicate(b"\n")
    counts = subprocess.check_output(["perf", "report", "--stats", "-i", path], text=True, stderr=subprocess.DEVNULL)
    run = Run(*times, int(re.search(r"SAMPLE events:\s*(\d+)", counts)[1]), 0, path.stat().st_size, own_cpu)
    path.unlink()
    return run


def per_event(runs, figure):
    return sum(getattr(run, figure) for run in runs) / sum(run.events for run in runs)


def main():
    alone, ours, theirs = [], [], []
    with tempfile.TemporaryDirectory() as name, Server(pki=Pki(Path(name))) as server:
        for _ in range(ROUNDS):
            alone.append(Run(*run_workload()))
            ours.append(under_sonde(server, Path(name)))
            theirs.append(under_perf(Path(name)))
    report("events a second", statistics.median(run.events / run.wall for run in ours))
    report("events lost at default settings", sum(run.lost for run in ours), at_most=0)
    report("bytes an event: on Sonde's wire", per_event(ours, "size"), "B")
    report("bytes an event: in perf.data", per_event(theirs, "size"), "B")
    report("bytes an event: of perf's", per_event(ours, "size") / per_event(theirs, "size"), "x", at_most=1 / 8)
    for figure, what in (("cpu", "CPU time"), ("wall", "elapsed time")):
        base, sonded, perf = (statistics.median(getattr(run, figure) for run in runs) for runs in (alone, ours, theirs))
        report(f"the workload's {what}: added by Sonde", 100 * (sonded / base - 1), "%")
        report(f"the workload's {what}: added by perf", 100 * (perf / base - 1), "%")
        report(f"the workload's {what}: of that under perf", sonded / perf, "x", at_most=1)
    report("own CPU time an event: sonded, with zstd and TLS", per_event(ours, "own_cpu") * 1e9, "ns")
    report("own CPU time an event: perf", per_event(theirs, "own_cpu") * 1e9, "ns")


if os.geteuid() != 0 or not shutil.which("perf"):
    skip("kernel tracing", "needs root and perf")
else:
    main()
