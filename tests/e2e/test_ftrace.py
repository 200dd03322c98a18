"""ftrace-plugin against the real kernel. Others may be tracing too, so tests look only at their own processes."""
import collections
import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import Session, htrace, pb, plugin, records_of, refused, smartperf, sonde, start_sonde, wait_until
from harness.analysis import query, report, warnings
from harness.kernel import WAKEUPS, events, instances_of, private_tracefs, results

MS = 10**6


@pytest.fixture
def tracefs(root):
    with private_tracefs() as path:
        yield path


def parse_facts(output):
    facts = collections.defaultdict(list)
    for name, *numbers in map(str.split, output.splitlines()):
        facts[name].append([int(number) for number in numbers])
    return facts["pid"][0][0], facts


def play(folder, *scene):
    """Runs the workload and gives its pid."""
    return parse_facts(subprocess.check_output([WAKEUPS, folder / "trace_marker", *map(str, scene)], text=True))[0]


def record_scene(path, tracefs, *scene, flags=("--sched",)):
    return parse_facts(sonde("record", *flags, "-o", path, "--", WAKEUPS, tracefs / "trace_marker", *scene).stdout)


def create(server, connection=None, pages=None, **config):
    return Session(connection or server.connect_unix(), plugin("ftrace-plugin", pb.TracePluginConfig(**config)),
                   pages=pages)


def started(server, **config):
    session = create(server, **config)
    session.start()
    return session


def finish(session):
    trace = htrace.Trace(session.collect(until=lambda records: True))
    smartperf.SOURCE_CHECKS["ftrace-plugin"](trace)
    return trace


def follow_until(session, condition):
    """Reads as Sonde's own client does, which also gets the responses that hold no events."""
    records = []
    for response in session.fetch(acknowledged=True):
        records += records_of(response)
        if condition(htrace.Trace(records)):
            return
    raise AssertionError("the session ended first")


