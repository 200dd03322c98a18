"""sonde/trace.h and --sections, with real programs."""
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SONDE, sonde, start_sonde, wait_until
from harness.analysis import query, report, warnings
from harness.programs import Process
from harness.timing import TRACE_FLAGS, build

EXAMPLES = ROOT / "plugins/timing/examples"
COUNTS = "SELECT name, count(*), count(dur) FROM slices GROUP BY name"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sections")


@pytest.fixture(scope="module")
def program(folder):
    return build(folder / "sections", "tests/workloads/sections.c", *TRACE_FLAGS)


@pytest.fixture(scope="module")
def installed(folder):
    """The compiler flags that an installation's pkg-config file gives."""
    stage = folder / "stage"
    subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", stage], check=True)
    package = next(stage.rglob("sonde-trace.pc"))
    environment = {**os.environ, "PKG_CONFIG_PATH": str(package.parent), "PKG_CONFIG_SYSROOT_DIR": str(stage)}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "sonde-trace"], env=environment, text=True)
    return [*flags.split(), f"-Wl,-rpath,{package.parent.parent}", "-Wextra", "-pedantic"]


@pytest.fixture(scope="module")
def game(folder, installed):
    return build(folder / "game", EXAMPLES / "game.c", *installed)


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


@pytest.fixture(params=["session", "file"])
def record(request, trace):
    """Records a command either way, and gives its output."""
    def run(*command, fails=False):
        if request.param == "session":
            return sonde("record", "--sections", "-o", trace, "--", *command, status=5 if fails else 0).stdout
        return subprocess.run(command, env={**os.environ, "SONDE_TRACE_FILE": str(trace)}, check=not fails,
                              stdout=subprocess.PIPE, text=True).stdout

    return run


def counts(trace):
    rows = query(trace, COUNTS)
    assert [row for row in rows if row[1] != row[2]] == []
    return {name: count for name, count, _ in rows}


def test_the_c_example_gives_every_kind_of_event(game, record, trace):
    record(game)
    assert query(trace, "SELECT cat, custom_category, name, count(dur), cookie FROM callstack GROUP BY name") == [
        ["instant", "game", "level ready", 1, None], ["section", "game", "load level", 1, 1],
        ["frame", None, "screen", 10, None], *(["section", "render", f"sprite {i}", 10, None] for i in range(3)),
        ["section", "game", "update", 10, None]]
    assert query(trace, "SELECT name, key, max(value) FROM slices JOIN arguments USING (argset) GROUP BY key") == [
        ["load level", "file", "castle.map"], ["update", "frame", 9], ["update", "step", 1 / 64]]
    assert query(trace, "SELECT name, process, count(*), min(value) FROM counters GROUP BY name") == [
        ["enemies", "game", 10, 1], ["health", "game", 10, 7 / 16]]
    assert query(trace, "SELECT count(*), count(dur), min(dur) > 1600000, max(frame_no) FROM frame_slice") == [
        [10, 9, 1, 10]]
    assert report("startup", trace, "--process", "game")["startup"][0]["ended_by"] == "screen"
    assert warnings(trace) == ""


def test_the_cxx_example_ends_scopes_and_spans(folder, installed, record, trace):
    record(build(folder / "workers", EXAMPLES / "workers.cc", *installed))
    assert counts(trace) == {"failed": 2, "parse": 4, "request": 4, **{f"job {i}": 1 for i in range(4)}}
    assert query(trace, "SELECT DISTINCT depth FROM slices WHERE name IN ('parse', 'failed')") == [[1]]


@pytest.mark.parametrize("example", ["game.c", "workers.cc"])
def test_one_macro_compiles_it_out(tmp_path, example):
    built = build(tmp_path / "off", EXAMPLES / example, "-O0", "-DSONDE_TRACE_DISABLE", TRACE_FLAGS[0])
    assert "sonde_trace" not in subprocess.check_output(["nm", built], text=True)


