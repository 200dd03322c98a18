"""--probe and --watch, against the real kernel."""
import ctypes
import fcntl
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.analysis import query, report
from harness.programs import PATIENCE, ROOT, sonde, start_sonde, wait_until
from harness.targets import compile_c, running, traps

SOURCE = ROOT / "tests/workloads/probed.c"
PMUS = Path("/sys/bus/event_source/devices")
CALLS = {"work_batch": 3, "work_leaf": 30}

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="values are exact on x86-64 only")


@pytest.fixture
def uprobes(root):
    if not (PMUS / "uprobe").exists():
        pytest.skip("this kernel has no uprobes")


@pytest.fixture
def watchpoints(root):
    if not (PMUS / "breakpoint").exists():
        pytest.skip("this kernel has no watchpoints")


@pytest.fixture
def program(tmp_path):
    """Each test has its own files, since a uprobe reaches every process that runs one."""
    compile_c(tmp_path / "libstep.so", SOURCE, "-DLIBRARY", "-shared", "-fPIC")
    return compile_c(tmp_path / "probed", SOURCE, "-pthread", f"-L{tmp_path}", "-lstep", f"-Wl,-rpath,{tmp_path}",
                     "-Wl,--build-id")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


def counts(trace):
    return dict(query(trace, "SELECT name, count(dur) FROM callstack GROUP BY name"))


def writes(trace):
    return query(trace, "SELECT value FROM watch_hit WHERE reading != 'initial' ORDER BY id")


def test_probes_count_the_calls_of_threads_and_children(uprobes, program, trace):
    sonde("record", "--probe", "work_*", "-o", trace, "--", program, "calls")
    assert counts(trace) == CALLS
    assert query(trace, "SELECT count(DISTINCT tid), count(DISTINCT pid) FROM slices") == [[3, 2]]
    paths = report("calls", trace)["paths"]
    assert {row["path"]: row["count"] for row in paths} == {"work_batch": 3, "work_batch;work_leaf": 30}


def test_a_wildcard_passes_over_what_cannot_be_probed(uprobes, program, trace):
    sonde("record", "--probe", "*", "-o", trace, "--", program, "calls")
    found = counts(trace)
    assert CALLS.items() <= found.items() and found["main"] == 1 and "_start" not in found


def test_an_operator_may_probe_only_files_of_its_users(uprobes, nobody, server):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        step = compile_c(folder / "step.o", SOURCE, "-DLIBRARY", "-c")
        program = compile_c(folder / "probed", SOURCE, step, "-pthread")
        with running(program, "--wait", "calls", user=nobody) as process:
            flags = ("record", "--device", f"unix:{server.socket}", "--pid", process.pid, "--probe", "nap", "-t", "0.1")
            assert "`system` grant" in sonde(*flags, user=nobody, status=1).stderr
            os.chown(program, nobody.uid, nobody.gid)
            sonde(*flags, user=nobody)


def test_a_cxx_function_is_found_by_its_qualified_name(uprobes, trace, tmp_path):
    source = tmp_path / "box.cc"
    source.write_text("namespace box { __attribute__((noipa)) int open(int x) { if (x) throw x; return x; } }"
                      "int main() { return box::open(0); }")
    sonde("record", "--probe", "box::open", "-o", trace, "--", compile_c(tmp_path / "box", source, compiler="c++"))
    assert counts(trace) == {"box::open(int)": 1}


@pytest.mark.parametrize("flags", [[], ["-O0", "-static"]])
def test_exceptions_pass_through_probed_functions(uprobes, trace, tmp_path, flags):
    thrower = compile_c(tmp_path / "thrower", ROOT / "tests/workloads/thrower.cc", *flags, compiler="c++")
    said = sonde("record", "--probe", "shape_*", "--probe", "rest", "-o", trace, "--", thrower).stderr
    jumps = "-O0" not in flags
    assert ("shape_pointer may end by jumping" in said) == jumps and said.count("may end") == jumps
    cleanup = "shape_cleanup" if jumps else "shape_pointer;shape_cleanup"
    assert {row["path"]: row["count"] for row in report("calls", trace)["paths"]} == {
        "shape_pointer": 10, cleanup: 10, f"{cleanup};shape_tail": 10, f"{cleanup};shape_tail;shape_throw": 10,
        "shape_empty": 10, "rest": 5}
    assert query(trace, "SELECT count(dur), min(dur) >= 20e6 FROM callstack WHERE name = 'rest'") == [[5, 1]]
    for function, status in ("shape_pointer", 4 if jumps else 0), ("shape_cleanup", 0):
        (tmp_path / "rules").write_text(f"duration {function} < 1000s")
        sonde("check", "--rules", tmp_path / "rules", trace, status=status)


