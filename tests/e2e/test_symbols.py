"""--symbols and sonde symbolize, on the addresses of real programs. addr2line gives the right answers."""
import random
import re
import shutil
import zlib

import pytest

from harness import htrace, sonde
from harness.analysis import query, report, warnings
from harness.profiles import Frame, Sample, build_id, compile_workload, folded, tool, write_trace

OUTER = "shapes::Grid<unsigned long>::outer(unsigned long)"
CHAIN = f"{OUTER};shapes::Grid<unsigned long>::middle(unsigned long);innermost"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_workload("inlined.cc", tmp_path_factory.mktemp("build") / "deep/down/inlined")


def addresses(program):
    start, size = re.search(r"(\w+) (\w+) \w _ZN6shapes4Grid\w+outer", tool("nm", "-S", program)).groups()
    return range(int(start, 16), int(start, 16) + int(size, 16))


def stripped_trace(path, program, **identity):
    """What a device says of a stripped copy: a sample on each byte of one function, and no names."""
    identity = identity or {"build_id": bytes.fromhex(build_id(program))}
    samples = [Sample(n, [Frame(None, 1, address, n)]) for n, address in enumerate(addresses(program))]
    return write_trace(path, samples, modules=[{"id": 1, "path": "/opt/inlined", **identity}])


@pytest.mark.parametrize("flags", [["-gdwarf-4"], ["-gdwarf-5", "-gz", "-no-pie"]])
def test_lines_and_inlined_frames_are_those_of_addr2line(tmp_path, flags):
    program = compile_workload("inlined.cc", tmp_path / "build/inlined", *flags)
    trace = stripped_trace(tmp_path / "trace", program)
    assert list(folded(trace)) == [f"inlined+{addresses(program)[0]:#x}"]
    assert CHAIN in folded(trace, "--symbols", program.parent)
    ours = sonde("sql", trace, "--symbols", program, "--format=csv", "SELECT file || ':' || line AS place"
                 " FROM sample_frames ORDER BY address, depth DESC").stdout.split()[1:]
    theirs = tool("addr2line", "-i", "-e", program, *map(hex, addresses(program)))
    assert ours == re.sub(r" \(discriminator \d+\)", "", theirs).split()


def test_a_report_by_line_names_the_source(program, tmp_path):
    trace = stripped_trace(tmp_path / "trace", program)
    lines = report("cpu", trace, "--by=line", "--symbols", program.parents[2])["lines"]
    assert {(row["function"], row["line"]) for row in lines} >= {(OUTER, 22), ("innermost", 8)}
    assert all(row["file"].endswith("workloads/inlined.cc") for row in lines)
    assert "add --symbols" in sonde("report", "cpu", trace, "--by=line").stderr


def test_a_separate_debug_file_is_found_by_build_id_under_any_name(program, tmp_path):
    (tmp_path / "debug").mkdir()
    tool("objcopy", "--only-keep-debug", program, tmp_path / "debug/zzz")
    tool("strip", "--strip-debug", "-o", tmp_path / "debug/inlined", program)
    assert CHAIN in folded(stripped_trace(tmp_path / "trace", program), "--symbols", tmp_path / "debug")


def test_a_debuglink_needs_its_checksum(tmp_path):
    program = compile_workload("inlined.cc", tmp_path / "inlined", "-Wl,--build-id=none")
    debug = tmp_path / "inlined.debug"
    tool("objcopy", "--only-keep-debug", program, debug)
    for wrong in (0, 1):
        trace = stripped_trace(tmp_path / "trace", program, debuglink=debug.name,
                               debuglink_crc=zlib.crc32(debug.read_bytes()) ^ wrong)
        assert (CHAIN in folded(trace, "--symbols", debug)) != wrong


def test_another_build_gives_a_warning_and_no_names(program, tmp_path):
    trace = stripped_trace(tmp_path / "trace", program, build_id=b"another")
    result = sonde("export", trace, "--format=folded", "--symbols", program.parent)
    assert "outer" not in result.stdout and f"{program} is not used: it is another build" in result.stderr
    before = trace.read_bytes()
    assert "nothing was written" in sonde("symbolize", trace, "--symbols", program.parent, status=1).stderr
    assert trace.read_bytes() == before


def test_symbolize_keeps_the_symbols_for_good(program, tmp_path):
    trace = stripped_trace(tmp_path / "trace", program)
    trace.chmod(0o640)
    wanted = folded(trace, "--by=line", "--symbols", program)
    sonde("symbolize", trace, "--symbols", program, "-o", tmp_path / "copy")
    assert folded(tmp_path / "copy", "--by=line") == wanted != folded(trace, "--by=line")
    for _ in range(2):
        sonde("symbolize", trace, "--symbols", program)
        assert trace.read_bytes() == (tmp_path / "copy").read_bytes()
    assert trace.stat().st_mode & 0o777 == 0o640 and not warnings(trace)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "trace"]


def test_record_stores_the_symbols_of_a_stripped_program(program, tmp_path, root):
    trace = tmp_path / "trace"
    tool("strip", "-o", tmp_path / "stripped", program)
    sonde("record", "--cpu", "--symbols", program.parent, "-o", trace, "--", tmp_path / "stripped")
    assert htrace.read(trace).named("sonde-symbols")
    stacks = folded(trace)
    assert re.fullmatch(f"_start;.*;main;{re.escape(CHAIN)}", max(stacks, key=stacks.get))


def test_a_cut_trace_still_says_so_when_symbolized(program, tmp_path):
    trace = stripped_trace(tmp_path / "trace", program)
    trace.write_bytes(trace.read_bytes()[:-5])
    sonde("symbolize", trace, "--symbols", program)
    assert "is cut" in warnings(trace) and query(trace, "SELECT count(*) > 0 FROM stack_frame WHERE line") == [[1]]


def test_damaged_debug_files_do_no_harm(program, tmp_path):
    trace, damaged = stripped_trace(tmp_path / "trace", program), tmp_path / "damaged"
    tool("objcopy", "--only-keep-debug", program, tmp_path / "whole")
    for seed in range(40):
        chance, data = random.Random(seed), bytearray((tmp_path / "whole").read_bytes())
        for _ in range(30):
            data[chance.randrange(1024, len(data))] = chance.choice([0, 255, chance.randrange(256)])
        damaged.write_bytes(data)
        assert sum(folded(trace, "--symbols", damaged).values()) == len(addresses(program))
    shutil.copy(program, damaged)
    assert CHAIN in folded(trace, "--symbols", damaged)
