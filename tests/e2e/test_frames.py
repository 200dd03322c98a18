"""--fps and report frames, with real GL programs on Xvfb and Mesa's software renderer."""
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys

import pytest

from harness import BUILD, htrace, pb, sonde, start_sonde, wait_until
from harness.analysis import BOOT, REAL, query, record, report, section, warnings
from harness.browser import Browser
from harness.kernel import private_tracefs
from harness.programs import PATIENCE, Process, spawn_options
from harness.timing import TRACE_FLAGS, build

LIBRARY = BUILD / "plugins/libsonde-frames.so"
SERIES = {"glx": "GLX drawable 1", "egl": "EGL surface 1", "mar": "screen"}
COUNTS = "SELECT series, count(dur), min(dur) >= 4000000 FROM frames GROUP BY series"
MS = 10**6


@pytest.fixture(scope="module")
def screen():
    """The environment of a program that draws."""
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    with Process(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "320x320x24"],
                 stdout=subprocess.PIPE, text=True) as server:
        number = int(server.stdout.readline())
        yield {"DISPLAY": f":{number}", "LIBGL_ALWAYS_SOFTWARE": "1", "MESA_SHADER_CACHE_DISABLE": "true"}
        server.terminate()
        server.wait(PATIENCE)


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    return build(tmp_path_factory.mktemp("frames") / "frames", "tests/workloads/frames.c", *TRACE_FLAGS, "-lGL",
                 "-lEGL", "-lX11")


@pytest.fixture(scope="module")
def loading(linked):
    return build(linked.with_name("loading"), "tests/workloads/frames.c", "-DNOT_LINKED", "-DSONDE_TRACE_DISABLE",
                 TRACE_FLAGS[0], "-lX11")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


def runs(path):
    infos = htrace.read_unfinished(path).messages("hidump-plugin", pb.HidumpInfo)
    return [run for info in infos for run in info.frames]


@pytest.mark.parametrize("program, how", [
    ("linked", "marks"), ("linked", "glx"), ("linked", "egl"), ("linked", "glx-proc"), ("linked", "egl-dlsym"),
    ("loading", "glx-dlsym"), ("loading", "glx-proc"), ("loading", "egl-dlsym"), ("loading", "egl-proc"),
    ("linked", "egl-damage")])
def test_each_frame_counts_once_however_the_swap_is_found(request, screen, trace, program, how):
    sonde("record", "--fps", "-o", trace, "--", request.getfixturevalue(program), how, 10, env=screen)
    assert query(trace, COUNTS) == [[SERIES[how[:3]], 10, 1]]
    assert query(trace, "SELECT count(*) FROM frames WHERE swap_dur BETWEEN 1 AND dur") == [[10 * (how != "marks")]]
    assert query(trace, "SELECT count(*) FROM slices") == [[0]]
    assert warnings(trace) == ""


@pytest.mark.parametrize("program, series", [("glxgears", SERIES["glx"]), ("es2gears_x11", SERIES["egl"])])
def test_an_unmodified_program_that_is_already_running(screen, trace, program, series):
    with Process([program], stdout=subprocess.DEVNULL, **spawn_options({**screen, "LD_PRELOAD": LIBRARY})) as gears, \
            start_sonde("record", "--fps", "--pid", gears.pid, "-o", trace) as recording:
        wait_until(lambda: sum(len(run.times) for run in runs(trace)) > 20, "frames")
        recording.send_signal(signal.SIGINT)
        assert recording.wait(PATIENCE) == 0 and gears.poll() is None
    found = report("frames", trace)
    assert [(row["pid"], row["series"]) for row in found["series"]] == [(gears.pid, series)]
    assert found["series"][0]["frames"] >= 20 and found["rates"][0]["max_fps"] > 0


def test_a_slow_frame_is_a_jank(linked, screen, trace):
    sonde("record", "--fps", "--fps-budget=20ms", "-o", trace, "--", linked, "glx", 12, 8, env=screen)
    jank, = (row for row in report("frames", trace)["janks"] if row["frame"] == 8)
    assert jank["time_ns"] >= 299 * MS and jank["budget_ns"] == 20 * MS
    assert report("frames", trace, "--budget=1h")["janks"] == []
    assert htrace.read(trace).accounts["hidump-plugin"].lost == 0


