"""usage: make_seeds.py TARGET FOLDER

Makes the seeds that are binary, from the schemas and from our own workloads. Those that are text are in seeds/.
"""
import gzip
import io
import math
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import zstandard

import layouts
from harness import pb, sonde
from harness.analysis import BOOT, record, section
from harness.profiles import compile_workload
from harness.timing import TRACE_FLAGS, build

HERE = Path(__file__).resolve().parent

PAYLOADS = {
    "cpu-plugin": pb.CpuData, "diskio-plugin": pb.DiskioData, "ftrace-plugin": pb.TracePluginResult,
    "gpu-plugin": pb.GpuData, "hidump-plugin": pb.HidumpInfo, "hilog-plugin": pb.HilogInfo,
    "hisysevent-plugin": pb.HisyseventInfo, "memory-plugin": pb.MemoryData, "nativehook": pb.BatchNativeHookData,
    "network-plugin": pb.NetworkDatas, "network-profiler": pb.NetworkProfilerResult, "perf-plugin": pb.PerfRecord,
    "process-plugin": pb.ProcessData, "xpower-plugin": pb.OptimizeReport, "watch-plugin": pb.TimingRecord,
    "sonde-session": pb.SessionHeader, "sonde-journal": pb.JournalEntry,
}


def value_for(field, number):
    """`number` is small, or says "most" or "least". An id stays small, so that what it names is still found."""
    if field.cpp_type == field.CPPTYPE_STRING:
        return "a" if field.type == field.TYPE_STRING else b"\1\1\1\1"
    if field.cpp_type in (field.CPPTYPE_BOOL, field.CPPTYPE_ENUM):
        return 1
    if isinstance(number, int) or re.search(r"(id|^cpu|type|kind|sec|timestamp)s?$", field.name):
        return number if isinstance(number, int) else 1
    ends = {field.CPPTYPE_INT32: (2**31 - 1, -2**31), field.CPPTYPE_UINT32: (2**32 - 1, 2**31),
            field.CPPTYPE_INT64: (2**63 - 1, 1 - 2**63), field.CPPTYPE_UINT64: (2**63 - 1, 2**63 + 1)}
    return ends.get(field.cpp_type, (math.inf, math.nan))[number == "least"]


def fill(message, number, choice=0, depth=0):
    """Sets every field. A list of alternatives gets one of each."""
    for field in message.DESCRIPTOR.fields:
        rivals = field.containing_oneof.fields if field.containing_oneof else [field]
        if field is not rivals[choice % len(rivals)]:
            continue
        repeats = field.label == field.LABEL_REPEATED
        if not field.message_type:
            value = value_for(field, number)
            getattr(message, field.name).append(value) if repeats else setattr(message, field.name, value)
        elif depth < 6 and not field.message_type.GetOptions().map_entry:
            count = max([1] + [len(oneof.fields) for oneof in field.message_type.oneofs]) if repeats else 1
            for index in range(count):
                member = getattr(message, field.name)
                fill(member.add() if repeats else member, number, index, depth + 1)
    return message


def htrace(scratch):
    for name, payload in PAYLOADS.items():
        for suffix, numbers in ("", (1, 2)), ("-extreme", (1, "most", "most", "least", "most")):
            yield name + suffix, section(*(record(name, fill(payload(), number), tv_sec=BOOT // 10**9 + index)
                                           for index, number in enumerate(numbers)))
    program = build(scratch / "program", HERE / "program.c", "-finstrument-functions", *TRACE_FLAGS)
    for flags in (["--sections", "--frames", "--http"], ["--calls"], ["--heap"], ["--heap", "--heap-events"],
                  ["--cpu", "--cpu-hz=999"]):
        path = scratch / f"{flags[-1][2:]}.htrace"
        # A machine may refuse to sample.
        if sonde("record", *flags, "-o", path, "--", program, status=None).returncode == 0:
            yield path.name, path.read_bytes()


def json(scratch):
    """The importer's wrappers."""
    text = (HERE / "seeds/json/appletrace").read_bytes()
    yield "gzip", gzip.compress(text[:20], 0, mtime=0) + gzip.compress(text[20:], mtime=0)
    yield "zlib", zlib.compress(text)
    yield "zstd", zstandard.compress(text)
    yield "utf-16", text.decode().encode("utf-16")
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo("notes"), "hello", method)
            with archive.open("trace", "w", force_zip64=True) as member:
                member.write(text)
        yield f"zip-{method}", out.getvalue()


def perf_data(scratch):
    yield from layouts.perf_data()
    compile_workload("split.c", scratch / "split")
    forms = {"fp": ["-g", "-s", "--switch-events"], "dwarf": ["--call-graph", "dwarf,128", "--buildid-mmap"],
             "group": ["-e", "{task-clock,page-faults}:Su", "-d", "--sample-cpu"], "zstd": ["-g", "-z"],
             "pipe": ["-g"]}
    for name, flags in forms.items() if shutil.which("perf") else ():
        run = subprocess.run(["perf", "record", "-qN", "--no-bpf-event", "-e", "cpu-clock:u", "-F", "499", *flags,
                              "-o", "-" if name == "pipe" else "perf.data", "./split", "0.01"],
                             cwd=scratch, capture_output=True)
        if run.returncode == 0:
            yield name, run.stdout if name == "pipe" else (scratch / "perf.data").read_bytes()


def frames(scratch):
    def frame(body, flag=0):
        envelope = pb.Envelope(call_id=1, method="FetchData", body=body, status=3, error="a", end=True)
        encoded = zstandard.compress(envelope.SerializeToString()) if flag else envelope.SerializeToString()
        return struct.pack(">BI", flag, len(encoded)) + encoded

    body = fill(pb.ProfilerPluginData(), 1).SerializeToString()
    yield "plain", frame(body) + frame(b"")
    yield "zstd", frame(body * 3, 1) + frame(body)


def elf(scratch):
    small = (TRACE_FLAGS[0], "-DSONDE_TRACE_DISABLE", "-g0", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16")
    for name, flags in ("program", ()), ("library", ("-s", "-shared", "-fPIC", "-Wl,--no-eh-frame-hdr")):
        content = build(scratch / name, HERE / "program.c", *small, *flags).read_bytes()
        yield name, content
        yield f"{name}-arm", content[:18] + struct.pack("<H", 40) + content[20:]


MAKERS = {maker.__name__: maker for maker in (elf, frames, htrace, json, perf_data, *layouts.MAKERS)}


def make_seeds(target, folder):
    with tempfile.TemporaryDirectory(prefix="sonde-seeds-") as scratch:
        for name, content in MAKERS[target](Path(scratch)) if target in MAKERS else ():
            (folder / name).write_bytes(content)


if __name__ == "__main__":
    make_seeds(sys.argv[1], Path(sys.argv[2]))
