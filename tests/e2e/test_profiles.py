"""sonde report cpu, the perf tables and the three exports of stacks, on traces whose answers are known."""
import gzip
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from harness import pb, sonde
from harness.analysis import query, record, report, section, warnings
from harness.profiles import EVENTS, MS, Frame, Sample, folded, perf_records, tool, write_trace

SVG = "{http://www.w3.org/2000/svg}"
DEFLATE, READ = Frame("deflate", 2), Frame("sys_read", 3)
SAMPLES = [
    *(Sample(ms, ["main", "parse", "parse", "scan"]) for ms in range(4)),
    *(Sample(ms, ["main", "parse"]) for ms in range(4, 6)),
    *(Sample(ms, ["work", "scan", DEFLATE], thread=2) for ms in range(6, 9)),
    Sample(9, ["main", READ], thread=3),
]
HOSTILE = ["a;b 5\nc 7", "<script>alert(1)</script>", "]]>&amp;\"'", "\x1b[2J\ufffe", "=1+1", "名前" * 200]


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "known.htrace", SAMPLES)


def rows(path, table, columns, *flags):
    return [tuple(row[column] for column in columns.split()) for row in report("cpu", path, *flags)[table]]


def test_self_and_total_count_recursion_once(trace):
    assert rows(trace, "functions", "function self total total_percent") == [
        ("scan", 4, 7, 70), ("deflate", 3, 3, 30), ("parse", 2, 6, 60), ("sys_read", 1, 1, 10), ("main", 0, 7, 70),
        ("work", 0, 3, 30)]
    assert rows(trace, "functions", "function", "--sort=total", "-n3") == [("main",), ("scan",), ("parse",)]


def test_the_summary_has_the_hottest_functions(trace):
    assert report("summary", trace)["functions"][0] == {
        "samples": 4, "share_percent": 40, "module": "app", "function": "scan"}


def test_grouping_by_module_thread_and_process(trace):
    assert rows(trace, "modules", "module self total", "--by=module") == [
        ("app", 6, 10), ("libz.so", 3, 3), ("[kernel.kallsyms]", 1, 1)]
    assert rows(trace, "threads", "pid tid thread total", "--by=thread") == [
        (10, 10, "app", 6), (10, 11, "worker", 3), (20, 20, "other", 1)]
    assert rows(trace, "processes", "process total", "--by=process") == [("app", 9), ("other", 1)]


def test_callers_and_callees(trace):
    assert rows(trace, "callers", "function total", "--callers=scan") == [("parse", 4), ("work", 3)]
    assert rows(trace, "callees", "function total", "--callees=parse") == [("parse", 4), ("scan", 4), ("[self]", 2)]
    assert rows(trace, "callers", "module total", "--callers=defl", "--by=module") == [("app", 3)]


def test_trees_from_the_top_and_from_the_bottom(trace):
    assert rows(trace, "tree", "depth function total self", "--tree", "--min-percent=35") == [
        (0, "main", 7, 0), (1, "parse", 6, 2), (2, "parse", 4, 0), (3, "scan", 4, 4)]
    assert rows(trace, "tree", "depth function total self", "--bottom-up", "--thread=worker") == [
        (0, "deflate", 3, 3), (1, "scan", 3, 0), (2, "work", 3, 0)]
    assert re.search(r"app +main\n.*app {3,}parse\n", sonde("report", "cpu", trace, "--tree").stdout)


def test_a_range_and_a_task_limit_every_view(trace):
    assert folded(trace, "--from=3ms", "--to=7ms") == {
        "main;parse;parse;scan": 1, "main;parse": 2, "work;scan;deflate": 1}
    assert folded(trace, "--process=other", "--by=thread") == {"other (tid 20);main;sys_read": 1}
    assert rows(trace, "events", "event samples time_ns", "--from=8ms") == [("cpu-clock", 2, 2 * MS)]


@pytest.mark.parametrize("flags, message", [
    (["--by=colour"], "--by takes function"), (["--metric=heat"], "--metric takes samples, period, off-cpu"),
    (["--callers=prase"], "did you mean 'parse'"), (["--callers=a"], "part of several functions"),
    (["--event=cycles"], "no event 'cycles', but cpu-clock"), (["--metric=off-cpu"], "--off-cpu' records that"),
    (["--tree", "--callers=main"], "choose one of"), (["--tree", "--min-percent=x"], "from 0 to 100"),
    (["--symbols=/nonexistent"], "No such file")])
def test_a_wrong_request_says_what_is_right(trace, flags, message):
    result = sonde("report", "cpu", trace, *flags, status=None)
    assert result.returncode in (1, 2) and message in result.stderr


def test_a_trace_without_samples_names_the_flag(tmp_path):
    (tmp_path / "empty").write_bytes(section(record("other-plugin")))
    assert "'sonde record --cpu' records that" in sonde("report", "cpu", tmp_path / "empty", status=1).stderr