def test_the_exports_have_the_frames(linked, screen, trace, tmp_path):
    sonde("record", "--fps", "--fps-budget=20ms", "-o", trace, "--", linked, "glx", 12, 8, env=screen)
    frames = query(trace, "SELECT ts, dur, series, pid, late FROM frames WHERE dur IS NOT NULL")
    assert len(frames) == 12 and any(late for *_, late in frames)

    sonde("export", trace, "--format=chrome", "-o", chrome := tmp_path / "t.json")
    assert query(chrome, "SELECT ts, dur, name, pid FROM slices") == [frame[:4] for frame in frames]
    begins = [event for event in json.loads(chrome.read_text())["traceEvents"] if event["ph"] == "b"]
    assert [event["args"]["late"] for event in begins] == [late for *_, late in frames]

    packets = subprocess.run(["protoc", "--decode_raw"], capture_output=True, check=True,
                             input=sonde("export", trace, "--format=perfetto", text=False).stdout).stdout.decode()
    events = re.findall(r"8: (\d+)\s+10: 1\s+11 {\s+9: ([12])\s+11: (\d+)", packets)  # A time, a type and a track.
    [track] = re.findall(rf'1: (\d+)\s+5: \d+\s+2: "{SERIES["glx"]}"', packets)
    assert events == [(str(at), kind, track) for ts, dur, *_ in frames for at, kind in [(ts, "1"), (ts + dur, "2")]]


def test_a_rate_that_is_read_after_the_exit_makes_no_second_process(root, linked, screen, trace):
    sonde("record", "--fps", "--sched", "-o", trace, "--", "sh", "-c", f"{linked} marks 10; sleep 0.2", env=screen)
    assert query(trace, "SELECT count(DISTINCT ipid) FROM (SELECT ipid FROM frames UNION SELECT ipid FROM hidump"
                        " WHERE fps)") == [[1]]


def test_why_explains_the_slowest_frame(root, linked, screen, trace):
    sonde("record", "--fps", "--sched", "-o", trace, "--", linked, "marks", 12, 8, env=screen)
    [slowest] = report("why", trace, "--frames", "--instances=1")["instances"]
    assert [[slowest["duration_ns"]]] == query(trace, "SELECT max(dur) FROM frames")
    assert slowest["duration_ns"] >= 299 * MS and slowest["blocked_ns"] > 0
    assert "either" in sonde("report", "why", trace, "--frames", "--slice=draw", status=1).stderr


@pytest.mark.parametrize("how", ["marks", "egl-proc"])
def test_frames_share_a_session_with_the_heap_sections_and_samples(root, linked, screen, trace, how):
    sonde("record", "--fps", "--heap", "--sections", "--cpu", "-o", trace, "--", linked, how, 10, env=screen)
    assert query(trace, COUNTS) == [[SERIES[how[:3]], 10, 1]]
    assert query(trace, "SELECT count(*) FROM frames f JOIN slices s ON s.name = 'draw' AND s.itid = f.itid"
                        " AND s.ts + s.dur / 2 BETWEEN f.ts AND f.ts + f.dur") == [[10]]
    assert "\nmain;draw 11\n" in re.sub(r"(?m)^.*;(?=main;)|;malloc(?= )", "", "\n" + sonde(
        "export", trace, "--format=folded", "--metric=allocations").stdout)
    assert how == "marks" or query(trace, "SELECT count(*) > 0 FROM samples") == [[1]]


def test_a_program_that_asks_whether_it_has_gl_finds_no_hook(trace):
    script = "import ctypes; print([hasattr(ctypes.CDLL(None), name) for name in ('glXSwapBuffers', 'getpid')])"
    result = sonde("record", "--fps", "-o", trace, "--", sys.executable, "-c", script)
    assert result.stdout == "[False, True]\n" and "use SONDE_FRAME, or swap buffers" in result.stderr
    assert "--fps" in sonde("report", "frames", trace, status=1).stderr


def test_a_running_program_without_the_library_is_told_how(trace):
    with Process(["sleep", "100"]) as sleeper:
        said = sonde("record", "--fps", "--pid", sleeper.pid, "-t", "0.3", "-o", trace).stderr
    assert f"LD_PRELOAD={LIBRARY}" in said


@pytest.mark.parametrize("budget", ["0ms", "16", "fast"])
def test_a_bad_budget_is_refused(trace, budget):
    assert "--fps-budget" in sonde("record", "--fps-budget", budget, "-o", trace, "--", "true", status=2).stderr


