"""OFFLINE sessions, and the commands that manage their recordings."""
import json
import os
import re
import subprocess

import pytest

from harness import Proxy, RpcError, Status, htrace, numbered, pb, plugin, sonde, start_sonde, wait_until
from harness.detached import Device
from harness.numbered import NAME

MIB = 1 << 20


@pytest.fixture
def device(server):
    return Device(server)


def numbers(path, names=8):
    return [event.number for event in numbered.events(htrace.read(path).records, names)]


def finished_recording(device, name, count=2000, size=2000):
    device.record_numbers(name, rate=0, paced=True, count=count, size=size)
    device.wait_for(name, lambda row: row["size"] > count * size)
    wait_until(lambda: htrace.read_unfinished(device.files(name)[0]).accounts[NAME].delivered == count)
    device.run("stop", name)
    return device.files(name)[0]


@pytest.mark.threaded
def test_a_recording_is_started_listed_stopped_pulled_and_removed_by_separate_connections(server, tmp_path):
    device = Device(server, server.device_flags())
    started = device.run("record", "--detach", "--name", "soak", "--label", "build=1.2", "--stats-interval", "20ms")
    assert started.stdout == "soak\n"
    row = device.wait_for("soak", lambda row: row["size"] > 20_000)
    assert (row["state"], row["owner"], row["labels"]) == ("recording", "admin", "build=1.2")
    for command in ("pull", "rm"):
        assert "still recording" in device.run(command, "soak", status=1, cwd=tmp_path).stderr

    device.run("stop", "soak")
    row = device.listing()["soak"]
    assert (row["state"], row["reason"]) == ("finished", "admin stopped it")
    assert device.run("pull", "soak", cwd=tmp_path).stdout == "soak.htrace\n"
    trace = htrace.read(tmp_path / "soak.htrace")
    assert len(trace.header.sources) == 5 and trace.header.labels[0].value == "1.2"
    assert not any(account.lost for account in trace.accounts.values())

    device.run("rm", "soak")
    assert device.listing() == {} and not list((server.state / "recordings").iterdir())
    history = json.loads(device.run("sessions", "--history", "--format", "json").stdout)
    assert [(row["client"], row["action"], row["subject"]) for row in history] == [
        ("admin", action, "soak") for action in ("start", "stop", "pull", "remove")]


@pytest.mark.threaded
def test_hiprofilers_sequence_of_calls_leaves_a_file_in_the_state_folder(device, tmp_path):
    connection = device.server.connect()
    config = {"result_file": str(tmp_path / "data.htrace"), "sample_duration": 100}
    created = connection.call("CreateSession", session_config=config, plugin_configs=[plugin(NAME)])
    connection.call("KeepSession", session_id=created.session_id, keep_alive_time=60_000)
    connection.call("StartSession", session_id=created.session_id, update_configs=[plugin(NAME, rate=1000)])
    assert list(connection.start("FetchData", session_id=created.session_id)) == []
    assert device.wait_for_end(created.name)["reason"] == "its time was up"
    connection.call("StopSession", session_id=created.session_id)
    with pytest.raises(RpcError, match="is complete"):
        connection.call("StartSession", session_id=created.session_id)
    connection.call("DestroySession", session_id=created.session_id)

    assert created.name == "data" and not list(tmp_path.iterdir())
    found = numbers(device.files("data")[0])
    assert found and found == list(range(1, len(found) + 1))


def test_a_session_that_never_starts_leaves_nothing(device):
    connection = device.server.connect()
    created = connection.call("CreateSession", session_config={"result_file": "a"}, plugin_configs=[plugin(NAME)])
    assert device.listing()["a"]["state"] == "created"
    connection.call("DestroySession", session_id=created.session_id)
    assert "no-such-plugin" in device.run("record", "--detach", "-c", "-", status=2,
                                          input='plugin_configs { plugin_name: "no-such-plugin" }').stderr
    assert "pid 2147483647" in device.run("record", "--detach", "--pid", 2**31 - 1, status=1).stderr
    assert device.listing() == {} and not list((device.server.state / "recordings").iterdir())


def test_a_recording_that_ends_by_itself_frees_its_session(device):
    device.record_numbers("brief", "-t", "0.05")
    connection = device.server.connect()
    wait_until(lambda: not connection.call("ListSessions").sessions)
    assert "its time was up" in device.run("stop", "brief").stderr


def test_a_detached_command_is_recorded_to_its_end(start_server, tmp_path):
    device = Device(start_server("--allow-launch", os.geteuid()))
    device.run("record", "--detach", "--name", "job", "--stats", "--env", "WORD=here", "--", "sh", "-c",
               "seq 500000; echo $WORD > done; exit 3", cwd=tmp_path)
    assert device.wait_for_end("job")["reason"] == "the command exited"
    assert (tmp_path / "done").read_text() == "here\n"
    exits = [entry.exit_code for entry in htrace.read(device.files("job")[0]).journal
             if entry.kind == pb.JournalEntry.COMMAND_EXITED]
    assert exits == [3]


