"""The flight recorder: triggers, snapshots, and the commands that know them."""
import contextlib
import signal
import subprocess

import pytest

from harness import Proxy, htrace, numbered, refused, sonde, start_sonde, wait_until
from harness.analysis import query, report, warnings
from harness.detached import Device
from harness.programs import Process
from harness.session import Session, config_text, plugin
from harness.timing import TRACE_FLAGS, build

WORKLOAD = "tests/workloads/faults_on_demand.c"
TO_THE_END = ("--after", "10m")  # The program's end completes the snapshot, however slow the machine is.


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("flight") / "faults", WORKLOAD, *TRACE_FLAGS, "-finstrument-functions")


@pytest.fixture
def device(server):
    return Device(server)


def meta(path, name):
    return query(path, f"SELECT value FROM meta WHERE name = '{name}'")[0][0]


def snapshots(folder):
    return sorted(folder.glob("*.htrace"))


def tell(process, *lines):
    for line in lines:
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"


@contextlib.contextmanager
def armed(folder, program, *flags):
    """A connected recorder, whose input and output are the program's."""
    with start_sonde("record", "-o", folder, *flags, "--", program, stdin=subprocess.PIPE) as process:
        yield process
        process.communicate(timeout=60)
        assert process.returncode == 0


def test_one_missed_frame_in_5000_leaves_one_snapshot_that_names_the_thread_in_the_way(root, tmp_path):
    demo = build(tmp_path / "stutter", "plugins/timing/examples/stutter.c", *TRACE_FLAGS)
    sonde("record", "--sections", "--sched", "--ring", "32M", "--trigger", "duration draw < 2s", "--before", "50ms",
          *TO_THE_END, "--", demo, 2200, cwd=tmp_path)
    (snapshot,) = snapshots(tmp_path)
    why = report("why", snapshot, "--slice", "draw", "--instances", "1")
    assert why["instances"][0]["duration_ns"] > 2e9 and why["causes"][0]["thread"] == "autosave"
    assert query(snapshot, "SELECT count(*) < 4000 FROM slices WHERE name = 'draw'") == [[1]]
    assert "in thread stutter" in meta(snapshot, "trigger")
    assert query(snapshot, "SELECT lost - lost_at_source FROM source WHERE lost != lost_at_source") == []


@pytest.mark.parametrize("flags, rule, script, reason", [
    (["--sections"], "duration wait < 50ms", "begin 0 work 10 sleep 60 end 0", "wait"),
    (["--sections"], "duration req* < 50ms", "span 1 span 2 answer 2 sleep 60 answer 1", "request"),
    (["--sections"], "duration wait between 10m and 11m", "begin 0 end 0", "wait took"),
    (["--sections"], '"Backlog": counter queue <= 100', "queue 100 queue 101", "Backlog: queue is 101 in process"),
    (["--sections"], "counter load > 0.5 in process faults", "load 6 load 4", "load is 0.4"),
    (["--sections"], "frame < 50ms", "frame 0 sleep 60 frame 0", "main took"),
    (["--fps"], "frame main < 50ms", "frame 0 sleep 60 frame 0", "main took"),
    (["--calls"], "duration slow_function < 50ms", "sleep 60", "slow_function"),
    (["--sections"], "duration step < 1ns in thread nobody", "work 10", None),
    (["--sections"], "duration wait < 10m", "begin 0 end 0", None),
    (["--sections"], "no crash", "work 1", None),
])
def test_a_broken_rule_fires_and_no_other(tmp_path, program, flags, rule, script, reason):
    result = sonde("record", *flags, "--trigger", rule, *TO_THE_END, "-o", tmp_path, "--", program, input=script)
    if reason:
        (snapshot,) = snapshots(tmp_path)
        assert reason in meta(snapshot, "trigger") and not warnings(snapshot)
    else:
        assert "no snapshot" in result.stderr and not list(tmp_path.iterdir())
        assert ("has matched the trigger" in result.stderr) == ("nobody" in rule)


