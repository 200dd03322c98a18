"""Run folders made by hand, so that clocks and failures are known exactly."""
import json
import uuid

from .analysis import BOOT, CLOCKS, marks, section

HOST = 1_800_000_000 * 10**9
MS = 10**6


def frames(lengths, name="draw", boot=BOOT):
    """A trace with a slice of each length in ms, and a counter, every 100 ms."""
    events = [event for i, length in enumerate(lengths) for start in [boot + 100 * MS * (i + 1)] for event in (
        (start, f"B|7|{name}"), (start + 1, f"C|7|queue|{i}"), (start + int(length * MS), "E|7"))]
    return section(marks(0, *events), clocks=(boot, *CLOCKS[1:]))


def clock(device_ns=BOOT, host_ns=HOST, drift_ppb=0):
    return {"device_ns": str(device_ns), "host_ns": str(host_ns), "drift_ppb": drift_ppb, "uncertainty_ns": 40_000}


def entry(device, content=None, **fields):
    """Without `content`, which is the trace, the device was unreachable."""
    usual = {"outcome": "ok", "clock": clock()} if content else {"outcome": "unreachable", "error": "no route"}
    return {"device": device, "repeat": 1, "tags": [], "content": content, **usual, **fields}


def write_run(folder, entries, **fields):
    folder.mkdir(exist_ok=True)
    traces = [dict(trace) for trace in entries]
    for number, trace in enumerate(traces):
        if content := trace.pop("content"):
            (folder / trace.setdefault("file", f"{number}.htrace")).write_bytes(content)
    (folder / "manifest.json").write_text(json.dumps({
        "version": 1, "id": uuid.uuid4().hex, "started": "2027-01-15T08:00:00Z", "labels": {}, "command": [],
        "repeats": max(trace["repeat"] for trace in traces), "warmup": 0, "traces": traces, **fields}))
    return folder
