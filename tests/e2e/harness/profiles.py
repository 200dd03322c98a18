"""Traces of perf-plugin records made by hand, programs to name their frames after, and a profile's exports."""
import collections
import re
import subprocess

from .analysis import BOOT, record, section
from .programs import ROOT, sonde
from .schema import pb

MS = 10**6
Frame = collections.namedtuple("Frame", "name module address offset", defaults=(1, None, 0))
Sample = collections.namedtuple("Sample", "ms stack thread weight event end",
                                defaults=(1, MS, 0, pb.STACK_END_COMPLETE))

MODULES = [{"id": 1, "path": "/bin/app"}, {"id": 2, "path": "/lib/libz.so"},
           {"id": 3, "path": "[kernel.kallsyms]", "kind": "KERNEL"}]
THREADS = [{"id": 1, "pid": 10, "tid": 10, "name": "app", "process_name": "app"},
           {"id": 2, "pid": 10, "tid": 11, "name": "worker", "process_name": "app"},
           {"id": 3, "pid": 20, "tid": 20, "name": "other", "process_name": "other"}]
EVENTS = [{"id": 0, "name": "cpu-clock", "nanoseconds": True}]


def _deltas(values):
    return [after - before for before, after in zip([0, *values], values)]


def perf_records(samples, modules=MODULES, threads=THREADS, events=EVENTS, plugin="perf-plugin"):
    """A record of definitions and one of samples. A stack is a list of names and Frames, outermost first."""
    names, frames, nodes, leaves = {}, {}, {}, []
    for sample in samples:
        node = sample.end
        for frame in (Frame(item) if isinstance(item, str) else item for item in sample.stack):
            if frame.name:
                names.setdefault(frame.name, len(names) + 1)
            node = nodes.setdefault((node, frames.setdefault(frame, len(frames) + 1)), len(nodes) + 16)
        leaves.append(node)
    definitions = pb.PerfRecord(events=events, definitions={
        "strings": {"first_id": 1, "texts": list(names)}, "modules": modules, "threads": threads,
        "frames": {"first_id": 1, "modules": [frame.module for frame in frames],
                   "addresses": [frame.address or 0x1000 * number for frame, number in frames.items()],
                   "names": [names.get(frame.name, 0) for frame in frames],
                   "offsets": [frame.offset for frame in frames]},
        "stacks": {"first_id": 16, "caller_distances": [node - caller for (caller, _), node in nodes.items()],
                   "frames": [frame for _, frame in nodes]}})
    data = pb.PerfRecord(samples={
        "time_deltas": _deltas([BOOT + sample.ms * MS for sample in samples]), "stacks": leaves,
        "threads": [sample.thread for sample in samples], "cpus": [0] * len(samples),
        "weight_deltas": _deltas([sample.weight for sample in samples]), "events": [s.event for s in samples]})
    return record(plugin, definitions), record(plugin, data)


def write_trace(path, samples, **options):
    path.write_bytes(section(*perf_records(samples, **options)))
    return path


def folded(path, *flags, **options):
    """The value of each stack."""
    lines = sonde("export", path, "--format=folded", *flags, **options).stdout.split("\n")[:-1]
    stacks = {stack: int(value) for stack, value in (line.rsplit(" ", 1) for line in lines)}
    assert len(stacks) == len(lines)
    return stacks


def tool(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def compile_workload(name, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    tool("g++" if name.endswith(".cc") else "gcc", "-O2", "-g", *flags, "-o", output, ROOT / "tests/workloads" / name)
    return output


def build_id(path):
    return re.search(r"Build ID: (\w+)", tool("readelf", "-n", path))[1]