def test_a_call_ends_where_its_exception_is_caught(uprobes, trace, tmp_path):
    thrower = compile_c(tmp_path / "thrower", ROOT / "tests/workloads/thrower.cc", compiler="c++")
    sonde("record", "--probe", "shape_throw", "--probe", "doze", "-o", trace, "--", thrower)
    assert query(trace, "SELECT name, count(dur), max(depth) FROM callstack GROUP BY 1 ORDER BY 1") == [
        ["doze", 5, 0], ["shape_throw", 10, 0]]


@needs_x86
def test_the_kernels_return_probe_serves_only_without_exceptions(uprobes, trace, tmp_path):
    source = tmp_path / "odd.c"
    source.write_text("""#include <unistd.h>
        __attribute__((noipa)) void odd(void) { __asm__ volatile("jmp 1f; .byte 0xb8; 1: nop; nop; nop; nop"); }
        __attribute__((noipa)) void nap(void) { usleep(20000); }
        int main(void) { odd(); nap(); return 0; }""")
    flags = ("record", "--probe", "odd", "--probe", "nap", "-o", trace, "--")
    for linking in ("-pie", "-static"):
        sonde(*flags, compile_c(tmp_path / f"plain{linking}", source, linking))
        assert counts(trace) == {"odd": 1, "nap": 1}
        assert query(trace, "SELECT dur >= 20e6 FROM callstack WHERE name = 'nap'") == [[1]]
    mixed = compile_c(tmp_path / "mixed", source, "-Wl,--no-as-needed", "-lstdc++")
    assert "odd cannot be probed: its returns are unknown" in sonde(*flags, mixed, status=1).stderr


def test_a_library_is_probed_and_watched_before_its_constructor(uprobes, watchpoints, program, trace):
    sonde("record", "--probe", "step:library_step", "--watch", "library_count", "-o", trace, "--", program, "calls")
    assert counts(trace) == {"library_step": 2}
    assert query(trace, "SELECT writer FROM watch_hit WHERE reading != 'initial'") == [["library_step"]] * 2


def test_net_time_leaves_out_the_sleep_and_startup_reads_probes(uprobes, program, trace):
    sonde("record", "--probe", "nap", "--probe", "work_batch", "--sched", "-o", trace, "--", program, "calls")
    nap = next(row for row in report("calls", trace)["nested"] if row["name"] == "nap")
    assert nap["gross_ns"] >= 30e6 and 0 < nap["net_ns"] < nap["gross_ns"] - 20e6
    [start] = report("startup", trace, "--process", "probed", "--until", "nap")["startup"]
    assert start["ended_by"] == "nap" and start["cold_start_ms"] >= 30


def test_nesting_survives_longjmp_and_deep_recursion(uprobes, program, trace):
    result = sonde("record", "--probe", "jump_*", "--probe", "descend", "--probe", "work_leaf", "-o", trace, "--",
                   program, "jumps")
    assert counts(trace) == {"jump_over": 1, "jump_out": 1, "descend": 64, "work_leaf": 1}
    assert query(trace, "SELECT depth FROM callstack WHERE name = 'work_leaf'") == [[0]]
    assert "12 lost" in result.stderr


def test_a_running_process_is_probed_and_its_twin_is_not_recorded(uprobes, program, trace):
    with running(program, "--wait", "calls") as process:
        flags = ("--probe", "work_leaf", "--probe", "descend")  # The second shows that the first is complete.
        with start_sonde("record", "--pid", process.pid, *flags, "-o", trace) as recorder:
            wait_until(lambda: traps(process, program) >= 2, "the probes")
            subprocess.run([program, "calls"], check=True)
            process.communicate(b"\n", timeout=PATIENCE)
            assert recorder.wait(PATIENCE) == 0
    assert process.returncode == 0 and counts(trace) == {"work_leaf": 30}


def test_a_killed_server_leaves_no_probe(uprobes, program, trace, server):
    with running(program, "--wait", "calls") as process:
        with start_sonde("record", *server.device_flags(), "--pid", process.pid, "--probe", "work_leaf", "-o", trace):
            wait_until(lambda: traps(process, program), "the probe")
            server.kill()
            wait_until(lambda: not traps(process, program), "the probe to go")
        process.communicate(b"\n", timeout=PATIENCE)
        assert process.returncode == 0


def stop_perf_events(pid):
    """As a CPU that goes offline does to those on it."""
    pidfd_getfd, disable = 438, 0x2401
    with open(os.pidfd_open(pid)) as handle:
        for link in Path(f"/proc/{pid}/fd").iterdir():
            number = ctypes.CDLL(None).syscall(pidfd_getfd, handle.fileno(), int(link.name), 0)
            if number >= 0:
                if "perf_event" in os.readlink(f"/proc/self/fd/{number}"):
                    fcntl.ioctl(number, disable, 0)
                os.close(number)


