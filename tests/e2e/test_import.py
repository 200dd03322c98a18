"""Input, query, expected rows."""
import gzip
import io
import json
import random
import subprocess
import sys
import zipfile
import zlib

import pytest
from harness import ROOT, pb, sonde
from harness.analysis import BOOT, MONO, REAL, ftrace_text, marks, query, record, section, switch, warnings

SLICES = "SELECT name, ts, dur, depth FROM callstack"
ONE_SLICE = ftrace_text("1 0 app-7 7 B|7|a\n3 0 app-7 7 E|7").encode()
SAMPLES = ROOT.parent / "shared/samples"


@pytest.fixture
def save(tmp_path):
    def write(content, name="trace"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name
    return write


TEXT_CASES = {
    "slices nest across cpus": ("""
        1 0 a-7 7 B|7|outer
        2 1 a-7 7 B|7|inner
        4 0 a-7 7 E
        9 1 a-7 7 E|7|
        9 1 a-7 7 B|7|open""", "SELECT name, dur, self_dur, depth, parent_id FROM callstack", [
        ["outer", 8000, 6000, 0, None], ["inner", 2000, 2000, 1, 0], ["open", None, None, 0, None]]),
    "async slices end on any thread, oldest first": ("""
        1 0 w-8 7 S|7|io$$load|5|M62|disk|k=v
        2 0 w-8 7 S|7|io$$load 5
        4 0 a-7 7 F|7|io$$load 5""", "SELECT name, cat, dur, cookie, trace_tag, custom_args FROM callstack", [
        ["load", "io", 3000, 5, "62", "k=v"], ["load", "io", None, 5, None, None]]),
    "counters keep 64 bits": ("""
        1 0 a-7 7 C|7|n|9007199254740993
        2 0 a-7 7 C|7|n -1.5
        2 0 a-7 7 cpu_idle: state=4294967295 cpu_id=3""", "SELECT name, value, dur, pid, cpu FROM counters", [
        ["cpu_idle", 0, None, None, 3], ["n", 9007199254740993, 1000, 7, None], ["n", -1.5, None, 7, None]]),
    "a blocked thread is woken and runs": (f"""
        1 0 a-7 7 {switch("a-7", "D", "idle-0")}
        2 0 idle-0 - sched_waking: comm=a pid=7 prio=120 target_cpu=000
        3 0 idle-0 - sched_wakeup: comm=a pid=7 prio=120 target_cpu=000
        3 0 idle-0 - sched_blocked_reason: pid=7 iowait=1 caller=wait_on_page
        6 0 idle-0 - {switch("idle-0", "R", "a-7")}""", "SELECT state, dur, cpu FROM thread_state", [
        ["D-IO", 2000, None], ["R", 3000, None], ["Running", None, 0]]),
    "a pid that is used again is another process": (f"""
        1 0 old-7 7 {switch("old-7", "Z", "sh-1")}
        2 0 sh-1 1 task_newtask: pid=7 comm=new clone_flags=1200000 oom_score_adj=0
        """, "SELECT name FROM process WHERE pid = 7", [["old"], ["new"]]),
    "interrupts nest": ("""
        1 2 a-7 7 softirq_entry: vec=9 [action=RCU]
        2 2 a-7 7 irq_handler_entry: irq=5 name=eth0
        3 2 a-7 7 irq_handler_exit: irq=5 ret=handled
        5 2 a-7 7 softirq_exit: vec=9 [action=RCU]""", "SELECT name, dur, callid, depth FROM irq", [
        ["RCU", 4000, 2, 0], ["eth0", 1000, 2, 1]]),
    "binder pairs both sides": ("""
        1 0 a-7 7 binder_transaction: transaction=1 dest_node=4 dest_proc=9 dest_thread=0 reply=0 flags=0x10 code=0x3
        2 1 s-9 9 binder_transaction_received: transaction=1
        5 1 s-9 9 binder_transaction: transaction=2 dest_node=0 dest_proc=7 dest_thread=7 reply=1 flags=0x0 code=0x0
        7 0 a-7 7 binder_transaction_received: transaction=2
        """, "SELECT client_pid, server_pid, dur, server_dur, code FROM binder", [[7, 9, 6000, 3000, 3]]),
    "a late frame is linked to its render frame": ("""
        10 0 a-7 7 B|7|H:ReceiveVsync now:9000 expectedEnd:15000 vsyncId:4
        11 0 a-7 7 B|7|H:MarshRSTransactionData cmdCount:1 transactionFlag:[7,2]
        12 0 a-7 7 E
        20 0 a-7 7 E
        21 0 r-9 9 B|9|H:ReceiveVsync now:20000 expectedEnd:40000 vsyncId:5
        22 0 r-9 9 B|9|H:RSMainThread::DoComposition
        23 0 r-9 9 B|9|H:RSMainThread::ProcessCommandUni [7,2]
        24 0 r-9 9 E
        25 0 r-9 9 E
        26 0 r-9 9 E""", "SELECT vsync, dur, flag, src, dst FROM frame_slice WHERE type = 0", [
        [4, 10000, 1, None, 2], [5, 5000, 0, "0", None]]),
    "an unknown event is counted": ("1 0 a-7 7 novel: x=1", "SELECT event_name, stat_type, count FROM stat", [
        ["novel", "not_supported", 1]]),
}


@pytest.mark.parametrize("name", TEXT_CASES)
def test_ftrace_text(save, name):
    script, sql, rows = TEXT_CASES[name]
    assert query(save(ftrace_text(script)), sql) == rows


def test_text_needs_no_header_tgid_or_flags_and_places_loss(save):
    path = save("a [1]-b-7 [000] 1.5: tracing_mark_write: B|7|x\r\nCPU:0 [LOST 3 EVENTS]\r\nnoise\r\n"
                "a [1]-b-7 [000] 2.000000001: tracing_mark_write: E\r\n")
    assert query(path, "SELECT thread, pid, dur FROM slices") == [["a [1]-b", 7, 500_000_001]]
    assert query(path, "SELECT ts, dur, cpu, events FROM loss") == [[1_500_000_000, 500_000_001, 0, 3]]
    assert "line 3: this is no ftrace event" in warnings(path)


EVENTS = ['{"ph":"X","name":"in","ts":1700000000000000.001,"dur":1e-3,"pid":1,"tid":2,"args":{"a":{"b":1.5}}}',
          '{"ph":"X","name":"out","ts":1700000000000000.001,"dur":5,"pid":1,"tid":2}',
          '{"ph":"M","name":"thread_name","pid":1,"tid":2,"args":{"name":"\\ud83d\\ude00"}}']


@pytest.mark.parametrize("text", [f"[{','.join(EVENTS)}]", f"[{','.join(EVENTS)},", "\n".join(EVENTS) + "\0" * 9000,
                                  f'{{"meta":{{"a":[]}},"traceEvents":[{",".join(EVENTS)}],"unit":"ns"}}'],
                         ids=["array", "unclosed", "appletrace", "object"])
def test_json_is_exact_in_each_form(save, text):
    path, ts = save(text), 1_700_000_000_000_000_001
    assert query(path, "SELECT name, ts, dur, depth, thread, key, value FROM slices LEFT JOIN arguments USING (argset)"
                 ) == [["out", ts, 5000, 0, "😀", None, None], ["in", ts, 1, 1, "😀", "a.b", 1.5]]
    assert not warnings(path)


def test_appletrace_set_loses_only_its_broken_line(save):
    save('{"ph":"E","ts":9,"pid":1,"tid":0}\n\0\0', "trace_1.appletrace")
    path = save('{"ph":"B","name":"a","ts":1,"pid":1,"tid":0}\n{"ph":"B","name":"b\n'
                '{"ph":"C","name":"c","ts":2,"pid":1,"args":{"x":4}}\n\0', "trace.appletrace")
    assert query(path, SLICES) == query(path.parent, SLICES) == [["a", 1000, 8000, 0]]
    assert query(path, "SELECT name, value FROM counters") == [["c x", 4]]
    assert "byte 45" in warnings(path)


def zipped(data, method):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        archive.writestr("notes", "hello")
        archive.writestr("trace", data)
    return out.getvalue()


def zstd_stored(data):
    return b"\x28\xb5\x2f\xfd\0\0" + (len(data) << 3 | 1).to_bytes(3, "little") + data


@pytest.mark.parametrize("packed", [
    gzip.compress(ONE_SLICE[:20]) + gzip.compress(ONE_SLICE[20:]), zlib.compress(ONE_SLICE, 1), zstd_stored(ONE_SLICE),
    zipped(ONE_SLICE, zipfile.ZIP_STORED), zipped(ONE_SLICE, zipfile.ZIP_DEFLATED), ONE_SLICE.decode().encode("utf-16"),
    ONE_SLICE.replace(b"\n", b"\r"),
], ids=["gzip", "zlib", "zstd", "stored", "zip", "utf-16", "carriage returns"])
def test_any_packing_or_encoding_is_read_from_stdin(packed):
    assert query("-", SLICES, input=packed, text=False) == [["a", 1000, 2000, 0]]


def packed_again(data, times):
    return packed_again(gzip.compress(data), times - 1) if times else data


@pytest.mark.parametrize("content, message", [
    (b"", "empty"), (b"\x7fELF\2", "ELF"), (b'{"name": "x"}', "no trace events"), (b"hello\n", "text, but not a trace"),
    (b"OHOSPROF\0", "cut inside its header"), (b'[{"args":' + b"[" * 999, "nests deeper"),
    (packed_again(ONE_SLICE, 6), "packed more than"),
    (gzip.compress(section()) + gzip.compress(bytes(1 << 20)) * 300, "unpacks to more than"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_other_files_are_named_and_refused(save, content, message):
    assert message in sonde("info", save(content), status=1).stderr


def test_sections_and_cpus_meet_in_time_order(save):
    path = save(section(marks(1, (9, "E|7"))) + section(b"other", kind=1000) + section(marks(0, (2, "B|7|a"))))
    assert query(path, SLICES) == [["a", 2, 7, 0]]
    assert not warnings(path)


@pytest.mark.parametrize("damaged", [b"\xff\xff\xff\x7f" + marks(0, (2, "B|7|x"))[4:], b"\xff\xff\0\0rubbish",
                                     record("ftrace-plugin", b"\x12\x7f")], ids=["huge", "long", "payload"])
def test_damage_costs_one_record_and_is_placed(save, damaged):
    first = marks(0, (1, "B|7|a"))
    path = save(section(first, damaged, marks(0, (5, "E|7"))))
    assert query(path, SLICES) == [["a", 1, 4, 0]]
    assert f"byte {1024 + len(first)}" in warnings(path)


def test_cut_and_unfinished_files_open_and_say_so(save):
    records = marks(0, (1, "B|7|a")), marks(0, (5, "E|7"))
    assert query(path := save(section(*records)[:-3]), SLICES) == [["a", 1, None, 0]]
    assert "is cut" in warnings(path)
    assert query(path := save(section(*records, length=1024, duration=0) + bytes(5000)), SLICES) == [["a", 1, 4, 0]]
    assert "unfinished" in warnings(path) and "damaged" not in warnings(path)


def test_clocks_meet_on_one_timeline(save):
    stats = record("ftrace-plugin", pb.TracePluginResult(ftrace_cpu_stats=[{"trace_clock": "mono"}]))
    samples = [record("cpu-plugin", tv_sec=REAL // 10**9, tv_nsec=ns) for ns in (1, 5)]
    path = save(section(stats, marks(0, (MONO + 5, "B|7|a")), *samples))
    assert query(path, "SELECT ts FROM callstack UNION ALL SELECT ts FROM cpu_usage") == [[BOOT + 5]] * 2


def test_a_note_from_before_the_start_does_not_lengthen_the_trace(save):
    note = record("sonde-journal", pb.JournalEntry(text="slow to prepare"), sequence=1, boottime=BOOT - 10**9)
    path = save(section(note, marks(0, (BOOT + 5, "B|7|a"))))
    assert query(path, "SELECT start_ts, text FROM trace_range, journal") == [[BOOT + 5, "slow to prepare"]]


def part(number, before, total, **status):
    header = pb.SessionHeader(sources=["numbers-plugin"], part=number, clocks={"boottime": BOOT},
                              before=[{"source": "numbers-plugin", "produced": before}])
    return section(record("sonde-session", header),
                   record("numbers-plugin", sequence=number, event_count=10, event_total=total, boottime=BOOT + total),
                   record("sonde-status", pb.SourceStatus(source="numbers-plugin", **status), boottime=BOOT + 99))


def test_loss_is_placed_and_split_parts_stand_alone(save, tmp_path):
    save(part(1, 0, 10, produced=10, continued=True), "t_20240101_120000_1.htrace")
    last = save(part(2, 10, 25, produced=27, ended=True), "t_20240101_120000_2.htrace")
    account = "SELECT delivered, lost, state FROM source WHERE name = 'numbers-plugin'"
    assert query(last, account) == [[10, 7, "ended"]]
    assert query(tmp_path / "t.htrace", account) == [[20, 7, "ended"]]
    assert query(tmp_path, f"SELECT ts - {BOOT}, dur, events FROM loss") == [[10, 15, 5], [25, 74, 2]]
    assert "cut before the end of numbers-plugin" in warnings(save(part(1, 0, 10, produced=10)))


def test_heap_stacks_by_id_and_by_address(save):
    symbol = (1).to_bytes(4, "little") + b"\2\0\0\0" + (0x100).to_bytes(8, "little") + (16).to_bytes(8, "little")
    path = save(section(record("nativehook", pb.BatchNativeHookData(events=[
        {"file_path": {"id": 1, "name": "app"}}, {"symbol_name": {"id": 1, "name": "make"}},
        {"frame_map": {"id": 1, "frame": {"symbol_name_id": 1, "file_path_id": 1}}},
        {"stack_map": {"id": 1, "frame_map_id": [1]}},
        {"maps_info": {"pid": 7, "start": 0x1000, "end": 0x2000, "file_path_id": 1}},
        {"symbol_tab": {"file_path_id": 1, "sym_entry_size": 24, "sym_table": symbol, "str_table": b"\0grow\0"}},
        {"stack_map": {"id": 2, "ip": [0x1104]}},
        {"tv_nsec": 9, "free_event": {"pid": 7, "tid": 7, "addr": 8}},
        {"tv_nsec": 2, "alloc_event": {"pid": 7, "tid": 7, "addr": 8, "size": 5, "stack_id": 1}},
        {"tv_nsec": 9, "statistics_event": {"pid": 7, "callstack_id": 2, "apply_size": 64}}]))))
    assert query(path, "SELECT function, file, size, dur FROM allocations") == [["make", "app", 5, 7]]
    assert query(path, "SELECT data, apply_size FROM native_hook_statistic JOIN data_dict d ON d.id = last_symbol_id"
                 ) == [["grow", 64]]


def test_every_count_of_the_generator_is_matched(tmp_path):
    path = tmp_path / "made.htrace"
    true = json.loads(subprocess.check_output([sys.executable, ROOT / "tests/workloads/make_htrace.py", path, "2"]))
    assert query(path, "SELECT *, (SELECT count(*) - 1 FROM process), (SELECT count(*) - 1 FROM thread),"
                 " (SELECT count(*) FROM (SELECT 1 FROM sched WHERE tid GROUP BY tid HAVING count(DISTINCT cpu) > 1))"
                 " FROM trace_range") == [
        [true[key] for key in ("first_ts", "last_ts", "processes", "threads", "threads_on_several_cpus")]]
    assert query(path, "SELECT records, delivered FROM source") == [[true["records"], true["total_events"]]]
    assert dict(query(path, "SELECT replace(event_name, 'tracing_mark_write', 'print'), count FROM stat")
                ) == true["events"]
    assert query(path, "SELECT count(*), count(dur), sum(dur), max(depth), sum(depth), count(DISTINCT name),"
                 " sum((SELECT cpu FROM sched_slice WHERE itid = callid AND ts < c.ts ORDER BY ts DESC) !="
                 " (SELECT cpu FROM sched_slice WHERE itid = callid AND ts < c.ts + c.dur ORDER BY ts DESC))"
                 " FROM callstack c WHERE cookie IS NULL") == [[true[key] for key in (
                     "print_B", "print_E", "sync_dur", "sync_max_depth", "sync_sum_depth", "sync_distinct_names",
                     "sync_ended_on_other_cpu")]]
    assert query(path, "SELECT count(*), count(dur), sum(dur) FROM callstack WHERE cookie") == [
        [true["print_S"], true["print_F"], true["async_dur"]]]
    assert query(path, "SELECT count(*), sum(dur), sum(dur * (itid != 0)) FROM sched_slice GROUP BY cpu") == [
        list(cpu.values()) for cpu in true["sched"]]


@pytest.mark.parametrize("good", [ftrace_text("\n".join(case[0].strip() for case in TEXT_CASES.values())).encode(),
                                  f"[{','.join(EVENTS)}]".encode(), section(*[marks(0, (1, "B|7|a"), (2, "E"))] * 60)],
                         ids=["text", "json", "htrace"])
def test_random_damage_never_crashes(good):
    chance = random.Random(1)
    for _ in range(25):
        data = bytearray(good)
        for _ in range(len(data) // 100 + 1):
            data[chance.randrange(8, len(data))] = chance.choice([chance.randrange(256), *b'0|"{ '])
        result = sonde("export", "-", "--format=perfetto", input=bytes(data), text=False, status=None)
        assert result.returncode == 0 or (result.returncode == 1 and result.stderr.startswith(b"sonde: import"))


# Where the reference reader loses data: a load cut to an integer, a dropped row, and times parsed as doubles.
TRUE_VALUES = {288.0: 292.856601, 46142867: 46144600, 62209: 62210, 11574442001: 11574442000, 1834031999: 1834032000}


@pytest.mark.skipif(not SAMPLES.exists(), reason="OpenHarmony's sample traces are not here")
def test_real_samples_give_the_reference_answers():
    for name, cases in json.loads((SAMPLES / "expected.json").read_text()).items():
        for case in cases if not name.endswith(".data") else []:
            assert query(SAMPLES / name, case["sql"]) == [[TRUE_VALUES.get(cell, cell) for cell in row]
                                                          for row in case["result"]]