def test_categories_choose_sections(game, trace):
    sonde("record", "--category", "rend*", "-o", trace, "--", game)
    assert counts(trace) == {"screen": 10, **{f"sprite {i}": 10 for i in range(3)}}
    assert query(trace, "SELECT * FROM arguments") == []


def check_times(trace, output, tolerance):
    outside = [[int(time) for time in line.split()] for line in output.splitlines()]
    sections = query(trace, "SELECT ts, ts + dur FROM slices ORDER BY ts")
    assert len(sections) == len(outside) == 10
    for (begin, end), (before, after) in zip(sections, outside):
        assert before - tolerance <= begin <= end - 9_990_000 and end <= after + tolerance


def test_times_lie_between_the_programs_own_clock_readings(program, record, trace):
    check_times(trace, record(program, "states"), 50_000)


def test_sections_lie_inside_their_threads_states(root, program, trace):
    result = sonde("record", "--sections", "--sched", "-o", trace, "--", program, "states", status=None)
    if result.returncode and "tracefs" in result.stderr:
        pytest.skip(result.stderr)
    rows = query(trace, """
        SELECT s.name, total(iif(state = 'Running', min(s.ts + s.dur, t.ts + t.dur) - max(s.ts, t.ts), 0)),
            total(iif(state = 'S' AND t.ts > s.ts AND t.ts + t.dur < s.ts + s.dur, t.dur, 0)), total(state = 'S')
        FROM slices s JOIN states t ON t.itid = s.itid AND t.ts < s.ts + s.dur AND t.ts + t.dur > s.ts GROUP BY s.id""")
    assert [name for name, *_ in rows] == ["spin", "sleep"] * 5
    for name, running, asleep, sleeps in rows:
        assert (running > 9.5e6 and sleeps == 0) if name == "spin" else (asleep > 15e6 and sleeps == 1)


def test_threads_forks_and_execs_each_keep_their_own(program, record, trace):
    record(program, "family")
    assert counts(trace) == {"parent": 1, "thread": 80000, "forked": 100, "counted": 7, "inside": 80107}
    assert query(trace, "SELECT name, count(DISTINCT tid), max(depth) FROM slices WHERE name != 'inside' GROUP BY 1") \
        == [["counted", 1, 0], ["forked", 1, 0], ["parent", 1, 0], ["thread", 4, 0]]
    assert query(trace, "SELECT count(DISTINCT pid), count(DISTINCT iif(thread = 'worker', tid, NULL)) FROM slices") \
        == [[2, 4]]


def test_signal_handlers_lose_nothing(program, record, trace):
    loops, handled = map(int, record(program, "signals").split())
    assert counts(trace) == {"loop": loops, "handler": handled}
    assert query(trace, "SELECT max(depth) FROM slices WHERE name = 'loop'") == [[0]]


def test_events_up_to_a_crash_are_kept(program, record, trace):
    record(program, "crash", fails=True)
    assert query(trace, COUNTS) == [["before", 1000, 1000], ["fatal", 1, 0], ["inside", 1000, 1000]]


def test_a_program_may_close_every_descriptor(program, record, trace, tmp_path):
    record(program, "close", tmp_path / "own")
    assert counts(trace) == {"before": 10, "after": 20000, "inside": 20010}
    assert (tmp_path / "own").read_text() == "mine"


def test_names_of_any_length(program, record, trace):
    record(program, "names")
    assert [name for name, in query(trace, "SELECT name FROM slices ORDER BY id")] == [
        "x" * 1024, None, *("abcdefghijklmnopqrst"[-length:] for length in range(1, 21))]


def test_names_outlast_the_store_of_definitions(program, trace):
    sonde("record", "--sections", "-o", trace, "--", program, "many-names", 100000)
    assert query(trace, "SELECT count(dur), count(DISTINCT name) FROM slices") == [[100000, 100000]]


