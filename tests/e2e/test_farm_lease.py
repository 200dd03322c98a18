"""sonde farm lease and release."""
import contextlib
import json
import os
import signal
import socket
import subprocess

import pytest
from harness import SONDE, Proxy, sonde, start_sonde, wait_until
from harness.farm import enlist
from harness.programs import PATIENCE, is_running


@pytest.fixture
def boards(start_server, pki):
    servers = {name: start_server() for name in "abc"}
    for name, server in servers.items():
        enlist(name, server, "lab", certs=pki.operator)
    return servers


def holders():
    rows = json.loads(sonde("farm", "status", "--format", "json").stdout)
    return {row["name"]: row["holder"] for row in rows if row["holder"]}


def lease(*flags, script, **options):
    return sonde("farm", "lease", *flags, "--", "sh", "-c", script, SONDE, **options)


@contextlib.contextmanager
def holding(*flags):
    """A job whose script runs until its input ends."""
    with start_sonde("farm", "lease", *flags, "--", "sh", "-c", "echo $$; exec cat", stdin=subprocess.PIPE) as job:
        job.script = int(job.stdout.readline())
        yield job


def finish(job):
    _, said = job.communicate(timeout=PATIENCE)
    return job.returncode, said


def test_a_script_has_its_boards_and_others_do_not(boards, tmp_path):
    with holding("--tag", "lab", "--count", 2, "--job", "nightly") as job:
        held = holders()
        assert list(held.values()) == ["operator"] * 2
        taken, left = min(held), min(boards.keys() - held)
        record = ["record", "--device", taken, "--stats", "-t", "0.05", "-o", tmp_path / "out"]
        assert "leased to operator for nightly" in sonde(*record, status=1).stderr
        said = lease("--count", 2, "--wait", "0.1s", script="echo ran", status=1)
        assert f"{taken}: leased to operator for" in said.stderr and "can have 1" in said.stderr and not said.stdout
        script = 'echo $SONDE_DEVICE; "$0" record --stats -t 0.05 -o out && exit 7'
        assert lease(script=script, cwd=tmp_path, status=7).stdout == f"{left}\n"
        assert finish(job)[0] == 0
    assert not holders()
    sonde(*record)


def test_farm_commands_and_inner_leases_keep_to_the_leased_boards(boards):
    def names(script):
        return [row["name"] for row in json.loads(lease("--device", "b", "--device", "c", script=script).stdout)]

    assert names('"$0" farm status --tag lab --format json') == ["b", "c"]
    assert names('"$0" farm lease -- true && "$0" farm lease --device c -- "$0" farm list --format json') == ["c"]
    assert "inside a lease" in lease(script='"$0" farm lease --device c -- true', status=1).stderr


def test_a_farm_recording_inherits_the_lease(boards, tmp_path):
    record = '"$0" farm record --tag lab --stats -t 0.05 -o'
    said = lease("--device", "a", "--device", "c", "--job", "mine", cwd=tmp_path,
                 script=f"{record} ours && ! SONDE_LEASE= {record} theirs").stderr
    assert sorted(path.stem for path in (tmp_path / "ours").rglob("*.htrace")) == ["a", "c"]
    assert "leased to operator for mine" in said


def test_jobs_that_want_overlapping_boards_take_turns(boards, tmp_path):
    script = "mkdir $SONDE_LEASE_DEVICES && sleep 0.1 && rmdir $SONDE_LEASE_DEVICES"
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(start_sonde("farm", "lease", "--device", one, "--device", other, "--wait", "10m",
                                                "--", "sh", "-c", script, cwd=tmp_path))
                for one, other in ("ab", "bc", "ca", "ba")]
        assert [finish(job)[0] for job in jobs] == [0] * 4


def test_a_killed_job_loses_its_script_and_its_lease(boards):
    with holding("--device", "a", "--ttl", "1s") as job:
        job.kill()
        wait_until(lambda: not is_running(job.script))
        lease("--device", "a", "--wait", "10m", script="true")


