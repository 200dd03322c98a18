"""sonde sql, report and export."""
import contextlib
import csv
import io
import json
import sqlite3

import pytest
from google.protobuf import empty_pb2, unknown_fields
from harness import sonde
from harness.analysis import ftrace_text, query, report, switch


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "trace.txt"
    path.write_text(ftrace_text(f"""
        0 0 idle-0 - {switch("idle-0", "R", "com.example.app-7")}
        1000 0 com.example.app-7 7 B|7|APP_NOTE x
        1000 0 com.example.app-7 7 E
        2000 0 com.example.app-7 7 B|7|Load
        3000 0 com.example.app-7 7 B|7|load font
        4000 0 com.example.app-7 7 E
        4000 0 com.example.app-7 7 B|7|empty
        4000 0 com.example.app-7 7 E
        4000 0 com.example.app-7 7 E
        4000 0 com.example.app-7 7 S|7|fetch|3
        5000 0 com.example.app-7 7 {switch("com.example.app-7", "S", "other-9")}
        6000 0 other-9 9 C|9|depth|4
        8000 0 other-9 9 sched_wakeup: comm=com.example.app pid=7 prio=120 target_cpu=000
        9000 0 other-9 9 {switch("other-9", "D", "com.example.app-7")}
        12000 0 com.example.app-7 7 B|7|Load
        16000 0 com.example.app-7 7 E
        17000 0 com.example.app-7 7 B|7|DrawFrame
        18000 0 com.example.app-7 7 E
        18000 0 com.example.app-7 7 F|7|fetch|3
        20000 0 com.example.app-7 7 B|7|open"""))
    return path


def test_slices_report(trace):
    result = report("slices", trace, "--process", "example")
    assert list(result) == ["health", "slices"]
    assert result["slices"][1] == {"name": "Load", "count": 2, "total_ns": 6e6, "self_ns": 5e6, "min_ns": 2e6,
                                   "mean_ns": 3e6, "p50_ns": 2e6, "p99_ns": 4e6, "max_ns": 4e6, "period_ns": 10e6,
                                   "unfinished": 0}
    assert [row["name"] for row in report("slices", trace, "--from", "13ms", "--to", "19ms")["slices"]] == ["DrawFrame"]


def test_threads_report_clips_to_the_range(trace):
    keys = "tid", "running_ns", "runnable_ns", "sleeping_ns", "blocked_ns", "latency_max_ns"
    rows = report("threads", trace, "--from", "4ms", "--to", "15ms")["threads"]
    assert [[row[key] for key in keys] for row in rows] == [[7, 7e6, 1e6, 3e6, 0, 1e6], [9, 4e6, 0, 0, 6e6, None]]


def test_summary_report(trace):
    assert [row["running_ns"] for row in report("summary", trace, "--thread", "9")["processes"]] == [4e6]


def test_startup_report(trace):
    result = report("startup", trace, "--process", "org.a.com.example.app", "--keywords", "load,none")
    assert [result["startup"][0][key] for key in ("cold_start_ms", "max_gap_ms")] == [16, 8]
    assert [row["duration_ms"] for row in result["keywords"]] == [7, 0]
    assert report("startup", trace, "--process", "app", "--until", "font")["startup"][0]["cold_start_ms"] == 2


@pytest.mark.parametrize("args, status, message", [
    (["slice"], 2, "did you mean 'slices'"), (["slices", "--until", "x"], 2, "takes no --until"),
    (["startup"], 2, "needs --process"), (["slices", "--thread", "othre"], 1, "did you mean 'other'"),
    (["slices", "--from", "1h"], 1, "beyond the trace"), (["startup", "--process", "app", "--until", "x!"], 1, "x!"),
])
def test_mistakes_are_explained(trace, args, status, message):
    assert message in sonde("report", args[0], trace, *args[1:], status=status).stderr


def test_queries_come_from_a_file_or_stdin(trace, tmp_path):
    (script := tmp_path / "q.sql").write_text("SELECT 1 AS a;\nSELECT nam FROM thread;")
    result = sonde("sql", trace, script, "--format=csv", status=1)
    assert result.stdout == "a\n1\n" and "line 2: no such column: nam; did you mean name?" in result.stderr
    assert "callstack" in sonde("sql", trace, input=".tables").stdout


@pytest.mark.parametrize("flags", [[], ["--from", "3500us", "--to", "5ms"]])
def test_chrome_json_comes_back_the_same(trace, tmp_path, flags):
    sonde("export", trace, "--format=chrome", "-o", out := tmp_path / "out.json", *flags)
    assert json.loads(out.read_text())["traceEvents"]
    sql = "SELECT ts, dur, name, depth, cookie, tid, thread, process FROM slices"
    assert query(out, sql) == query(trace, sql + (" WHERE ts BETWEEN 2e6 AND 4e6" if flags else ""))


def test_database_answers_as_the_indexes_do(trace, tmp_path):
    sonde("export", trace, "--format=sqlite", "-o", out := tmp_path / "out.db")
    with contextlib.closing(sqlite3.connect(out)) as db:
        for condition in ("c.parent_id = p.id", "c.name = p.name AND c.ts > p.ts", "c.callid = '1' AND c.dur < 0.5",
                          "c.name = 'LOAD' COLLATE NOCASE", "c.id BETWEEN -1 AND p.depth", "c.cookie = p.cookie"):
            sql = f"SELECT c.id, p.id FROM callstack c JOIN callstack p ON {condition} ORDER BY 1, 2"
            assert query(trace, sql) == [list(row) for row in db.execute(sql)] != []
        assert db.execute("SELECT process, value FROM counters").fetchall() == [("other", 4)]


def fields(data):
    found = {}
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        found.setdefault(field.field_number, []).append(field.data)
    return found


def test_perfetto_has_slices_counters_and_scheduling(trace):
    packets = [fields(packet) for packet in fields(sonde("export", trace, "--format=perfetto", text=False).stdout)[1]]
    events = [fields(packet[11][0]) for packet in packets if 11 in packet]
    assert [sum(event[9] == [kind] for event in events) for kind in (1, 2, 4)] == [8, 7, 1]
    assert {event[11][0] for event in events} <= {fields(packet[60][0])[1][0] for packet in packets if 60 in packet}
    kernel = [fields(fields(packet[1][0])[2][0]) for packet in packets if 1 in packet]
    assert [fields(event[4][0])[6] for event in kernel if 4 in event] == [[7], [9], [7]]


def test_names_stay_text_in_every_output(tmp_path):
    (path := tmp_path / "t.json").write_bytes(b'[{"ph":"X","ts":1,"dur":1,"name":"=a,\\"b\\"\\n\\u001b[2J\xff"}]')
    assert query(path, "SELECT name FROM callstack") == [['=a,"b"\n\x1b[2J\\xff']]
    assert '=a,"b"\\n\\x1b[2J\\xff' in sonde("report", "slices", path).stdout
    sonde("export", path, "--format=csv", "-o", tmp_path / "all")
    for text in sonde("export", path, "--format=csv").stdout, (tmp_path / "all/callstack.csv").read_text():
        assert [row["name"] for row in csv.DictReader(io.StringIO(text))] == ['\'=a,"b"\n\\x1b[2J\\xff']
