"""The viewer, driven in headless Chromium."""
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from selenium.webdriver.common.keys import Keys

from harness import BUILD, ROOT, config_text, htrace, sonde, start_sonde, wait_until
from harness.analysis import BOOT, ftrace_text, marks, query, report, section, switch
from harness.browser import Browser, viewing
from harness.hardware import Tree
from harness.numbered import NAME
from harness.runs import HOST, clock, entry, frames, write_run
from harness.timing import TRACE_FLAGS, build

DEMO = BUILD / "deploy/demo/sonde-demo"
TIMELINE, FLAME = ".timeline canvas", ".flame canvas"
MS = 10**6

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    yield chromium
    assert chromium.errors() == []


@pytest.fixture
def show(page, tmp_path):
    """Exports a trace and opens the page."""
    def export(trace, *flags, state=""):
        sonde("export", trace, "--format", "html", "-o", tmp_path / "page.html", *flags)
        page.open(f"{(tmp_path / 'page.html').as_uri()}#{state}")
    return export


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "demo.htrace"
    result = sonde("record", "-o", path, "--cpu", "--off-cpu", "--", DEMO, 1, status=None)
    if result.returncode:
        pytest.skip(f"cannot sample here: {result.stderr}")
    return path


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "generated.htrace"
    subprocess.run([sys.executable, ROOT / "tests/workloads/make_htrace.py", path, "1"], check=True,
                   stdout=subprocess.DEVNULL)
    return path


@pytest.fixture
def small(tmp_path):
    """10 ms: ui (itid 1) wakes worker (itid 2), and calls it through binder."""
    path = tmp_path / "small.txt"
    path.write_text(ftrace_text(f"""
        1000000 0 ui-10 10 {switch("swapper-0", "R", "ui-10")}
        1001000 0 ui-10 10 B|10|frame
        1002000 0 ui-10 10 B|10|layout
        1003000 0 ui-10 10 E
        1004000 0 ui-10 10 binder_transaction: transaction=5 dest_node=1 dest_proc=20 dest_thread=0 reply=0 flags=0x10 code=0x3
        1004500 0 ui-10 10 sched_wakeup: comm=worker pid=20 prio=120 target_cpu=001
        1005000 1 idle-0 0 {switch("swapper-0", "R", "worker-20")}
        1005500 1 worker-20 20 binder_transaction_received: transaction=5
        1006500 1 worker-20 20 binder_transaction: transaction=6 dest_node=0 dest_proc=10 dest_thread=10 reply=1 flags=0x0 code=0x0
        1007000 0 ui-10 10 binder_transaction_received: transaction=6
        1007500 0 ui-10 10 B|10|layout
        1008000 0 ui-10 10 E
        1008000 1 worker-20 20 {switch("worker-20", "S", "swapper-0")}
        1009000 0 ui-10 10 E
        1010000 0 ui-10 10 C|10|queue|3
    """))  # noqa: E501
    return path


def key_of(trace, kind, tid):
    return f"{kind}{query(trace, f'SELECT itid FROM thread WHERE tid = {tid}')[0][0]}"


def choose_range(page, start, end):
    """Drags in the ruler between two shares of its width, and gives the range as the page's flags."""
    left, width = page.run("return [timeline.scale.left, timeline.scale.width]")
    page.mouse(TIMELINE, (left + start * width, 10), (left + end * width, 10))
    return page.text(".flags").split()


def view_length(page):
    return page.run("return app.view[1] - app.view[0]")


@pytest.mark.parametrize("ranged", [False, True])
def test_slice_timings_equal_the_reports_for_the_same_range(page, generated, ranged):
    fields = ["count", *(f"{name}_ns" for name in ("total", "self", "min", "mean", "p50", "p99", "max", "period"))]
    with viewing(generated) as viewer:
        page.open(f"{viewer.url}#tab=slices")
        flags = choose_range(page, 0.5, 0.52) if ranged else []
        shown = {row[-1]: row[:-1] for row in page.table("slices")}
    expected = {row["name"]: ["NaN" if row[field] is None else str(row[field]) for field in fields]
                for row in report("slices", generated, *flags)["slices"]}
    assert len(shown) == min(len(expected), 300) > 20
    assert shown == {name: expected[name] for name in shown}


