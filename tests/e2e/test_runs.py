"""info, sql, report, check and diff on the folder of a run."""
import csv
import json
import os
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from harness import BUILD, ROOT, SANITIZER, SONDE, sonde
from harness.analysis import query, report
from harness.farm import enlist
from harness.programs import PATIENCE
from harness.runs import HOST, MS, clock, entry, frames, write_run

DEMO = BUILD / "deploy/demo/sonde-demo"


@pytest.fixture
def lab(tmp_path):
    """Four boards that draw in about 10 ms, one that takes 30, and one that is dead."""
    boards = [entry(f"pi{i}", frames([10 + i / 10] * 12), tags=["pi"]) for i in (1, 2, 3, 10)]
    return write_run(tmp_path / "lab", [*boards, entry("slow", frames([30] * 12)), entry("dead")],
                     labels={"build": "1.2"}, command=["bench", "--fast"])


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Different traces with all kinds of rows, as a run and each by itself."""
    folder = tmp_path_factory.mktemp("varied")
    subprocess.run([sys.executable, ROOT / "tests/workloads/make_htrace.py", folder / "a", "1"], check=True,
                   stdout=subprocess.DEVNULL)
    for name, flags in (("b", ["--heap", "--stats"]), ("c", ["--heap", "--heap-events"])):
        sampling = ["--cpu"] * (os.geteuid() == 0)
        sonde("record", "-o", folder / name, *flags, *sampling, "--", DEMO, 1)
    files = {name: folder / name[0] for name in ("a", "a2", "b", "c")}
    return write_run(folder / "run", [entry(name, path.read_bytes(), clock=clock(0, HOST))
                                      for name, path in files.items()]), files


def test_times_are_on_the_hosts_clock(tmp_path):
    late = 5000 * 10**9
    run = write_run(tmp_path / "run", [
        entry("a", frames([10])), entry("b", frames([10], boot=late), clock=clock(late + 10**9, HOST + 1002 * MS)),
        entry("c", frames([10]), clock=clock(drift_ppb=100_000)), entry("d", frames([10], boot=late), clock=None)])
    assert query(run, f"SELECT device, ts - {HOST}, dur FROM slices ORDER BY device") == [
        ["a", 100 * MS, 10 * MS], ["b", 102 * MS, 10 * MS], ["c", 100_010_000, 10_001_000], ["d", 100 * MS, 10 * MS]]
    assert query(run, "SELECT device, kind FROM health") == [["d", "clock"]]
    # b began 2 ms after the others, and --from counts from the first start.
    assert [row["device"] for row in report("slices", run, "--from", "101ms", "--only", "a,b")["slices"]] == ["b"]


def test_what_farm_record_writes_is_read(start_server, tmp_path):
    servers = {name: start_server() for name in ("a", "b", "dead")}
    for name, server in servers.items():
        enlist(name, server, "lab")
    servers["dead"].stop()
    run, began = tmp_path / "run", time.time_ns()
    sonde("farm", "record", "--tag", "lab", "-o", run, "--repeat", 2, "--label", "build=7", "--stats",
          "--stats-interval", "100ms", "-t", "0.3", "--timeout", f"{PATIENCE}s", "--patience", f"{PATIENCE}s", status=1)
    rows = query(run, "SELECT device, repeat, min(ts) + uncertainty, max(ts) - uncertainty FROM counters"
                      " JOIN run_trace USING (device, repeat) GROUP BY 1, 2")
    assert [row[:2] for row in rows] == [["a", 1], ["a", 2], ["b", 1], ["b", 2]]
    assert all(began < first and last < time.time_ns() for _, _, first, last in rows)
    assert query(run, "SELECT * FROM run_label") == [["build", "7"]]
    assert [(row["device"], row["repeat"]) for row in report("summary", run)["health"] if row["kind"] == "failed"] == [
        ("dead", 1), ("dead", 2)]
    rule = 'sql "SELECT count(*) FROM counters" > 0'
    check(run, rule, status=4)
    check(run, rule, "--only", "a,b", status=0)


VIEWS = {
    "slices s": "dur, name, depth, thread, process, (SELECT name FROM callstack WHERE id = s.parent_id)",
    "sched": "dur, cpu, tid, thread, process", "states": "dur, state, thread, waker",
    "counters": "name, value, cpu, process, thread", "arguments": "key, value",
    "samples": "event, weight, thread, function, module",
    "samples JOIN sample_frames f USING (stack_id)": "f.depth, f.function",
    "allocations": "size, function, file, thread",
    "allocations JOIN native_hook_frame USING (callchain_id, device) JOIN data_dict d ON d.id = symbol_id": "d.data",
    "heap_changes JOIN stacks USING (stack_id)": "kind, allocated, function",
    "live_process JOIN process p USING (ipid, device)": "p.pid, rss_kb",
}


def test_each_device_keeps_its_rows_and_their_links(varied):
    run, files = varied

    def digests(path, device):
        script = "".join(f"SELECT {device}, count(*), total(length(r)), count(DISTINCT r), min(r), max(r) FROM (SELECT"
                         f" {device} AS device, json_array({columns}) AS r FROM {view}) GROUP BY 1;"
                         for view, columns in VIEWS.items())
        alone = script.replace(", device)", ")") if path != run else script
        tables = sonde("sql", "--format=csv", path, alone).stdout.split("\n\n")
        return {(view, *row) for view, table in zip(VIEWS, tables) for row in csv.reader(table.splitlines()[1:])}

    expected = set().union(*(digests(path, f"'{name}'") for name, path in files.items()))
    assert digests(run, "device") == expected
    assert {row[0].split()[0] for row in expected} >= {"slices", "sched", "counters", "allocations", "heap_changes"}


def test_only_what_devices_share_lacks_their_column(lab):
    lacking = query(lab, "SELECT name FROM sqlite_master m WHERE NOT EXISTS"
                         " (SELECT 1 FROM pragma_table_info(m.name) WHERE name = 'device')")
    assert {name for name, in lacking if not name.startswith(("stack", "perf_"))} == {
        "data_dict", "trace_range", "sample_frames", "run_label"}
    assert query(lab, "SELECT count(local_device) FROM block_io") == [[0]]
    assert ["callstack", "table", 60] in query(lab, ".tables")


def test_failures_and_outliers_are_named_everywhere(lab):
    told = sonde("sql", lab, "SELECT 1").stderr
    assert "dead: unreachable: no route" in told
    assert "outlier: slow: median of draw is 30.0 ms, and the median of 5 devices 10.3 ms" in told
    info = json.loads(sonde("info", lab, "--format=json").stdout)
    assert [row["device"] for row in info["traces"]] == ["dead", "pi1", "pi2", "pi3", "pi10", "slow"]
    assert {"name": "label build", "value": "1.2"} in info["run"]
    for result in (info, report("slices", lab)):
        assert [(row["device"], row["kind"]) for row in result["health"]] == [("dead", "failed")]
        assert [(row["device"], row["value"]) for row in result["outliers"]] == [("slow", 30 * MS)]
    table = sonde("report", "slices", lab).stdout
    assert "unreachable: no route" in table and "Outliers" in table
    assert report("slices", lab, "--only", "pi")["outliers"] == []


def test_a_report_has_each_devices_own_rows(varied):
    run, files = varied
    result = report("heap", run, "--metric", "allocated", "--only", "b,c")
    for name in "bc":
        alone = report("heap", files[name], "--metric", "allocated")
        for table in alone.keys() - {"health"}:
            assert [row for row in result[table] if row["device"] == name] == [
                {"device": name, **row} for row in alone[table]]
    rows = list(csv.DictReader(sonde("report", "slices", run, "--format=csv").stdout.splitlines()))
    assert {row["device"] for row in rows} >= {"a", "a2"}


def test_a_device_that_lacks_what_is_asked_for_is_left_out(varied, lab):
    assert "b" in [row["device"] for row in report("sched", varied[0])["health"] if row["kind"] == "left out"]
    assert "holds no" in sonde("report", "cpu", lab, status=1).stderr


def check(run, rules, *flags, status):
    return sonde("check", "--rules", "-", run, *flags, input=rules, status=status)


def test_a_failed_device_leaves_a_check_undecided(lab, tmp_path):
    result = check(lab, "duration draw < 50ms", "--format=json", status=4)
    verdicts = {row["device"]: (row["verdict"], row["reason"]) for row in json.loads(result.stdout)["rules"]}
    assert verdicts["dead"] == ("undecided", "unreachable: no route") and verdicts["slow"] == ("pass", None)
    assert [row["device"] for row in json.loads(result.stdout)["outliers"]] == ["slow"]
    assert "dead: unreachable" in result.stderr
    check(lab, "duration draw < 50ms", "--only", "pi*,slow", status=0)
    suites = ElementTree.fromstring(check(lab, "duration draw < 20ms", "--format=junit", status=3).stdout)
    assert [(s.get("name").split("/")[-1], s.get("failures"), s.get("errors")) for s in suites
            if s.find("*/*") is not None] == [("dead", "0", "1"), ("slow", "1", "0")]
    for outcome in ("lost", "command_failed", "recording", "something new"):
        run = write_run(tmp_path / "half", [entry("a", frames([10]), outcome=outcome)])
        check(run, "duration draw < 50ms", status=4)
        check(run, "duration draw < 5ms", status=3)


def test_repeats_that_never_began_leave_a_check_undecided(tmp_path):
    run = write_run(tmp_path / "cut", [entry("a", frames([10]), tags=["pi"])], repeats=3, devices=["a", "b"])
    said = check(run, "duration draw < 50ms", status=4).stderr
    assert "a#2: missing" in said and "b#1: missing" in said
    check(run, "duration draw < 50ms", "--only", "pi", status=4)
    check(run, "duration draw < 5ms", status=3)


def test_diff_compares_each_device_with_itself(tmp_path):
    def run(name, lengths, *others):
        return write_run(tmp_path / name, [*others, *(
            entry(device, frames([length * (1 + repeat / 500)] * 12), repeat=repeat)
            for device, length in lengths.items() for repeat in range(1, 6))])

    def verdicts(*args, status):
        result = json.loads(sonde("diff", *args, "--fail-over", 5, "--format=json", status=status).stdout)
        return {row["device"]: (row["verdict"], row["doubt"]) for row in result["devices"]}, result

    before = run("before", {"fast": 5, "slow": 50})
    devices, result = verdicts(before, run("after", {"fast": 6, "slow": 50}), status=3)
    assert devices == {"fast": ("fail", None), "slow": ("pass", None)}
    [row] = [row for row in result["changes"] if row["verdict"] == "worse"]
    assert (row["device"], row["name"], round(row["change_percent"])) == ("fast", "draw", 20)
    verdicts(before, tmp_path / "after", "--only", "slow", status=0)
    devices, _ = verdicts(before, run("broken", {"slow": 50, "new": 1}, entry("fast")), status=4)
    assert devices == {"fast": ("undecided", "after: unreachable: no route"), "slow": ("pass", None),
                       "new": ("undecided", f"it is not in {before}")}
    assert "no device in common" in sonde("diff", before, run("other", {"x": 1}), status=1).stderr
    assert "another run" in sonde("diff", before, before / "0.htrace", status=2).stderr
    assert "--only" in sonde("diff", before, before, "--view", status=2).stderr


def test_a_bad_file_costs_only_its_device(tmp_path):
    run = write_run(tmp_path / "run", [entry("good", frames([1])), entry("junk", b"\x01\x02" * 999),
                                       *(entry(name, outcome="ok", file=name) for name in ("link", "pipe", "gone"))])
    (tmp_path / "outside").write_bytes(frames([2]))
    (run / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(run / "pipe")
    assert query(run, "SELECT device FROM slices") == [["good"]]
    assert query(run, "SELECT count(*) FROM run_trace WHERE outcome = 'unreadable'") == [[4]]
    check(run, "duration draw < 50ms", status=4)


@pytest.mark.parametrize("entries, fields, complaint", [
    ([entry("a", file="../outside")], {}, "not directly in the run's folder"),
    ([entry("a", file="/outside")], {}, "not directly in the run's folder"),
    ([entry("a"), entry("a")], {}, "lists a twice"),
    ([entry("")], {}, "trace 1: it needs a device"),
    ([entry("a", clock=clock(host_ns=2**63))], {}, "trace 1: clock"),
    ([entry("a", clock=clock(drift_ppb=1e30))], {}, "no clock drifts"),
    ([entry("a")], {"version": 2}, "newer sonde"),
    ([entry("a")], {"traces": []}, "lists no trace"),
    ([entry("a")], {"traces": [7]}, "trace 1"),
    ([entry("a")], {"id": None}, "needs a version, an id"),
])
def test_a_bad_manifest_is_refused(tmp_path, entries, fields, complaint):
    assert complaint in sonde("info", write_run(tmp_path / "run", entries, **fields), status=1).stderr


def test_mistakes_on_the_command_line(lab, tmp_path):
    assert "no device or tag 'pie'" in sonde("info", lab, "--only", "pi,pie", status=1).stderr
    assert "here is none" in sonde("info", lab / "0.htrace", "--only", "pi", status=2).stderr
    assert "no other file" in sonde("info", lab, lab / "0.htrace", status=2).stderr
    assert "name one of its traces" in sonde("export", lab, "--format", "csv", status=1).stderr
    (lab / "manifest.json").write_text('{"version": 1, "id')
    assert "manifest.json: it is not JSON" in sonde("info", lab, status=1).stderr


def test_names_stay_text(tmp_path):
    name = "a\"',\x1b[2J\n<b>"
    run = write_run(tmp_path / "run", [entry(name, frames([1])), entry("b", error=name)], labels={name: name})
    assert query(run, "SELECT device FROM slices UNION ALL SELECT value FROM run_label") == [[name], [name]]
    assert report("slices", run)["slices"][0]["device"] == name
    for result in (sonde("info", run), sonde("report", "slices", run), check(run, "duration draw < 1s", status=4)):
        assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer holds on to freed memory")
def test_memory_does_not_grow_with_the_traces_that_are_done(tmp_path):
    content = frames([10] * 2000)

    def peak_kib(devices):
        run = write_run(tmp_path / f"run{devices}", [entry(f"d{i}", content) for i in range(devices)])
        result = subprocess.run(["busybox", "time", "-f", "%M", SONDE, "report", "slices", run], check=True, text=True,
                                capture_output=True)
        assert result.stdout.count("draw") == devices
        return int(result.stderr.split()[-1])

    assert peak_kib(50) < 1.25 * peak_kib(2)


def test_a_warning_that_many_devices_give_with_their_own_figures_is_one_row(tmp_path):
    run = write_run(tmp_path / "run", [entry(f"rig{n}", frames([1] * n)[:-1]) for n in range(1, 13)])
    details = {row["detail"] for row in json.loads(sonde("info", run, "--format", "json").stdout)["health"]}
    health = sonde("info", run).stdout.partition("\n\n")[0].splitlines()[2:]
    assert len(details) >= 12 and len(health) < 3 and "12 traces  such as rig" in health[0]
