"""sonde check, on traces whose every time is known, and on real recordings."""
import json
import shutil
import sys
from xml.etree import ElementTree

import pytest

from harness import ROOT, pages, pb, sonde
from harness.analysis import BOOT, ftrace_text, marks, query, record, report, section, switch
from harness.timing import TRACE_FLAGS, build

MS = 10**6
PASS, FAIL, UNDECIDED = 0, 3, 4


def slices(task, name, *spans):
    """Spans are (start, length) in milliseconds; one without a length stays open."""
    return [(1000 * (start + end), f"{task} 7 {event}") for start, length in spans
            for end, event in [(0, f"B|7|{name}"), (length, "E|7")] if end is not None]


def write(path, events, lost_at=None):
    lines = ftrace_text("\n".join(f"{10**6 + us} 0 {event}" for us, event in sorted(events, key=lambda e: e[0])))
    if lost_at is not None:
        following = next(line for line in lines.splitlines() if f" 1.{1000 * lost_at:06}:" in line)
        lines = lines.replace(following, f"CPU:0 [LOST 5 EVENTS]\n{following}")
    path.write_text(lines)
    return path


GAME = [
    *slices("render-8", "draw", *[(10 * i, 7 if i == 4 else 2) for i in range(6)], (63, 2), (70, 2), (80, 2), (90, 2)),
    *slices("app-7", "open", (1, 1), (31, 1)), *slices("app-7", "read", (3, 1), (5, 1), (36, 1)),
    *slices("app-7", "close", (8, 1), (38, 1)), *slices("net-9", "stuck", (50, None)),
    *[(1000 * ms, f"app-7 7 C|7|queue|{value}") for ms, value in [(11, 5), (21, 120), (33, 7)]],
    (22000, "app-7 7 " + switch("audio-10", "S", "app-7")),
    (24000, "app-7 7 sched_wakeup: comm=audio pid=10 prio=120 target_cpu=000"),
    (27000, "app-7 7 " + switch("app-7", "R", "audio-10")),
]


@pytest.fixture
def game(tmp_path):
    return write(tmp_path / "game.txt", GAME)


def check(rules, *traces, status):
    return json.loads(sonde("check", "--rules", "-", *traces, "--format=json", input=rules, status=status).stdout)


@pytest.mark.parametrize("rule, measured, events", [
    ("duration draw <= 7ms", 7 * MS, 10),
    ("p90 duration draw < 3ms", 2 * MS, 10),
    ("mean duration dr* == 2.5ms", 2.5 * MS, 10),
    ("total duration draw < 26ms in thread render", 25 * MS, 10),
    ("total duration [ds]* < 68ms", 67 * MS, 11),
    ("duration draw < 3ms from 50ms", 2 * MS, 5),
    ("period draw between 7ms and 13ms", 13 * MS, 9),
    ("jitter draw <= 3ms", 3 * MS, 9),
    ("deadline open to close:end <= 8ms", 8 * MS, 2),
    ("order open then repeated read then close within thread", None, 7),
    ("counter queue >= 5", 5, 3),
    ("wakeup < 4ms in thread audio", 3 * MS, 1),
    ('sql "SELECT count(*) FROM slices WHERE name = \'read\'" == 3', 3, 1),
    ('sql """SELECT dur > 0\n FROM slices"""', None, 17),
])
def test_a_rule_that_holds_passes(game, rule, measured, events):
    result = check(rule, game, status=PASS)
    assert [(row["verdict"], row["measured"], row["events"]) for row in result["rules"]] == [("pass", measured, events)]
    assert result["violations"] == []


