"""Acting as the user nobody, which takes root."""
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from .programs import BUILD, PATIENCE, ROOT, Process, spawn_options
from .wire import Connection


def _is_product(path):
    parts = path.relative_to(BUILD).parts
    return (path.is_file() and os.access(path, os.X_OK) and "unit" not in parts
            and not any(part.endswith(".p") or part.startswith("meson-") for part in parts))


class Nobody:
    """Pass it as `user=` to sonde(), start_sonde(), Server() and Server.connect_unix(). `home` is its to write."""

    def __init__(self):
        account = pwd.getpwnam("nobody")
        self.name, self.uid, self.gid = account.pw_name, account.pw_uid, account.pw_gid
        self._folder = Path(tempfile.mkdtemp(prefix="sonde-nobody-"))
        self._folder.chmod(0o755)
        self.home = self._folder / "home"
        self.home.mkdir(0o700)
        self.take_over(self.home)
        self.environment = {"HOME": self.home, "USER": self.name, "LOGNAME": self.name, "XDG_RUNTIME_DIR": self.home,
                            "XDG_CONFIG_HOME": self.home / ".config", "XDG_STATE_HOME": self.home / ".state"}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        shutil.rmtree(self._folder)

    def reachable(self, path):
        """The checkout may be closed to other users, so this gives a path of the build tree in a copy of it."""
        if not Path(path).is_relative_to(BUILD):
            return Path(path)
        copy = self._folder / "build"
        if not copy.exists():
            for program in filter(_is_product, BUILD.rglob("*")):
                target = copy / program.relative_to(BUILD)
                target.parent.mkdir(0o755, parents=True, exist_ok=True)
                shutil.copyfile(program, target)
                target.chmod(0o755)
            # The programs of tests/run --mbedtls3 find that library relative to themselves.
            if "SONDE_PEER_BUILD" in os.environ:
                shutil.copytree(ROOT / ".deps/mbedtls/lib", self._folder / ".deps/mbedtls/lib",
                                ignore=lambda _, names: [name for name in names if "libmbed" not in name])
        return copy / Path(path).relative_to(BUILD)

    def take_over(self, folder):
        for path in (folder, *folder.rglob("*")):
            os.chown(path, self.uid, self.gid)

    def copy(self, folder):
        """Its own copy of a folder, such as a certs folder."""
        copy = Path(shutil.copytree(folder, self.home / Path(folder).name))
        self.take_over(copy)
        return copy

    def start(self, program, *args, **options):
        """`with nobody.start("sleep", "60") as process:`"""
        return Process([self.reachable(program), *map(str, args)], **spawn_options(user=self, **options))

    def connect(self, path):
        """A Unix connection whose peer credentials are this user's: a child connects a socket that we share."""
        local = socket.socket(socket.AF_UNIX)
        script = "import socket, sys; socket.socket(fileno=0).connect(sys.argv[1])"
        subprocess.run(["/usr/bin/python3", "-ISc", script, path], check=True, **spawn_options(user=self, stdin=local))
        local.settimeout(PATIENCE)
        return Connection(local)