def test_events_are_kept_apart_and_waits_are_clipped_to_the_range(tmp_path):
    events = [*EVENTS, {"id": 1, "name": "off-cpu", "nanoseconds": True, "off_cpu": True},
              {"id": 2, "name": "page-faults:u"}]
    path = write_trace(tmp_path / "events", [
        Sample(0, ["main"]), Sample(1, ["main", "touch"], weight=7, event=2),
        Sample(50, ["main", "sleep"], weight=40 * MS, event=1)], events=events, plugin="hiperf-plugin")
    assert folded(path) == {"main": 1}
    assert folded(path, "--event=page-faults", "--metric=period") == {"main;touch": 7}
    assert folded(path, "--metric=off-cpu") == folded(path, "--event=off-cpu") == {"main;sleep": 40 * MS}
    assert folded(path, "--metric=wall", "--to=25ms") == {"main": MS, "main;sleep": 15 * MS}


def test_the_perf_tables_join_as_trace_streamer_s_do(trace):
    assert query(trace, """SELECT c.depth, f.symbol, f.path, d.data, t.thread_name, t.process_id, r.report_value
        FROM perf_sample s JOIN perf_callchain c USING (callchain_id) JOIN data_dict d ON d.id = c.name
        JOIN perf_files f ON f.file_id = c.file_id AND f.serial_id = c.symbol_id JOIN perf_thread t USING (thread_id)
        JOIN perf_report r ON r.id = s.event_type_id WHERE s.id = 9 ORDER BY c.depth""") == [
        [0, "main", "/bin/app", "main", "other", 20, "cpu-clock"],
        [1, "sys_read", "[kernel.kallsyms]", "sys_read", "other", 20, "cpu-clock"]]
    assert query(trace, "SELECT function, thread, count(*) FROM samples GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 2") == [
        ["scan", "app", 4], ["deflate", "worker", 3]]
    assert query(trace, "SELECT count(*) FROM samples JOIN sample_frames f USING (stack_id)"
                        " WHERE f.function = 'main'") == [[7]]


def test_health_gives_the_share_and_remedy_of_cut_stacks_and_missing_names(tmp_path):
    path = write_trace(tmp_path / "cut", [
        Sample(0, ["deep"], end=pb.STACK_END_TRUNCATED), Sample(1, ["lost"], end=pb.STACK_END_NO_UNWIND_INFO),
        Sample(2, [Frame(None, 2, 0x1010, 0x10)]), Sample(3, [Frame(None, 2, 0x1020, 0x20)])])
    assert folded(path) == {"[truncated];deep": 1, "[broken];lost": 1, "libz.so+0x1000": 2}
    assert re.search(r"1 of 4 stacks \(25.0%\) are deeper .* --call-graph dwarf,", warnings(path))
    assert re.search(r"50.0% of the samples .* \(libz.so 50.0%\); --symbols", warnings(path))


def test_cpp_and_rust_names_are_demangled_within_bounds(tmp_path):
    bomb = "_Z1f1AI1BE" + "".join(f"S_IS{n:X}_S{n:X}_E" for n in range(1, 16)) + "".join(
        f"S_IS{chr(n)}_S{chr(n)}_E" for n in range(ord("G"), ord("Z") + 1))
    names = {"_ZN2ns3Foo3barEi": "ns::Foo::bar(int)", "_ZdlPv@plt": "operator delete(void*)@plt", "_Zbad": "_Zbad",
             "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write", "_RNvCs1234_7mycrate3foo": "mycrate::foo",
             bomb: bomb}
    path = write_trace(tmp_path / "names", [Sample(0, list(names))])
    assert list(folded(path)) == [";".join(names.values())]
    assert rows(path, "callees", "function", "--callees=ns::Foo::bar") == [("operator delete(void*)@plt",)]


def test_a_record_with_an_undefined_id_is_damage_and_the_rest_stays(tmp_path):
    definitions, data = perf_records(SAMPLES)
    bad = [pb.PerfRecord(samples={"time_deltas": [1, 1], "threads": [1, 1], "stacks": [16, 999], "cpus": [0, 0],
                                  "weight_deltas": [1, 0]}),
           pb.PerfRecord(samples={"time_deltas": [1], "threads": [1]}),
           pb.PerfRecord(definitions={"stacks": {"first_id": 99, "caller_distances": [0], "frames": [1]}})]
    path = tmp_path / "damaged"
    path.write_bytes(section(definitions, *(record("perf-plugin", message) for message in bad), data))
    assert sum(folded(path).values()) == len(SAMPLES)
    assert warnings(path).count("does not decode") == len(bad)


def test_an_endless_stack_keeps_its_innermost_frame(tmp_path):
    path = write_trace(tmp_path / "deep", [Sample(0, ["again"] * 5000 + ["leaf"])])
    assert folded(path, "--by=process") == {";".join(["app (pid 10)"] + ["again"] * 4095 + ["leaf"]): 1}
    assert len(flame_frames(sonde("export", path, "--format=flamegraph", "--by=process").stdout)) == 4098