@pytest.mark.parametrize("metric", ["samples", "off-cpu", "wall"])
def test_function_costs_equal_the_reports_for_the_same_range(page, sampled, metric):
    with viewing(sampled) as viewer:
        page.open(f"{viewer.url}#tab=functions&metric={metric}")
        flags = choose_range(page, 0.3, 0.7)
        expected = {}
        for line in sonde("export", sampled, "--format=folded", "--metric", metric, *flags).stdout.splitlines():
            stack, weight = line.rsplit(" ", 1)
            for name in set(stack.split(";")):
                own, total = expected.get(name, (0, 0))
                expected[name] = (own + int(weight) * stack.endswith(f";{name}"), total + int(weight))
        wait_until(lambda: {row[4]: (int(row[0]), int(row[2])) for row in page.table("functions")}["main"]
                   == expected["main"], "the range's figures")
        shown = {row[4]: (int(row[0]), int(row[2])) for row in page.table("functions") if row[5] == "sonde-demo"}
        assert shown == {name: expected[name] for name in shown}


def flame_box(page, name):
    """Its middle, and its share of the width."""
    return page.run("""const box = flame.boxes.find(({ node }) =>
            app.trace.text(app.trace.stacks.functions[node.function]?.name) === arguments[0]);
        return [[box.x + box.width / 2, 19 * box.path.length + 9], box.width / flame.boxes[0].width]""", name)


def test_a_function_that_is_selected_in_the_flame_graph_is_selected_everywhere(page, show, sampled):
    show(sampled, "--symbols", DEMO.parent)
    point, share = flame_box(page, "shade_pixels")
    assert 0.15 < share < 0.45
    page.mouse(FLAME, point, click=False)
    assert "shade_pixels" in page.text(".tooltip") and "demo.c:" in page.text(".tooltip")
    page.mouse(FLAME, point)
    assert flame_box(page, "shade_pixels")[1] == 1
    assert page.find(".flame .matches a").get_attribute("href").startswith(f"vscode://file{ROOT}/deploy/demo/demo.c:")

    page.press("Functions")
    assert "shade_pixels" in page.text("tr.selected")
    assert [row[2] for row in page.table("callers")] == ["draw_frame"] and page.table("callees")[0][2] == "work"
    page.type("n")
    page.press("Details")
    assert page.text(".details h2") == "shade_pixels" and "draw_frame" in page.text(".stack")

    page.type(Keys.ESCAPE)
    page.press("Flame graph")
    page.press("Bottom-up")
    assert flame_box(page, "work")[0][1] < 40
    page.type("/", "physics")
    assert page.text(".flame .matches").startswith("Matches: ")


@pytest.mark.parametrize("source", ["--heap", "--heap-events"])
def test_the_heap_has_a_track_and_the_reports_figures(page, show, tmp_path, source):
    trace = tmp_path / "heap.htrace"
    sonde("record", "-o", trace, source, "--", DEMO, 1)
    show(trace, state="tab=flame&metric=leaked")
    assert flame_box(page, "cache_thumbnail")[1] > 0.99
    live_bytes = page.run("return [...app.trace.tracks.values()].find(t => /^heap.mal/.test(t.name)).counter.greatest")
    assert 50 * 65536 <= live_bytes < 51 * 65536
    with viewing(trace) as viewer:
        for metric in ("peak", "leaked", "allocations"):
            page.open(f"{viewer.url}#tab=functions&metric={metric}&range=0_20000000000")
            folded = sonde("export", trace, "--format=folded", "--metric", metric, *page.text(".flags").split()).stdout
            assert sum(int(row[0]) for row in page.table("functions")) == sum(
                int(line.split()[-1]) for line in folded.splitlines())


def test_the_editors_link_can_be_set(page, sampled):
    with viewing(sampled, "--symbols", DEMO.parent, "--editor", "idea://open?file={file}&line={line}") as viewer:
        page.open(f"{viewer.url}#tab=details&focus=mix_audio")
        page.type("n")
        assert page.find(".stack a").get_attribute("href").startswith("idea://open?file=/")


def test_keys_and_mouse_zoom_and_pan(page, show, generated):
    show(generated)
    whole = view_length(page)
    page.type("w", "w")
    start = page.run("return app.view[0]")
    assert view_length(page) < whole
    page.type("d")
    assert page.run("return app.view[0]") > start
    page.type("0")
    assert view_length(page) == whole

    width = page.run("return document.querySelector('.overview').clientWidth")
    page.mouse(".overview canvas", (0.25 * width, 20), (0.5 * width, 20))
    assert page.run("return app.view") == pytest.approx([0.25 * whole, 0.5 * whole], rel=0.02)
    page.mouse(TIMELINE, (900, 100), (600, 100))
    assert page.run("return app.view[0]") > 0.28 * whole and view_length(page) == pytest.approx(whole / 4, rel=0.02)


