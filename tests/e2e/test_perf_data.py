"""Imports of perf.data: files that the real perf records here, checked against perf report, and one of hiperf's."""
import collections
import gzip
import json
import os
import random
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import zstandard

from harness import ROOT, sonde, wait_until
from harness.analysis import BOOT, MONO, query, record, report, section, warnings
from harness.kernel import OWN_MOUNTS
from harness.profiles import compile_workload, folded, tool
from harness.programs import Process

SAMPLES = ROOT.parent / "shared/samples"
CLOCK = ["-e", "cpu-clock", "-F", "999"]
RIGHTS = [] if os.geteuid() == 0 else ["--user-callchains"]  # Newer kernels refuse others, and perf gives up.
DWARF = ["--call-graph", "dwarf"]


@pytest.fixture(autouse=True)
def private_home(monkeypatch, tmp_path):
    """perf keeps copies of programs in ~/.debug, and sonde looks there."""
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    if not shutil.which("perf") or subprocess.run(["perf", "record", "-qN", *CLOCK, "true"], cwd=folder).returncode:
        pytest.skip("perf cannot record here")
    return compile_workload("split.c", folder / "split", "-fomit-frame-pointer")


def perf_record(path, flags, *command, pipe=False, wrapper=()):
    with path.open("wb") as out:
        subprocess.run([*wrapper, "perf", "record", "-q", *RIGHTS, "-o", "-" if pipe else path, *flags, "--", *command],
                       check=True, stdout=out if pipe else None)
    return path


def perf_report(path, key):
    """For each event, the samples and the period of each symbol, dso or pid."""
    text = tool("perf", "report", "-i", path, "--stdio", "--no-children", "--no-group", "--no-demangle", "-g", "none",
                "-t", "|", "-w", "20,20,200", "-F", f"sample,period,{key}", stderr=subprocess.DEVNULL)
    events = {}
    for line in text.splitlines():
        if heading := re.match(r"# Samples: .* of events? '(.*)'", line):
            counts = events.setdefault(heading[1], collections.defaultdict(lambda: [0, 0]))
        elif line.strip() and not line.startswith("#"):
            samples, period, name = (part.strip() for part in line.split("|")[:3])
            counts[name][0] += int(samples)
            counts[name][1] += int(period)
    return {event: dict(counts) for event, counts in events.items() if counts}


def ours(path, key):
    events = collections.defaultdict(dict)
    for event, name, *counts in query(path, f"SELECT event, {key}, count(*), sum(weight) FROM samples GROUP BY 1, 2"):
        events[event][name] = counts
    return dict(events)


def own_functions(events):
    names = {f"[.] {name}" for name in ("sixty", "thirty", "ten", "compare", "descend", "main")}
    return {event: {name: counts[name] for name in names & set(counts)} for event, counts in events.items()}


FORMS = {
    "flat": CLOCK,
    "fp": [*CLOCK, "-g"],
    "dwarf": [*CLOCK, *DWARF],
    "compressed": [*CLOCK, *DWARF, "-z"],
    "pipe": [*CLOCK, *DWARF],
    "pipe compressed": [*CLOCK, "-g", "-z"],
    "several events": ["-e", "cpu-clock/freq=999/,task-clock/period=3000000/,page-faults/period=5/", "-g"],
    "group": ["-e", "{cpu-clock,page-faults}:S", "-F", "999"],
    "build ids in mappings": [*CLOCK, *DWARF, "--buildid-mmap", "--sample-cpu", "-d"],
}


@pytest.mark.parametrize("form", FORMS)
def test_counts_are_those_of_perf_report(split, tmp_path, form):
    script = f"{split} 0.05 & {split} 0.05; wait; exec {split} 0.05"
    path = perf_record(tmp_path / "perf.data", FORMS[form], "sh", "-c", script, pipe="pipe" in form)
    by_symbol = own_functions(perf_report(path, "sym"))
    assert by_symbol == own_functions(ours(path, "'[.] ' || function"))
    assert any("[.] sixty" in counts for counts in by_symbol.values())
    by_thread = collections.defaultdict(collections.Counter)
    for event, counts in perf_report(path, "pid").items():
        for name, (samples, _) in counts.items():
            by_thread[event][int(name.split(":")[0])] += samples
    assert by_thread == {event: {tid: samples for tid, (samples, _) in counts.items()}
                         for event, counts in ours(path, "tid").items()}
    assert "damage" not in {kind for kind, in query(path, "SELECT kind FROM health")}


def test_a_process_that_was_running_before_perf_has_its_names(split, tmp_path):
    with Process([split, "60"]) as running:
        wait_until(lambda: int(Path(f"/proc/{running.pid}/stat").read_text().split()[13]), "it to spin")
        path = perf_record(tmp_path / "perf.data", [*CLOCK, *DWARF, "-p", str(running.pid)], split, "0.1")
    assert own_functions(perf_report(path, "sym")) == own_functions(ours(path, "'[.] ' || function"))
    assert all(stack.startswith(f"split (pid {running.pid});_start;") for stack in hot_stacks(path, "--by=process"))