def test_signals_reach_the_script_or_end_the_wait(boards):
    with holding("--device", "a") as job:
        with start_sonde("farm", "lease", "--count", "all", "--wait", "10m", "--", "true") as waiting:
            assert "a: leased" in waiting.stderr.readline()
            assert list(holders()) == ["a"]
            waiting.terminate()
            assert waiting.wait(PATIENCE) == 1
        job.terminate()
        assert job.wait(PATIENCE) == 128 + signal.SIGTERM
    assert not holders()


@pytest.mark.parametrize("ignored", [[], [signal.SIGHUP, signal.SIGINT]])
def test_the_script_ignores_the_signals_that_it_would_without_a_lease(server, ignored):
    enlist("a", server)
    look = ["grep", "SigIgn", "/proc/self/status"]
    options = {"preexec_fn": lambda: [signal.signal(number, signal.SIG_IGN) for number in ignored]}
    assert sonde("farm", "lease", "--", *look, **options).stdout == subprocess.check_output(look, text=True, **options)


def test_a_closed_log_or_sigquit_leaves_no_lease_behind(server):
    enlist("a", server)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        assert lease("--ttl", "1h", script="echo ran", stderr=closed).stdout == "ran\n"
    script = "trap 'exit 9' QUIT; echo; while :; do sleep 0.05; done"
    with start_sonde("farm", "lease", "--ttl", "1h", "--", "sh", "-c", script, start_new_session=True,
                     preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL)) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGQUIT)
        assert job.wait(PATIENCE) == 9
    assert not holders()


def test_a_lease_is_renewed_across_a_restart_and_given_back(server):
    with Proxy(server.address) as proxy:
        enlist("a", server, address=proxy.address)
        with holding("--ttl", "2s") as job:
            server.kill()
            before = (server.state / "lease").read_bytes()
            server.start()
            proxy.target = server.address
            wait_until(lambda: (server.state / "lease").read_bytes() != before and holders(), "a renewal")
            assert finish(job)[0] == 0
        assert not holders()


def test_breaking_a_lease_stops_its_script(server, pki):
    enlist("a", server, certs=pki.operator)
    enlist("a-as-admin", server)
    with holding("--device", "a", "--ttl", "4s") as job:
        assert "only an admin" in sonde("farm", "release", "a", status=1).stderr
        wait_until(lambda: "broke the lease of operator" in sonde("farm", "release", "a-as-admin").stderr)
        assert job.wait(PATIENCE) == 1 and "lost a: admin has broken" in job.stderr.read()
    with holding("--device", "a", "--ttl", "1h") as job:
        sonde("farm", "release", "a-as-admin")
        assert "had been broken" in finish(job)[1]


def test_silent_and_refusing_boards_are_passed_over(server, pki):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        enlist("silent", server, address=silent.getsockname())
        enlist("refusing", server, certs=pki.viewer)
        enlist("good", server)
        assert lease("--timeout", "10m", script="echo $SONDE_DEVICE", timeout=PATIENCE).stdout == "good\n"
    assert "needs operator" in lease("--device", "refusing", "--wait", "10m", script="true", status=1).stderr


def test_mistakes(server):
    enlist("a", server)
    assert "only 1 that fit" in lease("--count", 2, "--wait", "10m", script="true", status=1).stderr
    assert "--ttl" in lease("--ttl", "5ms", script="true", status=2).stderr
    assert "give a script" in sonde("farm", "lease", status=2).stderr
    assert "no-such-script" in sonde("farm", "lease", "--", "./no-such-script", status=127).stderr
    assert not holders()


def test_a_job_whose_certificate_is_revoked_is_stopped(server, pki):
    enlist("a", server, certs=pki.issue_client("evicted"))
    with holding("--ttl", "2s") as job:
        pki.revoke("evicted", server.certs)
        assert job.wait(PATIENCE) == 1 and "revoked" in job.stderr.read()


def test_a_board_with_no_running_server_is_leased_over_ssh(sshd, tmp_path):
    sonde("farm", "add", "a", sshd.device(tmp_path / "no-socket")[1])
    record = '"$0" record --stats -t 0.05 -o out'
    said = lease("--job", "mine", script=f"{record} && ! SONDE_LEASE= {record}", cwd=tmp_path).stderr
    assert said.count("for mine") == 1