def test_a_section_that_never_ends_fires_once(tmp_path, program):
    with armed(tmp_path, program, "--sections", "--trigger", "duration wait < 20ms", "--after", "0") as process:
        tell(process, "begin 0")
        (snapshot,) = wait_until(lambda: snapshots(tmp_path))
        tell(process, "sleep 150", "end 0")
    assert snapshots(tmp_path) == [snapshot] and "wait has not ended after" in meta(snapshot, "trigger")
    assert query(snapshot, "SELECT name, dur FROM slices") == [["wait", None]]


def test_a_span_that_an_older_thread_ends_is_not_taken_for_stuck(tmp_path, program):
    """The main thread's ring is read first, so most of its ends come before their beginnings."""
    script = "queue 0 " + "".join(f"ask {cookie} answer {cookie} " for cookie in range(20)) + "sleep 2300"
    said = sonde("record", "--sections", "--trigger", "duration request < 2s", "-o", tmp_path, "--", program,
                 input=script).stderr
    assert "has not ended" not in said and "has matched the trigger" not in said


def test_of_two_rules_that_break_at_once_the_first_names_the_snapshot(tmp_path, program):
    sonde("record", "--sections", "--trigger", '"One": counter queue < 1', "--trigger", '"Two": counter queue < 2',
          *TO_THE_END, "-o", tmp_path, "--", program, input="queue 5")
    (snapshot,) = snapshots(tmp_path)
    assert meta(snapshot, "trigger").startswith("One")


def test_a_local_command_outlives_the_last_snapshot(tmp_path, program):
    with armed(tmp_path, program, "--sections", "--trigger", "counter queue < 10", "--after", "0", "--max-snapshots",
               "1") as process:
        tell(process, "queue 11")
        assert any("limit of 1 snapshot; the command runs on" in line for line in process.stderr)
        tell(process, "sleep 150", "queue 1", "queue 12", "work 300000")
    assert len(snapshots(tmp_path)) == 1


def test_a_launched_command_outlives_the_last_snapshot_until_it_is_stopped(launcher):
    device = Device(launcher)
    device.record_numbers("box", "--ring", "64K", "--after", "0", "--max-snapshots", "1", "--", "sleep", "600")
    device.run("snapshot", "box")
    device.wait_for("box", lambda row: row["state"] == "spent")
    assert "no longer armed: it reached its limit" in device.run("snapshot", "box", status=1).stderr
    device.run("stop", "box")
    row = device.listing()["box"]
    assert (row["state"], row["files"]) == ("finished", 1)


def test_a_recorder_whose_first_start_has_failed_is_armed_by_the_second(launcher, tmp_path):
    command = tmp_path / "late"
    command.touch(0o755)
    session = Session(launcher.connect(), plugin(numbered.NAME), pages=16, flight_recorder={"after_ms": 0},
                      target={"launch": {"argv": [bytes(command)]}})
    command.unlink()
    with refused("NOT_FOUND", "late"):
        session.start()
    command.write_text("#!/bin/sh\nexec sleep 600\n")
    command.chmod(0o755)
    session.start()
    assert session.call("SaveSnapshot").number == 1


def test_only_its_owner_and_admins_fire_a_recorder_and_pull_its_snapshots(server, pki, tmp_path):
    stranger = pki.issue_client("other")
    owner, other, admin = (Device(server, server.device_flags(certs)) for certs in (pki.operator, stranger, pki.admin))
    owner.record_numbers("box", "--ring", "64K", "--after", "0")
    admin.run("snapshot", "box")
    for certs, text in ((stranger, "another client's"), (pki.viewer, "has the role viewer")):
        with refused("PERMISSION_DENIED", text):
            server.connect(certs).call("SaveSnapshot", session_id=owner.listing()["box"]["id"])
    assert "another client's" in other.run("pull", "box", status=1, cwd=tmp_path).stderr
    assert owner.run("pull", "box", cwd=tmp_path).stdout == "box/box.snapshot-1.htrace\n"


