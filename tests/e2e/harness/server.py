"""A sonded of one's own, on loopback and in a folder of its own."""
import contextlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from .grpc_client import GrpcConnection
from .programs import PATIENCE, PLUGIN_DIR, SONDED, spawn_options, wait_until
from .wire import Connection, tls_context


class Server:
    """Starts sonded and waits until it is ready. Leaving the `with` block stops it, and it must then exit with 0.

    With a `pki` it listens on `listen` too. `config` is the text of --config, `user` a Nobody, `wrapper` a command to
    put in front, `door` what connect() speaks, and further options are subprocess.Popen's.
    """

    def __init__(self, *flags, pki=None, listen=("127.0.0.1:0",), config=None, plugin_dir=PLUGIN_DIR, user=None,
                 wrapper=(), door="frames", program=SONDED, **options):
        # Not under pytest's folder: a socket's path must be short, and other users must reach it.
        self.folder = Path(tempfile.mkdtemp(prefix="sonded-"))
        self.folder.chmod(0o755)
        self.socket, self.state, self.certs = self.folder / "socket", self.folder / "state", self.folder / "certs"
        self.pki, self.door = pki, door
        self._connections = []
        reachable = user.reachable if user else Path
        self.argv = [*wrapper, reachable(program), "--socket", self.socket, "--state", self.state, *flags]
        if plugin_dir:
            self.argv += ["--plugin-dir", reachable(plugin_dir)]
        if pki:
            shutil.copytree(pki.device, self.certs)
            self.argv += ["--certs", self.certs, *(word for address in listen for word in ("--listen", address))]
        if config is not None:
            (self.folder / "config").write_text(config)
            self.argv += ["--config", self.folder / "config"]
        if user:
            user.take_over(self.folder)
        self._options = spawn_options(user=user, **options)
        self.process = None
        try:
            self.start()
        except BaseException:
            self._remove()
            raise

    def start(self):
        """Also starts it again after stop() or kill(), with the same folders. A port 0 gives a new port."""
        with open(self.folder / "log", "wb") as log:
            self.process = subprocess.Popen([str(word) for word in self.argv], stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, **self._options)
        self.pid = self.process.pid
        self.wait_for_log("sonded: ready\n")
        self.addresses = [(host.strip("[]"), int(port))
                          for host, port in re.findall(r"listening on (?!unix:)(\S+):(\d+)$", self.log, re.M)]

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="backslashreplace")

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log or self.process.poll() is not None, f"sonded to log {text!r}")
        assert text in self.log, f"sonded exited with {self.process.returncode}:\n{self.log}"

    @property
    def address(self):
        return self.addresses[0]

    @property
    def plain_address(self):
        """That of --plain-grpc."""
        host, port = re.search(r"plain gRPC .* at (\S+):(\d+)$", self.log, re.M).groups()
        return host, int(port)

    def device_flags(self, certs=None, address=None):
        """What sends sonde here over TLS: as the admin unless `certs` says otherwise, and perhaps by way of a proxy."""
        host, port = address or self.address
        host = f"[{host}]" if ":" in host else host
        return ["--device", f"{self.pki.DEVICE_NAME}@{host}:{port}", "--certs", str(certs or self.pki.admin)]

    def connect(self, certs=None, address=None, context=None):
        """A TLS connection, with the same defaults."""
        if self.door == "grpc":
            return self._keep(GrpcConnection(address or self.address, certs or self.pki.admin, self.pki.DEVICE_NAME))
        context = context or tls_context(certs or self.pki.admin)
        return self._keep(Connection.tls(address or self.address, self.pki.DEVICE_NAME, context))

    def connect_plain(self, **options):
        return self._keep(GrpcConnection(self.plain_address, **options))

    def connect_unix(self, user=None):
        return self._keep(user.connect(self.socket) if user else Connection.unix(self.socket))

    def _keep(self, connection):
        self._connections.append(connection)
        return connection

    def descriptor_count(self):
        """Without those of the state folder, which a thread opens some time after the start."""
        targets = []
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(link.readlink())
        return sum(not target.is_relative_to(self.state) for target in targets)

    def proc_status(self, field):
        """A number from /proc/PID/status, such as VmRSS (in KiB) or Threads."""
        return int(re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text(), re.M)[1])

    def stop(self):
        self.process.terminate()
        status = self.process.wait(PATIENCE)
        assert status == 0, f"sonded exited with {status}:\n{self.log}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _remove(self):
        if self.process:
            self.kill()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            for connection in self._connections:
                connection.close()
            # Unless the test has seen it end: a crash that nobody noticed fails here.
            if self.process.returncode is None:
                self.stop()
        finally:
            self._remove()
