"""sonde farm status, top and record, on loopback."""
import json
import os
import pwd
import signal
import time

import pytest
from harness import Proxy, Session, config_text, htrace, numbered, sonde, start_sonde, wait_until
from harness.analysis import query
from harness.farm import check_each_number_once, enlist, numbers_so_far, outcomes, traces
from harness.programs import PATIENCE

LONG = f"{PATIENCE}s"
PATIENT = ["--timeout", LONG, "--patience", LONG]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def numbers(tmp_path):
    (tmp_path / "config").write_text(config_text(numbered.NAME, rate=200))
    return ["-c", tmp_path / "config"]


@pytest.fixture
def farm(start_server):
    def start(*names, flags=()):
        servers = [start_server(*flags) for _ in names]
        for name, server in zip(names, servers):
            enlist(name, server, "lab")
        return servers

    return start


@pytest.fixture
def stalled(farm, start_server):
    """The link to the device "slow", beside which there is "quick"."""
    farm("quick")
    slow = start_server()
    with Proxy(slow.address) as proxy:
        enlist("slow", slow, address=proxy.address)
        proxy.stall()
        yield proxy


def sessions(server):
    return server.connect_unix().call("ListSessions").sessions


def test_status_and_top_name_the_devices_in_trouble(farm, pki):
    busy, dead = farm("busy", "dead")
    dead.stop()
    enlist("stranger", busy, certs=pki.device)
    Session(busy.connect(), numbered.source())
    rows = json.loads(sonde("farm", "status", "--format", "json", *PATIENT[:2], status=1).stdout)
    assert [(row["name"], row["state"], row["sessions"]) for row in rows] == [
        ("busy", "ok", 1), ("dead", "unreachable", None), ("stranger", "refused", None)]
    assert rows[0]["kernel"] == os.uname().release and "is sonded running" in rows[1]["error"]
    sonde("farm", "status", "busy", *PATIENT[:2])

    top = sonde("farm", "top", "--tag", "lab", "-n", 1, "-i", "100ms", "--format", "json", *PATIENT[:2])
    trouble, fine = json.loads(top.stdout)
    assert (trouble["name"], trouble["state"], trouble["cpu"]) == ("dead", "unreachable", None)
    assert (fine["name"], fine["state"]) == ("busy", "ok") and 0 < fine["memory"] < 100
    wait_until(lambda: len(sessions(busy)) == 1, "top's session to go")


def test_a_run_has_a_trace_for_each_device_and_repeat(farm, run, tmp_path):
    servers = farm("a", "b", flags=["--allow-launch", pwd.getpwuid(os.geteuid()).pw_name])
    sonde("farm", "add", "untagged", "unix:/nowhere")
    script = f"echo >> {tmp_path}/launches; echo $GREETING"
    sonde("farm", "record", "--tag", "lab", "-o", run, "--repeat", 2, "--warmup", 1, "--label", "build=é\"7", "--stats",
          "--env", "GREETING=hello", *PATIENT, "--", "sh", "-c", script)
    assert (tmp_path / "launches").read_text() == "\n" * 6
    manifest = json.loads((run / "manifest.json").read_text())
    assert [manifest[key] for key in ("version", "repeats", "warmup", "labels", "command")] == [
        1, 2, 1, {"build": "é\"7"}, ["sh", "-c", script]]
    assert sorted(os.listdir(run)) == [*(f"{name}.{repeat}.{kind}" for name in "ab" for repeat in (1, 2)
                                         for kind in ("htrace", "log")), "manifest.json"]
    for entry in manifest["traces"]:
        assert (entry["outcome"], entry["tags"], (run / entry["output"]).read_text()) == ("ok", ["lab"], "hello\n")
        assert htrace.read(run / entry["file"]).header.labels[0].value == "é\"7"
        keys = ("device_ns", "host_ns", "drift_ppb", "uncertainty_ns")
        stored = query(run / entry["file"], f"SELECT {', '.join(keys)} FROM host_clock")
        assert stored == [[int(entry["clock"][key]) for key in keys]]
    wait_until(lambda: not any(map(sessions, servers)), "the sessions to go")
    assert "--resume" in sonde("farm", "record", "-o", run, "-t", 1, status=1).stderr


