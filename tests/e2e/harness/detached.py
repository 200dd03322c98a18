"""Detached recordings, as the command line handles them."""
import json

from . import numbered
from .programs import sonde, wait_until
from .session import config_text


class Device:
    """Runs sonde's commands against one server: over its Unix socket, unless `flags` say otherwise."""

    def __init__(self, server, flags=None):
        self.server = server
        self.flags = flags or ["--device", f"unix:{server.socket}"]

    def run(self, command, *args, **options):
        return sonde(command, *self.flags, *args, **options)

    def record_numbers(self, name, *args, status=0, **settings):
        """Starts a recording of the example plugin."""
        return self.run("record", "--detach", "--name", name, "-c", "-", *args, status=status,
                        input=config_text(numbered.NAME, **settings))

    def listing(self):
        return {row["name"]: row for row in json.loads(self.run("sessions", "--format", "json").stdout)}

    def wait_for(self, name, condition):
        """Gives the recording's row once `condition(row)` holds."""
        return wait_until(lambda: condition(row := self.listing()[name]) and row, f"the recording {name}")

    def wait_for_end(self, name):
        return self.wait_for(name, lambda row: row["state"] != "recording")

    def files(self, name):
        """On the device, oldest first."""
        files = (self.server.state / "recordings" / name).glob("*.htrace")
        return sorted(files, key=lambda path: (len(path.name), path.name))