@contextlib.contextmanager
def stopped(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


def notes(trace):
    return "\n".join(entry.text for entry in trace.journal)


def markers(trace, pid):
    return [event.print_format.buf.rstrip("\n") for event in events(trace, "print", pid)]


def flood_of(pid, count):
    return [f"C|{pid}|flood|{number}" for number in range(count)]


def test_a_known_pattern_comes_back_with_its_counts_and_durations(tracefs, tmp_path):
    path = tmp_path / "frames.htrace"
    pid, facts = record_scene(path, tracefs, "frames", 10)
    assert htrace.read(path).accounts["ftrace-plugin"].lost == 0
    assert query(path, f"SELECT name, count(dur), max(depth) FROM slices WHERE pid = {pid} GROUP BY 1") == [
        ["all", 1, 0], ["ask", 10, 1], ["frame", 10, 0], ["nap", 10, 1]]
    assert query(path, f"SELECT value FROM counters WHERE pid = {pid}") == [[number] for number in range(1, 11)]
    naps = query(path, f"SELECT ts, dur FROM slices WHERE pid = {pid} AND name = 'nap' ORDER BY ts")
    for (ts, dur), (before, after) in zip(naps, facts["nap"], strict=True):
        assert before <= ts and dur >= 2 * MS and ts + dur <= after

    # A running thread has got a CPU once more than it has left one.
    for name in ("main", "server"):
        tid, moment, _, _, arrivals = facts[name][0]
        counted = 1 + query(path, "SELECT count(*) FROM sched_slice s JOIN thread t ON t.id = s.prev_itid"
                                  f" WHERE tid = {tid} AND ts < {moment}")[0][0]
        assert counted == arrivals or name == "main" and 10 <= counted < arrivals  # It was born before the trace.

    why = report("why", path, "--slice", "nap", "--instances", "10", "--process", pid)
    assert [row["duration_ns"] for row in why["instances"]] == sorted((dur for _, dur in naps), reverse=True)
    assert all(row["running_ns"] + row["runnable_ns"] + row["blocked_ns"] == row["duration_ns"]
               for row in why["instances"])
    assert {row["thread"] for row in why["causes"] if row["state"] == "blocked"} == {"(interrupt)"}
    causes = report("why", path, "--slice", "ask", "--instances", "10", "--process", pid)["causes"]
    assert {row["thread"] for row in causes if row["state"] == "blocked"} <= {"server"}
    for rank in range(1, 11):
        assert any(row["rank"] == rank and row["thread"] == "server" for row in causes)


def test_run_time_agrees_with_schedstat(tracefs, tmp_path):
    """A hypervisor's stolen time is in the trace and not in schedstat, so one of five runs has to agree."""
    ratios = []
    while len(ratios) < 5 and not (ratios and 0.98 <= ratios[-1] <= 1.02):
        path = tmp_path / f"{len(ratios)}.htrace"
        tid, moment, run_time, _, _ = record_scene(path, tracefs, "frames", 40)[1]["server"][0]
        traced = query(path, f"SELECT sum(dur) FROM sched WHERE tid = {tid} AND ts + dur < {moment}")[0][0]
        ratios.append(traced / run_time)
    assert 0.98 <= ratios[-1] <= 1.02, ratios


def test_why_names_the_thread_that_held_the_cpu(tracefs, tmp_path):
    path = tmp_path / "crowded.htrace"
    pid, _ = record_scene(path, tracefs, "crowded")
    why = report("why", path, "--slice", "crowded", "--process", pid)
    [instance] = why["instances"]
    assert instance["blocked_ns"] == 0
    if not any(finding["kind"] == "switches" for finding in why["health"]):
        assert instance["running_ns"] >= 29 * MS
        assert sum(row["time_ns"] for row in why["causes"]) == instance["runnable_ns"]
    assert sum(row["time_ns"] for row in why["causes"] if row["thread"] == "hog") > 10 * MS
    threads = report("sched", path, "--process", pid)["threads"]
    assert {row["thread"] for row in threads if row["preempted"]} == {"hog", "wakeups"}
    assert query(path, "SELECT count(*) FROM sched_slice WHERE dur IS NULL") == [[0]]


def test_threads_that_lived_a_millisecond_have_their_names_and_processes(tracefs, server):
    session = started(server, ftrace_events=["ftrace/print"], trace_period_ms=60000)
    pid = play(tracefs, "mayflies", 50)
    trace = finish(session)
    own = events(trace, "print", pid)
    assert [event.comm for event in own] == [name for i in range(50) for name in ("wakeups", f"fly-{i}")]
    assert pid not in {event.common_fields.pid for event in own}
    children = [event for event in events(trace, "print") if event.comm == "a) ?\nb"]
    assert len(children) == 50
    assert all(event.print_format.buf.startswith(f"C|{event.tgid}|") for event in children)
    assert len(events(trace)) == len(events(trace, "print")), "events that only served for names went out"
    assert (pid, "wakeups") in {(entry.tid, entry.comm) for entry in results(trace)[-1].comm_dict}


def test_two_sessions_trace_at_once_and_leave_nothing_behind(tracefs, server):
    mounts = Path(f"/proc/{server.pid}/mounts").read_text()
    first = started(server, hitrace_categories=["sched", "ace"])
    second = started(server, ftrace_events=["sched/sched_process_e*"])
    assert len(instances_of(tracefs, server)) == 2
    both = play(tracefs, "flood", 100)
    one = finish(first)
    later = play(tracefs, "flood", 100)
    two = finish(second)
    assert markers(one, both) == markers(two, both) == flood_of(both, 100)
    assert not markers(one, later) and markers(two, later) == flood_of(later, 100)
    assert events(one, "sched_switch") and not events(two, "sched_switch")
    assert len(events(two, "sched_process_exec", both)) == len(events(two, "sched_process_exit", both)) == 1
    assert "'ace' has no kernel events" in notes(one)
    assert not instances_of(tracefs, server) and Path(f"/proc/{server.pid}/mounts").read_text() == mounts


def test_the_next_start_removes_what_a_crash_left_and_nothing_else(tracefs, start_server):
    crashing, living = start_server(), start_server()
    started(crashing, hitrace_categories=["sched"])
    session = started(living, hitrace_apps=["any"])
    [orphan] = instances_of(tracefs, crashing)
    crashing.kill()
    crashing.start()
    assert not orphan.exists() and instances_of(tracefs, living)
    pid = play(tracefs, "flood", 3)
    assert markers(finish(session), pid) == flood_of(pid, 3)


def test_overruns_are_counted_per_cpu(tracefs, server):
    session = started(server, ftrace_events=["ftrace/print"], buffer_size_kb=1024)
    with stopped(server):
        pid = play(instances_of(tracefs, server)[0], "flood", 60000)
    trace = finish(session)
    # By their text, because the writer's birth may be among the lost events.
    kept = [int(text.split("|")[3]) for text in markers(trace, None) if text.startswith(f"C|{pid}|")]
    lost = trace.accounts["ftrace-plugin"].lost_at_source
    assert kept == sorted(set(kept)) and kept[-1] == 59999 and 0 < 60000 - len(kept) <= lost
    overwritten = collections.Counter()
    for result in results(trace):
        overwritten.update({detail.cpu: detail.overwrite for detail in result.ftrace_cpu_detail})
    [end] = [stats for result in results(trace) for stats in result.ftrace_cpu_stats if stats.status == stats.TRACE_END]
    assert +overwritten == {cpu.cpu: cpu.overrun for cpu in end.per_cpu_stats if cpu.overrun}
    assert sum(overwritten.values()) == lost


def test_an_overrun_opens_every_report_with_its_cpu(tracefs, server, tmp_path):
    path = tmp_path / "overrun.htrace"
    with start_sonde("record", "--device", f"unix:{server.socket}", "--sched", "--kernel-buffer", "1M", "-o",
                     path) as client:
        wait_until(lambda: events(htrace.read_unfinished(path)), "the first events")
        with stopped(server):
            play(instances_of(tracefs, server)[0], "flood", 60000)
        client.send_signal(signal.SIGINT)
        assert client.wait() == 0
    assert re.search(r"CPU \d+: the kernel overwrote \d+ events", sonde("report", "sched", path).stdout)


def test_a_filling_buffer_is_read_before_its_period_and_a_full_batch_is_sent_before_its_interval(tracefs, server):
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 1):
        pytest.skip("this kernel's poll() ignores the fill level")
    session = started(server, ftrace_events=["ftrace/print"], buffer_size_kb=1024, trace_period_ms=60000,
                      flush_interval_ms=60000, flush_threshold_kb=16)
    begun = time.monotonic()
    play(instances_of(tracefs, server)[0], "flood", 12000)
    records = session.collect(until=lambda records: any(record.event_count for record in records))
    assert time.monotonic() - begun < 50
    assert max(len(record.data) for record in records if record.event_count) < 21 * 1024