def test_a_counter_fires_at_each_crossing_and_earlier_snapshots_stay(tmp_path, program):
    (tmp_path / "sonde.snapshot-1.htrace").write_text("precious")
    with armed(tmp_path, program, "--sections", "--trigger", "counter queue < 10", "--after", "0") as process:
        tell(process, "queue 11")
        wait_until(lambda: len(snapshots(tmp_path)) == 2)
        tell(process, "sleep 150", "queue 12", "queue 1", "queue 13")
    old, *new = snapshots(tmp_path)
    assert old.read_text() == "precious"
    assert [meta(path, "trigger").split()[6] for path in new] == ["11", "13"]


@pytest.mark.parametrize("rule, reason", [
    ("memory < 30M", "the resident size is"),
    ("counter mem.rss.anon < 30000", "mem.rss.anon is"),
    ("counter cpu.load > 1", "cpu.load is"),
])
def test_a_polled_figure_fires(tmp_path, program, rule, reason):
    with armed(tmp_path, program, "--stats-interval", "20ms", "--trigger", rule, "--after", "0") as process:
        tell(process, "leak 40000000")
        snapshot = wait_until(lambda: snapshots(tmp_path))[0]
    assert reason in meta(snapshot, "trigger") and not warnings(snapshot)


def test_real_loss_shows_in_a_snapshot(tmp_path, program):
    """A batch of sections is larger than this ring, so it was never in it."""
    sonde("record", "--sections", "--ring", "4K", "--trigger", "no crash", "--before", "1h", "-o", tmp_path, "--",
          program, input="work 200000 raise 6", status=5)
    assert "sections-plugin lost" in warnings(snapshots(tmp_path)[0])


def test_after_many_wraps_every_source_decodes_and_the_crash_is_there(root, tmp_path, program):
    sonde("record", "--sections", "--calls", "--heap", "--cpu", "--stats", "--ring", "256K", "--trigger", "no crash",
          "--before", "1h", "-o", tmp_path, "--", program, input="leak 123456 sleep 300 work 500000 raise 11", status=5)
    (snapshot,) = snapshots(tmp_path)
    assert "signal 11" in meta(snapshot, "trigger") and meta(snapshot, "command") == "killed by signal 11"
    assert query(snapshot, "SELECT name FROM source WHERE lost != lost_at_source OR damaged_records") == []
    notes = [row[0].split()[0] for row in query(snapshot, "SELECT detail FROM health WHERE kind = 'snapshot'")]
    assert {"sections-plugin", "calls-plugin"} <= set(notes)
    for name in ("step", "busy_step"):
        ((count,),) = query(snapshot, f"SELECT count(dur) FROM slices WHERE name = '{name}' AND thread = 'worker'")
        assert 1000 < count < 100_000
    leaks = sonde("export", snapshot, "--format", "folded", "--metric", "leaked").stdout
    assert "main;early_leak" in leaks and " 123456\n" in leaks
    assert "work;busy_step" in sonde("export", snapshot, "--format", "folded", "--metric", "samples").stdout