def test_a_cpu_that_has_lost_its_probes_is_noted(uprobes, program, trace, server, tmp_path):
    said = tmp_path / "said"
    with running(program, "--wait", "calls") as process, said.open("w") as stderr:
        with start_sonde("record", *server.device_flags(), "--pid", process.pid, "--probe", "nap", "-o", trace,
                         stderr=stderr):
            wait_until(lambda: traps(process, program), "the probe")
            assert "offline" not in said.read_text()
            stop_perf_events(server.process.pid)
            wait_until(lambda: "CPU 0 was offline" in said.read_text(), "the note")


def test_names_of_a_stripped_program_come_from_the_host(uprobes, watchpoints, program, trace, tmp_path):
    (tmp_path / "debug").mkdir()
    subprocess.run(["objcopy", "--only-keep-debug", program, tmp_path / "debug/probed.debug"], check=True)
    subprocess.run(["strip", program], check=True)
    flags = ("--probe", "count_*", "--watch", "counter", "-o", trace)
    assert "--symbols" in sonde("record", *flags, "--", program, "count", status=1).stderr
    sonde("record", "--symbols", tmp_path / "debug", *flags, "--", program, "count")
    assert counts(trace) == {"count_up": 1} and len(writes(trace)) == 1000


@needs_x86
def test_a_thousand_writes_give_a_thousand_hits(watchpoints, program, trace):
    sonde("record", "--watch", "counter", "-o", trace, "--", program, "count")
    assert query(trace, "SELECT value, reading, writer FROM watch_hit") == [
        [-5, "initial", None], *([value, "exact", "count_up"] for value in range(1, 1001))]
    assert query(trace, "SELECT count(*), max(value) FROM process_measure") == [[1001, 1000]]


def test_threads_and_children_inherit_a_watch(watchpoints, program, trace):
    sonde("record", "--watch", "counter", "-o", trace, "--", program, "count-everywhere")
    assert [row["writes"] for row in report("watch", trace)["writers"]] == [1000] * 3


def test_an_address_is_watched_in_a_running_process(watchpoints, program, trace):
    with running(program, "--wait", "count") as process:
        address = process.stdout.readline().decode().strip()
        with start_sonde("record", "--pid", process.pid, "--watch", f"{address}/8", "-o", trace) as recorder:
            wait_until(lambda: trace.exists() and sonde("sql", trace, "SELECT value FROM watch_hit",
                                                        status=None).stdout.count("-5"), "the first value")
            process.communicate(b"\n", timeout=PATIENCE)
            assert recorder.wait(PATIENCE) == 0
    assert len(writes(trace)) == 1000


@needs_x86
def test_the_report_says_how_long_values_held_and_which_were_read_afterwards(watchpoints, program, trace):
    with start_sonde("record", "--watch", "state", "--watch", "table+6/2", "--watch", "flag", "-o", trace, "--",
                     program, "states", stdin=subprocess.PIPE) as recorder:
        wait_until(lambda: "flag" in sonde("sql", trace, "SELECT name FROM watch_hit WHERE value", status=None).stdout)
        recorder.communicate("\n", timeout=PATIENCE)
    states = {(row["name"], row["value"]): row for row in report("watch", trace)["states"]}
    assert set(states) == {("state", 0), ("state", 1), ("state", 2), ("table+6/2", 0), ("table+6/2", -7), ("flag", 0),
                           ("flag", 1)}
    assert states["state", 1]["held_ns"] >= 30e6 and states["state", 1]["note"] is None
    assert states["state", 2]["note"] == "read after the fact"
    [between] = report("between", trace, "state=1", "state=2")["between"]
    assert between["count"] == 1 and between["max_ns"] == states["state", 1]["held_ns"]


@pytest.mark.parametrize("flags, status, words", [
    ([f"--watch={0x1000 + 8 * i}" for i in range(17)], 1, "17 watches were asked for, and this CPU has"),
    (["--watch", "table"], 1, "table has 16 bytes"),
    (["--watch", "counter+1"], 1, "not aligned"),
    (["--watch", "counter/3"], 2, "1, 2, 4 or 8"),
    (["--watch", "nap"], 1, "no variable 'nap'"),
    (["--probe", "step:nap"], 1, "no function 'step:nap'"),
    (["--probe", "_start"], 1, "_start cannot be probed"),
])
def test_what_cannot_be_done_is_explained(uprobes, watchpoints, program, trace, flags, status, words):
    assert words in sonde("record", *flags, "-o", trace, "--", program, "count", status=status).stderr
