"""The real kernel's tracefs, without leaving a mount behind, and the events of a trace."""
import contextlib
import subprocess
from pathlib import Path

import pytest

from .programs import BUILD, Process
from .schema import pb

OWN_MOUNTS = ["unshare", "--mount"]  # Given a tracepoint, perf mounts tracefs and leaves it there.

WAKEUPS = BUILD / "tests/workloads/wakeups"


@contextlib.contextmanager
def private_tracefs():
    """A path to tracefs through the mount namespace of a child."""
    place = "/sys/kernel/tracing"
    script = f"{{ test -d {place}/instances || mount -t tracefs none {place}; }} && echo ready && exec cat"
    with Process(["unshare", "--mount", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            pytest.skip("tracefs cannot be mounted here")
        yield Path(f"/proc/{holder.pid}/root{place}")


def instances_of(tracefs, server):
    return list((tracefs / "instances").glob(f"sonde-*-{server.pid}-*"))


def results(trace):
    return trace.messages("ftrace-plugin", pb.TracePluginResult)


def events(trace, kind=None, tgid=None):
    """In time order. `kind` is a member of FtraceEvent without "_format"."""
    found = (event for result in results(trace) for detail in result.ftrace_cpu_detail for event in detail.event
             if kind in (None, event.WhichOneof("event").removesuffix("_format")) and tgid in (None, event.tgid))
    return sorted(found, key=lambda event: event.timestamp)