def test_events_are_described_stepped_through_and_searched(page, show, small):
    show(small)
    layout = page.point(key_of(small, "Slices", 10), 1, 2.5 * MS)
    page.mouse(TIMELINE, layout, click=False)
    assert page.text(".tooltip").split("\n")[:3] == ["layout", "Start: 0.002000000s", "Duration: 1.00 ms"]
    page.mouse(TIMELINE, layout)
    page.type(".")
    assert page.text(".details h2") == "binder transaction"
    page.type(",", "m", "f")
    assert page.text(".flags") == "--from 0.002000000s --to 0.003000000s" and view_length(page) == 1.25 * MS

    page.type("/", "LAY")
    assert page.text("header .matches") == "2 events"
    page.type(Keys.ENTER)
    assert "0.007500000s" in page.text(".details") and page.run("return app.view[1]") > 7.5 * MS


def test_arrows_lead_to_the_waker_and_across_a_binder_call(page, show, small):
    def picture():
        return page.run("return timeline.surface.context.getImageData(arguments[0][0], arguments[0][1], 1, 1).data[3]",
                        page.point(key_of(small, "State", 10), 0, 4.5 * MS))

    show(small)
    page.mouse(TIMELINE, page.point(key_of(small, "State", 20), 0, 6 * MS))
    assert "Woken by\nui 10\nWaited\n500 µs" in page.text(".details") and picture() == 255
    page.mouse(TIMELINE, page.point(key_of(small, "Slices", 10), 1, 5 * MS))
    assert "Server\nworker 20" in page.text(".details")
    page.press("Other end")
    assert "Thread\nworker 20" in page.text(".details")


def test_pins_closed_groups_theme_and_range_survive_a_reload(page, show, small):
    show(small)
    states, slices = key_of(small, "State", 20), key_of(small, "Slices", 10)
    page.mouse(TIMELINE, (240, page.point(states, 0, 0)[1]))
    assert page.point(states, 0, 0)[1] < page.point("Cpu0", 0, 0)[1]
    page.mouse(TIMELINE, (100, page.point(slices, 0, 0)[1]))
    page.mouse(TIMELINE, (100, page.point("Cpu0", 0, 0)[1] - 25))
    page.press("◐")
    flags = choose_range(page, 0.2, 0.4)
    wait_until(lambda: "range=" in page.driver.current_url)

    page.open(page.driver.current_url)
    assert page.text(".flags").split() == flags and page.run("return document.documentElement.dataset.theme") == "dark"
    shown = [page.point(*lane, 0)[1] is not None for lane in (("Cpu0", 0), (slices, 0), (slices, 1))]
    assert shown == [False, True, False]
    assert page.point(states, 0, 0)[1] < 50
    page.type("?")
    assert "Zoom in and out" in page.text("dialog")


def test_tables_sort_and_copy(page, show, small):
    show(small, state="tab=slices")
    page.run("navigator.clipboard.writeText = async (text) => { window.copied = text }")
    page.find("th.text").click()
    assert [row[-1] for row in page.table("slices")] == ["binder reply", "binder transaction", "frame", "layout"]
    page.press("Copy all")
    lines = page.run("return window.copied").splitlines()
    assert lines[4:] == ["2\t1500000\t1500000\t500000\t750000\t500000\t1000000\t1000000\t5500000\tlayout"]
    page.find("tbody tr:last-child .copy").click()
    assert page.run("return window.copied") == lines[4] + "\n"


def test_an_empty_view_names_the_flag(page, show, small, sampled):
    show(small, state="tab=flame")
    assert "sonde record --cpu" in page.text(".flame .empty")
    page.press("SQL")
    assert "sonde view" in page.text(".sql")
    show(sampled, state="tab=slices")
    assert "sonde record --sections" in page.text(".slices .empty")


def test_names_are_only_ever_text(page, show, tmp_path):
    names = ["</script><script>window.broken = 1</script>", "<img src=x onerror='window.broken = 1'>", "<!--\u2028\"'"]
    (tmp_path / "odd.json").write_text(json.dumps([
        {"ph": "X", "pid": 1, "tid": 1, "ts": 10 * i, "dur": 9, "name": name, "args": {name: name}}
        for i, name in enumerate(names)]))
    show(tmp_path / "odd.json", state="tab=slices")
    assert sorted(row[-1] for row in page.table("slices")) == sorted(names)
    page.press("Details")
    page.mouse(TIMELINE, page.point(key_of(tmp_path / "odd.json", "Slices", 1), 0, 15_000))
    assert page.text(".details").count(names[1]) == 3
    assert page.run("return [window.broken, document.images.length, performance.getEntriesByType('resource')]") == [
        None, 0, []]


