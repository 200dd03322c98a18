"""What a client may do once it is in: roles, whose processes it may profile, and launching."""
import os
import shutil
import signal
import subprocess

import pytest

from harness import Session, htrace, pb, plugin, records_of, refused, wait_until
from harness.numbered import source
from harness.programs import Process, is_running

pytestmark = pytest.mark.both_doors


def cpu_session(connection, pid):
    return Session(connection, plugin("cpu-plugin", interval=10), target={"pids": [pid]})


def launch(connection, script, *plugins, **fields):
    command = {"argv": [b"sh", b"-c", script.encode()], **fields}
    return Session(connection, *(plugins or [source()]), target={"launch": command})


def first_line(session):
    """Of what its command writes. The stream stays open."""
    stream, records = session.fetch(), []
    while not htrace.Trace(records).output().endswith(b"\n"):
        records += records_of(next(stream))
    return htrace.Trace(records).output().decode()


def test_a_viewer_only_describes_and_lists(server, pki):
    viewer = server.connect(pki.viewer)
    assert viewer.call("GetCapabilities").capabilities and viewer.call("DescribeDevice").device.kernel
    for method in ("CreateSession", "StartSession", "FetchData", "StopSession", "DestroySession"):
        with refused("PERMISSION_DENIED", "--role operator"):
            viewer.call(method)


def test_an_operator_controls_its_own_sessions_and_an_admin_all(server, pki):
    session = Session(server.connect(pki.operator), source())
    session.start()
    other = server.connect(pki.issue_client("colleague"))
    for method in ("StartSession", "FetchData", "AcknowledgeData", "SubscribeProfilerEvt", "KeepSession", "StopSession",
                   "DestroySession"):
        with refused("PERMISSION_DENIED", "another client's"):
            other.call(method, session_id=session.id)
    other.call("DestroySession", destroy_all=True)
    session.call("KeepSession")
    server.connect(pki.admin).call("StopSession", session_id=session.id)
    last = htrace.Trace(session.collect()).journal[-1]
    assert (last.text, last.failed) == ("admin stopped it", True)


def test_the_config_says_whose_processes_a_client_may_profile(start_server, pki, nobody):
    server = start_server(config='client { name: "operator" users: "nobody" }')
    with nobody.start("sleep", "600") as theirs:
        cpu_session(server.connect(pki.operator), theirs.pid)
        cpu_session(server.connect(pki.admin), os.getpid())
        with refused("PERMISSION_DENIED", "belongs to uid 0", "`users`"):
            cpu_session(server.connect(pki.operator), os.getpid())
        with refused("PERMISSION_DENIED", "belongs to uid 0"):
            Session(server.connect(pki.operator), plugin("memory-plugin", pb.MemoryConfig(pid=[os.getpid()])))
        with refused("PERMISSION_DENIED", f"belongs to uid {nobody.uid}"):
            cpu_session(server.connect(pki.issue_client("unlisted")), theirs.pid)


@pytest.mark.frames_only
def test_peer_credentials_decide_on_the_unix_socket(start_server, nobody):
    server = start_server("--allow-launch", "root")
    guest = server.connect_unix(nobody)
    assert (guest.call("Hello").role, server.connect_unix().call("Hello").role) == ("operator", "admin")
    with nobody.start("sleep", "600") as theirs:
        cpu_session(guest, theirs.pid)
    for target in ({"pids": [os.getpid()]}, {"held_pid": os.getpid()}, {"launch": {"argv": [b"true"]}}):
        with refused("PERMISSION_DENIED"):
            Session(guest, source(), target=target)


