"""sonde record --format jsonl"""
import collections
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, SONDE, config_text, htrace, numbered, sonde, start_sonde, wait_until
from harness.analysis import query
from harness.numbered import NAME
from harness.profiles import compile_workload
from harness.programs import PATIENCE, is_running
from harness.timing import TRACE_FLAGS, build

JSONL = ("record", "--format", "jsonl")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


@pytest.fixture(params=["local", "remote"])
def device(request, start_server):
    return start_server("--allow-launch", str(os.geteuid())).device_flags() if request.param == "remote" else []


def exact(digits):
    assert abs(int(digits)) < 2**32, "JavaScript could not hold every value of this field"
    return int(digits)


def parse(text):
    """What holds for every stream."""
    lines = [json.loads(line, parse_int=exact, parse_constant=pytest.fail) for line in text.split("\n")[:-1]]
    assert text.endswith("\n") and {line["version"] for line in lines} == {1}
    assert lines[0]["type"] == "started" or len(lines) == 1
    assert {line["type"] for line in lines[1:-1]} <= {"record", "output", "loss"} and lines[-1]["type"] == "ended"
    assert not records(lines, "damaged")
    return lines


def record(trace, *flags, status=0, **options):
    lines = parse(sonde(*JSONL, "-o", trace, *flags, status=status, text=False, **options).stdout.decode())
    assert lines[-1]["status"] == status
    return lines


def start_numbers(trace, server, *flags, **settings):
    config = trace.with_name("config")
    config.write_text(config_text(NAME, **settings))
    return start_sonde(*JSONL, *server.device_flags(), "-o", trace, "-c", config, *flags)


def records(lines, kind):
    return [line["data"] for line in lines if line.get("kind") == kind]


def output(lines, stream):
    return b"".join(bytes.fromhex(line["hex"]) if "hex" in line else line["text"].encode()
                    for line in lines if line.get("stream") == stream)


def functions(data):
    return [frame["function"] for frame in data["stack"]]


def number_of(line):
    """0 unless it is an event of the numbers plugin."""
    if line.get("kind") != "raw" or line["data"]["is_definition"]:
        return 0
    return numbered.EVENT_HEAD.unpack_from(bytes.fromhex(line["data"]["payload"]))[0]


def read_until(process, condition):
    text = ""
    for line in process.stdout:
        text += line
        if condition(json.loads(line)):
            return text
    pytest.fail(f"the lines ended early: {text[-500:]}")


def test_polled_sources_give_their_messages(trace):
    lines = record(trace, "--stats", "--label", "run=7", "--", "true")
    started, ended = lines[0], lines[-1]
    assert started["device"]["kernel"] == os.uname().release and started["labels"] == [{"key": "run", "value": "7"}]
    assert {line["source"] for line in lines[1:-1]} == {*started["sources"], "sonde-journal"}
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 1024
    assert {"key": "PMEM_MEM_TOTAL", "value": str(total)} in records(lines, "MemoryData")[0]["meminfo"]
    stored = htrace.read(trace).check_whole().named("cpu-plugin")
    assert [line["time"] for line in lines if line.get("kind") == "CpuData"] == [str(one.boottime) for one in stored]
    assert {"source": "cpu-plugin", "delivered": str(len(stored)), "lost": "0"} in ended["sources"]
    assert (ended["trace"], ended["error"], ended["command"]) == (str(trace), None, {"exit_code": 0, "signal": 0})


def test_samples_have_whole_stacks_and_agree_with_the_trace(trace, tmp_path):
    program = compile_workload("split.c", tmp_path / "split")
    lines = record(trace, "--cpu", "--", program, "0.3")
    samples = [line for line in lines if line.get("kind") == "sample"]
    assert sorted([int(line["time"]), line["data"]["tid"]] for line in samples) == query(
        trace, "SELECT timeStamp, thread_id FROM perf_sample ORDER BY 1, 2")
    hot = next(line["data"] for line in samples if functions(line["data"])[:1] == ["sixty"])
    assert "main" in functions(hot) and functions(hot)[-1] == "_start" and hot["stack_end"] == "STACK_END_COMPLETE"
    assert (hot["process"], hot["stack"][0]["module"]) == ("split", str(program)) and int(hot["weight"]) > 0
    assert subprocess.check_output(["addr2line", "-fe", program, hot["stack"][0]["address"]]).startswith(b"sixty\n")


def test_heap_totals_have_stacks(trace, tmp_path):
    lines = record(trace, "--heap", "--", compile_workload("heap.c", tmp_path / "heap", "-pthread"), "100")
    leak = [data for data in records(lines, "statistics_event") if "leak_here" in functions(data)][-1]
    assert (leak["apply_size"], leak["release_size"], leak["thread"]) == ("1000000", "0", "heap")