PPROF_SCHEMA = """syntax = "proto3";
message Profile { repeated Type types = 1; repeated Sample samples = 2; repeated Location locations = 4;
                  repeated Function functions = 5; repeated string strings = 6; }
message Type { int64 name = 1; int64 unit = 2; }
message Sample { repeated uint64 locations = 1; repeated int64 values = 2; }
message Location { uint64 id = 1; repeated Line lines = 4; }
message Line { uint64 function = 1; }
message Function { uint64 id = 1; int64 name = 2; }"""


def test_pprof_has_the_same_stacks_as_folded(trace, tmp_path):
    (tmp_path / "pprof.proto").write_text(PPROF_SCHEMA)
    tool("protoc", "--descriptor_set_out=set", "pprof.proto", cwd=tmp_path)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file[0])
    class_of = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(pool).GetPrototype
    packed = sonde("export", trace, "--format=pprof", "--metric=period", text=False).stdout
    profile = class_of(pool.FindMessageTypeByName("Profile")).FromString(gzip.decompress(packed))
    names = {function.id: profile.strings[function.name] for function in profile.functions}
    locations = {place.id: [names[line.function] for line in place.lines] for place in profile.locations}
    assert profile.strings[0] == "" and profile.strings[profile.types[0].unit] == "nanoseconds"
    assert {";".join(reversed([name for place in sample.locations for name in locations[place]])): sample.values[0]
            for sample in profile.samples} == folded(trace, "--metric=period")


@pytest.mark.skipif(not shutil.which("go"), reason="needs Go (Debian's golang-go)")
def test_go_tool_pprof_opens_the_export(trace, tmp_path):
    sonde("export", trace, "--format=pprof", "-o", tmp_path / "out.pb.gz")
    top = tool("go", "tool", "pprof", "-top", tmp_path / "out.pb.gz")
    assert "File: app" in top and re.search(r"4 40.00% 40.00% +7 70.00% +scan", top)
    assert re.search(r"3.0 \(30.00%\): worker", tool("go", "tool", "pprof", "-tags", tmp_path / "out.pb.gz"))


def flame_frames(svg):
    return ElementTree.fromstring(svg).findall(f"{SVG}g/{SVG}g")


def test_flame_graph_frames_lie_under_their_callers_with_their_share(trace):
    frames = flame_frames(sonde("export", trace, "--format=flamegraph").stdout)
    assert [(f.get("data-name"), float(f.get("data-start")), float(f.get("data-share"))) for f in frames] == [
        ("all", 0, 1), ("main", 0, .7), ("parse", 0, .6), ("parse", 0, .4), ("scan", 0, .4), ("sys_read", .6, .1),
        ("work", .7, .3), ("scan", .7, .3), ("deflate", .7, .3)]
    assert frames[-1].find(f"{SVG}title").text == "deflate (3, 30.00%) in libz.so"


def test_any_name_stays_text_in_every_output(tmp_path):
    path = write_trace(tmp_path / "hostile", [Sample(0, HOSTILE)], modules=[{"id": 1, "path": "/<b>\x01"}])
    svg = sonde("export", path, "--format=flamegraph", "--title", b"<i>\xff").stdout
    assert [frame.get("data-name") for frame in flame_frames(svg)][2:4] == HOSTILE[1:3]
    assert len(ElementTree.fromstring(svg).findall(f".//{SVG}script")) == 1
    [(stack, value)] = folded(path).items()
    assert (stack.count(";"), value) == (len(HOSTILE) - 1, 1)
    assert "\x1b" not in sonde("report", "cpu", path, "--tree").stdout + stack
    assert sorted(name for name, in rows(path, "functions", "function")) == sorted(HOSTILE)


DRIVER = """<script>
const shown = () => frames.filter(frame => getComputedStyle(frame.element).display !== 'none').map(frame => frame.name);
const type = text => (input.value = text, input.dispatchEvent(new Event('input')), matched.textContent);
frames[6].rect.dispatchEvent(new MouseEvent('click', { bubbles: true }));
const seen = [shown(), frames[8].rect.getAttribute('width') === frames[0].rect.getAttribute('width')];
seen.push(type('parse'), type('scan|sys_'), type('('));
dispatchEvent(new KeyboardEvent('keydown', { key: 'Escape' }));
details.textContent = 'seen' + '=' + JSON.stringify([...seen, shown().length]);
</script></svg>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_flame_graph_zooms_and_searches_in_a_browser(trace, tmp_path):
    page = tmp_path / "flame.svg"
    page.write_text(sonde("export", trace, "--format=flamegraph").stdout.replace("</svg>", DRIVER))
    dom = tool("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
               "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/chromium", "--dump-dom",
               page.as_uri(), stderr=subprocess.DEVNULL)
    assert json.loads(re.search(r"seen=(.*?)</text>", dom)[1]) == [
        ["all", "work", "scan", "deflate"], True, "60.00% match", "80.00% match", "0.00% match", 9]
