"""Putting a test's servers into the inventory, and reading the runs of sonde farm record."""
import json
from pathlib import Path

from . import htrace, numbered
from .programs import sonde


def enlist(name, server, *tags, address=None, certs=None):
    """Over TLS, as the admin unless `certs` says otherwise, and perhaps by way of a proxy."""
    _, device, _, certs = server.device_flags(certs, address)
    sonde("farm", "add", name, device, "--certs", certs, *(word for tag in tags for word in ("--tag", tag)))


def traces(run):
    """The manifest's entries, by device and repeat. Empty before there is a manifest."""
    path = Path(run) / "manifest.json"
    entries = json.loads(path.read_text())["traces"] if path.exists() else []
    return {(entry["device"], entry["repeat"]): entry for entry in entries}


def outcomes(run, repeat=1):
    return {device: entry["outcome"] for (device, number), entry in traces(run).items() if number == repeat}


def numbers_so_far(path):
    return len(numbered.numbers(htrace.read_unfinished(path).records))


def check_each_number_once(path, whole=True):
    """For a trace of the example plugin. Gives how many there are."""
    trace = htrace.read(path, whole=whole)
    found = numbered.numbers(trace.records)
    assert found == list(range(1, trace.accounts[numbered.NAME].produced + 1))
    return len(found)