def test_an_idle_source_sends_its_events_and_moves_its_watermark(tracefs, server):
    session = started(server, ftrace_events=["ftrace/print"], trace_period_ms=10, flush_interval_ms=20)
    pid = play(tracefs, "flood", 1)
    now = time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def is_past(trace):
        past = any(status.watermark > now for status in trace.messages("sonde-status", pb.SourceStatus))
        assert not past or markers(trace, pid), "the watermark overtook an event"
        return past

    follow_until(session, is_past)


@pytest.mark.parametrize("clock", ["boot", "mono", "global", "local", "boot in a time namespace"])
def test_every_clock_gives_one_timeline(tracefs, start_server, clock):
    shift = 1000 if " " in clock else 0
    if shift and subprocess.run(["unshare", "--time", "true"]).returncode:
        pytest.skip("this kernel has no time namespaces")
    server = start_server(wrapper=["unshare", "--time", f"--boottime={shift}"] if shift else [])
    session = started(server, ftrace_events=["ftrace/print"], clock=clock.split()[0])
    reference = time.CLOCK_MONOTONIC if clock == "mono" else time.CLOCK_BOOTTIME
    before = time.clock_gettime_ns(reference)
    pid = play(tracefs, "flood", 1)
    after = time.clock_gettime_ns(reference)
    trace = finish(session)
    assert before < events(trace, "print", pid)[0].timestamp - shift * 10**9 < after
    assert {stats.trace_clock for result in results(trace) for stats in result.ftrace_cpu_stats} == {
        "mono" if clock == "mono" else "boot"}