def test_events_a_nanosecond_apart_late_on_the_clock_stay_apart(page, show, tmp_path):
    events = ",".join(f'{{"ph":"X","pid":1,"tid":1,"name":"n{i}","ts":1700000000000000.00{i},"dur":0.001}}'
                      for i in (1, 2, 3))
    (tmp_path / "late.json").write_text(f"[{events}]")
    show(tmp_path / "late.json")
    page.mouse(TIMELINE, page.point(key_of(tmp_path / "late.json", "Slices", 1), 0, 1.5))
    assert page.text(".details").startswith("n2\nStart\n0.000000001s\nDuration\n1 ns")


def test_an_export_of_a_part_holds_only_that_part(page, show, small):
    show(small, "--process", "10", "--from", "7.2ms", state="tab=slices")
    assert {row[-1]: row[0] for row in page.table("slices")} == {"layout": "1"}
    reported = report("slices", small, "--process", "10", "--from", "7.2ms")["slices"]
    assert [row["name"] for row in reported] == ["layout"]


def test_the_sql_panel_answers_exactly_and_only_reads(page, small, tmp_path):
    def ask(sql):
        page.run("document.querySelector('textarea').value = arguments[0]", sql)
        page.press("Run")

    with viewing(small) as viewer:
        page.open(f"{viewer.url}#tab=sql")
        page.press("Run")
        assert ["slices"] in page.table("rows")
        ask("SELECT 9007199254740993, count(*) FROM slices WHERE name = 'layout'")
        wait_until(lambda: page.table("rows") == [["9007199254740993", "2"]])
        ask(f"ATTACH '{tmp_path}/made.db' AS other")
        page.wait_for_text(".error", "not authorized")


def test_loss_is_drawn_where_it_happened_and_health_says_so(page, show, server, tmp_path):
    sonde("record", "--device", f"unix:{server.socket}", "-c", "-", "-t", "0.3", "-o", tmp_path / "lossy",
          input='plugin_configs { plugin_name: "faulty-plugin" sample_interval: 100 config_data { lose: 7 } }')
    since_start, length, events = max(query(tmp_path / "lossy", "SELECT since_start, dur, events FROM loss"))
    show(tmp_path / "lossy")
    page.mouse(TIMELINE, page.point("Loss0", 0, since_start + length / 2))
    assert page.text(".details h2") == "Lost: faulty-plugin" and f"Events\n{events}" in page.text(".details")
    page.press("1 warning")
    assert "faulty-plugin lost" in page.text(".health") and page.table("sources")[0][0] == "faulty-plugin"


def test_sensors_are_tracks_with_their_units(page, show, start_server, tmp_path):
    tree = Tree(tmp_path / "root")
    tree.laptop()
    device = f"unix:{start_server('--fixture-root', tree.root).socket}"
    sonde("record", "--device", device, "--gpu", "--power-limit", "50C", "-t", "0.2", "-o", tmp_path / "trace")
    show(tmp_path / "trace")
    tracks = dict(page.run("return [...app.trace.tracks.values()].map((track) => [track.name, track.counter?.unit])"))
    assert (tracks["battery/BAT0/level (%)"], tracks["gpu.frequency 0000:00:02.0"]) == ("percent", "kHz")
    assert (tracks["battery/BAT0 (W)"], tracks["thermal/x86_pkg_temp (C)"]) == ("W", "C") and "Power events" in tracks


