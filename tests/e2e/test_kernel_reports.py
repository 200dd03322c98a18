"""sonde report sched, why, syscalls and io, on traces whose right answers can be worked out by hand."""
import pytest

from harness import pb, sonde
from harness.analysis import BOOT, ftrace_text, query, record, report, section, switch

US = 1000

# "draw" runs 100, is preempted for 300 (hog 200, irqd 100), runs 100, waits 400 for the disk thread, waits 50 for the
# CPU, and runs 50. sched_wakeup comes from the hog's CPU, but the disk thread is the waker.
SCRIPT = f"""
1000000 0 idle-0 0 {switch("swapper/0-0", "R", "app-7")}
1000000 1 idle-0 0 {switch("swapper/1-0", "R", "disk-9")}
1000100 0 app-7 7 B|7|draw
1000200 0 app-7 7 {switch("app-7", "R+", "hog-8")}
1000400 0 hog-8 8 {switch("hog-8", "R+", "irqd-5")}
1000500 0 irqd-5 5 {switch("irqd-5", "S", "app-7")}
1000600 0 app-7 7 {switch("app-7", "D", "hog-8")}
1000990 1 disk-9 9 sched_waking: comm=app pid=7 prio=120 target_cpu=000
1001000 0 hog-8 8 sched_wakeup: comm=app pid=7 prio=120 target_cpu=000
1001000 1 disk-9 9 {switch("disk-9", "S", "swapper/1-0")}
1001050 0 hog-8 8 {switch("hog-8", "R+", "app-7")}
1001100 0 app-7 7 E|7
1001200 0 app-7 7 B|7|draw
1001210 0 app-7 7 sys_enter: NR 3 (1, 0, 0, 0, 0, 0)
1001230 0 app-7 7 sys_exit: NR 3 = -9
1001300 0 app-7 7 E|7
1002000 0 app-7 7 {switch("app-7", "S", "hog-8")}
"""


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.txt"
    path.write_text(ftrace_text(SCRIPT))
    return path