def test_a_recording_of_the_whole_system_has_the_counts_of_perf_report(split, tmp_path, root):
    program = shutil.copy(split, tmp_path / "mine")
    path = perf_record(tmp_path / "perf.data", [*CLOCK, "-a", "-g", "-N"], program, "0.1")
    theirs, = perf_report(path, "dso").values()
    assert query(path, "SELECT count(*), sum(module = 'mine') FROM samples") == [
        [sum(samples for samples, _ in theirs.values()), theirs["mine"][0]]]


def hot_stacks(path, *flags, **options):
    stacks = [stack for stack in folded(path, *flags, **options) if re.search(r"\b(sixty|thirty|ten)\b", stack)]
    assert stacks
    return stacks


@pytest.fixture(scope="module")
def dwarf(split):
    return perf_record(split.with_name("dwarf.data"), [*CLOCK, *DWARF, "-N", "-k", "monotonic"], split, "0.1")


def test_dwarf_stacks_are_whole_from_a_file_a_pipe_and_a_packed_file(dwarf, tmp_path):
    assert all(re.match(r"_start;.*;main;(descend;){20}.*;compare;", stack) for stack in hot_stacks(dwarf))
    (tmp_path / "packed").write_bytes(gzip.compress(dwarf.read_bytes(), 1))
    with subprocess.Popen(["cat", dwarf], stdout=subprocess.PIPE) as cat:
        assert folded("-", stdin=cat.stdout) == folded(tmp_path / "packed") == folded(dwarf)


def test_frame_pointer_stacks_have_their_callers(split, tmp_path):
    program = compile_workload("inlined.cc", tmp_path / "inlined", "-O0", "-fno-omit-frame-pointer")
    path = perf_record(tmp_path / "perf.data", [*CLOCK, "-g"], program)
    stacks = folded(path, "--symbols", program)
    assert re.search(r"main;shapes::.*::outer\(.*;shapes::.*::middle\(.*;innermost$", max(stacks, key=stacks.get))


def test_a_small_snapshot_is_marked_with_its_remedy(split, tmp_path):
    path = perf_record(tmp_path / "perf.data", [*CLOCK, "--call-graph", "dwarf,1024"], split, "0.1")
    assert all(stack.startswith("[truncated];descend") for stack in hot_stacks(path))
    assert "dwarf,65528" in warnings(path)


@pytest.mark.parametrize("pipe", [False, True])
def test_a_replaced_program_never_lends_its_names_and_a_sysroot_brings_them_back(split, tmp_path, pipe):
    program, kept = tmp_path / "program", tmp_path / "root" / tmp_path.relative_to("/") / "program"
    shutil.copy(split, program)
    path = perf_record(tmp_path / "perf.data", [*CLOCK, "-N"], program, "0.1", pipe=pipe)
    kept.parent.mkdir(parents=True)
    program.rename(kept)
    compile_workload("split.c", program, "-Dsixty=impostor", "-Wl,--build-id=md5")
    answer = report("cpu", path)
    assert answer["functions"][0]["function"].startswith("program+0x")
    assert any(f"{program} is not the file that ran" in row["detail"] for row in answer["health"])
    assert hot_stacks(path, "--sysroot", tmp_path / "root")
    assert pipe or hot_stacks(path, "--symbols", kept)


def test_another_machine_s_file_takes_no_names_from_this_one(split, tmp_path):
    path = perf_record(tmp_path / "perf.data", CLOCK, split, "0.1", pipe=True)
    release = tool("uname", "-r").strip().encode()
    path.write_bytes(path.read_bytes().replace(release, b"X" * len(release)))
    assert query(path, "SELECT count(*) > 0, total(named) FROM stack_function WHERE module_id NOT NULL") == [[1, 0]]


def test_a_tracepoint_through_a_pipe_has_its_name_and_count(split, tmp_path, root):
    event = ["-e", "sched:sched_process_exec"]
    if subprocess.run([*OWN_MOUNTS, "perf", "stat", *event, "true"], capture_output=True).returncode:
        pytest.skip("perf has no tracepoints here")
    path = perf_record(tmp_path / "perf.data", [*event, "-g"], "sh", "-c", "/bin/true; /bin/true; :", pipe=True,
                       wrapper=OWN_MOUNTS)
    assert query(path, "SELECT event, count(*) FROM samples WHERE thread = 'true'") == [["sched:sched_process_exec", 2]]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_generated_code_is_named_from_the_perf_map(split, tmp_path):
    script = ("function hot(x) { for (let i = 0; i < 1e6; i++) x = (x * 3 + 1) | 0; return x }"
              "while (process.cpuUsage().user < 3e5) hot(1); fs.writeFileSync(process.argv[1], `${process.pid}`)")
    path = perf_record(tmp_path / "perf.data", [*CLOCK, "-N"], "node", "--perf-basic-prof", "--no-logfile-per-isolate",
                       f"--logfile={tmp_path}/log", "--no-turbo-inlining", "-e", script, tmp_path / "pid")
    (tmp_path / "root/tmp").mkdir(parents=True)
    shutil.move(f"/tmp/perf-{(tmp_path / 'pid').read_text()}.map", tmp_path / "root/tmp")
    functions = report("cpu", path, "--sysroot", tmp_path / "root")["functions"]
    assert any("hot" in row["function"] and row["module"] == "[jit]" for row in functions)


