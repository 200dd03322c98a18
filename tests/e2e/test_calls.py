"""--calls, with real programs, and the import of timing records."""
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import pb, sonde, start_sonde, wait_until
from harness.analysis import BOOT, query, record as make_record, report, section, warnings
from harness.programs import Process
from harness.timing import LIBRARIES, TRACE_FLAGS, build

INSTRUMENT = "-finstrument-functions"
COUNTS = "SELECT name, count(dur) FROM callstack GROUP BY name"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("calls")


@pytest.fixture(scope="module")
def calls(folder):
    return build(folder / "calls", "tests/workloads/calls.c", INSTRUMENT)


@pytest.fixture(scope="module")
def nesting(folder):
    return build(folder / "nesting", "tests/workloads/nesting.cc", INSTRUMENT, "-D_FORTIFY_SOURCE=2")


@pytest.fixture(scope="module", params=["default", "clang"])
def any_nesting(request, folder):
    if request.param == "default":
        return request.getfixturevalue("nesting")
    if not shutil.which("clang++"):
        pytest.skip("needs clang++")
    return build(folder / "nesting-clang", "tests/workloads/nesting.cc", INSTRUMENT, compiler="clang++")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


@pytest.fixture
def record(trace):
    return lambda *arguments: sonde("record", "--calls", "-o", trace, *arguments)


def outline(trace, where="1"):
    """Each slice in order, with a dot for each level, and a question mark if it is unfinished."""
    rows = query(trace, f"SELECT depth, name, dur FROM slices WHERE {where} ORDER BY itid, id")
    return " ".join("." * depth + str(name) + "?" * (dur is None) for depth, name, dur in rows)


FROM_MAIN = "id >= (SELECT id FROM slices WHERE name = 'main')"


def test_the_yardstick_gives_exactly_its_counts_in_few_bytes(calls, record, trace):
    record("--", calls, 250000)
    assert query(trace, "SELECT cat, name, min(depth), max(depth), count(dur) FROM callstack WHERE name != 'atol'"
                        " GROUP BY name") == [
        ["call", "inner", 2, 2, 750000], ["call", "main", 0, 0, 1], ["call", "outer", 1, 1, 250000]]
    assert warnings(trace) == ""
    assert trace.stat().st_size <= 8 * 1000000


def test_static_initialisers_come_before_main(nesting, record, trace):
    record("--", nesting)
    assert [name.lstrip(".") for name in outline(trace).split()[-3:]] == [
        "app::Settings::Settings()", "app::Settings::load()", "main"]
    startup = report("startup", trace, "--process", "nesting", "--until", "main")["startup"][0]
    assert [[startup["ended_by"]]] == query(trace, "SELECT name FROM slices WHERE instr(name, 'main') LIMIT 1")


@pytest.mark.parametrize("case, expected", [
    ("throw", "..middle ...thrower ..afterwards"),
    ("jump", "..middle ...jumper ..afterwards"),
    ("signal_jump", "..middle ...raiser ....jump_out .....jumper ..afterwards"),
    ("thread", "..afterwards worker .middle ..quitter"),
    ("exit", "..middle ...exiter"),
    ("fork", "..afterwards afterwards"),
])
def test_nesting_stays_right(any_nesting, record, trace, case, expected):
    record("--", any_nesting, case)
    assert outline(trace, FROM_MAIN) == f"main .run_{case} {expected}"


def test_signal_handlers_lose_nothing(nesting, record, trace):
    loops, handled = map(int, record("--", nesting, "signals").stdout.split())
    assert query(trace, "SELECT name, count(dur), min(depth), max(depth) <= 2 + (name = 'tick') FROM callstack"
                        " WHERE name IN ('afterwards', 'tick') GROUP BY name") == [
        ["afterwards", loops, 2, 1], ["tick", handled, 2, 1]]


def test_a_handler_may_jump_out_of_a_hook(nesting, record, trace):
    record("--", nesting, "jump_storm")
    assert query(trace, "SELECT count(dur) FROM slices WHERE name = 'jumper'") == [[200]]
    assert query(trace, "SELECT DISTINCT name, depth, dur IS NULL FROM slices WHERE name IN ('middle', 'main')") == [
        ["main", 0, 0], ["middle", 2, 0]]


