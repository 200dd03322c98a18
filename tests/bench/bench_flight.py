"""What an armed flight recorder takes of memory and of the disk, while its rings wrap a thousand times."""
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from figures import cpu_seconds, report, skip
from harness import Server, pb
from harness.analysis import query
from harness.detached import Device
from harness.programs import Process
from harness.timing import TRACE_FLAGS, build

RING = 256 * 1024
WRAPS = 1000
ROUND_SECONDS = 20
SOURCES = ("sections-plugin", "ftrace-plugin")


def written_bytes(server):
    return int(re.search(r"^write_bytes: (\d+)", Path(f"/proc/{server.pid}/io").read_text(), re.M)[1])


def state_of(folder):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def header_of(path):
    records = path.read_bytes()[1024:]
    first = records[4:4 + int.from_bytes(records[:4], "little")]
    return pb.SessionHeader.FromString(pb.ProfilerPluginData.FromString(first).data)


def take_snapshot(device):
    """Gives it, and how often each ring has wrapped: the events so far, times their size in the snapshot."""
    device.run("snapshot", "box")
    path = device.files("box")[-1]
    before = {status.source: status.produced for status in header_of(path).before}
    rows = query(path, "SELECT name, 1.0 * bytes / delivered FROM source WHERE delivered")
    return path, {name: before[name] * size / RING for name, size in rows if name in SOURCES}


def stay_armed(server, seconds, sizes):
    """Gives the bytes that it has written meanwhile, the changes in its state folder, and its CPU time."""
    state, written, cpu = state_of(server.state), written_bytes(server), cpu_seconds(server.pid)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sizes.append(server.proc_status("VmRSS"))
        time.sleep(0.05)
    changed = set(state.items()) ^ set(state_of(server.state).items())
    return written_bytes(server) - written, len(changed), cpu_seconds(server.pid) - cpu


def measure(server, target):
    device = Device(server)
    device.run("record", "--detach", "--name", "box", "--pid", target.pid, "--sections", "--sched",
               "--ring", f"{RING}B", "--trigger", "duration stroke < 10s", "--after", "0", "--max-snapshots", "1000")
    time.sleep(3)
    _, first = take_snapshot(device)
    # Only a snapshot tells how far the rings have got, so one ends each round.
    last, rounds, sizes = first, [], []
    while min(last[name] - first[name] for name in SOURCES) < WRAPS:
        time.sleep(1)
        rounds.append(stay_armed(server, ROUND_SECONDS, sizes))
        _, last = take_snapshot(device)
    written, changes, cpu = map(sum, zip(*rounds))
    began = time.monotonic()
    device.run("snapshot", "box")
    saving = time.monotonic() - began
    path, _ = take_snapshot(device)
    assert query(path, "SELECT count(dur) > 0 FROM slices WHERE name = 'stroke'") == [[1]]
    assert json.loads(device.run("sessions", "--format", "json").stdout)[0]["files"] == len(rounds) + 3

    for name in SOURCES:
        report(f"wraps of the ring: {name}", last[name] - first[name], at_least=WRAPS)
    report("sonded's resident memory at the start", sizes[0] / 1024, "MiB")
    report("the most that it grew", (max(sizes) - sizes[0]) / 1024, "MiB", at_most=1)
    report("written to the disk while armed", written, "B", at_most=0)
    report("changes in the state folder while armed", changes, at_most=0)
    report("sonded's CPU time while armed", 100 * cpu / (len(rounds) * ROUND_SECONDS), "%")
    report("`sonde snapshot` with --after 0", saving * 1e3, "ms")


if os.geteuid() != 0:
    skip("the flight recorder", "--sched needs root")
else:
    with tempfile.TemporaryDirectory(prefix="sonde-bench-") as scratch, Server() as sonded:
        program = build(Path(scratch) / "churn", "tests/bench/ring_churn.c", *TRACE_FLAGS)
        with Process([program], stdin=subprocess.PIPE) as churn:
            measure(sonded, churn)