def test_branch_records_and_losses_in_a_file_made_by_hand(tmp_path):
    """It stands in for a CPU with LBR, and is packed as newer versions of perf do."""
    def event(kind, layout, *values, misc=2):
        body = struct.pack(f"<{layout}", *values)
        return struct.pack("<IHH", kind, misc, 8 + len(body)) + body

    ip_tid_time_branches, call_stack = 1 | 2 | 4 | 1 << 11, 1 << 11
    attr = event(64, "IIQQQ40xQ", 0, 80, 0, 1000, ip_tid_time_branches, call_stack)
    packed = zstandard.compress(b"".join([
        event(1, "IIQQQ8s", 7, 7, 0x1000, 0x1000, 0, b"/gone"), event(2, "QQ", 0, 5),
        event(9, "QIIQQ6Q", 0x1300, 7, 7, 50, 2, 0x1210, 0x12f0, 0, 0x1110, 0x1200, 0)]))
    halves = packed[:20], packed[20:]
    path = tmp_path / "perf.data"
    path.write_bytes(b"PERFILE2" + struct.pack("<Q", 16) + attr
                     + b"".join(event(83, f"Q{len(half)}s3x", len(half), half) for half in halves))
    assert folded(path, "--metric=period") == {"gone+0x110;gone+0x210;gone+0x300": 1000}
    assert query(path, "SELECT delivered, lost FROM source") == [[1, 5]]


def test_a_section_of_an_htrace_joins_its_timeline(dwarf, tmp_path):
    path = tmp_path / "both.htrace"
    path.write_bytes(section(record("other-plugin")) + section(dwarf.read_bytes(), kind=1))
    assert folded(path) == folded(dwarf)
    assert query(path, "SELECT DISTINCT timestamp_trace - timeStamp FROM perf_sample") == [[BOOT - MONO]]


def test_a_cut_or_unfinished_file_keeps_its_samples_and_says_so(dwarf, tmp_path):
    data, path = dwarf.read_bytes(), tmp_path / "perf.data"
    offset, size = struct.unpack_from("<QQ", data, 40)
    path.write_bytes(data[:offset + size // 2])
    assert 0 < sum(folded(path).values()) < sum(folded(dwarf).values()) and "is cut" in warnings(path)
    path.write_bytes(data[:48] + bytes(8) + data[56:offset + size])
    assert hot_stacks(path) == hot_stacks(dwarf) and "unfinished" in warnings(path)
    path.write_bytes(data[:50])
    assert "header is cut" in sonde("info", path, status=1).stderr


@pytest.mark.parametrize("form", ["fp", "compressed", "pipe", "group"])
def test_damage_never_crashes_the_import(split, tmp_path, form):
    flags = [flag.replace("dwarf", "dwarf,256") for flag in FORMS[form]]
    data = perf_record(tmp_path / "perf.data", flags, split, "0.02", pipe=form == "pipe").read_bytes()
    survive_damage(data, tmp_path)


def survive_damage(data, folder):
    for seed in range(20):
        chance, damaged = random.Random(seed), bytearray(data)
        for _ in range(chance.choice([2, 10, 60])):
            damaged[chance.randrange(8, len(data))] = chance.choice([0, 255, chance.randrange(256)])
        (folder / "damaged").write_bytes(damaged)
        result = sonde("report", "cpu", folder / "damaged", "--sysroot", folder, status=None)
        assert result.returncode in (0, 1) and "out of memory" not in result.stderr, result.stderr


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs SmartPerf's sample traces")
def test_hiperf_s_file_has_trace_streamer_s_counts_and_its_own_stacks(tmp_path):
    path, inside = SAMPLES / "perfCompressed.data", tmp_path / "inside.htrace"
    inside.write_bytes(section(record("hiperf-plugin_config")) + section(path.read_bytes(), kind=1))
    for case in json.loads((SAMPLES / "expected.json").read_text())[path.name]:
        assert query(path, case["sql"]) == query(inside, case["sql"]) == case["result"]
    assert any(re.search("uv_run;uv__io_poll;epoll_wait;el0_sync_compat;.*;schedule;", stack) for stack in folded(path))
    survive_damage(path.read_bytes(), tmp_path)