def test_a_target_is_checked_again_after_a_setuid_exec(start_server, pki, nobody):
    if os.statvfs(nobody.home).f_flag & os.ST_NOSUID or "NoNewPrivs:\t1" in open("/proc/self/status").read():
        pytest.skip("setuid has no effect here")
    program = shutil.copy(shutil.which("sleep"), nobody.home)
    os.chown(program, nobody.uid - 1, -1)
    os.chmod(program, 0o4755)
    connection = start_server(config='users: "nobody"').connect(pki.operator)
    with nobody.start("sh", "-c", f"read go; exec {program} 600", stdin=subprocess.PIPE) as target:
        session = cpu_session(connection, target.pid)
        session.start()
        session.wait_for_events(1)
        target.stdin.close()

        def sampled_after_the_note(records):
            notes = [record.boottime for record in records if b"no longer profiled" in record.data]
            return notes and any(record.name == "cpu-plugin" and record.boottime > notes[0] for record in records)

        samples = htrace.Trace(session.collect(until=sampled_after_the_note)).messages("cpu-plugin", pb.CpuData)
        assert samples[0].processes and not samples[-1].processes
        with refused("PERMISSION_DENIED", "privileged"):
            cpu_session(connection, target.pid)


def test_launching_is_off_unless_allowed(server):
    with refused("PERMISSION_DENIED", "--allow-launch"):
        launch(server.connect(), "true")
    with refused("INVALID_ARGUMENT", "held_pid"):
        Session(server.connect(), source(), target={"held_pid": os.getpid()})


def test_a_command_runs_as_the_launch_user_with_nothing_of_the_server(start_server, pki, nobody):
    server = start_server("--allow-launch", "nobody", env={"SECRET": "of the server"})
    session = launch(server.connect(pki.operator), 'id -u; id -G; pwd; echo "$SECRET$GIVEN"; ls /proc/$$/fd; exit 3',
                     plugin("cpu-plugin"), cwd=b"/usr", env=[b"GIVEN=given"])
    session.start()
    trace = htrace.Trace(session.collect()).check_whole()
    assert trace.output().decode().split() == [str(nobody.uid), str(nobody.gid), "/usr", "given", "0", "1", "2"]
    ending = next(entry for entry in trace.journal if entry.kind == entry.COMMAND_EXITED)
    assert (ending.exit_code, ending.failed) == (3, True)
    assert not trace.header.target.launch.env


@pytest.mark.threaded
def test_a_command_is_held_until_the_plugins_are_ready(launcher):
    slow = plugin("faulty-plugin", hang="start", hang_ms=300, env="HOOK=plugin", prepend=True)
    session = launch(launcher.connect(), "echo $HOOK", slow, env=[b"HOOK=user"])
    session.start()
    trace = htrace.Trace(session.collect())
    assert trace.output() == b"plugin:user\n" and trace.journal[0].text == "start woke up"
    assert trace.named("sonde-journal")[0].boottime < trace.named("sonde-output")[0].boottime


def test_a_command_never_runs_if_a_plugin_cannot_start(launcher, tmp_path):
    with launcher.connect() as connection, refused("INTERNAL", "start failed"):
        launch(connection, f"touch {tmp_path}/ran", plugin("faulty-plugin", fail="start")).start()
    launcher.stop()
    assert not (tmp_path / "ran").exists()


def test_a_command_that_cannot_run_fails_the_start(launcher):
    with refused("NOT_FOUND", "no command 'no-such-command'"):
        Session(launcher.connect(), source(), target={"launch": {"argv": [b"no-such-command"]}}).start()
    with refused("NOT_FOUND", "in the folder /no/such"):
        launch(launcher.connect(), "true", cwd=b"/no/such").start()


def test_stop_ends_a_command_even_if_it_ignores_sigterm(launcher):
    session = launch(launcher.connect(), "trap '' TERM; echo $$; exec sleep 600")
    session.start()
    pid = int(first_line(session))
    session.stop()
    assert not is_running(pid)


def test_a_command_runs_on_when_the_server_is_killed(launcher, tmp_path):
    script = f"cd {tmp_path}; echo $$; until [ -e go ]; do sleep 0.02; done; head -c 1000000 /dev/zero && touch done"
    session = launch(launcher.connect(), script)
    session.start()
    pid = int(first_line(session))
    try:
        launcher.kill()
        (tmp_path / "go").touch()
        wait_until((tmp_path / "done").exists, "the command to finish")
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise


def test_a_session_can_stop_when_its_processes_exit(server):
    with Process(["sleep", "600"]) as target:
        session = Session(server.connect(), source(), target={"pids": [target.pid], "stop_on_exit": True})
        session.start()
    assert htrace.Trace(session.collect()).journal[-1].text == "its processes exited"
