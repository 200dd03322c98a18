"""A throw-away certificate authority, made with `sonde certs`."""
import itertools
import shutil
from pathlib import Path

from .programs import sonde


class Pki:
    """`device`, `admin`, `operator` and `viewer` are certs folders, each issued to the name of its attribute."""

    DEVICE_NAME = "device"

    def __init__(self, folder):
        self.folder = Path(folder)
        self.ca = self.folder / "ca"
        self._numbers = itertools.count(1)
        sonde("certs", "init", self.ca)
        self.device = self.issue_device(self.DEVICE_NAME)
        self.admin, self.operator, self.viewer = (self.issue_client(role, role)
                                                  for role in ("admin", "operator", "viewer"))

    def _issue(self, kind, name, *options):
        out = self.folder / f"{name}-{next(self._numbers)}"
        sonde("certs", kind, self.ca, name, "-o", out, *options)
        return out

    def issue_device(self, name):
        return self._issue("device", name)

    def issue_client(self, name, role="operator"):
        return self._issue("client", name, "--role", role)

    def revoke(self, name, *device_folders):
        """Revokes a client and copies the list to those devices, as their owner would."""
        sonde("certs", "revoke", self.ca, name)
        for folder in device_folders:
            shutil.copy(self.ca / "revoked", folder)
