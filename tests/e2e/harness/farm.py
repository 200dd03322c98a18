"""Putting a test's servers into the inventory."""
from .programs import sonde


def enlist(name, server, *tags, address=None, certs=None):
    """Over TLS, as the admin unless `certs` says otherwise, and perhaps by way of a proxy."""
    _, device, _, certs = server.device_flags(certs, address)
    sonde("farm", "add", name, device, "--certs", certs, *(word for tag in tags for word in ("--tag", tag)))
