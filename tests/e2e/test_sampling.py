"""perf-plugin and `sonde record --cpu`, on real programs."""
import collections
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness import SONDE, RpcError, Session, htrace, pb, plugin, sonde, wait_until
from harness.profiles import compile_workload, folded, tool
from harness.programs import Process
from harness.samples import decode

PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
pytestmark = pytest.mark.skipif(PARANOID > 2 and os.geteuid() != 0, reason="perf_event_paranoid forbids sampling")
MS = 10**6


@pytest.fixture(scope="module")
def programs():
    """A folder that every user can read. `sampled` and `other` are one program with different names inside."""
    with tempfile.TemporaryDirectory(prefix="sonde-sampled-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        compile_workload("sampled.c", folder / "sampled", "-fomit-frame-pointer")
        compile_workload("sampled.c", folder / "other", "-Din_main=in_other", "-Dbriefly=otherwise",
                         "-fno-omit-frame-pointer")
        yield folder


def notes(trace):
    return "\n".join(entry.text for entry in trace.journal)


def record(folder, *args, **options):
    sonde("record", "-o", folder / "trace", *args, **options)
    trace = htrace.read(folder / "trace")
    return decode(trace.records, trace.header.sources[0]), trace


def inside(samples, function):
    return [sample for sample in samples if function in sample.names]


def milliseconds(samples):
    return sum(sample.weight for sample in samples) / MS


def assert_spun(samples, function):
    """The scenes spin for 150 ms of CPU time."""
    found = inside(samples, function)
    assert len(found) >= 30 and all(sample.is_whole for sample in found)
    return found


def start(*argv, **options):
    process = Process(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    assert process.stdout.readline() == b"ready\n"
    return process


def attach(server, process, *, connection=None, before_release=lambda: None, after_exit=lambda: None, pids=None,
           **config):
    """Samples a waiting scene from its release to its end."""
    config = pb.PerfConfig(pids=[process.pid] if pids is None else pids, **config)
    session = Session(connection or server.connect(), plugin("perf-plugin", config))
    session.start()
    before_release()
    process.stdin.close()
    process.wait()
    after_exit()
    trace = htrace.Trace(session.collect(until=lambda records: True))
    return decode(trace.records), trace


def test_split_reads_60_30_10_with_main_on_every_stack(tmp_path):
    split = compile_workload("split.c", tmp_path / "split", "-fomit-frame-pointer")
    samples, _ = record(tmp_path, "--cpu-hz=2999", "--", split, 2)
    stacks = folded(tmp_path / "trace", "--metric=samples")
    counts = [sum(count for stack, count in stacks.items() if name in stack.split(";"))
              for name in ("sixty", "thirty", "ten")]
    assert [100 * count / sum(counts) for count in counts] == pytest.approx([60, 30, 10], abs=3)
    assert sum(stacks.values()) == len(samples) and sum(counts) > 0.95 * len(samples)
    assert all(sample.is_whole and "main" in sample.names for sample in inside(samples, "compare"))


def test_the_default_set_samples_a_command_and_says_when_it_falls_back(programs, tmp_path):
    sonde("record", "-o", tmp_path / "trace", "--", programs / "sampled", "spin")
    trace = htrace.read(tmp_path / "trace")
    event = assert_spun(decode(trace.records), "in_main")[0].event
    assert event.frequency == 499 and event.name == ("cpu-clock" if "no hardware" in notes(trace) else "cycles")


@pytest.mark.parametrize("how", ["launched", "attached", "whole system"])
def test_threads_forks_and_execs_have_their_own_names(how, programs, tmp_path, server, request):
    argv = [programs / "sampled", "family", programs / "other", "spin"]
    if how == "launched":
        samples, _ = record(tmp_path, "--cpu", "--", *argv)
    else:
        if how == "whole system":
            request.getfixturevalue("root")
        with start(*argv) as process:
            samples, _ = attach(server, process, pids=None if how == "attached" else [])
        samples = [sample for sample in samples if process.pid in (sample.thread.pid, sample.thread.parent_pid)]
    thread, child, other = (assert_spun(samples, name)[0].thread for name in ("in_thread", "in_child", "in_other"))
    assert (thread.name, thread.process_name) == ("a) R (b\n?", "sampled") and thread.tid != thread.pid
    assert (child.process_name, other.process_name) == ("sampled", "other")
    assert (child.pid, child.process_start_time, child.parent_pid) == (other.pid, other.process_start_time, thread.pid)


def test_200_short_children_each_have_their_own_names(programs, tmp_path):
    script = f"for i in $(seq 100); do {programs}/sampled brief; {programs}/other brief; done"
    samples, _ = record(tmp_path, "--cpu", "--", "sh", "-c", script)
    for function, program in (("briefly", "sampled"), ("otherwise", "other")):
        threads = [sample.thread for sample in inside(samples, function)]
        assert {thread.name for thread in threads} == {program} and len({thread.pid for thread in threads}) >= 95


def test_a_library_at_an_earlier_ones_address_has_its_own_names(programs, tmp_path):
    a, b = (compile_workload("sampled.c", tmp_path / f"{name}.so", "-shared", "-fPIC", f"-DLIBRARY=in_{name}")
            for name in "ab")
    argv = [programs / "sampled", "load", a, "in_a", b, "in_b"]
    assert len(set(tool(*argv).split())) == 1
    samples, _ = record(tmp_path, "--cpu", "--", *argv)
    assert assert_spun(samples, "in_a")[-1].time < assert_spun(samples, "in_b")[0].time


def test_a_replaced_binary_keeps_the_running_builds_names(programs, tmp_path, server):
    program = Path(shutil.copy(programs / "sampled", tmp_path))
    with start(program, "family", program, "spin") as process:
        program.unlink()
        shutil.copy(programs / "other", program)
        samples, _ = attach(server, process)
    old, new = (assert_spun(samples, name)[0].frames[0].module for name in ("in_thread", "in_other"))
    assert old.build_id != new.build_id and not inside(samples, "in_main")


def test_a_stripped_function_has_no_neighbours_name(tmp_path):
    program = compile_workload("sampled.c", tmp_path / "stripped", "-s", "-rdynamic")
    samples, _ = record(tmp_path, "--cpu", "--", program, "spin")
    own = [sample for sample in samples if sample.frames and sample.frames[-1].module.path == str(program)]
    assert len(own) >= 30 and all(sample.is_whole for sample in own)
    assert collections.Counter(sample.names[-1] for sample in own)[None] >= len(own) - 2


def test_a_static_program_has_whole_stacks(tmp_path):
    program = compile_workload("split.c", tmp_path / "static", "-static")
    assert_spun(record(tmp_path, "--cpu", "--", program, 0.3)[0], "sixty")


def test_a_target_in_a_container_has_names_from_its_own_files(programs, tmp_path, server, root):
    if subprocess.run(["unshare", "-mpf", "true"]).returncode:
        pytest.skip("needs namespaces")
    shutil.copy(programs / "other", tmp_path / "app")
    script = f"mount -t tmpfs none {tmp_path} && cp {programs}/sampled {tmp_path}/app && exec {tmp_path}/app family x"
    with start("unshare", "-mpf", "--kill-child", "sh", "-c", script) as process:
        inner = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        samples, _ = attach(server, process, pids=[inner])
    found = assert_spun(samples, "in_thread")
    assert {sample.thread.pid for sample in found} == {inner}


def test_a_stack_deeper_than_the_copy_says_so_and_a_larger_copy_cures_it(programs, tmp_path):
    cut = inside(record(tmp_path, "--cpu", "--", programs / "sampled", "deep")[0], "in_main")
    assert {sample.end for sample in cut} == {pb.STACK_END_TRUNCATED}
    assert any(stack.startswith("[truncated];") for stack in folded(tmp_path / "trace"))
    assert_spun(record(tmp_path, "--call-graph=dwarf,64K", "--", programs / "sampled", "deep")[0], "in_main")


def test_stacks_are_whole_in_stubs_the_vdso_and_signal_handlers(programs, tmp_path):
    samples, _ = record(tmp_path, "--cpu-hz=5000", "--", programs / "sampled", "stubs")
    begun = next(index for index, sample in enumerate(samples) if "on_signal" in sample.names)
    handled = samples[begun:samples.index(inside(samples, "on_signal")[-1])]
    assert all(sample.is_whole and {"main", "on_signal"} <= set(sample.names) for sample in handled)
    assert any(sample.frames[-1].module.path == "[vdso]" for sample in handled)


def test_frame_pointers_and_no_call_graph(programs, tmp_path):
    samples, _ = record(tmp_path, "--call-graph=fp", "--", programs / "other", "spin")
    found = inside(samples, "in_other")
    assert len(inside(found, "main")) >= 30 and {sample.end for sample in found} == {pb.STACK_END_UNKNOWN}
    samples, _ = record(tmp_path, "--call-graph=none", "--", programs / "other", "spin")
    assert {len(sample.frames) for sample in samples} == {1} and len(inside(samples, "in_other")) >= 30


def test_several_events_count_exactly_by_their_periods(programs, tmp_path, root):
    samples, trace = record(tmp_path, "--call-graph=dwarf,2K", "--cpu-event=page-faults/period=50,cpu-clock",
                            "--cpu-event=syscalls:sys_enter_getppid", "--", programs / "sampled", "touch")
    totals = collections.Counter()
    for sample in inside(samples, "touch"):
        totals[sample.event.name] += sample.weight
    assert totals["syscalls:sys_enter_getppid"] == 77
    assert totals["page-faults"] == pytest.approx(5000, abs=50 * os.cpu_count())
    assert any(frame.module.kind == pb.StackModule.KERNEL and frame.name for s in samples for frame in s.frames)


def test_off_cpu_time_has_the_stack_that_blocked(programs, tmp_path, root):
    began = time.monotonic()
    samples, _ = record(tmp_path, "--off-cpu", "--", programs / "sampled", "sleeper")
    waits = [sample for sample in inside(samples, "nap") if sample.event.off_cpu]
    assert 1295 <= milliseconds(waits) <= (time.monotonic() - began) * 1000 - 150
    assert len(waits) >= 2 and all(sample.is_whole and "schedule" in sample.names for sample in waits)


def test_an_overrun_is_counted_to_the_sample(programs, server):
    with start(programs / "sampled", "touch", "wait") as process:
        samples, trace = attach(server, process, events=[{"name": "page-faults:u", "period": 1}], ring_pages=32,
                                before_release=lambda: server.process.send_signal(signal.SIGSTOP),
                                after_exit=lambda: server.process.send_signal(signal.SIGCONT))
    account = trace.accounts["perf-plugin"]
    assert 0 < len(samples) < 100 and "ran over" in notes(trace)
    assert 5000 <= account.delivered + account.lost_at_source == account.produced < 5050


def test_javascript_has_names_and_whole_stacks_on_a_remote_device(start_server, tmp_path):
    server = start_server("--allow-launch", str(os.geteuid()))
    script = ("function hotLoop(n) { let x = 0; for (let i = 0; i < n; i++) x = (x * 31 + i) | 0; return x }"
              "while (process.cpuUsage().user < 1e6) hotLoop(1e6)")
    samples, _ = record(tmp_path, *server.device_flags(), "--cpu", "--cwd", tmp_path, "--", shutil.which("node"),
                        "--perf-basic-prof", "-e", script)
    os.unlink(f"/tmp/perf-{samples[0].thread.pid}.map")
    hot = [sample for sample in samples if any("hotLoop" in name for name in filter(None, sample.names))]
    assert len(hot) > 50 and sum(sample.is_whole for sample in hot) > 0.95 * len(hot)


def test_an_ordinary_user_samples_their_own_program_and_is_told_the_rest(programs, nobody):
    if PARANOID != 2:
        pytest.skip("needs kernel.perf_event_paranoid=2")
    samples, trace = record(nobody.home, "--cpu-hz=4000", "--", programs / "sampled", "spin", user=nobody)
    assert assert_spun(samples, "in_main")[0].event.user_only and "time in the kernel is not sampled" in notes(trace)
    assert "locked-memory limit" in notes(trace)
    for flags, level in ((["--cpu", "-t1"], 0), (["--off-cpu", "--", "true"], 1)):
        assert f"perf_event_paranoid={level}" in sonde("record", *flags, user=nobody, status=1).stderr
    sonde("record", "-t0.2", "-o", "default", user=nobody)
    assert "perf-plugin" not in htrace.read(nobody.home / "default").header.sources


def test_without_the_system_grant_the_kernel_is_one_frame_and_files_are_read_as_the_target(programs, nobody, server):
    connection = server.connect_unix(nobody)
    closed = Path(shutil.copy(programs / "sampled", programs / "closed"))
    with nobody.start(closed, "touch", "wait", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        closed.chmod(0o700)
        for config in ({}, {"pids": [process.pid], "events": [{"name": "sched:sched_switch"}]}):
            with pytest.raises(RpcError, match="`system` grant"):
                Session(connection, plugin("perf-plugin", pb.PerfConfig(**config)))
        samples, trace = attach(server, process, connection=connection, frequency=5000)
    kernel = {frame.name for s in samples for frame in s.frames if frame.module.kind == pb.StackModule.KERNEL}
    assert kernel == {"[kernel]"} and not inside(samples, "touch") and "Permission denied" in notes(trace)


def hiperf(arguments):
    return f'plugin_configs {{ plugin_name: "hiperf-plugin" config_data {{ record_args: "{arguments}" }} }}'


def test_a_hiperf_config_gives_our_records(programs, tmp_path, root):
    config = hiperf("-f 1000 --cpu-limit 100 -e hw-cpu-cycles,sched:sched_waking --call-stack dwarf --clockid monotonic"
                    f" --offcpu -m 1024 -o {tmp_path}/perf.data")
    samples, trace = record(tmp_path, "-c-", "--", programs / "sampled", "spin", input=config)
    assert max(sample.event.frequency for sample in assert_spun(samples, "in_main")) == 1000
    assert "--cpu-limit does nothing" in notes(trace) and not (tmp_path / "perf.data").exists()


SPINNERS = """
import sys, threading, zlib
def spin():
    while True:
        zlib.crc32(bytes(1 << 20))
threads = [threading.Thread(target=spin, daemon=True) for _ in range(2)]
for thread in threads:
    thread.start()
print("ready", *(thread.native_id for thread in threads), sep="\\n", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("option", ["-t", "--app"])
def test_hiperfs_options_choose_the_threads_and_the_time(option, tmp_path):
    name = f"spinners-{os.getpid()}"
    with start("bash", "-c", f'exec -a {name} /usr/bin/python3 -c "$0"', SPINNERS) as process:
        tids = [int(process.stdout.readline()) for _ in range(2)]
        config = hiperf(f"-f 1000 -d 0.5 {option} {tids[0] if option == '-t' else name}")
        samples, _ = record(tmp_path, "-c-", "-t", "2", input=config)
    assert {sample.thread.tid for sample in samples} == set(tids[:1] if option == "-t" else tids)
    assert samples[-1].time - samples[0].time < 1500 * MS


@pytest.mark.parametrize("flags, config, status, message", [
    (["--cpu-event=page-fault"], None, 1, "did you mean 'page-faults'"),
    (["--cpu-event=cpu-clock", "--call-graph=lbr"], None, 1, "no last branch records"),
    (["--call-graph=dwarf,1M"], None, 2, "64K"),
    (["--cpu-hz=9", "--cpu-period=9"], None, 2, "not both"),
    (["-c-"], hiperf("-f 10 ls"), 1, "no command is run"),
    (["-c-"], hiperf("-f"), 1, "-f needs a value"),
    (["-c-"], hiperf("-c 8000"), 1, "no CPU 8000"),
])
def test_a_bad_request_names_its_cause(flags, config, status, message, tmp_path):
    assert message in sonde("record", *flags, "--", "true", input=config or "", status=status, cwd=tmp_path).stderr


def test_samples_are_on_the_timeline_in_a_time_namespace(programs, tmp_path, root):
    shift = ["unshare", "--time", "--fork", "--boottime=5000", "--monotonic=70"]
    if subprocess.run([*shift, "true"]).returncode:
        pytest.skip("needs time namespaces")
    tool(*shift, SONDE, "record", "--cpu", "-o", tmp_path / "trace", "--", programs / "sampled", "spin")
    trace = htrace.read(tmp_path / "trace")
    times = [sample.time for sample in assert_spun(decode(trace.records), "in_main")]
    assert trace.header.clocks.boottime < times[0] < times[-1] - 100 * MS < trace.named("perf-plugin")[-1].boottime


def test_a_session_leaves_no_descriptor_behind(programs, server):
    connection = server.connect()
    connection.call("Hello")
    before = server.descriptor_count()
    with start(programs / "sampled", "family", "x") as process:
        session = Session(connection, plugin("perf-plugin", pb.PerfConfig(pids=[process.pid])))
        session.start()
        session.destroy()
    wait_until(lambda: server.descriptor_count() <= before, "the descriptors to close")