def test_failures_are_named_and_require_sets_the_status(farm, run, numbers, pki, tmp_path):
    good, dead = farm("good", "dead")
    dead.stop()
    enlist("viewer", good, certs=pki.viewer)
    result = sonde("farm", "record", "-o", run, "-t", "0.1", *numbers, *PATIENT, status=1)
    assert outcomes(run) == {"good": "ok", "dead": "unreachable", "viewer": "refused"}
    assert "dead (unreachable), viewer (refused)" in result.stderr and "role" in traces(run)["viewer", 1]["error"]
    assert sorted(os.listdir(run)) == ["good.htrace", "manifest.json"] and "file" not in traces(run)["dead", 1]
    sonde("farm", "record", "-o", tmp_path / "enough", "-t", "0.1", *numbers, *PATIENT, "--require", 1)


def test_a_failed_command_keeps_its_trace(farm, run):
    farm("a", flags=["--allow-launch", pwd.getpwuid(os.geteuid()).pw_name])
    sonde("farm", "record", "-o", run, "--stats", *PATIENT, "--", "false", status=5)
    assert outcomes(run) == {"a": "command_failed"}
    htrace.read(run / "a.htrace")


def test_nobody_starts_before_all_are_prepared(stalled, run, numbers):
    with start_sonde("farm", "record", "-o", run, "-t", "0.1", *numbers, *PATIENT) as host:
        wait_until(lambda: "session" in traces(run).get(("quick", 1), {}), "the quick one to prepare")
        released = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        stalled.resume()
        assert host.wait(PATIENCE) == 0
    assert htrace.read(run / "quick.htrace").header.clocks.boottime > released
    assert "late_ns" not in traces(run)["slow", 1]


def test_a_slow_device_holds_up_no_other_and_starts_late(stalled, run, numbers):
    with start_sonde("farm", "record", "-o", run, "-t", "0.1", *numbers, *PATIENT, "--patience", "50ms") as host:
        wait_until(lambda: outcomes(run) == {"quick": "ok", "slow": "recording"}, "the quick one to finish")
        stalled.resume()
        assert host.wait(PATIENCE) == 0
        assert "slow was slow to prepare" in host.stderr.read()
    assert traces(run)["slow", 1]["late_ns"] >= 100e6


def test_a_device_that_never_answers_is_given_up(server, run):
    with Proxy(server.address) as proxy:
        enlist("mute", server, address=proxy.address)
        proxy.stall()
        sonde("farm", "record", "-o", run, "-t", 1, "--repeat", 2, "--timeout", "100ms", status=1)
    assert outcomes(run, 1) == outcomes(run, 2) == {"mute": "unreachable"}


def test_a_killed_host_leaves_no_session_behind(farm, run, numbers):
    server, = farm("a")
    with start_sonde("farm", "record", "-o", run, *numbers, *PATIENT, "--keep-alive", "2s"):
        wait_until(lambda: sessions(server), "the session")
    wait_until(lambda: not sessions(server), "the keep-alive to run out")


def test_resume_picks_up_every_record_once(farm, run, numbers):
    kept, restarted = farm("kept", "restarted")
    with start_sonde("farm", "record", "-o", run, *numbers, *PATIENT):
        wait_until(lambda: numbers_so_far(run / "kept.htrace") and numbers_so_far(run / "restarted.htrace"), "records")
        assert "another sonde" in sonde("farm", "record", "-o", run, "--resume", status=1).stderr
    before = numbers_so_far(run / "kept.htrace")
    with open(run / "kept.htrace", "ab") as trace:
        trace.write(b"\xff\x00\x00\x00\x0a\x0enumbers")  # A write that was cut short.
    restarted.stop()
    restarted.start()
    sonde("farm", "remove", "restarted")
    enlist("restarted", restarted)
    namesake = Session(restarted.connect(), numbered.source())

    with start_sonde("farm", "record", "-o", run, "--resume", *PATIENT) as host:
        wait_until(lambda: outcomes(run)["restarted"] == "lost" and numbers_so_far(run / "kept.htrace") > before + 20,
                   "more records")
        host.send_signal(signal.SIGINT)
        assert host.wait(PATIENCE) == 1
    assert outcomes(run) == {"kept": "ok", "restarted": "lost"} and "restarted" in traces(run)["restarted", 1]["error"]
    assert check_each_number_once(run / "kept.htrace") > before + 20
    assert check_each_number_once(run / "restarted.htrace", whole=False)
    wait_until(lambda: not sessions(kept), "the session to go")
    assert [session.id for session in sessions(restarted)] == [namesake.id]