def test_the_crash_of_a_running_process_fires(root, device, program):
    with Process([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        tell(process, "work 1")
        started = device.run("record", "--detach", "--name", "box", "--pid", process.pid, "--sysevents", "--trigger",
                             "no crash", status=None)
        if "as root" in started.stderr:
            pytest.skip("this kernel has no process connector for us")
        process.send_signal(signal.SIGABRT)
        wait_until(lambda: device.files("box"))
    assert "by signal 6" in meta(device.files("box")[0], "trigger")


@pytest.mark.threaded
def test_a_detached_recorder_writes_nothing_until_it_is_asked_and_ends_at_its_cap(device, tmp_path):
    device.record_numbers("box", "--ring", "64K", "--after", "0", "--max-snapshots", "2", rate=20_000, size=200)
    assert device.listing()["box"]["state"] == "armed"
    assert "no snapshot yet" in device.run("pull", "box", status=1, cwd=tmp_path).stderr
    assert not list((device.server.state / "recordings/box").iterdir())
    assert "saved snapshot 1" in device.run("snapshot", "box").stderr
    assert device.run("pull", "box", cwd=tmp_path).stdout == "box/box.snapshot-1.htrace\n"
    device.run("snapshot", "box")
    row = device.wait_for("box", lambda row: row["state"] == "finished")
    assert (row["files"], row["reason"]) == (2, "it reached its limit of 2 snapshots")
    for number, path in enumerate(device.run("pull", "box", cwd=tmp_path).stdout.split(), 1):
        trace = htrace.read(tmp_path / path)
        assert (trace.header.snapshot.number, bool(numbered.numbers(trace.records))) == (number, True)
    assert "one at a time" in warnings(tmp_path / "box")
    device.run("rm", "box")
    assert device.listing() == {}


def test_snapshots_survive_the_server_and_keep_to_the_quota(start_server):
    device = Device(start_server(config='limits { state_quota: "1M" }'))
    device.record_numbers("first", "--ring", "64K", "--after", "0")
    device.run("snapshot", "first")
    device.record_numbers("unfired", "--ring", "64K")
    device.server.kill()
    device.server.start()
    assert device.listing()["unfired"]["state"] == "interrupted"
    row = device.listing()["first"]
    assert (row["state"], row["files"]) == ("interrupted", 1) and "snapshots are whole" in row["reason"]

    device.record_numbers("second", "--ring", "2M", "--after", "1m", rate=20_000, size=2000)
    assert "quota" in device.run("snapshot", "second", status=1).stderr
    assert device.listing()["second"]["state"] == "ended early" and not device.files("second")


@pytest.mark.threaded
def test_a_snapshot_that_is_larger_than_the_stream_holds_arrives_over_a_link_that_breaks(server, tmp_path):
    device = Device(server, server.device_flags())
    (tmp_path / "config").write_text(config_text(numbered.NAME, rate=5000, size=2000))
    with Proxy(server.address, cut_after=[1_000_000] * 2) as proxy, start_sonde(
            "record", *server.device_flags(address=proxy.address), "--compress", "none", "-c", "config", "--name",
            "box", "--ring", "4M", "--after", "10m", "--max-snapshots", "1", "-o", "out/", cwd=tmp_path) as process:
        assert "armed" in process.stderr.readline()
        device.run("snapshot", "box")
        assert process.wait(60) == 0 and proxy.cuts == 2
    trace = htrace.read(tmp_path / "out/box.snapshot-1.htrace")
    assert trace.header.snapshot.ended_early and len(numbered.numbers(trace.records)) > 1500


@pytest.mark.parametrize("flags, status, text", [
    (["--trigger", "duration draw < 5"], 2, "1:17"),
    (["--trigger", "p99 duration draw < 5ms"], 2, "leave out the statistic"),
    (["--after", "1s"], 2, "are for --ring"),
    (["--ring", "1M", "--format", "jsonl"], 2, "only snapshots"),
    (["--stats", "--trigger", "duration draw < 5ms"], 1, "add --sections"),
    (["--stats", "--ring", "1M", "-o", "/nowhere/x"], 1, "create snapshots in /nowhere"),
])
def test_a_recorder_that_could_never_deliver_is_refused(tmp_path, flags, status, text):
    assert text in sonde("record", *flags, status=status, cwd=tmp_path).stderr


def test_only_a_flight_recorder_takes_snapshots(device):
    device.record_numbers("plain")
    assert "--ring" in device.run("snapshot", "plain", status=1).stderr
    assert "no session named" in device.run("snapshot", "other", status=1).stderr