def test_a_preloaded_program_can_be_joined_while_it_runs(nesting, trace):
    with Process([nesting, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
                 env={"LD_PRELOAD": LIBRARIES / "libsonde-calls.so"}) as served:
        def call():
            served.stdin.write(b"x")
            assert served.stdout.readline() == b"\n"
            return "sonde-ring" in Path(f"/proc/{served.pid}/maps").read_text()

        assert not call()
        with start_sonde("record", "--calls", "--pid", served.pid, "-o", trace) as recording:
            wait_until(call)
            call()
            recording.send_signal(signal.SIGINT)
            assert recording.wait() == 0
    assert outline(trace, "name IN ('middle', 'afterwards')").endswith("middle .afterwards")


def test_calls_beyond_the_deepest_level_are_counted_as_lost(nesting, record, trace):
    record("--", nesting, "deep")
    assert query(trace, "SELECT count(dur) FROM slices WHERE name = 'recurse'") == [[4094]]
    assert query(trace, "SELECT sum(events) FROM loss") == [[2 * (5000 - 4094)]]
    assert outline(trace, "name = 'afterwards'") == "..afterwards"


@pytest.mark.parametrize("flags, expected", [
    (["--calls-include", "inner"], "inner inner inner"),
    (["--calls-include", "m?in", "--calls-include", "calls:*ner"], "main .inner .inner .inner"),
    (["--calls-include", "calls:", "--calls-exclude", "in*"], "main .outer"),
    (["--calls-exclude", "libother*:"], "main .outer ..inner ..inner ..inner"),
    (["--calls-exclude", "calls:"], ""),
    (["--calls-depth", "2"], "main .outer"),
    (["--calls-depth", "1", "--calls-exclude", "main"], "outer"),
])
def test_filters(calls, record, trace, flags, expected):
    assert ("nothing that passes" in record(*flags, "--", calls, 1).stderr) == (not expected)
    assert outline(trace, "name != 'atol'") == expected


def test_rules_know_qualified_names(nesting, record, trace):
    record("--calls-include", "app::*", "--calls-exclude", "nesting:app::Settings::Settings", "--", nesting)
    assert outline(trace) == "app::Settings::load()"


def test_a_depth_limit_holds_in_recursion(nesting, record, trace):
    record("--calls-depth", 4, "--", nesting, "deep")
    assert outline(trace, FROM_MAIN) == "main .run_deep ..recurse ...recurse ..afterwards"
    assert warnings(trace) == ""


def test_short_calls_are_left_out(nesting, record, trace):
    record("--calls-min", "280ms", "--", nesting, "slow")
    assert outline(trace) == "main .run_slow ..middle ...slow"


def test_a_library_that_takes_anothers_place_has_its_own_names(nesting, record, trace, tmp_path):
    source = tmp_path / "library.c"
    source.write_text("static void NAME(void) {} void entry(void) { NAME(); }")
    libraries = [build(tmp_path / f"lib{name}.so", source, "-shared", "-fPIC", INSTRUMENT, f"-DNAME={name}")
                 for name in ("one", "two")]
    record("--calls-include", "lib*.so:", "--calls-exclude", "libtwo.so:entry", "--", nesting, "load", *libraries)
    assert outline(trace) == "entry .one two"


def test_a_stripped_program_is_named_on_the_host(calls, record, trace, tmp_path):
    subprocess.run(["strip", calls, "-o", tmp_path / "stripped"], check=True)
    record("--", tmp_path / "stripped", 1)
    assert all(name.startswith("stripped+0x") or "atol" in name for name, _ in query(trace, COUNTS))
    named = sonde("sql", "--symbols", calls.parent, "--format=csv", trace, COUNTS).stdout.split()
    assert {"inner,3", "main,1", "outer,1"} <= set(named)


def test_calls_and_sections_share_a_stack(record, trace, tmp_path):
    game = build(tmp_path / "game", "plugins/timing/examples/game.c", INSTRUMENT, *TRACE_FLAGS)
    record("--sections", "--", game)
    assert query(trace, "SELECT c.cat, p.cat, p.name, count(*) FROM callstack c JOIN callstack p ON p.id = c.parent_id"
                        " WHERE c.name LIKE 'sprite%' GROUP BY 1, 2, 3") == [["section", "call", "draw", 30]]


def test_a_program_that_is_not_instrumented_is_explained(record):
    assert "built with -finstrument-functions" in record("--", "true").stderr


def timing_trace(path, *batches):
    """Each batch is an event number and the events, and gets a record of its own."""
    definitions = {"threads": [{"id": 1, "pid": 7, "tid": 7}], "strings": {"first_id": 1, "texts": ["a", "b"]}}
    path.write_bytes(section(make_record("sections-plugin", pb.TimingRecord(definitions=definitions)), *(
        make_record("sections-plugin", pb.TimingRecord(batches=[
            {"thread": 1, "start_time": BOOT + 100 * i, "event_number": number, "events": bytes(events)}]))
        for i, (number, events) in enumerate(batches))))
    return path


BEGIN_A, BEGIN_B, END = [6, 2, 0], [6, 4, 0], [7]


def test_after_a_gap_open_slices_stay_unfinished(trace):
    timing_trace(trace, (0, BEGIN_A + BEGIN_A), (2, END), (9, END + BEGIN_B + END))
    assert outline(trace) == "a? .a b"


@pytest.mark.parametrize("events", [[6, 10, 0], [6, 99], [5, 1], [4, 11], [4, 17, 2, 0], [0x80], [4, 10, 2, 0, 0, 9]])
def test_a_damaged_record_is_skipped_whole(trace, events):
    timing_trace(trace, (0, BEGIN_A + END + events), (3, BEGIN_B + END))
    assert outline(trace) == "b"
    assert "sections-plugin record does not decode" in warnings(trace)
