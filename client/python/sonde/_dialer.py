"""Opens a socket to a device, over whichever transport its address names."""
import os
import shlex
import socket
import ssl
import subprocess
from pathlib import Path
from typing import Optional

from ._address import Address, StrPath, default_certs, find_program
from ._errors import Error, Status

Child = Optional["subprocess.Popen[bytes]"]

_SHELL_NOT_FOUND = 127
_SSH_FAILED = 255
_SSH_PATIENCE = 0.3


def _tls_context(certs: Optional[StrPath]) -> ssl.SSLContext:
    if not certs:
        raise Error(Status.INVALID_ARGUMENT, "TLS needs a folder from 'sonde certs client'; give certs= or SONDE_CERTS")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.hostname_checks_common_name = False
    context.set_alpn_protocols(["sonde/1"])
    try:
        context.load_verify_locations(Path(certs, "ca.crt"))
        context.load_cert_chain(Path(certs, "identity.crt"), Path(certs, "identity.key"))
    except OSError as cause:
        raise Error(Status.INVALID_ARGUMENT,
                    f"{os.fspath(certs)} must hold ca.crt, identity.crt and identity.key: {cause}") from cause
    return context


class Dialer:
    def __init__(self, address: Address, certs: Optional[StrPath], timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self._tls = _tls_context(certs or address.certs or default_certs()) if address.transport == "tcp" else None

    def dial(self, prefer_running: bool) -> tuple[socket.socket, Child]:
        """With `prefer_running`, a private sonded hands over to a server that runs on this machine."""
        address = self.address
        try:
            if self._tls:
                return self._dial_tls(self._tls), None
            if address.transport == "unix":
                return self._dial_unix(), None
            if address.transport == "ssh":
                return self._spawn(self._ssh_command())
            return self._spawn([find_program("sonded"), "--stdio", "--allow-launch", str(os.geteuid()),
                                *([] if prefer_running else ["--no-relay"])])
        except ssl.SSLCertVerificationError as cause:
            raise Error(Status.UNAUTHENTICATED, f"{address.label}: {cause.verify_message}; check NAME in NAME@HOST, "
                                                "and that both ends have the same ca.crt") from cause
        except OSError as cause:
            raise self.explain(cause) from cause

    def explain(self, cause: OSError) -> Error:
        if isinstance(cause, ssl.SSLError) and "ALERT" in str(cause):
            return Error(Status.UNAUTHENTICATED, f"{self.address.label} refused our certificate: {cause}")
        return Error(Status.UNAVAILABLE, f"{self.address.label}: {cause.strerror or cause}")

    def reap(self, child: "subprocess.Popen[bytes]") -> Optional[Error]:
        """Waits for a child whose socket is closed. Gives its reason for the end of the link, if it has one."""
        try:
            # A private server is putting the machine back as it was. ssh may hang on a dead link.
            status = child.wait(_SSH_PATIENCE if self.address.transport == "ssh" else None)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
            return None
        if status == _SHELL_NOT_FOUND:
            return Error(Status.NOT_FOUND, "ssh is missing here, or sonded is not on the device's PATH; "
                                           "ssh://HOST/path/to/sonded says where it is")
        program = f"{self.address.label}: {'ssh' if status == _SSH_FAILED else 'sonded'}"
        return Error(Status.UNAVAILABLE, f"{program} ended with status {status}") if status else None

    def _dial_tls(self, context: ssl.SSLContext) -> socket.socket:
        with socket.create_connection((self.address.host, self.address.port), self.timeout) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return context.wrap_socket(plain, server_hostname=self.address.name)

    def _dial_unix(self) -> socket.socket:
        with socket.socket(socket.AF_UNIX) as local:
            local.settimeout(self.timeout)
            local.connect(self.address.path)
            return local.dup()

    def _ssh_command(self) -> list[str]:
        address = self.address
        options = ["-p", str(address.port)] if address.port else []
        options += ["-l", address.name] if address.name else []
        remote = f'{shlex.quote(address.path or "sonded")} --stdio --allow-launch "$(id -u)"'
        # ssh needs the terminal for a password, so it cannot leave our session. It ignores Ctrl-C instead.
        script = f'trap "" INT; exec {os.environ.get("SONDE_SSH") or "ssh"} -T -e none -o ConnectTimeout=10 "$@"'
        return ["/bin/sh", "-c", script, "sh", *options, "--", address.host, remote]

    def _spawn(self, argv: list[str]) -> tuple[socket.socket, Child]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # In a session of its own, Ctrl-C does not reach a private server, and it can deliver what is queued.
            child = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=theirs.fileno(),
                                     start_new_session=self.address.transport == "private")
            return ours.dup(), child