def columns(rows, *names):
    return [tuple(row[name] // US if name.endswith("_ns") else row[name] for name in names) for row in rows]


def test_why_splits_the_slowest_instances_and_names_who_was_in_the_way(trace):
    why = report("why", trace, "--slice", "draw")
    assert columns(why["instances"], "duration_ns", "running_ns", "runnable_ns", "blocked_ns",
                   "uninterruptible_ns") == [(1000, 250, 350, 400, 400), (100, 100, 0, 0, 0)]
    assert columns(why["causes"], "rank", "state", "time_ns", "times", "thread") == [
        (1, "uninterruptible", 400, 1, "disk"), (1, "runnable", 250, 2, "hog"), (1, "runnable", 100, 1, "irqd")]
    assert len(report("why", trace, "--slice", "draw", "--instances", "1")["instances"]) == 1


def test_a_thread_that_left_its_cpu_unseen_does_not_run_on(tmp_path):
    path = tmp_path / "trace.txt"
    path.write_text(ftrace_text(f"""
1000000 0 idle-0 0 {switch("swapper/0-0", "R", "app-7")}
1000100 0 disk-9 9 {switch("disk-9", "S", "hog-8")}
1001000 0 hog-8 8 {switch("hog-8", "S", "disk-9")}
"""))
    running = dict(columns(report("threads", path)["threads"], "thread", "running_ns"))
    assert (running["app"], running["hog"]) == (100, 900)


def test_an_export_takes_its_format_from_the_name(trace, tmp_path):
    sonde("export", trace, "-o", tmp_path / "out.json")
    assert (tmp_path / "out.json").read_text() == sonde("export", trace, "--format=chrome").stdout
    assert "choose a --format" in sonde("export", trace, "-o", tmp_path / "out.bin", status=2).stderr


def test_sched_gives_cpus_threads_and_the_worst_wakeups(trace):
    sched = report("sched", trace)
    assert columns(sched["cpus"], "cpu", "running_ns", "busy_percent", "switches") == [(0, 2000, 100, 7),
                                                                                       (1, 1000, 50, 2)]
    assert columns(sched["threads"], "thread", "running_ns", "switches", "preempted") == [
        ("app", 1250, 3, 1), ("disk", 1000, 1, 0), ("hog", 650, 3, 2), ("irqd", 100, 1, 0)]
    assert columns(sched["wakeups"], "thread", "latency_ns", "waker", "cpu", "holder", "held_ns") == [
        ("app", 50, "disk", 0, "hog", 50)]
    assert columns(report("sched", trace, "--from", "300us", "--to", "700us", "--thread", "hog")["threads"],
                   "running_ns", "cpu_percent") == [(200, 50)]


def test_a_system_call_without_a_name_shows_its_number(trace):
    assert columns(report("syscalls", trace)["syscalls"], "name", "calls", "errors", "total_ns") == [
        ("sys_3", 1, 1, 20)]


def write_events(path, *events, **result):
    detail = {"event": [{"timestamp": BOOT + us * US, "tgid": 7, "comm": "app", "common_fields": {"pid": 7}, **body}
                        for us, body in events]}
    path.write_bytes(section(record("ftrace-plugin", pb.TracePluginResult(**result)),
                             record("ftrace-plugin", pb.TracePluginResult(ftrace_cpu_detail=[detail]))))
    return path


def test_io_pairs_requests_that_complete_out_of_order(tmp_path):
    def request(step, rwbs, sector, size, **more):
        fields = {"dev": 8 << 20 | 16, "sector": sector, "nr_sector": size, "rwbs": rwbs, **more}
        return {f"block_rq_{step}_format": fields}

    path = write_events(tmp_path / "io", (0, request("issue", "RA", 8, 8)), (10, request("issue", "FWS", 64, 16)),
                        (15, request("issue", "RA", 8, 8)),  # The driver was busy.
                        (20, request("issue", "FF", 0, 0)), (30, request("complete", "WS", 64, 16, error=-5)),
                        (70, request("complete", "FF", 2**64 - 1, 0)), (90, request("complete", "RA", 8, 8)),
                        (95, request("issue", "R", 80, 1)), (99, request("complete", "W", 999, 1)))
    assert columns(report("io", path)["devices"], "device", "operation", "requests", "size_bytes", "errors", "max_ns",
                   "unfinished") == [
        ("8:16", "flush", 1, 0, 0, 50, 0), ("8:16", "read", 2, 4608, 0, 90, 1), ("8:16", "write", 1, 8192, 1, 20, 0)]


def test_a_switch_that_the_kernel_left_out_is_noted(tmp_path):
    def switched(us, before, after):
        return {"timestamp": BOOT + us * US, "sched_switch_format": {"prev_pid": before, "next_pid": after}}

    events = [switched(0, 1, 2), switched(5, 2, 3), switched(9, 4, 1)]
    result = pb.TracePluginResult(ftrace_cpu_detail=[{"event": events}])
    end = pb.TracePluginResult(ftrace_cpu_stats=[{"status": "TRACE_END"}])
    path = tmp_path / "gap"
    path.write_bytes(section(record("ftrace-plugin", result, sequence=1, event_count=3, event_total=3),
                             record("ftrace-plugin", end, sequence=2, event_total=3)))
    assert query(path, "SELECT detail LIKE '%in 1 place%' FROM health WHERE kind = 'switches'") == [[1]]
    assert query(path, "SELECT dur FROM sched") == [[5 * US], [4 * US], [0]]


def test_every_kind_of_field_can_be_queried(tmp_path):
    fields = [{"name": kind.lower(), "kind": kind} for kind in ("NUMBER", "ADDRESS", "TEXT", "ARRAY", "BYTES")]
    values = {"id": 3, "numbers": [-4, 16], "texts": ['"x'], "arrays": [{"numbers": [1, -2]}], "blobs": [b"\0\xff"]}
    path = write_events(tmp_path / "generic", (0, {"tracepoint": values}),
                        tracepoints=[{"id": 3, "name": "a/b", "fields": fields}])
    assert query(path, "SELECT category, name, thread, fields ->> 'number', fields ->> 'address', fields ->> 'text',"
                       " fields ->> 'array', fields ->> 'bytes' FROM tracepoints") == [
        ["a", "b", "app", -4, "0x10", '"x', "[1,-2]", "00ff"]]


@pytest.mark.parametrize("values", [{"id": 4}, {"id": 3}])
def test_an_event_that_does_not_fit_a_description_is_damage(tmp_path, values):
    path = write_events(tmp_path / "generic", (0, {"tracepoint": values}),
                        tracepoints=[{"id": 3, "name": "a/b", "fields": [{"name": "n"}]}])
    assert query(path, "SELECT count(*) FROM health WHERE severity = 'warning'") != [[0]]
    assert query(path, "SELECT count(*) FROM tracepoint") == [[0]]


@pytest.mark.parametrize("words, text", [
    (["why"], "--slice NAME"),
    (["why", "--slice", "drew"], "did you mean 'draw'"),
    (["why", "--slice", "draw", "--instances", "0"], "a number from 1"),
    (["io"], "'sonde record --block-io'"),
])
def test_a_report_that_cannot_answer_says_what_it_needs(trace, words, text):
    result = sonde("report", words[0], trace, *words[1:], status=None)
    assert result.returncode in (1, 2) and text in result.stderr
