"""What to record. The functions configure plugins as the flags of `sonde record` do. Times are in seconds."""
import math
from dataclasses import dataclass
from typing import Any, Optional

from . import pb
from ._errors import Error, Status
from ._schema import CONFIGS, Message


@dataclass(frozen=True)
class Source:
    plugins: tuple[Message, ...]  # Each a pb.ProfilerPluginConfig.
    for_target: tuple[Message, ...] = ()  # These replace their namesakes if there is a process to look at.


def milliseconds(seconds: Optional[float], what: str) -> int:
    """0, which the device takes for its default or for never, comes only from None."""
    if seconds is None:
        return 0
    if not 0.001 <= seconds <= 0xffffffff / 1000:
        raise Error(Status.INVALID_ARGUMENT, f"{what} must be from 0.001 s to 49 days, not {seconds}")
    return round(seconds * 1000)


def plugin(name: str, config: Optional[bytes] = None, /, *, interval: Optional[float] = None, optional: bool = False,
           **fields: Any) -> Source:
    """Any plugin: with the fields of its config message, or with an external plugin's `config` as it is."""
    if fields and (config is not None or name not in CONFIGS):
        raise Error(Status.INVALID_ARGUMENT, f"give the config of {name} either as bytes, or as fields if it is one "
                                             f"of {', '.join(sorted(CONFIGS))}")
    try:
        data = CONFIGS[name](**fields).SerializeToString() if fields else config or b""
    except (TypeError, ValueError) as cause:
        raise Error(Status.INVALID_ARGUMENT, f"the config of {name}: {cause}") from cause
    return Source((pb.ProfilerPluginConfig(name=name, config_data=data, optional=optional,
                                           sample_interval=milliseconds(interval, "interval")),))


def stats(interval: float = 0.5) -> Source:
    """CPU, memory, processes, disks and network."""
    configs: dict[str, dict[str, Any]] = {
        "cpu-plugin": {"report_process_info": True},
        "memory-plugin": {"all_counters": True},
        "process-plugin": {"report_process_tree": True, "report_cpu": True, "report_diskio": True},
        "diskio-plugin": {"report_io_stats": "IO_REPORT"},
        "network-plugin": {},
    }
    return Source(tuple(plugin(name, interval=interval, **fields).plugins[0] for name, fields in configs.items()),
                  plugin("memory-plugin", interval=interval, all_counters=True, report_process_mem_info=True).plugins)


def cpu(*events: str, hz: int = 0, call_graph: str = "dwarf", off_cpu: bool = False) -> Source:
    """Samples with call stacks."""
    return plugin("perf-plugin", events=[{"name": name} for name in events], frequency=hz,
                  call_graph=call_graph.upper(), off_cpu=off_cpu)


def heap(*, events: bool = False, sample: int = 0, interval: Optional[float] = None) -> Source:
    """Allocations, counted by stack unless `events` keeps each one. `sample` is in bytes."""
    period = 0 if events else milliseconds(interval, "interval") or 100
    return plugin("nativehook", blocked=True, js_stack_report=1, max_stack_depth=256, sample_interval=sample,
                  statistics_interval=math.ceil(period / 1000), statistics_interval_ms=period,
                  statistics_backoff=not events and interval is None)


def sched(*events: str) -> Source:
    """Who ran and who waited, and perhaps further tracepoints."""
    return plugin("ftrace-plugin", hitrace_categories=["sched"], ftrace_events=events, name_addresses=True)


def tracepoints(*events: str) -> Source:
    """Each is "GROUP/NAME", with wildcards, or "GROUP/NAME if FILTER"."""
    return plugin("ftrace-plugin", ftrace_events=events, name_addresses=True)


def sections(*categories: str) -> Source:
    """What the program marks with sonde/trace.h."""
    return plugin("sections-plugin", categories=categories)


def calls(*include: str) -> Source:
    """The calls of a program that was built with -finstrument-functions."""
    return plugin("calls-plugin", include=include)


def probe(*functions: str) -> Source:
    """Entry and exit of functions in a program as it is."""
    return plugin("probe-plugin", functions=functions)


def watch(*variables: str) -> Source:
    """Writes to variables."""
    return plugin("watch-plugin", watches=[{"name": name, "symbol": name} for name in variables])
