"""A bare board for sonde enroll: a real sshd whose logins have only BusyBox."""
import getpass
import os
import shlex
import shutil

from .deploy import run
from .programs import sonde


class Board:
    def __init__(self, sshd, folder):
        self.home, self.tools, self.sent = folder / "my $onde", folder / "tools", folder / "sent"
        self.via = f"ssh://{getpass.getuser()}@127.0.0.1:{sshd.port}"
        self.tools.mkdir()
        run(shutil.which("busybox"), "--install", "-s", self.tools)
        self.home.mkdir()
        self.config = self.home / "sonded.conf"
        self.config.write_text(f'socket: "{folder}/socket"\nlisten: ["127.0.0.1:0"]')
        # Every login runs this, which also keeps all that the board prints.
        login = folder / "login"
        sanitizers = "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in os.environ.items()
                             if name.endswith("SAN_OPTIONS"))
        login.write_text(f'{sanitizers}export PATH={self.tools}\nset -o pipefail\necho Welcome\n'
                         f'sh -c "$SSH_ORIGINAL_COMMAND" | tee -a {self.sent}\n')
        key = sshd.folder / "user.pub"
        key.write_text(f'command="{self.tools}/sh {login}" {key.read_text()}')

    def enroll(self, *flags, **options):
        return sonde("enroll", "rig7", "--via", self.via, "--dir", self.home, *flags, **options).stderr

    @property
    def key(self):
        return (self.home / "certs/identity.key").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if (self.home / "service").exists():
            run(self.home / "service", "stop")
