"""Record, stream and query Linux devices that run the Sonde profiler.

    device = sonde.connect("ssh://board")
    device.record("run.htrace", sonde.cpu(), command=["./app"]).wait()
    print(sonde.query("run.htrace", "SELECT count(*) AS samples FROM perf_sample"))
"""
from . import pb
from ._device import Device, connect
from ._errors import Error, Status
from ._events import Account, Event, Journal, Loss, Output, Record
from ._query import query
from ._recording import Recording, Result, Stream
from ._sources import Source, calls, cpu, heap, plugin, probe, sched, sections, stats, tracepoints, watch

__all__ = [
    "Account", "Device", "Error", "Event", "Journal", "Loss", "Output", "Record", "Recording", "Result", "Source",
    "Status", "Stream", "calls", "connect", "cpu", "heap", "pb", "plugin", "probe", "query", "sched", "sections",
    "stats", "tracepoints", "watch",
]