def test_a_device_without_drm_says_so(start_server, tmp_path, trace):
    (tmp_path / "sys/kernel/tracing/instances").mkdir(parents=True)
    flags = start_server("--fixture-root", tmp_path).device_flags()
    said = sonde("record", *flags, "--fps", "-o", trace, status=1).stderr
    assert "no DRM driver" in said and "name it as the target" in said
    found = json.loads(sonde("doctor", *flags, "--format=json").stdout)
    assert any("no DRM driver" in row["detail"] for row in found if row["check"] == "hidump-plugin")


def test_displays_take_the_system_grant(server, pki, trace):
    said = sonde("record", *server.device_flags(pki.operator), "--fps", "-o", trace, status=1).stderr
    assert "'system' grant" in said


@pytest.mark.serial
def test_vblanks_from_a_stand_in_for_the_tracepoint(root, tmp_path, trace):
    registers = {"x86_64": ("di", "si"), "aarch64": ("x0", "x1")}.get(platform.machine())
    driver = build(tmp_path / "vblank", "tests/workloads/vblank.c", "-fPIE", "-pie")
    listing = subprocess.check_output(["objdump", "-dF", driver], text=True)
    offset = re.search(r"<deliver> \(File Offset: (\w+)\):", listing)
    with private_tracefs() as tracefs:
        if not registers or not (tracefs / "uprobe_events").exists():
            pytest.skip("needs uprobes on x86-64 or arm64")
        if (tracefs / "events/drm").exists():
            pytest.skip("this kernel has the real tracepoint, whose name cannot be taken")
        events = os.open(tracefs / "uprobe_events", os.O_WRONLY | os.O_APPEND)
        os.write(events, f"p:drm/drm_vblank_event_delivered {driver}:{offset[1]} crtc=%{registers[0]}:s32 "
                         f"seq=%{registers[1]}:u32\n".encode())
        try:
            sonde("record", "--fps-vblank", "-o", trace, "--", driver)
        finally:
            os.write(events, b"-:drm/drm_vblank_event_delivered\n")
            os.close(events)
    assert query(trace, COUNTS) == [["CRTC 0", 20, 1], ["CRTC 1", 10, 1]]
    assert query(trace, "SELECT max(fps) BETWEEN 1 AND 200, max(ipid) FROM hidump") == [[1, None]]


@pytest.fixture
def known(trace):
    """20 frames of 10 ms, of which the 12th takes 40; then a loss, and two more."""
    thread = {"pid": 7, "tid": 7, "name": "game", "process_name": "game"}
    steps = [BOOT, *(40 * MS if frame == 12 else 10 * MS for frame in range(1, 21))]
    trace.write_bytes(section(record("hidump-plugin", pb.HidumpInfo(frames=[
        {"thread": thread, "series": "<b>", "first_number": 1, "times": steps},
        {"thread": thread, "series": "<b>", "first_number": 23, "times": [BOOT + 900 * MS, 10 * MS, 10 * MS]}]))))
    return trace


def test_the_budget_is_inferred_and_a_loss_is_no_jank(known):
    found = report("frames", known)
    series, = found["series"]
    assert [series[key] for key in ("frames", "p50_ns", "max_ns", "budget_ns", "janks")] == [
        22, 10 * MS, 40 * MS, 10 * MS, 1]
    assert [jank["frame"] for jank in found["janks"]] == [12]
    assert report("frames", known, "--to=100ms")["series"][0]["fps"] == 100


def test_hiprofilers_readings(trace):
    trace.write_bytes(section(record("hidump-plugin", pb.HidumpInfo(fps_event=[
        {"id": "REALTIME", "time": {"tv_sec": REAL // 10**9 + i}, "fps": fps} for i, fps in enumerate((60, 30))]))))
    assert query(trace, "SELECT ts, fps FROM hidump") == [[BOOT, 60], [BOOT + 10**9, 30]]
    assert report("frames", trace)["rates"][0]["mean_fps"] == 45


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_viewer_shows_a_jank(known, tmp_path):
    sonde("export", known, "--format=html", "-o", tmp_path / "page.html")
    with Browser() as page:
        page.open((tmp_path / "page.html").as_uri())
        page.mouse(".timeline canvas", page.point("Frames1", 0, 130 * MS))
        for text in ("Late frame", "<b>", "Budget"):
            page.wait_for_text("body", text)
        assert page.errors() == []
