"""--device ssh://, through a real sshd on loopback."""
import contextlib
import getpass
import os
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import PLUGIN_DIR, SONDED, Proxy, config_text, htrace, numbered, sonde, start_sonde, wait_until
from harness.detached import Device
from harness.numbered import NAME

SSHD = Path("/usr/sbin/sshd")


class Sshd:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port

    def device(self, socket_path, port=None):
        """An address whose sonded looks for its running server at `socket_path`."""
        program = self.folder / "remote sonded"
        sanitizers = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")]
        words = ["env", *sanitizers, SONDED, "--socket", socket_path, "--state", self.folder / "state",
                 "--plugin-dir", PLUGIN_DIR]
        program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        program.chmod(0o755)
        return ["--device", f"ssh://{getpass.getuser()}@127.0.0.1:{port or self.port}{program}"]


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    if not SSHD.exists():
        pytest.skip("needs openssh-server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # As its service would.
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "known").write_text(f"board {(tmp_path / 'host.pub').read_text()}")
    monkeypatch.setenv("SONDE_SSH", f"ssh -F none -i {tmp_path}/user -o BatchMode=yes -o IdentitiesOnly=yes "
                                    f"-o HostKeyAlias=board -o UserKnownHostsFile={tmp_path}/known "
                                    "-o KexAlgorithms=curve25519-sha256")
    # The port stays ours, bound but not listening, so that no other test can be given it meanwhile.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        (tmp_path / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
            f"SetEnv HOME={tmp_path}\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"
            # Without PAM, an account that has no password counts as locked.
            f"KbdInteractiveAuthentication no\nUsePAM {'yes' if os.geteuid() == 0 else 'no'}\n")
        log = tmp_path / "log"
        log.touch()
        with subprocess.Popen([SSHD, "-D", "-f", tmp_path / "config", "-E", log], stdin=subprocess.DEVNULL) as daemon:
            try:
                wait_until(lambda: "listening" in log.read_text() or daemon.poll() is not None, "sshd")
                assert daemon.poll() is None, log.read_text()
                yield Sshd(tmp_path, port)
            finally:
                daemon.terminate()


def test_without_a_running_server_the_connection_is_served_by_itself(sshd, tmp_path):
    device = sshd.device(tmp_path / "nobody-listens")
    result = sonde("record", *device, "--stats", "-o", tmp_path / "out", "--", "echo", "from afar")
    assert result.stdout == "from afar\n" and len(htrace.read(tmp_path / "out").named("cpu-plugin")) >= 2
    refusal = sonde("record", *device, "--detach", status=1).stderr
    assert "needs a server that keeps running" in refusal and "start sonded on the device" in refusal


def test_with_a_running_server_a_recording_outlives_the_link(sshd, start_server, tmp_path):
    server = start_server(pki=None)
    device = Device(server, sshd.device(server.socket))
    device.record_numbers("night")
    assert device.listing()["night"]["state"] == "recording"
    device.run("stop", "night")
    device.run("pull", "night", cwd=tmp_path)
    assert htrace.read(tmp_path / "night.htrace").accounts[NAME].lost == 0


def test_a_stream_resumes_over_a_new_ssh_and_ctrl_c_still_finishes_the_file(sshd, start_server, tmp_path):
    server, out = start_server(pki=None), tmp_path / "out"
    (tmp_path / "numbers").write_text(config_text(NAME, rate=200))

    def delivered():
        return htrace.read_unfinished(out).accounts[NAME].delivered

    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(Proxy(("127.0.0.1", sshd.port)))
        process = stack.enter_context(start_sonde("record", *sshd.device(server.socket, proxy.address[1]), "-c",
                                                  tmp_path / "numbers", "-o", out, start_new_session=True))
        wait_until(delivered)
        proxy.cut()
        wait_until(lambda: proxy.connections == 2)
        before = delivered()
        wait_until(lambda: delivered() > before)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0, process.stderr.read()
    numbers = [event.number for event in numbered.events(htrace.read(out).records)]
    assert numbers == list(range(1, len(numbers) + 1))


def test_failures_of_ssh_are_named(sshd):
    missing = sonde("doctor", "--device", f"ssh://127.0.0.1:{sshd.port}/no/such/sonded", status=1)
    assert "sonded is not on the device's PATH" in missing.stdout
    refused = sonde("plugins", "--device", f"ssh://no-such-user@127.0.0.1:{sshd.port}", status=1)
    assert "Permission denied" in refused.stderr and "ssh failed" in refused.stderr
    assert "is not a device" in sonde("plugins", "--device", "ssh://-oProxyCommand=x", status=2).stderr