def test_a_library_that_is_loaded_late(tmp_path, record, trace):
    library = build(tmp_path / "game.so", EXAMPLES / "game.c", "-shared", "-fPIC", *TRACE_FLAGS)
    record(sys.executable, "-c", f"import ctypes; ctypes.CDLL('{library}').main()")
    assert counts(trace)["update"] == 10


@pytest.fixture
def served(program):
    with Process([program, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def is_recorded(served, name):
    print(name, file=served.stdin, flush=True)
    return served.stdout.readline() == "1\n"


@contextlib.contextmanager
def session(served, trace, *flags):
    wait_until(lambda: not is_recorded(served, "dormant"))
    with start_sonde("record", "--sections", "--pid", served.pid, "-o", trace, *flags) as recording:
        wait_until(lambda: is_recorded(served, "probe"))
        yield
        recording.send_signal(signal.SIGINT)
        assert recording.wait() == 0, recording.stderr.read()


def test_sessions_come_and_go_while_the_program_runs(served, tmp_path):
    for name in ("first", "second"):
        with session(served, tmp_path / name):
            assert is_recorded(served, name)
        assert query(tmp_path / name, "SELECT name, depth FROM slices WHERE name != 'probe'") == [[name, 0]]


def test_a_server_that_hangs_costs_events_and_they_are_counted(served, start_server, trace):
    server = start_server(pki=None)
    with session(served, trace, "--device", f"unix:{server.socket}"):
        is_recorded(served, "before")
        os.kill(server.pid, signal.SIGSTOP)
        try:
            # Until every thread has stopped, one may still drain a part of the burst.
            wait_until(lambda: all("State:\tT" in status.read_text()
                                   for status in Path(f"/proc/{server.pid}/task").glob("*/status")))
            is_recorded(served, 100000)
        finally:
            os.kill(server.pid, signal.SIGCONT)
        wait_until(lambda: is_recorded(served, "after") and trace.stat().st_size > 100000)
        is_recorded(served, "last")
    (begun, ended), = query(trace, "SELECT count(*), count(dur) FROM slices WHERE name IN ('burst', 'inside')")
    (lost,), = query(trace, "SELECT sum(events) FROM loss")
    assert lost > 0 and begun + ended + lost >= 400000
    assert query(trace, "SELECT name, depth, dur IS NULL FROM slices WHERE name IN ('100000', 'last')") == [
        ["100000", 0, 1], ["last", 0, 0]]


def test_an_unstable_counter_gives_way_to_the_clock(root, program, trace, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "source").write_text("hpet\n")
    script = 'mount --bind "$0" /sys/devices/system/clocksource/clocksource0/current_clocksource && exec "$@"'
    check_times(trace, subprocess.check_output(["unshare", "--mount", "sh", "-c", script, tmp_path / "source", SONDE,
                                                "record", "--sections", "-o", trace, "--", program, "states"]), 0)


def test_a_file_that_cannot_be_written_is_named_and_the_program_runs(program):
    result = subprocess.run([program, "count", "3"], env={"SONDE_TRACE_FILE": "/nowhere/t"}, capture_output=True)
    assert (result.returncode, result.stderr) == (
        0, b"sonde: SONDE_TRACE_FILE: cannot write /nowhere/t: No such file or directory\n")


def test_a_second_run_replaces_the_file_and_a_pid_keeps_them_apart(program, tmp_path):
    for name in ("same", "same", "own-%p", "own-%p"):
        subprocess.run([program, "count", "3"], env={"SONDE_TRACE_FILE": name}, cwd=tmp_path, check=True)
    assert [counts(path)["counted"] for path in tmp_path.iterdir()] == [3, 3, 3]


def test_a_program_without_the_library_is_explained(trace):
    assert "linked with libsonde-trace" in sonde("record", "--sections", "-o", trace, "--", "true").stderr
    assert "needs --pid" in sonde("record", "--sections", "-o", trace, status=2).stderr