@pytest.mark.threaded
def test_a_size_limit_ends_a_recording_and_counts_the_rest_as_lost(device):
    device.record_numbers("small", "--max-size", "300K", rate=0, paced=True, size=1000)
    row = device.wait_for_end("small")
    assert (row["state"], row["reason"]) == ("finished", "it reached its size limit of 300 KiB")
    assert 280 * 1024 < row["size"] <= 300 * 1024
    trace = htrace.read(device.files("small")[0])
    assert numbers(device.files("small")[0]) == list(range(1, trace.accounts[NAME].delivered + 1))
    assert trace.accounts[NAME].lost > 0


@pytest.mark.threaded
def test_split_parts_stand_alone_and_together_hold_everything_once(device, tmp_path):
    device.record_numbers("long", "--split", "1M", rate=0, paced=True, size=1000, count=4000, names=50)
    wait_until(lambda: htrace.read_unfinished(device.files("long")[-1]).accounts[NAME].produced == 4000)
    assert "finished parts" in device.run("pull", "long", cwd=tmp_path).stderr
    device.run("stop", "long")
    result = device.run("pull", "long", cwd=tmp_path)
    assert result.stdout == "long\n" and result.stderr.count("here already") == 4

    parts = sorted((tmp_path / "long").iterdir(), key=lambda path: path.name.rsplit("_", 1)[1])
    assert [re.fullmatch(r"long_\d{8}_\d{6}_(\d)\.htrace", part.name)[1] for part in parts] == list("12345")
    assert all(part.stat().st_size <= MIB and htrace.read(part).accounts[NAME].lost == 0 for part in parts)
    assert [number for part in parts for number in numbers(part, names=50)] == list(range(1, 4001))
    for trace in (tmp_path / "long", parts[2]):
        assert "no loss or damage" in sonde("info", trace).stdout


def test_only_the_newest_parts_are_kept(device):
    device.record_numbers("ring", "--split", "1M", "--keep-parts", 2, rate=0, paced=True, size=1000, count=5500)
    wait_until(lambda: device.files("ring")[-1].name.endswith("_6.htrace"))
    device.run("stop", "ring")
    assert [htrace.read(part).header.part for part in device.files("ring")] == [5, 6]
    assert numbers(device.files("ring")[0])[0] > 3000


def test_the_quota_ends_a_recording_and_refuses_the_next_until_one_is_removed(start_server):
    device = Device(start_server(config='limits { state_quota: "1M" }'))
    device.record_numbers("greedy", rate=0, paced=True, size=1000)
    row = device.wait_for_end("greedy")
    assert (row["state"], row["reason"]) == ("ended early", "the state folder's quota of 1.00 MiB is used up")
    assert MIB - 32 * 1024 < row["size"] <= MIB and numbers(device.files("greedy")[0])
    device.server.stop()
    device.server.start()
    assert "quota of 1.00 MiB is used up" in device.record_numbers("next", status=1).stderr
    device.run("rm", "greedy")
    device.record_numbers("next")


def test_a_full_disk_ends_that_recording_with_a_valid_file_and_the_reason(root, start_server, tmp_path):
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=2m,mode=700 tmpfs "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this kernel refuses a private mount")
    device = Device(start_server("--state", tmp_path, wrapper=mount))
    with start_sonde("record", *device.flags, "--stats", "-o", tmp_path / "live.htrace") as streaming:
        device.record_numbers("big", rate=0, paced=True, size=1000)
        row = device.wait_for_end("big")
        assert (row["state"], row["reason"]) == ("ended early", "the device's disk is full")
        assert "disk is full" in device.record_numbers("more", status=1).stderr
        wait_until(lambda: htrace.read_unfinished(tmp_path / "live.htrace").records)
        streaming.terminate()
        assert streaming.wait() == 0
    assert "disk is full" in device.run("pull", "big", cwd=tmp_path).stderr
    trace = htrace.read(tmp_path / "big.htrace")
    assert trace.journal[-1].text == "the device's disk is full" and trace.accounts[NAME].delivered > 1000
    device.run("rm", "big")
    device.record_numbers("more")


def test_sigterm_finishes_a_recording(device):
    device.record_numbers("last")
    device.server.stop()
    assert htrace.read(device.files("last")[0]).journal[-1].text == "the server was shut down"
    device.server.start()
    assert device.listing()["last"]["state"] == "ended early"


@pytest.mark.parametrize("name", ["..", "../out", "a/b", "/etc/x", ".hidden", "-rf", "a b", "x" * 101])
def test_a_name_that_is_not_plain_is_refused(device, name):
    assert "cannot name a recording" in device.record_numbers(name, status=1).stderr
    for command in ("pull", "rm", "stop"):
        assert "cannot name a recording" in device.run(command, "--", name, status=1).stderr


@pytest.mark.parametrize("path, name", [("../../up.htrace", "up"), ("/data/local/tmp/a b.x", "a_b"),
                                        ("x/..", "recording"), ("/", "recording")])