@pytest.mark.parametrize("rule, violations", [
    ("duration draw < 7ms", [(40, 7 * MS, "render", "draw")]),
    ("max duration draw < 7ms", [(40, 7 * MS, "render", "draw")]),
    ("p99 duration draw < 3ms", [(40, 7 * MS, "render", "draw")]),
    ("duration stuck < 10ms", [(50, 42 * MS, "net", "stuck")]),
    ("duration [!s]* < 7ms", [(40, 7 * MS, "render", "draw")]),
    ("total duration stuck < 40ms", [(50, 42 * MS, "net", "stuck")]),
    ("period draw < 12ms to 55ms", [(50, 13 * MS, "render", "draw")]),
    ("period draw between 8ms and 12ms", [(50, 13 * MS, "render", "draw"), (63, 7 * MS, "render", "draw")]),
    ("jitter draw < 1ms", [(50, 3 * MS, "render", "draw"), (63, 3 * MS, "render", "draw")]),
    ("deadline open to read < 3ms", [(31, 5 * MS, "app", "open")]),
    ("deadline close to open < 30ms", [(38, 54 * MS, "app", "close")]),
    ("deadline stuck to draw < 20ms within thread", [(50, 42 * MS, "net", "stuck")]),
    ("order open then read then close", [(5, None, "app", "read after read")]),
    ("order close then open", [(1, None, "app", "open comes first")]),
    ("counter queue <= 100", [(21, 120, None, "queue")]),
    ("wakeup < 2ms", [(24, 3 * MS, "audio", "wake-up")]),
    ('sql "SELECT ts, itid, name, dur FROM slices" < 5ms', [(40, 7 * MS, "render", "draw")]),
])
def test_a_violation_has_its_time_and_thread(game, rule, violations):
    rows = check(rule, game, status=FAIL)["violations"]
    assert [(row["time_at"] / MS, row["value"], row["thread"], row["name"]) for row in rows] == violations


@pytest.mark.parametrize("rule, reason", [
    ("duration drwa < 1s", "did you mean 'draw'?"),
    ("duration stuck < 1s", "no finished slice matches 'stuck'"),
    ("duration draw < 1s in thread app", "in that scope"),
    ("duration draw < 1s in process absent", "no process matches"),
    ("duration draw < 1s from 5s", "the trace ends before"),
    ("period stuck < 1s", "no event that repeats"),
    ("jitter open < 1ns", "three times"),
    ('sql "SELECT ts, dur FROM slices WHERE dur > 5e6"', "write a limit"),
    ("deadline open to shut < 1s", "no event matches 'shut'"),
    ("order open then repeated read then close then shut to 10ms", "no event matches 'shut'"),
    ("counter queu < 1", "did you mean 'queue'?"),
    ("frame < 1s", "--fps"), ("memory < 1G", "--stats"), ("heap < 1G", "--heap"), ("leaked == 0", "--heap"),
    ("no crash", "no command that ended"),
    ('sql "SELECT max(dur) FROM syscalls" < 1s', "no row"),
])
def test_a_rule_that_matches_nothing_is_undecided(game, rule, reason):
    [row] = check(rule, game, status=UNDECIDED)["rules"]
    assert row["verdict"] == "undecided" and reason in row["reason"]


def test_loss_undoes_a_pass_and_the_violations_that_it_could_explain(tmp_path):
    lossy = write(tmp_path / "lossy.txt", GAME, lost_at=63)
    rules = {
        "duration draw < 1s": "undecided",
        "period draw < 12ms": "undecided",  # An event may be missing from that period.
        "p99 duration draw < 3ms": "undecided",
        "duration draw < 3ms": "fail",
        "counter queue < 100": "fail",
        "duration draw < 1s to 45ms": "pass",
        "period draw < 12ms to 51ms": "undecided",  # Its last period reaches into the gap.
    }
    rows = check("\n".join(rules), lossy, status=FAIL)["rules"]
    assert {row["rule"]: row["verdict"] for row in rows} == rules
    assert rows[0]["reason"] == "ftrace text lost data"


