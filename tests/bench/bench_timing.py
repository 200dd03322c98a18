"""What sections cost beside the cycle counter, and what call tracing costs beside uftrace."""
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from figures import report
from harness import ROOT, SONDE, sonde
from harness.analysis import query, warnings
from harness.timing import TRACE_FLAGS, build

CALLS = 10_000_000
ROUNDS = 5


def pair_costs(output):
    """The medians of a pair and of its ratio to two reads, and the number of pairs."""
    *rounds, (pairs,) = [[float(word) for word in line.split()] for line in output.splitlines()]
    return median(pair for pair, _ in rounds), median(pair / reads for pair, reads in rounds), pairs


def measure_sections(folder):
    trace = folder / "sections.htrace"
    program = build(folder / "pairs", "tests/bench/section_pairs.c", f"-I{ROOT}", *TRACE_FLAGS)
    report("a dormant pair", pair_costs(subprocess.check_output([program], text=True))[0], "ns", at_most=2)
    cost, ratio, pairs = pair_costs(sonde("record", "--sections", "-o", trace, "--", program).stdout)
    assert query(trace, "SELECT count(dur) FROM callstack") == [[pairs]] and not warnings(trace)
    report("a recorded pair", cost, "ns")
    report("a recorded pair: of two cycle-counter reads", ratio, "x", at_most=2)
    output = subprocess.check_output([program], text=True, env={"SONDE_TRACE_FILE": trace})
    report("a pair into SONDE_TRACE_FILE", pair_costs(output)[0], "ns")


def run(*command):
    """Wall seconds, CPU seconds of all its processes, and peak bytes."""
    start = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def measure_calls(folder):
    trace, data = folder / "calls.htrace", folder / "uftrace.data"
    program = build(folder / "calls", "tests/workloads/calls.c", "-finstrument-functions")
    commands = ([program], [SONDE, "record", "--calls", "-o", trace, "--", program],
                ["uftrace", "record", "--no-libcall", "--no-event", "-d", data, program])
    rounds = []
    for _ in range(ROUNDS):
        subprocess.run(["rm", "-rf", trace, data], check=True)
        rounds.append([run(*command) for command in commands])
        assert query(trace, "SELECT count(dur) FROM callstack WHERE name IN ('inner', 'outer')") == [[CALLS]]
    for kind, name, target in ((0, "wall time", 1 / 3), (1, "CPU time", None)):
        plain, ours, peer = (min(figures[kind] for figures in runs) for runs in zip(*rounds))
        report(f"calls.c, added {name} a call: sonde", (ours - plain) / CALLS * 1e9, "ns")
        report(f"calls.c, added {name} a call: uftrace", (peer - plain) / CALLS * 1e9, "ns")
        report(f"calls.c, added {name}: of uftrace's", (ours - plain) / (peer - plain), "x", at_most=target)
    report("calls.c, in the file: sonde", trace.stat().st_size / CALLS, "B/call", at_most=8)
    report("calls.c, in the file: uftrace", sum(file.stat().st_size for file in data.iterdir()) / CALLS, "B/call")
    _, seconds, peak = run(SONDE, "sql", trace, "SELECT 1")
    report("calls.c, import: CPU time", seconds, "s")
    report("calls.c, import: peak memory", peak / 2**20, "MiB")


with tempfile.TemporaryDirectory(prefix="sonde-bench-") as scratch:
    measure_sections(Path(scratch))
    measure_calls(Path(scratch))
