"""For tests/run: adds up meson's log, pytest's reports and the sanitizers' reports, and prints the last line."""
import collections
import json
import sys
from pathlib import Path
from xml.etree import ElementTree


def count_unit_tests(log, counts):
    for program in map(json.loads, log.read_text().splitlines() if log.exists() else []):
        output = program.get("stdout", "")
        counts["passed"] += output.count("[       OK ]") or program["result"] == "OK"
        counts["skipped"] += output.count("[  SKIPPED ]") or program["result"] == "SKIP"
        counts["failed"] += program["result"] not in ("OK", "SKIP")


def count_pytest(report, counts):
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        counts["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1


def main(unit_log, results, a_runner_failed):
    counts = collections.Counter()
    count_unit_tests(Path(unit_log), counts)
    for report in Path(results).glob("*.xml"):
        count_pytest(report, counts)
    for report in sorted(Path(results).glob("reports/*")):
        print(f"A sanitizer reported on process {report.suffix[1:]}:\n{report.read_text(errors='replace')}")
        counts["failed"] += 1
    counts["failed"] = max(counts["failed"], int(a_runner_failed))
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