def test_a_pause_is_a_gap(tmp_path):
    def at(ms):
        return BOOT + ms * MS

    def note(ms, text):
        entry = pb.JournalEntry(kind=pb.JournalEntry.NOTE, source="session", text=text)
        return record("sonde-journal", entry, clock_id=7, tv_sec=at(ms) // 10**9, tv_nsec=at(ms) % 10**9)

    starts = 0, 10, 20, 500, 510
    ticks = marks(0, *[(at(ms + end), text) for ms in starts for end, text in [(0, "B|7|tick"), (1, "E")]])
    (trace := tmp_path / "t.htrace").write_bytes(section(ticks, note(25, "paused"), note(495, "resumed")))
    rows = check("period tick < 11ms\nduration tick < 2ms\nperiod tick < 11ms from 499ms", trace, status=UNDECIDED)
    assert [row["reason"] for row in rows["rules"]] == ["the recording was paused"] * 2 + [None]


def test_each_trace_is_judged_by_itself(game, tmp_path):
    write(tmp_path / "fast.txt", slices("render-8", "draw", (0, 1)))
    (tmp_path / "notes.md").write_text("not a trace")
    rows = check("duration draw < 5ms", tmp_path, status=FAIL)["rules"]
    assert [(row["trace"], row["verdict"]) for row in rows] == [(f"{tmp_path}/fast.txt", "pass"), (str(game), "fail")]
    (tmp_path / "failed.htrace").touch()
    assert "failed.htrace" in sonde("check", "-r", "-", tmp_path, input="duration draw < 1s", status=1).stderr


def test_junit_and_the_table_keep_names_as_text(tmp_path):
    name = "<b>&\x1b]]>"
    trace = write(tmp_path / "a&b.txt", slices("app-7", name, (0, 1), (2, 5)))
    rules = '"A \\"<budget>\\"": duration * < 2ms\nduration * < 1s\nwakeup < 1s\n'
    top = ElementTree.fromstring(sonde("check", "-r", "-", trace, "--format=junit", input=rules, status=FAIL).stdout)
    assert [top.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    failed, passed, undecided = top.find("testsuite")
    assert (failed.get("name"), failed.get("classname"), failed.get("line")) == ('A "<budget>"', str(trace), "1")
    assert failed.find("failure").text == "<b>&\\x1b]]>: 5.00 ms at 0.002000s in thread app (tid 7)\n"
    assert len(passed) == 0 and "--sched" in undecided.find("error").get("message")
    table = sonde("check", "-r", "-", trace, input=rules, status=FAIL).stdout
    assert "\x1b" not in table and "0.002000s" in table and "--sched" in table


@pytest.mark.parametrize("rule, message", [
    ("duration draw < 16", "r:2:17: expected a time with its unit"),
    ('sql "SELECT dur FROM slics"', "r:2:5: no such table: slics"),
    ('sql "ATTACH \'made.db\' AS other"', "r:2:5: a rule's query can only read"),
    ('sql "SELECT 1; SELECT 2"', "r:2:5: give one query"),
])
def test_a_bad_rule_is_refused_before_any_trace_is_read(tmp_path, rule, message):
    (tmp_path / "r").write_text(f"# first\r\n{rule}\r\n", encoding="utf-8-sig")
    assert message in sonde("check", "--rules", "r", "absent.htrace", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "made.db").exists()


def test_memory_rules_agree_with_the_reports(tmp_path):
    program = build(tmp_path / "pipeline", "tests/workloads/pipeline.c", *TRACE_FLAGS)
    trace = tmp_path / "t.htrace"
    sonde("record", "-o", trace, "--heap", "--sections", "--", program, 20)
    result = check("leaked keep == 0\nleaked scratch == 0\nheap < 39K\nheap < 1M\nperiod sort > 0\nno crash", trace,
                   status=FAIL)
    assert [row["verdict"] for row in result["rules"]] == ["fail", "pass", "fail", "pass", "pass", "pass"]
    leak = result["violations"][0]
    assert (leak["value"], leak["name"], leak["thread"]) == (10000, "keep", "pipeline") and leak["time_at"] > 0
    assert [[result["rules"][2]["measured"]]] == query(trace, "SELECT peak_size FROM heap_process")

    cut = tmp_path / "cut.htrace"
    cut.write_bytes(trace.read_bytes()[:-3])
    assert all("cut" in row["reason"] for row in check("period sort > 0\nleaked == 0", cut, status=UNDECIDED)["rules"])


def test_a_memory_rule_may_name_a_child_of_the_target(tmp_path):
    trace = tmp_path / "trace"
    child = f"{sys.executable} -c 'import os, time; big = b\"x\" * (64 << 20); print(os.getpid()); time.sleep(0.5)'"
    pid = int(sonde("record", "--stats-interval=20ms", "-o", trace, "--", "sh", "-c", f"{child}; true").stdout)
    rows = check(f"memory < 1K in process {pid}\nmemory < 64M", trace, status=FAIL)["rules"]
    assert [row["verdict"] for row in rows] == ["fail", "pass"]


def test_resident_memory_and_a_crash(tmp_path):
    trace = tmp_path / "t.htrace"
    sonde("record", "-o", trace, "--stats", "--stats-interval", "20ms", "--", sys.executable, "-c",
          "import os, resource, time; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); time.sleep(1); os.abort()",
          status=5)
    rows = check("memory < 1K\ncounter mem.rss < 1T\nno crash", trace, status=FAIL)["rules"]
    [[most]] = query(trace, "SELECT max(value) * 1024 FROM counters WHERE name = 'mem.rss'")
    assert [(row["verdict"], row["measured"]) for row in rows] == [("fail", most), ("pass", most), ("fail", None)]


@pytest.mark.parametrize("ending", ["exit 0", "kill -SEGV $$"])
def test_each_crash_among_the_system_events_counts_once(root, tmp_path, ending):
    trace = tmp_path / "t.htrace"
    said = sonde("record", "-o", trace, "--sysevents", "--", "sh", "-c",
                 f"ulimit -c 0; sh -c 'kill -ABRT $$'; sleep 0.1; {ending}", status=None).stderr
    if "connector" in said:
        pytest.skip("this kernel has no process connector for us")
    names = [row["name"] for row in check("no crash", trace, status=FAIL)["violations"]]
    assert sum("SIGABRT" in name for name in names) == 1 and len(names) == 1 + ("SEGV" in ending)


def test_frames_are_those_of_the_report(tmp_path):
    game = build(tmp_path / "game", "plugins/timing/examples/game.c", *TRACE_FLAGS)
    trace = tmp_path / "t.htrace"
    sonde("record", "-o", trace, "--sections", "--", game, 20)
    [series] = report("frames", trace)["series"]
    [row] = check(f"p95 frame \"{series['series']}\" < 1h", trace, status=PASS)["rules"]
    assert (row["measured"], row["events"]) == (series["p95_ns"], series["frames"])
    check(f"duration \"{series['series']}\" < 1ns", trace, status=UNDECIDED)  # Its marks take no time.


def test_the_examples_of_the_manual_run(game, tmp_path):
    _, *rules = pages.blocks(ROOT / "docs/rules.md")
    (tmp_path / "game.rules").write_text("".join(text for _, text in rules))
    (tmp_path / "nightly").mkdir()
    for name in ("game.htrace", "nightly/1.htrace", "nightly/2.htrace"):
        shutil.copy(game, tmp_path / name)
    table, junit = (sonde(*words[1:], cwd=tmp_path, status=FAIL).stdout
                    for words in pages.invocations(ROOT / "docs/rules.md") if words[1] == "check")
    assert "Frame budget" in table and "No failed reads" in table
    suites = ElementTree.fromstring(junit)
    broken = [[case.get("name") for case in suite if case.find("failure") is not None] for suite in suites]
    assert broken == [["counter queue <= 100", "wakeup < 2ms in thread audio"]] * 2


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_viewer_marks_violations(game, tmp_path):
    from harness.browser import Browser, viewing
    (tmp_path / "r").write_text('"<i>Budget": duration draw < 5ms\ncounter queue < 100\nheap < 1M')
    with viewing(game, "--rules", tmp_path / "r") as view, Browser() as page:
        page.open(view.url)
        assert [row[1] for row in page.table("rules")] == ["fail", "fail", "undecided"]
        assert page.table("violations") == [["0.021000s", "120", "", "queue"],
                                            ["0.040000s", "7.00 ms", "render 8", "draw"]]
        page.find('[data-name="violations"] tbody tr:last-child').click()
        assert page.run("return app.view") == [33 * MS, 54 * MS]
        page.press("Details")
        assert all(text in page.text(".body") for text in ("<i>Budget", "render 8", "7.00 ms"))
        assert page.errors() == []
