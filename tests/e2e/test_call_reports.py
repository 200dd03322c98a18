"""report calls, between and sequence, on a trace made by hand."""
import pytest

from harness.analysis import ftrace_text, report, switch
from harness.programs import sonde

US = 1000


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "t.txt"
    path.write_text(ftrace_text(f"""
        1000 0 idle-0 0 {switch("idle-0", "R", "app-7")}
        1000 0 app-7 7 B|7|main
        1010 0 app-7 7 B|7|read
        1020 0 app-7 7 {switch("app-7", "S", "idle-0")}
        1050 0 idle-0 0 {switch("idle-0", "R", "app-7")}
        1060 0 app-7 7 E|7
        1070 1 aid-8 7 B|7|walk
        1075 1 aid-8 7 E|7
        1100 0 app-7 7 B|7|walk
        1110 0 app-7 7 B|7|walk
        1130 0 app-7 7 E|7
        1140 0 app-7 7 E|7
        1200 0 app-7 7 E|7
        1300 0 app-7 7 B|7|read
    """))
    return path


def row(rows, *columns, **wanted):
    [found] = (row for row in rows if wanted.items() <= row.items())
    return [found[column] if column in found else found[f"{column}_ns"] / US for column in columns]


def test_flat_counts_the_stretches_in_which_a_function_is_innermost(trace):
    assert row(report("calls", trace)["flat"], "count", "active", "min", "max", "period", name="main") == [
        3, 110, 10, 60, 70]


def test_nested_has_self_gross_and_net_and_counts_recursion_once(trace):
    nested = report("calls", trace, "--thread", "7")["nested"]
    assert row(nested, "self", "gross", "net", name="main") == [110, 200, 170]
    assert row(nested, "count", "unfinished", "gross", "net", name="read") == [2, 1, 50, 20]
    assert row(nested, "count", "self", "gross", "min", "mean", "max", name="walk") == [2, 40, 40, 20, 30, 40]


def test_paths_keep_callers_apart_and_follow_the_metric(trace):
    tables = report("calls", trace, "--by", "path", "--metric", "self")
    assert [(row["path"], row["max_ns"]) for row in tables["paths"]] == [
        ("main", 110 * US), ("main;read", 50 * US), ("main;walk", 20 * US), ("main;walk;walk", 20 * US),
        ("walk", 5 * US), ("read", None)]
    assert "flat" not in tables


def test_between_times_each_event_to_the_next_of_the_other_kind(trace):
    assert row(report("between", trace, "read", "walk")["between"], "count", "max", "unanswered") == [1, 60, 1]
    assert row(report("between", trace, "read:end", "w*", "--within", "thread")["between"], "max") == [40]
    assert row(report("between", trace, "walk", "walk")["between"], "count", "min", "max") == [2, 10, 30]
    assert "no event matches 'run'" in sonde("report", "between", trace, "read", "run", status=1).stderr


def test_sequence_lists_events_in_order(trace):
    events = report("sequence", trace, "--limit", "5")["sequence"]
    assert [(event["event"], event["name"], event["tid"], event["time_at"] // US) for event in events] == [
        ("begin", "main", 7, 0), ("begin", "read", 7, 10), ("end", "read", 7, 60), ("begin", "walk", 8, 70),
        ("end", "walk", 8, 75)]
    assert len(report("sequence", trace, "--name", "re*")["sequence"]) == 3
