"""From a generated .htrace to the first answer, beside gzip -1 on the same file. Times are CPU seconds."""
import os
import subprocess
import sys
import tempfile

from figures import report
from harness import ROOT, SONDE

FIRST = "SELECT count(*) FROM callstack"
JOINS = {
    "callstack, thread and process": "SELECT p.name, sum(c.dur) FROM callstack c JOIN thread t ON t.id = c.callid"
                                     " JOIN process p ON p.id = t.ipid GROUP BY p.name",
    "callstack with itself": "SELECT count(*), sum(p.dur - c.dur) FROM callstack c"
                             " JOIN callstack p ON p.id = c.parent_id",
}


def measure(*argv):
    """The best of three runs: seconds, and MiB at the peak."""
    runs = []
    for _ in range(3):
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, argv
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(runs)


def generate(path, megabytes):
    subprocess.run([sys.executable, ROOT / "tests/workloads/make_htrace.py", path, str(megabytes)], check=True,
                   stdout=subprocess.DEVNULL)


def main():
    with tempfile.NamedTemporaryFile() as file:
        generate(file.name, 120)
        seconds, memory = measure(SONDE, "sql", file.name, FIRST)
        report("120 MB: file to first answer", seconds, "s")
        report("120 MB: that, over gzip -1", seconds / measure("gzip", "-1", "-c", file.name)[0], "x", at_most=1)
        report("120 MB: memory", memory, "MiB", at_most=200)
        for name, sql in JOINS.items():
            report(f"120 MB: join of {name}, more", measure(SONDE, "sql", file.name, sql)[0] - seconds, "s", at_most=1)
        generate(file.name, 1200)
        large_seconds, large_memory = measure(SONDE, "sql", file.name, FIRST)
        report("1,200 MB: time, over 120 MB", large_seconds / seconds, "x", at_most=10)
        report("1,200 MB: memory, over 120 MB", large_memory / memory, "x", at_most=10)


if __name__ == "__main__":
    main()
