"""The real kernel's tracefs, without leaving a mount behind, and the events of a trace."""
import contextlib
import shlex
import subprocess
from pathlib import Path

import pytest

from .programs import BUILD, Process
from .schema import pb

OWN_MOUNTS = ["unshare", "--mount"]  # Given a tracepoint, perf mounts tracefs and leaves it there.

WAKEUPS = BUILD / "tests/workloads/wakeups"


@contextlib.contextmanager
def _mounted(script, what):
    """The pid of a child that has run `script` in a mount namespace of its own."""
    argv = [*OWN_MOUNTS, "sh", "-c", f"{{ {script}; }} && echo ready && exec cat"]
    with Process(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            pytest.skip(f"{what} cannot be mounted here")
        yield holder.pid


@contextlib.contextmanager
def private_tracefs():
    """A path to tracefs through the mount namespace of a child."""
    place = "/sys/kernel/tracing"
    with _mounted(f"test -d {place}/instances || mount -t tracefs none {place}", "tracefs") as pid:
        yield Path(f"/proc/{pid}/root{place}")


@contextlib.contextmanager
def small_disk(place, size):
    """A tmpfs on `place` in the mount namespace of a child: a path to it from here, and a command that enters there."""
    place.mkdir()
    with _mounted(f"mount -t tmpfs -o size={size},mode=700 tmpfs {shlex.quote(str(place))}", "a tmpfs") as pid:
        yield Path(f"/proc/{pid}/root{place}"), ["nsenter", "--mount", "--target", pid]


def instances_of(tracefs, server):
    return list((tracefs / "instances").glob(f"sonde-*-{server.pid}-*"))


def results(trace):
    return trace.messages("ftrace-plugin", pb.TracePluginResult)


def events(trace, kind=None, tgid=None):
    """In time order. `kind` is a member of FtraceEvent without "_format"."""
    found = (event for result in results(trace) for detail in result.ftrace_cpu_detail for event in detail.event
             if kind in (None, event.WhichOneof("event").removesuffix("_format")) and tgid in (None, event.tgid))
    return sorted(found, key=lambda event: event.timestamp)