def test_a_result_file_only_lends_its_name_and_replaces_nothing(device, path, name):
    names = [device.run("record", "--detach", "--stats", "-o", path).stdout.strip() for _ in range(2)]
    assert names == [name, f"{name}-2"] and all(device.files(name) for name in names)
    assert "already" in device.record_numbers(name, status=1).stderr


def test_symbolic_links_in_the_state_folder_are_not_followed(device, tmp_path):
    (tmp_path / "trap.htrace").write_text("not for the client")
    recordings = device.server.state / "recordings"
    (recordings / "trap").symlink_to(tmp_path)
    assert "already" in device.record_numbers("trap", status=1).stderr
    file = finished_recording(device, "real", count=10)
    file.unlink()
    file.symlink_to(tmp_path / "trap.htrace")
    for name in ("real.htrace", "../trap/trap.htrace", "real/../../../catalog.sqlite"):
        with pytest.raises(RpcError) as refusal:
            list(device.server.connect().start("ReadRecording", name="real", file=name))
        assert refusal.value.status == Status.NOT_FOUND
    device.run("rm", "real")
    device.server.stop()
    device.server.start()
    assert device.listing() == {}
    assert [path.read_text() for path in tmp_path.iterdir()] == ["not for the client"]


def test_operators_have_their_own_recordings_and_viewers_only_list(server, pki):
    owner, other, viewer, admin = (Device(server, server.device_flags(certs))
                                   for certs in (pki.operator, pki.issue_client("other"), pki.viewer, pki.admin))
    owner.record_numbers("mine")
    assert other.listing() == {} and "mine" in viewer.listing() and "mine" in admin.listing()
    for command in ("stop", "pull", "rm"):
        assert "another client's" in other.run(command, "mine", status=1).stderr
    assert "has the role viewer" in viewer.run("stop", "mine", status=1).stderr
    admin.run("stop", "mine")
    assert "has the role viewer" in viewer.run("rm", "mine", status=1).stderr
    assert json.loads(other.run("sessions", "--history", "--format", "json").stdout) == []
    assert "did you mean mine?" in owner.run("rm", "mien", status=1).stderr
    owner.run("rm", "mine")


def test_stop_ends_a_stream_by_its_id(device, tmp_path):
    with start_sonde("record", *device.flags, "--stats", "-o", tmp_path / "out") as streaming:
        row = wait_until(lambda: [row for row in device.listing().values() if row["state"] == "streaming"])[0]
        device.run("stop", row["id"])
        assert streaming.wait() == 0
    assert htrace.read(tmp_path / "out").journal[-1].text.endswith("stopped it")


@pytest.mark.threaded
def test_a_pull_survives_a_link_that_keeps_breaking(device, tmp_path):
    original = finished_recording(device, "big")
    with Proxy(device.server.address, cut_after=[300_000] * 10) as proxy:
        sonde("pull", *device.server.device_flags(address=proxy.address), "--compress", "none", "big", cwd=tmp_path)
        assert proxy.cuts == 10
    assert (tmp_path / "big.htrace").read_bytes() == original.read_bytes()


def test_a_later_pull_goes_on_from_what_is_there_if_that_is_sound(device, tmp_path):
    data = finished_recording(device, "big").read_bytes()
    part, pulled = tmp_path / "big.htrace.part", tmp_path / "big.htrace"
    for there, resumes in ((data[:3 * MIB], True), (data[:MIB] + b"?" * MIB, False), (b"another file" * 1000, False)):
        part.write_bytes(there)
        with Proxy(device.server.address) as proxy:
            result = sonde("pull", *device.server.device_flags(address=proxy.address), "--compress", "none", "big",
                           cwd=tmp_path)
            assert (proxy.bytes_to_client < 2 * MIB) == resumes == ("resumed at 3.00 MiB" in result.stderr)
        assert pulled.read_bytes() == data and not part.exists()
        pulled.unlink()


def test_a_pull_notices_a_file_that_is_damaged_on_the_device(device, tmp_path):
    with open(finished_recording(device, "worn", count=100), "r+b") as file:
        file.seek(50_000)
        file.write(b"rot")
    assert "damaged on the device" in device.run("pull", "worn", status=1, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["worn.htrace.part"]


def test_on_this_machine_detaching_needs_a_server_that_stays(tmp_path):
    if os.path.exists("/run/sonde/sonded.sock"):
        pytest.skip("this machine has a sonded of its own")
    assert "needs a server that keeps running" in sonde("record", "--detach", status=1).stderr
    try:
        assert sonde("record", "--nonblock", "--stats", "-s", "-k", "-o", "/data/local/tmp/x.htrace").stdout == "x\n"
        assert "recording" in sonde("sessions").stdout
    finally:
        sonde("record", "-k")
    assert sonde("pull", "x", cwd=tmp_path).stdout == "x.htrace\n"
    assert htrace.read(tmp_path / "x.htrace").header.name == "x"