def test_any_tracepoint_can_be_filtered_and_queried(tracefs, tmp_path):
    path = tmp_path / "signals.htrace"
    script = "trap '' USR1 USR2; echo $$; kill -USR1 $$; kill -USR2 $$; kill -USR1 $$; sleep 0.01"
    pid = int(sonde("record", "--tracepoint", f"signal/signal_gen* if sig == {signal.SIGUSR1:d}", "--tracepoint",
                    "timer:hrtimer_start", "--tracepoint", "sched_process_exec", "-o", path, "--", "sh", "-c",
                    script).stdout)
    htrace.read(path)
    assert query(path, "SELECT name, thread, fields ->> 'sig', fields ->> 'pid', fields ->> 'comm' FROM tracepoints"
                       f" WHERE category = 'signal' AND pid = {pid}") == [
        ["signal_generate", "sh", signal.SIGUSR1, pid, "sh"]] * 2
    assert ["hrtimer_wakeup"] in query(path, "SELECT fields ->> 'function' FROM tracepoints WHERE thread = 'sleep'")
    assert query(path, "SELECT fields ->> 'filename' LIKE '%/sh' FROM tracepoints"
                       f" WHERE name = 'sched_process_exec' AND pid = {pid}") == [[1]]


@pytest.mark.serial
@pytest.mark.parametrize("flags", [["--syscalls"], ["--tracepoint", "syscalls/sys_*_chdir"]])
def test_system_calls_are_counted_with_their_errors(tracefs, tmp_path, flags):
    if "--tracepoint" in flags and not (tracefs / "events/syscalls").exists():
        pytest.skip("this kernel has no tracepoints for single system calls")
    path = tmp_path / "calls.htrace"
    script = "echo $$; for i in 1 2 3 4 5; do cd /; cd /dev/null; done; cd /"
    pid = int(sonde("record", *flags, "-o", path, "--", "sh", "-c", script).stdout)
    [chdir] = [row for row in report("syscalls", path, "--process", pid)["syscalls"] if row["name"] == "chdir"]
    assert (chdir["calls"], chdir["errors"], chdir["unfinished"]) == (11, 5, 0) and chdir["p50_ns"] > 0


