"""nativehook and the agent, on launched and preloaded programs."""
import collections
import contextlib
import ctypes.util
import mmap
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys

import pytest
from harness import BUILD, ROOT, pb, sonde, start_sonde, wait_until
from harness.analysis import query
from harness.heap import MMAP, Heap
from harness.programs import PATIENCE
from harness.targets import compile_c, running

WORKLOADS = ROOT / "tests/workloads"
PRELOADED = {"LD_PRELOAD": BUILD / "plugins/libsonde-heap.so"}

LIBRARY = """
#include <stdlib.h>
__thread char room[5000];
void *volatile kept;
__attribute__((noinline)) void NAME(void) { room[1]++; kept = malloc(10); }
void enter(void) { NAME(); kept = 0; }
"""

CXX = """
#include <cstdio>
#include <new>
struct alignas(256) Wide { char bytes[256]; };
void *volatile kept;
extern "C" __attribute__((noinline)) void objects() {
    kept = new int; delete (int *)kept;
    kept = new char[1000];
    kept = new (std::nothrow) long[5]; delete[] (long *)kept;
    kept = new Wide; delete (Wide *)kept;
}
int main(int argc, char **) {
    try { kept = new char[(size_t)argc << 60]; } catch (std::bad_alloc &) { puts("refused"); }
    objects();
}
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heap")

    def build(name, source, *flags, **options):
        compile_c(folder / name, WORKLOADS / source, "-pthread", *flags, **options)
        return folder / name

    return build


@pytest.fixture
def cases(build):
    return build("cases", "heap_cases.c")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "heap.htrace"


@pytest.fixture
def jemalloc():
    return ctypes.util.find_library("jemalloc") or pytest.skip("needs libjemalloc2")


@pytest.fixture
def own_network(root):
    """A preloaded program asks every waiting session in its network namespace, and should meet only ours."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(new_network):
            pytest.skip("needs a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), new_network) == 0


def record(out, *command, flags=("--heap",), config=None, **options):
    if config:
        flags = ("-c", "-")
        options["input"] = f'plugin_configs {{ plugin_name: "nativehook" config_data {{ {config} }} }}'
    result = sonde("record", *flags, "-o", out, "--", *command, **options)
    heap = Heap(out)
    heap.stdout = result.stdout
    return heap


@contextlib.contextmanager
def recording(out, *flags, **options):
    with start_sonde("record", *flags, "-o", out, **options) as recorder:
        wait_until(lambda: recorder.poll() is not None or out.exists() and out.stat().st_size > 1024, "the start")
        yield recorder
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(PATIENCE) == 0, recorder.stderr.read()


def work(process):
    process.stdin.write(b"x")
    assert process.stdout.readline() == b"done\n"


@pytest.mark.parametrize("variant", ["dwarf", "fp", "musl", "jemalloc"])
def test_the_yardstick_gives_what_it_prints(build, out, variant, request):
    extra = {"fp": ["-fno-omit-frame-pointer"], "musl": ["-Wl,--eh-frame-hdr"]}.get(variant, [])
    if variant == "jemalloc":
        extra = [f"-l:{request.getfixturevalue('jemalloc')}"]
    program = build(variant, "heap.c", *extra, compiler="musl-gcc" if variant == "musl" else "cc")
    heap = record(out, program, 100000, 2, flags=["--heap-fp" if variant == "fp" else "--heap"])
    count, size, leaked, peak = map(int, re.findall(r"\d+", heap.stdout))
    assert (heap.total("apply_count", "churn"), heap.total("apply_size", "churn")) == (count, size)
    assert heap.total("release_count", "worker") == count and heap.live("churn") == 0
    assert heap.live("leak_here") == heap.total("peak_size", "leak_here") == leaked
    assert heap.total("peak_size", "peak_here") == peak and heap.total("peak_size", "churn") == 0
    assert heap.total("temporary_count", "peak_here") == 1
    [process] = heap.processes
    assert process.peak_size == heap.total("peak_size") and not process.inexact and not process.attached


def test_every_form_counts_and_failures_do_not(cases, out):
    heap = record(out, cases, "forms")
    assert (heap.total("apply_count", "forms"), heap.live("forms")) == (6, 11139)
    assert {heap.stacks[row.callstack_id][0] for row in heap.rows("forms")} == {
        "posix_memalign", "calloc", "aligned_alloc", "memalign", "malloc", "realloc"}


@pytest.mark.parametrize("replaced", [False, True])
def test_new_and_delete_count_once_and_may_throw(build, tmp_path, out, replaced, request):
    (tmp_path / "new.cc").write_text(CXX)
    extra = [f"-l:{request.getfixturevalue('jemalloc')}"] if replaced else []
    heap = record(out, build(f"new{replaced}", tmp_path / "new.cc", *extra, compiler="g++"))
    assert heap.stdout == "refused\n"
    assert (heap.total("apply_count", "objects"), heap.live("objects")) == (4, 1000)


def test_a_hole_and_a_failed_mremap_leave_two_pages(cases, out):
    assert record(out, cases, "pages").live("pages", MMAP) == 2 * mmap.PAGESIZE


def test_addresses_that_change_threads_keep_the_live_set_exact(cases, out):
    heap = record(out, cases, "handover")
    assert heap.total("apply_count", "trade") == heap.total("release_count", "trade") == 400000
    assert heap.live("trade") == 0


def test_the_last_destructors_of_short_threads_are_seen(cases, out):
    assert record(out, cases, "threads").total("apply_count", "leak") == 200


def test_children_of_fork_and_vfork_have_their_own_streams(cases, out):
    heap = record(out, cases, "children")
    leaks = collections.Counter()
    for row in heap.rows("leak"):
        leaks[row.pid] += row.apply_count
    assert sorted(leaks.values()) == [3] * 10 + [5, 7]
    assert sum(process.forked for process in heap.processes) == 10


@pytest.mark.parametrize("config", ["", "offline_symbolization: true"])
def test_libraries_with_thread_data_that_share_an_address_keep_their_names(build, cases, tmp_path, out, config):
    (tmp_path / "library.c").write_text(LIBRARY)
    libraries = [build(f"{name}.so", tmp_path / "library.c", "-shared", "-fPIC", f"-DNAME={name}")
                 for name in ("first", "other")]
    heap = record(out, cases, "libraries", *libraries, config=f"blocked: true statistics_interval: 1 {config}")
    assert bool(heap.entries["symbol_tab"]) == bool(config)
    folded = sonde("export", out, "--format", "folded", "--metric", "allocations").stdout
    for name in ("first", "other"):
        assert re.search(rf"main;.*enter;{name}(;malloc)? 5$", folded, re.M), folded


def test_closing_every_descriptor_harms_neither_side(cases, tmp_path, out):
    heap = record(out, cases, "descriptors", tmp_path / "own")
    assert (tmp_path / "own").read_text() == "mine"
    assert (heap.total("apply_count", "leak"), heap.total("apply_count", "churn")) == (11, 200000)


def test_everything_before_a_sigkill_is_kept(cases, out):
    assert record(out, cases, "killed", status=5).total("apply_count", "leak") == 1234


def test_an_overwritten_ring_harms_only_its_thread(cases, out):
    heap = record(out, cases, "scribble")
    assert heap.total("apply_count", "leak") == 10
    assert heap.processes[0].inexact and "overwritten its ring" in heap.notes


def test_a_static_program_is_refused(build, out):
    result = sonde("record", "--heap", "-o", out, "--", build("static", "heap.c", "-static"), 1, status=1)
    assert "statically linked" in result.stderr


def test_a_setuid_program_is_refused(nobody, cases):
    program = shutil.copy(cases, nobody.home)
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder ignores setuid")
    os.chown(program, nobody.uid - 1, -1)
    os.chmod(program, 0o4755)
    result = sonde("record", "--heap", "-o", "out", "--", program, "seven", user=nobody, status=1)
    assert "setuid" in result.stderr


def test_events_come_with_free_stacks_and_obey_the_filters(build, out):
    heap = record(out, build("dwarf", "heap.c"), 3000, config="blocked: true free_stack_report: true filter_size: 500 "
                  "max_stack_depth: 6 smb_pages: 16 mmap_disable: true")
    allocations = heap.events("alloc_event", "churn")
    assert min(event.size for event in allocations) == 500 and max(map(len, heap.stacks.values())) == 6
    assert sorted(event.addr for event in allocations) == sorted(e.addr for e in heap.events("free_event", "worker"))
    assert query(out, "SELECT count(*) FROM native_hook WHERE heap_size = 1000 AND end_ts IS NULL") == [[1000]]


def test_munmap_stacks_are_kept_on_request(cases, out):
    heap = record(out, cases, "pages", config="munmap_stack_report: true malloc_disable: true")
    assert [event.size // mmap.PAGESIZE for event in heap.events("munmap_event", "pages")] == [1, 1, 9]
    assert not heap.entries["alloc_event"]


def test_matching_drops_short_lived_pairs(build, out):
    heap = record(out, build("dwarf", "heap.c"), 3000, config="blocked: true malloc_free_matching_interval: 100")
    assert len(heap.events("alloc_event", "leak_here")) == 1000
    assert not heap.events("alloc_event", "churn") and not heap.entries["free_event"]


def test_samples_are_weighted_without_bias(build, out):
    heap = record(out, build("dwarf", "heap.c"), 500000, flags=["--heap-sample", "4K"])
    count, size, _, peak = map(int, re.findall(r"\d+", heap.stdout))
    assert heap.total("apply_count", "churn") < count / 10 and heap.live("churn") == 0
    assert heap.total("estimated_apply_count", "churn") == pytest.approx(count, rel=0.06)
    assert heap.total("estimated_apply_size", "churn") == pytest.approx(size, rel=0.04)
    assert heap.total("estimated_apply_size", "peak_here") == peak


@pytest.mark.usefixtures("own_network")
def test_startup_mode_catches_the_first_allocation_of_the_named_program_alone(cases, tmp_path, out):
    named = shutil.copy(cases, tmp_path / f"awaited{os.getpid()}")
    with recording(out, "--heap-startup", "--process", named.name):
        for program in (cases, named):
            subprocess.run([program, "seven"], env=PRELOADED, check=True)
    heap = Heap(out)
    assert heap.total("apply_count", "leak") == 7
    assert [process.attached for process in heap.processes] == [False]


@pytest.mark.usefixtures("own_network")
def test_sessions_come_and_go_in_several_processes_but_one_at_a_time(cases, tmp_path):
    with running(cases, "on_demand", env=PRELOADED) as one, running(cases, "on_demand", env=PRELOADED) as two:
        for out in (tmp_path / "first", tmp_path / "second"):
            with recording(out, "--heap", "--pid", one.pid, "--pid", two.pid):
                work(one)
                work(two)
                refused = sonde("record", "--heap", "--pid", one.pid, "-o", tmp_path / "refused", status=1)
                assert "another session" in refused.stderr
            work(one)
            heap = Heap(out)
            assert (heap.total("apply_count", "churn"), heap.total("apply_count", "leak")) == (400000, 0)
            assert [process.attached for process in heap.processes] == [True, True]


@pytest.mark.usefixtures("own_network")
def test_a_stalled_server_costs_counted_events_and_a_dead_one_nothing(cases, start_server, tmp_path, out):
    server = start_server()
    with running(cases, "on_demand", env=PRELOADED) as process:
        with recording(out, *server.device_flags(), "--heap", "--pid", process.pid):
            work(process)
            server.process.send_signal(signal.SIGSTOP)
            try:
                work(process)
            finally:
                server.process.send_signal(signal.SIGCONT)
        heap = Heap(out)
        [status] = [account for name, account in heap.trace.accounts.items() if name == "nativehook"]
        seen = heap.total("apply_count", "churn") + heap.total("release_count", "churn")
        assert heap.processes[0].inexact and seen + status.lost == 800000

        last = tmp_path / "last"
        with start_sonde("record", *server.device_flags(), "--heap", "--pid", process.pid, "-o", last):
            wait_until(lambda: last.exists() and last.stat().st_size > 1024, "the start")
            work(process)
            server.kill()
            work(process)


@pytest.mark.usefixtures("own_network")
def test_an_agent_ignores_the_server_of_another_user(nobody, cases, out):
    name = f"other{os.getpid()}"
    program = shutil.copy(cases, nobody.home / name)
    out = nobody.home / "out"
    with recording(out, "--heap-startup", "--process", name, user=nobody):
        subprocess.run([program, "seven"], env=PRELOADED, check=True)
        assert nobody.start(program, "forms", env={"LD_PRELOAD": nobody.reachable(PRELOADED["LD_PRELOAD"])}).wait() == 0
    heap = Heap(out)
    assert (heap.total("apply_count", "leak"), heap.total("apply_count", "forms")) == (0, 6)


def test_a_process_that_becomes_undumpable_is_left_out(server, nobody):
    hide = "import ctypes, sys; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); sys.stdin.read()"
    with start_sonde("record", "--device", f"unix:{server.socket}", "--heap", "-o", nobody.home / "out", "--",
                     "sh", "-c", '"$@"; true', "sh", sys.executable, "-c", hide, user=nobody,
                     stdin=subprocess.PIPE) as recorder:
        assert any("may no longer profile it" in line for line in recorder.stderr)
        recorder.communicate("", timeout=PATIENCE)


def test_the_socket_answers_no_stranger(out):
    with start_sonde("record", "--heap", "-o", out, "--", "sh", "-c", "echo $SONDE_AGENT_0; read line; true",
                     stdin=subprocess.PIPE) as recorder:
        address = recorder.stdout.readline()[:16]
        for request in (struct.pack("IIQQiiII16s", 1, 0, 1, 1, os.getpid(), os.getpid(), 0, 0, b""), b"junk"):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
                stranger.connect(f"\0sonde-agent-0-{address}")
                stranger.send(request)
                assert socket.recv_fds(stranger, 100, 1)[:2] == (b"", [])
        recorder.communicate("\n", timeout=PATIENCE)
    assert len(Heap(out).processes) == 1


@pytest.mark.parametrize("command", [
    [sys.executable, "-c", "import json, os, sqlite3; print(json.dumps(list(range(99))), os.system('true'))"],
    ["node", "-e", "console.log(require('zlib').gzipSync('a'.repeat(1e5)).length)"],
    ["bash", "-c", "for i in 1 2 3; do echo $(echo $i | tr 1-3 a-c); done"],
    ["git", "hash-object", WORKLOADS / "heap.c"],
], ids=lambda command: os.path.basename(command[0]))
def test_real_programs_behave_the_same(out, command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    heap = record(out, *command)
    assert heap.stdout == subprocess.check_output(command, text=True)
    assert heap.total("apply_count") > 10 and not any(process.inexact for process in heap.processes)


def test_javascript_frames_have_names(tmp_path, out):
    if not shutil.which("node"):
        pytest.skip("needs node")
    script = "function hoard() { return Buffer.allocUnsafeSlow(1 << 20) } for (let i = 0; i < 20; i++) hoard()"
    heap = record(out, "node", "--perf-basic-prof", "--interpreted-frames-native-stack", "-e", script, cwd=tmp_path)
    os.unlink(f"/tmp/perf-{heap.processes[0].pid}.map")
    rows = [row for row in heap.rows() if any("hoard" in name for name in heap.stacks[row.callstack_id])]
    assert sum(row.apply_size for row in rows) >= 20 << 20


def test_sqlite_allocates_as_often_as_heaptrack_says(tmp_path, out):
    if not shutil.which("heaptrack") or not shutil.which("sqlite3"):
        pytest.skip("needs heaptrack and sqlite3")
    command = ["sqlite3", ":memory:", "CREATE TABLE t AS SELECT value, hex(value) h FROM generate_series(1, 20000); "
               "CREATE INDEX i ON t(h); SELECT count(DISTINCT upper(h)) FROM t"]
    peer = subprocess.run(["heaptrack", "-o", tmp_path / "peer", *command], capture_output=True, text=True, check=True,
                          env={"PATH": os.environ["PATH"]})
    expected = int(re.search(r"\ballocations:\s+(\d+)", peer.stdout + peer.stderr)[1])
    assert record(out, *command).total("apply_count") == pytest.approx(expected, rel=0.001)


def test_the_config_in_the_trace_is_the_one_in_effect(cases, out):
    heap = record(out, cases, "seven", config="statistics_interval: 5 dump_nmd: true")
    [config] = heap.trace.messages("nativehook_config", pb.NativeHookConfig)
    assert config.callframe_compress and config.string_compressed and "dump_nmd" in heap.notes
