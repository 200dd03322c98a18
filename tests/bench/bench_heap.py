"""Heap profiling beside heaptrack --raw, end to end until the file is closed."""
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from figures import percentile, report, skip
from harness import ROOT, SONDE

WORKLOADS = ROOT / "tests/workloads"
ROUNDS = int(os.environ.get("SONDE_BENCH_ROUNDS", 3))
TIMED = ["bash", "-c", 'TIMEFORMAT="cpu %U %S"; time sqlite3 :memory: <"$0"', WORKLOADS / "sqlite.sql"]


def run(*command):
    """The least wall time and CPU time, of all its processes, and what it said last."""
    walls, cpus = [], []
    for _ in range(ROUNDS):
        used, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        said = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stderr
        walls.append(time.monotonic() - start)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
        assert command[0] != SONDE or " 0 lost" in said, said
    return min(walls), min(cpus)


def compare(folder, arguments, targets):
    workload = [folder / "heap", *arguments.split()]
    alone, peer = run(*workload), run("heaptrack", "--raw", "-o", folder / "peer", *workload)
    report(f"heap {arguments}: CPU time that heaptrack adds", peer[1] - alone[1], "s")
    for flag, target in targets.items():
        ours = run(SONDE, "record", *flag.split(), "-o", folder / "trace", "--", *workload)
        wall, cpu = ((ours[i] - alone[i]) / (peer[i] - alone[i]) for i in range(2))
        report(f"  {flag}: added wall time / heaptrack's", wall, "x", at_most=target)
        report(f"  {flag}: added CPU time / heaptrack's", cpu, "x")


def measure_sampling(folder):
    """Beside a twin on the same core at the same time, since runs in sequence differ by more than is measured."""
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0))), *TIMED]
    recorder = [SONDE, "record", "--heap-sample", "64K", "-o", folder / "trace", "--"]
    ratios = []
    for _ in range(ROUNDS):
        pair = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
                for command in ([*recorder, *pinned], pinned)]
        times = [process.communicate()[1].rpartition("cpu ")[2].split()[:2] for process in pair]
        sampled, alone = (sum(map(float, words)) for words in times)
        ratios.append(sampled / alone)
    report("more CPU time for sqlite3 with --heap-sample 64K", 100 * (percentile(ratios, 50) - 1), "%", at_most=5)


def main():
    if not shutil.which("heaptrack"):
        return skip("heap profiling", "needs heaptrack")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["cc", "-O2", "-g", "-pthread", "-o", folder / "heap", WORKLOADS / "heap.c"], check=True)
        measure_sampling(folder)
        compare(folder, "2500000 2", {"--heap": 1 / 6})
        compare(folder, "5000000", {"--heap": 1 / 3, "--heap-events --buffer 384M": 1})


if __name__ == "__main__":
    main()