def test_a_live_recording_grows_pauses_stops_and_starts_again(page, server, tmp_path):
    def samples():
        return page.run("return app.trace.tracks.get('CPU load')?.counter.count ?? 0")

    out = tmp_path / "live.htrace"
    with viewing(*server.device_flags(), "--stats-interval", "20ms", "-o", out) as viewer:
        page.open(viewer.url)
        wait_until(lambda: samples() > 10)
        page.wait_for_text(".live", "delay")
        page.press("Pause")
        page.wait_for_text(".live .state", "paused")
        wait_until(lambda: not [task for task in Path(f"/proc/{server.pid}/task").iterdir()
                                if "plugin" in subprocess.getoutput(f"cat {task}/comm")], "the plugins to rest")
        before = samples()
        page.press("Start")
        wait_until(lambda: samples() > before + 10)
        page.press("Stop")
        page.wait_for_text(".live", f"The whole recording is in {out}")
        trace = htrace.read(out)
        assert [entry.text for entry in trace.journal if entry.source == "session"] == ["paused", "resumed"]
        assert not any(account.lost for account in trace.accounts.values())
        wait_until(lambda: [[samples()]] == query(out, "SELECT count(*) FROM cpu_usage"), "the page to equal the file")
        noted = query(out, "SELECT ts - start_ts FROM journal, trace_range WHERE text = 'paused'")[0][0]
        assert noted in page.run("""const lane = [...app.trace.tracks].find(([key]) => /^Log/.test(key))[1].lanes[0];
                                    return [...lane.start].map(t => t - app.trace.facts.start)""")

        page.press("Start")
        wait_until(lambda: htrace.read_unfinished(tmp_path / "live-2.htrace").named("cpu-plugin"))
        page.wait_for_text(".live .state", "recording")
    assert htrace.read(tmp_path / "live-2.htrace").journal[-1].text.endswith("stopped it")


def test_stop_ends_the_command_also_after_a_source_has_failed(page, server, tmp_path):
    (tmp_path / "config").write_text('plugin_configs { plugin_name: "faulty-plugin" sample_interval: 20 '
                                     'config_data { fail: "sample" } }')
    with start_sonde("view", "--no-browser", "--device", f"unix:{server.socket}", "-c", tmp_path / "config", "--stats",
                     "-o", tmp_path / "out", "--", "sleep", "600") as viewer:
        page.open(viewer.stdout.readline().strip())
        wait_until(lambda: "failed" in json.dumps(page.run("return app.trace.facts.sources")), "the source to fail")
        page.press("Stop")
        page.wait_for_text(".live", "The whole recording is in")
        assert not Path(f"/proc/{viewer.pid}/task/{viewer.pid}/children").read_text()


def test_a_live_command_ends_with_the_figures_of_its_file(page, sampled, tmp_path):
    with viewing("--cpu", "-o", tmp_path / "out", "--", "sh", "-c", f"exec '{DEMO}' 2 > /dev/null") as viewer:
        page.open(f"{viewer.url}#tab=functions")
        page.wait_for_text(".live .state", "stopped")
        [[count]] = query(tmp_path / "out", "SELECT count(*) FROM samples")
        page.wait_for_text(".functions .summary", f"{count:,} in all")


WAITER = r"""#include <sonde/trace.h>
#include <stdio.h>
int main(void)
{
    SONDE_ASYNC_BEGIN("load", 1);
    SONDE_BEGIN("wait");
    SONDE_ARG_TEXT("for", "a line");
    SONDE_COUNTER("queue", 3);
    SONDE_FRAME("screen");
    getchar();
    SONDE_END();
    SONDE_FRAME("screen");
    SONDE_ASYNC_END("load", 1);
}
"""


def test_a_slice_that_is_open_in_a_live_view_is_closed_by_a_later_update(page, tmp_path):
    (tmp_path / "waiter.c").write_text(WAITER)
    program, out = build(tmp_path / "waiter", tmp_path / "waiter.c", *TRACE_FLAGS), tmp_path / "out"
    with viewing("--sections", "-o", out, "--", program, stdin=subprocess.PIPE) as viewer:
        page.open(f"{viewer.url}#tab=slices")
        wait_until(lambda: ["1", *["NaN"] * 8, "wait"] in page.table("slices"), "the open slice")
        viewer.stdin.close()
        page.wait_for_text(".live .state", "stopped")
        expected = {row["name"]: str(row["total_ns"]) for row in report("slices", out)["slices"] if row["total_ns"]}
        wait_until(lambda: expected.items() <= {row[-1]: row[1] for row in page.table("slices")}.items(), "its end")
        kinds = page.run("return [...app.trace.tracks.values()].map(({ key }) => key.replace(/\\d+$/, ''))")
        assert {"Async", "Counter", "Frames", "Slices"} <= set(kinds) and {"load", "wait"} <= set(expected)
        page.type("/", "wait", Keys.ENTER)
        page.press("Details")
        assert "for\na line" in page.text(".details")


def test_a_long_live_run_keeps_a_window(page, tmp_path):
    with viewing("--stats-interval", "10ms", "--window", "1s", "-o", os.devnull) as viewer:
        page.open(viewer.url)
        wait_until(lambda: page.run("return app.trace.facts.from - app.trace.facts.start") > 1500 * MS)
        oldest = page.run("return app.trace.tracks.get('CPU load').counter.time[0] - app.trace.facts.start")
        assert oldest > 1000 * MS