@pytest.mark.parametrize("offline", ["false", "true"])
def test_heap_events_have_stacks_and_the_sessions_clock(trace, tmp_path, offline):
    config = f'plugin_configs {{ plugin_name: "nativehook" config_data {{ offline_symbolization: {offline} ' \
             'blocked: true max_stack_depth: 30 } }'
    program = compile_workload("heap.c", tmp_path / "heap", "-pthread")
    lines = record(trace, "-c", "-", "--", program, "100", input=config.encode())
    leaks = [line for line in lines if line.get("kind") == "alloc_event" and "leak_here" in functions(line["data"])]
    assert [line["data"]["size"] for line in leaks] == ["1000"] * 1000
    assert int(lines[0]["time"]) < int(leaks[0]["time"]) < int(lines[0]["time"]) + PATIENCE * 10**9


def test_every_mark_of_a_program_is_a_line(trace, tmp_path):
    lines = record(trace, "--sections", "--", build(tmp_path / "game", "plugins/timing/examples/game.c", *TRACE_FLAGS))
    counts = collections.Counter(line.get("kind") for line in lines)
    assert counts["begin"] == counts["end"] > counts["frame"] > counts["instant"] == counts["async_end"] == 1
    assert [(data["name"], data["category"], data["cookie"]) for data in records(lines, "async_begin")] == [
        ("load level", "game", "1")]
    assert {("file", "castle.map"), ("frame", "1"), ("step", 1 / 64)} <= {
        (data["name"], data.get("text") or data.get("value") or data["real"]) for data in records(lines, "argument")}
    assert [[int(line["time"])] for line in lines if line.get("kind") == "begin" and line["data"]["name"] == "update"] \
        == query(trace, "SELECT ts FROM callstack WHERE name = 'update' ORDER BY ts")


def test_many_names_stay_with_their_events(trace, tmp_path):
    program = build(tmp_path / "sections", "tests/workloads/sections.c", *TRACE_FLAGS)
    lines = record(trace, "--sections", "--", program, "many-names", "10000")
    begins = records(lines, "begin")
    assert begins and all(2 * int(data["name"]) == int(data["number"]) for data in begins)


def test_calls_are_named(trace, tmp_path):
    program = build(tmp_path / "calls", "tests/workloads/calls.c", "-finstrument-functions")
    lines = record(trace, "--calls", "--", program, "10")
    names = collections.Counter(data["frame"]["function"] for data in records(lines, "call"))
    assert names == {"main": 1, "outer": 10, "inner": 30} and len(records(lines, "end")) == 41


def test_watched_writes_have_their_writer(root, trace, tmp_path):
    if not Path("/sys/bus/event_source/devices/breakpoint").exists():
        pytest.skip("this kernel has no watchpoints")
    (tmp_path / "w.cc").write_text("volatile int level = -5; [[gnu::noipa]] void lift(int by) { level = by; }\n"
                                   "int main() { lift(2); }")
    first, second = records(record(trace, "--watch", "level", "--", build(tmp_path / "w", tmp_path / "w.cc")), "write")
    assert (first["name"], first["value"], first["reading"], first["frame"]) == ("level", "-5", "INITIAL", None)
    assert (second["value"], second["frame"]["function"]) == ("2", "lift(int)")


def test_kernel_events_have_the_kernels_names(root, trace):
    lines = record(trace, "--sched", "--syscalls", "--tracepoint", "signal/signal_generate", "--",
                   "sh", "-c", "echo $$; kill -WINCH $$")
    pid = int(output(lines, "stdout"))
    assert any(data["fields"]["prev_pid"] == pid for data in records(lines, "sched_switch"))
    assert any((data["tid"], data["syscall"]) == (pid, "kill") for data in records(lines, "sys_enter"))
    wanted = {"sig": str(signal.SIGWINCH.value), "comm": "sh", "pid": str(pid)}
    assert any(wanted.items() <= data["fields"].items() for data in records(lines, "signal/signal_generate"))


@pytest.mark.threaded
def test_a_commands_output_arrives_inside_lines_byte_for_byte(device, trace):
    out, err = "é€😀\n".encode() * 20_000, b'"}\n\x1b[2J\0\xff\\xff \xe2\x82'
    script = f"import os, sys; sys.stdout.buffer.write({out[:10]!r} * 20000); os.write(2, {err!r}); sys.exit(3)"
    lines = record(trace, *device, "--stats", "--", sys.executable, "-c", script, status=5)
    assert (output(lines, "stdout"), output(lines, "stderr")) == (out, err)
    assert not any("hex" in line for line in lines if line.get("stream") == "stdout")
    assert "".join(line["text"] for line in lines if line.get("stream") == "stderr").endswith(r"\xff\xff \xe2\x82")
    assert lines[-1]["command"] == {"exit_code": 3, "signal": 0}


def test_output_that_is_also_logged_stays_inside_lines(device, trace):
    lines = record(trace, *device, "--log", "--", "sh", "-c", "echo hello; echo oops >&2")
    assert (output(lines, "stdout"), output(lines, "stderr")) == (b"hello\n", b"oops\n")
    assert {"hello", "oops"} <= {line["context"] for data in records(lines, "HilogInfo") for line in data["info"]}