def test_resume_records_the_remaining_repeats(farm, run, numbers):
    farm("a")
    with start_sonde("farm", "record", "-o", run, "-t", "0.3", "--repeat", 3, *numbers, *PATIENT):
        wait_until(lambda: numbers_so_far(run / "a.1.htrace"), "records")
    sonde("farm", "record", "-o", run, "--resume", *PATIENT)
    assert all(check_each_number_once(run / f"a.{repeat}.htrace") for repeat in (1, 2, 3))
    assert "nothing" in sonde("farm", "record", "--resume", run).stderr


def test_resume_goes_on_without_a_device_that_has_left_the_inventory(farm, run, numbers):
    farm("gone", "kept")
    with start_sonde("farm", "record", "-o", run, *numbers, *PATIENT):
        wait_until(lambda: numbers_so_far(run / "kept.htrace"), "records")
    before = numbers_so_far(run / "kept.htrace")
    sonde("farm", "remove", "gone")
    with start_sonde("farm", "record", "-o", run, "--resume", *PATIENT) as host:
        assert "gone is no longer in" in host.stderr.readline()
        wait_until(lambda: numbers_so_far(run / "kept.htrace") > before, "more records")
        host.send_signal(signal.SIGINT)
        assert host.wait(PATIENCE) == 1 and "1 of 2 devices are ok; not gone" in host.stderr.read()
    assert check_each_number_once(run / "kept.htrace") > before


def test_a_repeat_that_ctrl_c_has_cut_is_not_ok_and_is_recorded_anew(farm, run, tmp_path):
    farm("a", flags=["--allow-launch", pwd.getpwuid(os.geteuid()).pw_name])
    script = f"exec 2>/dev/null; cd {tmp_path}; mkdir first || ! mkdir second || {{ echo cut; exec sleep 600; }}"
    with start_sonde("farm", "record", "-o", run, "--repeat", 2, "--stats", *PATIENT, "--", "sh", "-c", script) as host:
        wait_until((run / "a.2.log").exists, "the second repeat")
        host.send_signal(signal.SIGINT)
        assert host.wait(PATIENCE) == 1 and "--resume" in host.stderr.read()
    assert (outcomes(run, 1), outcomes(run, 2)) == ({"a": "ok"}, {"a": "interrupted"})
    assert "interrupted" in sonde("info", run).stdout and htrace.read(run / "a.2.htrace")
    sonde("farm", "record", "-o", run, "--resume", *PATIENT)
    assert outcomes(run, 2) == {"a": "ok"} and sorted(os.listdir(run)) == ["a.1.htrace", "a.2.htrace", "manifest.json"]


def test_ctrl_c_before_the_start_blames_no_device(stalled, run, numbers):
    with start_sonde("farm", "record", "-o", run, "-t", "0.1", *numbers, *PATIENT) as host:
        wait_until(lambda: "session" in traces(run).get(("quick", 1), {}), "the quick one to prepare")
        host.send_signal(signal.SIGINT)
        assert host.wait(PATIENCE) == 1
    assert outcomes(run) == {"quick": "interrupted", "slow": "interrupted"}
    stalled.resume()
    sonde("farm", "record", "-o", run, "--resume", *PATIENT)


@pytest.mark.parametrize("flags, cause", [(["--repeat", 2], "ends by itself"), (["--require", 2], "more than"),
                                          (["--detach"], "for 'sonde record'"), (["--repeat", 0], "--repeat")])
def test_a_mistake_leaves_no_folder(run, flags, cause):
    sonde("farm", "add", "a", "unix:/nowhere")
    assert cause in sonde("farm", "record", "-o", run, *flags, status=2).stderr
    assert not run.exists()
