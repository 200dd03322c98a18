"""A real sshd on loopback."""
import getpass
import os
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from .programs import PLUGIN_DIR, SONDED, wait_until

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
