"""Whether sonde diff finds a planted regression of 10 %, and keeps quiet about repeats of one build."""
import json
import tempfile
from pathlib import Path

from figures import percentile, report
from harness import sonde
from harness.timing import TRACE_FLAGS, build

TRIES, REPEATS = 20, 10
SOURCES = ["--cpu", "--cpu-hz", 10000, "--call-graph", "fp", "--sections"]


def record_in_turns(folder, commands, repeats):
    for repeat in range(repeats):
        for name, command in commands.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            sonde("record", "-o", folder / name / f"{repeat}.htrace", *SOURCES, "--", *command)


def worse_rows(before, after):
    """With --fail-over 0 every row that is called worse is an alarm, and so is a comparison that is undecided."""
    result = sonde("diff", before, after, "--fail-over", 0, "--format=json", status=None)
    rows = [row for row in json.loads(result.stdout)["changes"] if row["verdict"] == "worse"]
    return result.returncode, {(row["metric"], row["name"]): row["change_percent"] for row in rows}


def main(folder):
    usual = [build(folder / "usual", "tests/workloads/pipeline.c", *TRACE_FLAGS)]
    slower = [build(folder / "slower", "tests/workloads/pipeline.c", "-DPLANTED=10", *TRACE_FLAGS)]
    quiet = quiet_singles = placed = 0
    sizes = []
    for attempt in range(TRIES):
        runs = folder / str(attempt)
        record_in_turns(runs, {"before": usual, "again": usual, "planted": slower}, REPEATS)
        quiet += worse_rows(runs / "before", runs / "again")[0] == 0
        quiet_singles += worse_rows(runs / "before/0.htrace", runs / "again/0.htrace")[0] == 0
        status, rows = worse_rows(runs / "before", runs / "planted")
        if status == 3 and ("cpu", "match") in rows and {name for _, name in rows} <= {"match", "[total]"}:
            placed += 1
            sizes.append(rows["cpu", "match"])
    report(f"tries without an alarm, {REPEATS} repeats a side", 100 * quiet / TRIES, "%", at_least=95)
    report("tries without an alarm, one run a side", 100 * quiet_singles / TRIES, "%", at_least=95)
    report("tries that blame the planted function, and no other", 100 * placed / TRIES, "%", at_least=95)
    if sizes:
        report("median size found for the planted 10 %", percentile(sizes, 50), "%")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