@pytest.mark.serial
@pytest.mark.parametrize("flags, is_limited", [([], True), (["--tracepoint", "raw_syscalls/*"], False)])
def test_system_calls_are_the_targets_and_scheduling_is_everyones(tracefs, tmp_path, flags, is_limited):
    path = tmp_path / "calls.htrace"
    script = "echo $$; read line; sh -c 'echo $$; sh -c \"echo \\$\\$; cd /\"; cd /'; cd /"
    with start_sonde("record", "--syscalls", "--sched", *flags, "-o", path, "--", "sh", "-c", script,
                     stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        family = {int(recorder.stdout.readline())}
        stranger = int(subprocess.check_output(["sh", "-c", "echo $$; cd /"]))
        family.update(map(int, recorder.communicate("\n")[0].split()))
    assert recorder.returncode == 0 and len(family) == 3
    callers = {pid for pid, in query(path, "SELECT DISTINCT pid FROM syscalls")}
    assert callers == family if is_limited else callers > family | {stranger}
    assert query(path, f"SELECT dur FROM sched_slice JOIN threads USING (itid) WHERE pid = {stranger}")


def test_block_requests_are_counted_with_their_latency(tracefs, tmp_path):
    path, data = tmp_path / "io.htrace", tmp_path / "data"
    device = "{}:{}".format(os.major(tmp_path.stat().st_dev), os.minor(tmp_path.stat().st_dev))
    if not Path(f"/sys/dev/block/{device}/mq").exists() and not Path(f"/sys/dev/block/{device}/partition").exists():
        pytest.skip("the temporary folder is not directly on a disk")
    sonde("record", "--block-io", "-o", path, "--", "dd", "if=/dev/zero", f"of={data}", "bs=52k", "count=7",
          "oflag=direct")
    writes = [row for row in report("io", path)["devices"] if row["operation"] == "write"]
    assert sum(row["requests"] - row["unfinished"] for row in writes) >= 7
    assert sum(row["size_bytes"] for row in writes) >= 7 * 52 * 1024


def test_a_hiprofiler_config_runs_with_notes_on_what_differs(tracefs, tmp_path):
    config = """session_config { buffers { pages: 16384 } }
        plugin_configs { plugin_name: "ftrace-plugin" sample_interval: 1000 config_data {
            ftrace_events: "sched/sched_switch" ftrace_events: "sched/sched_wakeupp" hitrace_categories: "workq"
            buffer_size_kb: 16 flush_interval_ms: 1000 flush_threshold_kb: 4096 parse_ksyms: true clock: "boot"
            trace_period_ms: 200 raw_data_prefix: "/tmp/raw" } }"""
    path = tmp_path / "config.htrace"
    said = sonde("record", "-c", "-", "-o", path, "-t", "0.2", input=config).stderr
    for note in ("buffer_size_kb is 1024, not 16", "flush_threshold_kb is 1024", "raw_data_prefix does nothing",
                 "no tracepoint sched/sched_wakeupp (nearest: sched/sched_wakeup,"):
        assert note in said
    trace = htrace.read(path)
    assert trace.messages("ftrace-plugin_config", pb.TracePluginConfig)[0].buffer_size_kb == 1024
    symbols = {symbol.symbol_name: symbol.symbol_addr for result in results(trace) for symbol in result.symbols_detail}
    assert f"{symbols['schedule']:x} T schedule\n" in Path("/proc/kallsyms").read_text()
    assert events(trace, "sched_switch") and not warnings(path)


@pytest.mark.parametrize("config, status, text", [
    ({}, "INVALID_ARGUMENT", "nothing to trace"),
    ({"ftrace_events": ["sched/sched_swich"]}, "NOT_FOUND", "nearest: sched/sched_switch"),
    ({"ftrace_events": ["../../tracing_on", "no/such*"]}, "NOT_FOUND", "nor any other"),
    ({"ftrace_events": ["sched/sched_switch if colour == 1"]}, "INVALID_ARGUMENT", "Field not found"),
    ({"ftrace_events": ["sched/sched_switch prev_pid == 1"]}, "INVALID_ARGUMENT", "GROUP/NAME if FILTER"),
    ({"hitrace_categories": ["sched"], "clock": "counter"}, "INVALID_ARGUMENT", "use boot, mono"),
])
def test_a_bad_config_is_refused_with_the_reason(tracefs, server, config, status, text):
    with refused(status, text):
        started(server, **config)
    wait_until(lambda: not instances_of(tracefs, server))


def test_tracing_needs_the_system_grant(tracefs, server, pki):
    with refused("PERMISSION_DENIED", "'system' grant"):
        started(server, connection=server.connect(pki.operator), hitrace_categories=["sched"])


def test_without_permission_the_error_names_the_fix(nobody):
    result = sonde("record", "--sched", "-t", "1", "-o", nobody.home / "out", user=nobody, status=1)
    assert "needs root: use 'sudo sonde record'" in result.stderr


def test_events_decode_after_the_ring_has_wrapped(tracefs, server):
    session = started(server, ftrace_events=["signal/*"], pages=16)
    play(instances_of(tracefs, server)[0], "flood", 20000)
    signal.raise_signal(signal.SIGWINCH)
    session.stop()
    trace = htrace.Trace(session.collect())
    smartperf.SOURCE_CHECKS["ftrace-plugin"](trace)
    assert trace.accounts["ftrace-plugin"].lost > 15000 and events(trace, "tracepoint", os.getpid())


class OldKernel:
    """A --fixture-root whose top level is really an instance of the test's own, without copy_trace_marker.

    So the events are real, and the switches that get turned are not the machine's.
    """

    def __init__(self, tracefs, top, root):
        self.top, self.root = top, root
        view = root / "sys/kernel/tracing"
        (view / "options").mkdir(parents=True)
        (view / "options/markers").symlink_to(top / "options/markers")
        for name in ("available_events", "instances"):
            (view / name).symlink_to(tracefs / name)
        for name in ("buffer_size_kb", "current_tracer", "events", "per_cpu", "trace_clock", "tracing_on"):
            (view / name).symlink_to(top / name)
        (root / "proc").symlink_to("/proc")
        self.online = root / "sys/devices/system/cpu/online"
        self.online.parent.mkdir(parents=True)
        self.online.write_text("0-1\n")
        for name in ("tracing_on", "options/markers"):
            (top / name).write_text("0")

    def switches(self):
        return [int((self.top / name).read_text()) for name in ("tracing_on", "options/markers")]

    def inboxes(self):
        return list(self.root.glob("run/sonde/markers/*"))


@pytest.fixture
def old_kernel(tracefs, tmp_path):
    top = tracefs / f"instances/test-top-{os.getpid()}"
    top.mkdir()
    ours = f"sonde-{(top / 'tracing_on').stat().st_ino}-*"
    try:
        yield OldKernel(tracefs, top, tmp_path)
    finally:
        for instance in (*(tracefs / "instances").glob(ours), top):
            instance.rmdir()


def test_an_old_kernel_gives_its_markers_to_every_session_and_the_last_puts_the_switches_back(old_kernel, start_server):
    first, second = (started(start_server("--fixture-root", old_kernel.root), hitrace_apps=["any"]) for _ in range(2))
    before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    both = play(old_kernel.top, "flood", 1000)
    after = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    one = finish(first)
    assert old_kernel.switches() == [1, 1]
    later = play(old_kernel.top, "flood", 10)
    two = finish(second)
    assert markers(one, both) == markers(two, both) == flood_of(both, 1000)
    assert markers(two, later) == flood_of(later, 10)
    assert all(before < event.timestamp < after and event.comm == "wakeups" for event in events(one, "print", both))
    assert old_kernel.switches() == [0, 0] and not old_kernel.inboxes()
    assert "[local]" in (old_kernel.top / "trace_clock").read_text()


def test_a_session_that_stops_reading_an_old_kernels_markers_counts_its_loss(old_kernel, start_server):
    (old_kernel.top / "buffer_size_kb").write_text("49152")
    stalled, reading = (start_server("--fixture-root", old_kernel.root) for _ in range(2))
    session = started(stalled, hitrace_apps=["any"], trace_period_ms=60000, pages=64)
    other = started(reading, hitrace_apps=["any"], trace_period_ms=10, pages=64)
    cpus = os.sched_getaffinity(0)
    with stopped(stalled), open(old_kernel.top / "trace_marker", "wb", buffering=0) as marker:
        os.sched_setaffinity(0, {min(cpus)})
        for _ in range(40000):
            marker.write(b"x" * 950)
        os.sched_setaffinity(0, cpus)
        wait_until(lambda: max(inbox.stat().st_blocks for inbox in old_kernel.inboxes()) * 512 > 32 << 20)
        other.stop()
    account = finish(session).accounts["ftrace-plugin"]
    assert account.lost_at_source > 0 and account.produced >= 40000


def test_an_old_kernels_switches_are_put_back_after_a_crash(old_kernel, start_server):
    server = start_server("--fixture-root", old_kernel.root)
    started(server, hitrace_apps=["any"])
    server.kill()
    assert old_kernel.switches() == [1, 1] and old_kernel.inboxes()
    server.start()
    assert old_kernel.switches() == [0, 0] and not old_kernel.inboxes()


def test_an_old_kernels_buffer_is_left_to_another_tracer(old_kernel, start_server):
    (old_kernel.top / "events/sched/sched_process_exec/enable").write_text("1")
    session = started(start_server("--fixture-root", old_kernel.root), hitrace_categories=["sched"])
    assert old_kernel.switches() == [0, 0]
    assert "another tracer is using that" in notes(finish(session))


def test_a_cpu_that_goes_offline_is_noted(old_kernel, start_server):
    session = started(start_server("--fixture-root", old_kernel.root), hitrace_apps=["any"], trace_period_ms=10)
    old_kernel.online.write_text("0\n")
    follow_until(session, lambda trace: "online CPUs have changed from 0-1 to 0" in notes(trace))