def test_lines_come_as_things_happen_and_a_character_is_never_split(trace):
    script = r"printf 'ready\342'; read word; printf '\202\254 %s' $word"
    with start_sonde(*JSONL, "-o", trace, "--stats", "--", "sh", "-c", script, stdin=subprocess.PIPE) as process:
        text = read_until(process, lambda line: line["type"] == "output")
        text += read_until(process, lambda line: line["type"] == "record")
        process.stdin.write("go\n")
        process.stdin.flush()
        lines = parse(text + process.stdout.read())
    assert [line["text"] for line in lines if line["type"] == "output"] == ["ready", "€ go"]


def test_loss_is_told_where_it_happened(server, trace):
    with start_numbers(trace, server, "--buffer", "16K", rate=0, size=1000, count=50_000) as process:
        text = read_until(process, lambda line: number_of(line) == 50_000)
        process.terminate()
        lines = parse(text + process.stdout.read())
    last = lost = 0
    for line in lines:
        if line["type"] == "loss":
            last, lost = last + int(line["count"]), lost + int(line["count"])
            assert line["total"] == str(lost)
        elif number_of(line):
            last += 1
            assert number_of(line) == last
    assert lost and lines[-1]["sources"] == [{"source": NAME, "delivered": str(50_000 - lost), "lost": str(lost)}]


@pytest.mark.threaded
def test_a_slow_reader_loses_nothing_and_does_not_hold_up_the_trace(server, trace):
    with start_numbers(trace, server, rate=0, size=1000, count=3000, paced=True) as process:
        wait_until(lambda: trace.exists() and trace.stat().st_size > 3_000_000, "the trace, while nobody reads")
        assert sorted(path.name for path in trace.parent.iterdir()) == ["config", trace.name]
        text = read_until(process, lambda line: number_of(line) == 3000)
        process.terminate()
        lines = parse(text + process.stdout.read())
        assert process.wait(PATIENCE) == 0
    assert [number for number in map(number_of, lines) if number] == list(range(1, 3001))


def test_a_signal_does_not_wait_for_a_reader_that_has_stopped(server, trace):
    with start_numbers(trace, server, rate=0, size=1000, count=300, paced=True) as process:
        wait_until(lambda: trace.exists() and trace.stat().st_size > 300_000)
        process.terminate()
        assert process.wait(PATIENCE) == 0
    htrace.read(trace).check_whole()


@pytest.mark.threaded
@pytest.mark.parametrize("then", ["exec yes", "exec sleep 1000"])
def test_a_reader_that_leaves_ends_the_recording_and_its_command(trace, then):
    with start_sonde(*JSONL, "-o", trace, "--stats", "--", "sh", "-c", f"echo $$; {then}") as process:
        line = read_until(process, lambda line: line["type"] == "output").split("\n")[-2]
        process.stdout.close()
        assert process.wait(PATIENCE) == 0
    assert not is_running(int(json.loads(line)["text"].split()[0]))
    htrace.read(trace).check_whole()


def test_a_full_disk_under_the_lines_is_an_error_and_the_trace_is_kept(trace):
    with open("/dev/full", "wb") as full:
        assert "standard output: No space" in sonde(*JSONL, "-o", trace, "--stats", stdout=full, status=1).stderr
    htrace.read(trace).check_whole()


def test_failures_end_with_a_line_that_says_why(server, trace, tmp_path):
    for flags, reason in ((["--device", f"unix:{tmp_path}/absent"], "absent"), (["--", tmp_path / "gone"], "gone")):
        ended = record(trace, "--stats", *flags, status=1)[-1]
        assert reason in ended["error"] and ended["trace"] is None
    config = config_text("faulty-plugin", fail="sample").encode()
    lines = record(trace, *server.device_flags(), "-c", "-", "-t", "0.3", input=config, status=1)
    assert "sample failed as asked" in lines[-1]["error"]
    assert "SOURCE_FAILED" in [data["kind"] for data in records(lines, "JournalEntry")]


@pytest.mark.parametrize("words", [["record", "--format", "xml"], [*JSONL, "--detach"], ["view", "--format", "jsonl"]])
def test_bad_usage_prints_no_line(words):
    result = sonde(*words, status=2)
    assert not result.stdout and "jsonl" in result.stderr


def test_the_manuals_pipelines_work(tmp_path):
    compile_workload("split.c", tmp_path / "app")
    (tmp_path / "Makefile").write_text("all:\n\t@echo made\n")
    load, hot, made = re.search(r"```sh\n(.*?)\n```", (ROOT / "docs/jsonl.md").read_text(), re.S)[1].split("\n")

    def run(pipeline):
        return subprocess.check_output(["bash", "-eo", "pipefail", "-c", pipeline], cwd=tmp_path, text=True,
                                       env={**os.environ, "PATH": f"{SONDE.parent}:{os.environ['PATH']}"})

    assert 0 <= float(run(load.replace("--stats", "--stats -t 0.1")).split()[-1]) <= 100
    assert "sixty" in run(hot.replace("./app", "./app 0.2")).split()
    assert run(made) == "made\n"