def test_a_live_view_that_cannot_begin_fails_as_record_does(tmp_path):
    result = sonde("view", "--no-browser", "-c", "-", "-o", tmp_path / "out", input=config_text(NAME), status=2)
    assert NAME in result.stderr and not list(tmp_path.iterdir())


def test_log_lines_and_system_events_have_tracks(page, show, tmp_path):
    trace = tmp_path / "t.htrace"
    sonde("record", "--log-skip", "kernel", "--sysevent-name", "process_exit", "-o", trace, "--", "sh", "-c",
          "echo '<b>hello' >&2; exit 7", status=5)
    show(trace)
    for track, table, text in (("Log: stderr", "log", "<b>hello"),
                               ("Events: PROCESS", "hisys_all_event", "exited with status 7")):
        [[time]] = query(trace, f"SELECT ts - start_ts FROM {table}, trace_range")
        page.mouse(TIMELINE, page.point(track, 0, time), click=False)
        assert text in page.text(".tooltip")


def test_a_run_shows_its_devices_on_one_timeline(page, small, sampled, tmp_path):
    run = write_run(tmp_path / "run", [
        entry("a", frames([10] * 3)), entry("b", frames([10] * 3), clock=clock(host_ns=HOST + 7 * MS)),
        entry("c", frames([40] * 3)), entry("dead"),
        *(entry(name, small.read_bytes(), clock=clock(10**9)) for name in ("k1", "k2")),
        *(entry(name, sampled.read_bytes(), clock=None) for name in ("s1", "s2"))])
    (tmp_path / "rules").write_text("duration draw < 20ms")
    with viewing(run, "--rules", tmp_path / "rules") as viewer:
        page.open(f"{viewer.url}#tab=health")
        assert "dead: unreachable" in page.text(".health") and "c: median of draw is 40" in page.text(".health")
        tracks = page.run("""return [...app.trace.tracks.values()].map(({ key, device, lanes }) =>
            [key, app.trace.text(device), lanes[0]?.start[0]])""")
        starts = {device: start for key, device, start in tracks if key.startswith("Slices")}
        assert (starts["a"], starts["b"]) == (100 * MS, 107 * MS)
        assert [device for key, device, _ in tracks if key.startswith("Cpu0")] == ["k1", "k2"]
        page.open(f"{viewer.url}#tab=rules")
        assert [row[2] for row in page.table("violations")] == ["c: app 7"] * 3
        page.open(f"{viewer.url}#tab=functions&metric=samples")
        assert sum(int(row[0]) for row in page.table("functions")) == 2 * sum(
            int(line.split()[-1]) for line in sonde("export", sampled, "--format=folded").stdout.splitlines())


def test_a_large_run_has_a_row_for_each_device_with_those_in_trouble_first(page, tmp_path):
    def rows():
        return page.run("return timeline.layout.rows.map((row) => row.label)")

    def is_drawn(label, time):
        return page.run("""const row = timeline.layout.rows.find((row) => row.label === arguments[0]);
            const x = timeline.scale.x(app.trace.facts.start + arguments[1]);
            return timeline.surface.context.getImageData(x, timeline.yOf(row.track, 0), 1, 1).data[3] > 0""",
                        label, time)

    unfinished = section(marks(0, (BOOT + 100 * MS, "B|7|stuck"), (BOOT + 250 * MS, "C|7|queue|1")))
    run = write_run(tmp_path / "run", [*(entry(f"rig{n}", frames([10] * 9)) for n in range(8, 12)), entry("rig20"),
                                       entry("rig30", frames([40] * 9)), entry("rig40", unfinished, outcome="lost")])
    with viewing(run) as viewer:
        page.open(viewer.url)
        closed = ["rig20: unreachable", "rig40: lost", "rig30: outlier", "rig8", "rig9", "rig10", "rig11"]
        assert rows() == closed
        assert is_drawn("rig40: lost", 230 * MS) and not is_drawn("rig40: lost", 650 * MS)
        page.mouse(TIMELINE, (60, page.run("return timeline.yOf(timeline.layout.rows[3].track, 0)")))
        assert rows()[3:5] == ["rig8", "rig8: app 7"] and rows()[-3:] == closed[-3:]
        page.type("/", "stuck", Keys.ENTER)
        assert "rig40: app 7" in rows()
