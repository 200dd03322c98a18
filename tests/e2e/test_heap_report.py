"""The heap's metrics over traces whose every event is known: made by hand, by perf, and by hiprofiler."""
import gzip
import math
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from harness.analysis import BOOT, REAL, query, record, report, section, warnings
from harness.kernel import OWN_MOUNTS
from harness.programs import ROOT, sonde
from harness.schema import pb

SAMPLE = ROOT.parent / "shared/samples/Mmap.htrace"
NAMES = ["main", "keep", "spike", "churn", "_ZN5Cache4fillEv", "malloc", "_Znwm"]
KEEP, SPIKE, CHURN, FILL = 1, 2, 3, 4  # Stacks: malloc, that function, main.
PAGE = 4096


def at(second, **member):
    return {"tv_sec": REAL // 10**9 + second, **member}


def alloc(second, stack, addr, size, tid=7, **more):
    return at(second, alloc_event={"pid": 7, "tid": tid, "addr": addr, "size": size, "stack_id": stack, **more})


def free(second, addr, tid=7):
    return at(second, free_event={"pid": 7, "tid": tid, "addr": addr})


def totals(second, stack, allocations, allocated, releases=0, released=0, **more):
    return at(second, statistics_event={"pid": 7, "callstack_id": stack, "apply_count": allocations,
                                        "apply_size": allocated, "release_count": releases, "release_size": released,
                                        **more})


@pytest.fixture
def save(tmp_path):
    def write(*events, **config):
        definitions = [{"file_path": {"id": 1, "name": "/bin/app"}}]
        for number, name in enumerate(NAMES, 1):
            frame = {"symbol_name_id": number, "file_path_id": 1, "offset": number * 256}
            definitions += [{"symbol_name": {"id": number, "name": name}},
                            {"frame_map": {"id": number, "frame": frame}}]
        definitions += [{"stack_map": {"id": stack, "frame_map_id": [6, *[7] * (stack == FILL), stack + 1, 1]}}
                        for stack in (KEEP, SPIKE, CHURN, FILL)]
        path = tmp_path / "heap.htrace"
        path.write_bytes(section(record("nativehook_config", pb.NativeHookConfig(**config)),
                                 record("nativehook", pb.BatchNativeHookData(events=[*definitions, *events]))))
        return path

    return write


def measure(path, metric, *flags):
    rows = report("heap", path, "--metric", metric, *flags)["functions"]
    return {row["function"]: row["self"] for row in rows if row["self"]}


def notes(path):
    return "\n".join(row[0] for row in query(path, "SELECT detail FROM health"))


EVENTS = [alloc(0, KEEP, 0x10, 100), alloc(1, CHURN, 0x20, 10), free(1, 0x20), alloc(2, SPIKE, 0x30, 5000, tid=8),
          alloc(3, CHURN, 0x20, 20), free(4, 0x30), alloc(5, KEEP, 0x40, 200), free(6, 0x20), free(6, 0x99)]
INTERVALS = [
    at(0, process={"pid": 7, "name": "app", "peak_size": 5120, "peak_time": REAL + 3 * 10**9}),
    totals(0, KEEP, 1, 100, tid=7, peak_size=100),
    totals(4, CHURN, 2, 30, 1, 10, tid=7, peak_size=20, temporary_count=1),
    totals(4, SPIKE, 1, 5000, 1, 5000, tid=8, peak_size=5000),
    totals(6, KEEP, 2, 300, tid=7, peak_size=100),
    totals(6, CHURN, 2, 30, 2, 30, tid=7, peak_size=20, temporary_count=1),
]
BOTH = pytest.mark.parametrize("events", [EVENTS, INTERVALS], ids=["events", "intervals"])


@BOTH
def test_every_metric_blames_the_allocator_s_caller(save, events):
    path = save(*events)
    expected = {
        "leaked": {"keep": 300},
        "peak": {"keep": 100, "spike": 5000, "churn": 20},
        "allocations": {"keep": 2, "spike": 1, "churn": 2},
        "allocated": {"keep": 300, "spike": 5000, "churn": 30},
        "releases": {"spike": 1, "churn": 2},
        "temporary": {"churn": 1},
        "growth": {"keep": 300},
    }
    for metric, functions in expected.items():
        assert measure(path, metric) == functions, metric
        folded = sonde("export", path, "--format=folded", "--metric", metric).stdout.splitlines()
        assert sorted(folded) == sorted(f"main;{name} {value}" for name, value in functions.items())
    sums = {metric: sum(functions.values()) for metric, functions in expected.items()}
    assert report("heap", path)["totals"] == [{"memory": "malloc", **sums}]
    assert list(report("summary", path)["heap"][0].values()) == ["malloc", 5, 5330, 300]


@BOTH
def test_a_time_range_counts_what_happened_within_it(save, events):
    path = save(*events)
    assert measure(path, "leaked", "--from=4.5s") == {"keep": 200}
    assert measure(path, "growth", "--from=4.5s") == {"keep": 200, "churn": -20}
    assert measure(path, "leaked", "--to=4.5s") == {"keep": 100, "churn": 20}
    assert measure(path, "peak", "--to=0.5s") == {"keep": 100}
    assert measure(path, "peak", "--from=2.5s") == {"keep": 100, "spike": 5000, "churn": 20}
    assert sum(measure(path, "peak", "--from=4.5s").values()) in (320, 300)  # Intervals do not see 320.


@BOTH
def test_a_release_belongs_to_the_thread_that_allocated(save, events):
    path = save(*events)
    threads = report("heap", path, "--metric=releases", "--by=thread")["threads"]
    assert {row["tid"]: row["total"] for row in threads} == {7: 2, 8: 1}
    assert measure(path, "peak", "--thread=8") == {"spike": 5000}
    assert [(row["module"], row["self"]) for row in report("heap", path, "--by=module")["modules"]] == [("app", 300)]
    assert [(row["function"], row["total"]) for row in report("heap", path, "--callers=keep")["callers"]] == [
        ("main", 300)]


def test_the_size_of_the_heap_is_a_counter(save):
    timeline = f"SELECT (ts - {BOOT}) / 1000000000, value FROM counters WHERE name = 'heap.malloc_bytes'"
    assert query(save(*INTERVALS), timeline) == [[0, 100], [4, 120], [6, 300]]
    assert query(save(*EVENTS), timeline) == [[0, 100], [1, 100], [2, 5100], [3, 5120], [4, 120], [5, 320], [6, 300]]


def test_names_are_demangled_in_every_export(save):
    path = save(alloc(0, FILL, 0x10, 77))
    assert measure(path, "leaked") == {"Cache::fill()": 77}
    assert "Cache::fill()" in sonde("export", path, "--format=flamegraph", "--metric=peak").stdout
    profile = gzip.decompress(sonde("export", path, "--format=pprof", "--metric=peak", text=False).stdout)
    assert b"Cache::fill()" in profile and b"bytes" in profile


def test_samples_count_for_what_they_stand_for(save):
    ours = save(alloc(0, KEEP, 0x10, 100, weight=2.5), alloc(0, KEEP, 0x20, 100, weight=2.5), free(1, 0x10),
                totals(2, CHURN, 1, 10, tid=7, estimated_apply_count=40, estimated_apply_size=400))
    assert measure(ours, "allocations") == {"keep": 5, "churn": 40}
    assert measure(ours, "leaked") == {"keep": 250, "churn": 400}
    assert "estimates" in notes(ours)
    assert report("heap", ours)["totals"][0]["temporary"] is None

    unweighted = save(alloc(0, KEEP, 0x10, 100), alloc(0, SPIKE, 0x20, 5000), totals(2, CHURN, 3, 300),
                      sample_interval=4096)
    weight = 1 / (1 - math.exp(-100 / 4096))
    assert measure(unweighted, "allocated") == {"keep": round(100 * weight), "spike": 5000,
                                                "churn": round(300 * weight)}


def test_hiprofiler_s_statistics_have_a_peak_but_no_temporaries(save):
    path = save(totals(0, KEEP, 1, 100), totals(1, SPIKE, 1, 900), totals(1, KEEP, 1, 100, 1, 100),
                totals(2, SPIKE, 1, 900, 1, 900))
    assert measure(path, "peak") == {"spike": 900}
    assert "do not count temporary" in sonde("report", "heap", path, "--metric=temporary", status=1).stderr


def test_munmap_releases_parts_of_mappings(save):
    def mmap(second, stack, page, pages):
        return at(second, mmap_event={"pid": 7, "tid": 7, "addr": page * PAGE, "size": pages * PAGE, "stack_id": stack})

    def munmap(second, page, size):
        return at(second, munmap_event={"pid": 7, "tid": 7, "addr": page * PAGE, "size": size})

    path = save(mmap(0, KEEP, 10, 3), munmap(1, 11, 1), mmap(2, SPIKE, 13, 4), mmap(3, CHURN, 16, 1),
                munmap(4, 10, 5 * PAGE), alloc(5, FILL, 0x10, 1))
    assert measure(path, "leaked", "--memory=mmap", "--to=1.5s") == {"keep": 2 * PAGE}
    assert measure(path, "leaked", "--memory=mmap") == {"spike": PAGE, "churn": PAGE}
    assert query(path, "SELECT dur FROM allocations WHERE event_type = 'MmapEvent'") == [[4 * 10**9], [None], [None]]
    assert "malloc or mmap" in sonde("report", "heap", path, "--memory=brk", status=None).stderr


def test_health_says_what_the_totals_lack(save):
    path = save(at(0, process={"pid": 7, "name": "app", "attached": True}), alloc(1, KEEP, 0x10, 1),
                at(2, process={"pid": 7, "name": "app", "attached": True, "inexact": True}))
    assert "earlier allocations of app (pid 7) are unknown" in sonde("report", "heap", path).stdout
    assert "totals of app (pid 7) are inexact" in warnings(path)
    assert "sonde record --heap" in sonde("report", "heap", save(), status=1).stderr


@pytest.mark.skipif(not SAMPLE.exists(), reason="needs hiprofiler's sample file")
def test_hiprofiler_s_own_file():
    rows = report("heap", SAMPLE)["totals"]
    assert [(row["allocations"], row["leaked"]) for row in rows] == [(325, 0), (196, 0)]
    assert [[row["allocated"], row["peak"]] for row in rows] == query(
        SAMPLE, "SELECT sum(heap_size), max(all_heap_size) FROM native_hook"
                " WHERE event_type IN ('AllocEvent', 'MmapEvent') GROUP BY event_type")


@pytest.fixture
def probes(root):
    """Qt Creator's memory trace points, on a copy of libc that no other program uses."""
    registers = {"x86_64": ["%di", "%si"], "aarch64": ["%x0", "%x1"]}.get(platform.machine())
    if not registers or not shutil.which("perf"):
        pytest.skip("needs perf, on x86-64 or arm64")
    group = f"sonde_test_{os.getpid()}"

    def add(libc):
        calls = {"malloc": ["requested_amount"], "calloc": ["requested_blocks", "requested_amount"],
                 "realloc": ["released_id", "requested_amount"], "memalign": ["align", "requested_amount"],
                 "free": ["released_id"]}
        symbols = subprocess.check_output(["nm", "-D", "--without-symbol-versions", libc], text=True).splitlines()
        addresses = {line.split()[-1]: line.split()[0] for line in symbols}
        flags = []
        for name, arguments in calls.items():
            fields = " ".join(f"{argument}={register}" for argument, register in zip(arguments, registers))
            flags += ["-a", f"{group}:{name}=0x{addresses[name]} {fields}"]
            result = "moved_id" if name == "realloc" else "obtained_id"
            flags += ["-a", f"{group}:{name}_ret=0x{addresses[name]}%return {result}=$retval"] * (name != "free")
        added = subprocess.run([*OWN_MOUNTS, "perf", "probe", "-x", libc, *flags], capture_output=True, text=True)
        if added.returncode:
            pytest.skip(f"perf cannot add probes here: {added.stderr}")
        return f"{group}:*"

    yield add
    subprocess.run([*OWN_MOUNTS, "perf", "probe", "-q", "-d", f"{group}:*"])


@pytest.mark.serial
def test_a_perf_data_with_probes_on_the_allocator(probes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    program = tmp_path / "calls"
    subprocess.run(["cc", "-O1", "-g", ROOT / "tests/workloads/allocator_calls.c", "-o", program,
                    f"-Wl,-rpath,{tmp_path}"], check=True)
    libc = Path(subprocess.check_output(["cc", "-print-file-name=libc.so.6"], text=True).strip())
    command = [*OWN_MOUNTS, "perf", "record", "-qN", "-m", "4M", "-e", probes(shutil.copy(libc, tmp_path)),
               "--call-graph", "dwarf"]
    subprocess.run([*command, "-o", tmp_path / "file.data", program], check=True)
    (tmp_path / "pipe.data").write_bytes(subprocess.check_output([*command, "-o", "-", program]))
    for path in (tmp_path / "file.data", tmp_path / "pipe.data"):
        assert measure(path, "allocations") == {"leak": 10, "borrow": 20, "grow": 3, "align": 1}
        assert measure(path, "leaked") == {"leak": 10000, "grow": 200, "align": 640}
        assert measure(path, "peak") == {"leak": 10000, "grow": 500000}
        assert measure(path, "temporary") == {"borrow": 20, "grow": 2}
        assert [row["function"] for row in report("heap", path, "--callers=leak")["callers"]] == ["main"]
