"""sonde diff. Noise comes from a seeded generator here; tests/bench/bench_diff.py meets that of a real machine."""
import json
import random
import re
import shutil
import statistics
import subprocess
from xml.etree import ElementTree

import pytest

from harness import ROOT, SONDE, pages, sonde
from harness.programs import PATIENCE
from harness.timing import TRACE_FLAGS, build

STAGES = {"parse": 400, "layout": 900, "paint": 250, "send": 600}  # Microseconds.


def write_run(path, lengths, count=20):
    events = [{"ph": "X", "pid": 1, "tid": 1, "name": name, "ts": 10**5 * (count * i + j), "dur": length}
              for i, (name, length) in enumerate(lengths.items()) for j in range(count)]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(events))
    return path


def write_runs(folder, seed, factors=None, repeats=8, machine=0.15):
    """The machine's speed differs from run to run, and each stage has 1.5 % of noise of its own."""
    noise = random.Random(seed)
    for run in range(repeats):
        speed = noise.lognormvariate(0, machine)
        write_run(folder / f"{run}.json", {name: length * speed * noise.gauss(1, 0.015) * (factors or {}).get(name, 1)
                                           for name, length in STAGES.items()})
    return folder


def diff(before, after, *flags, status=0):
    return json.loads(sonde("diff", before, after, "--format=json", *flags, status=status).stdout)


def judged(result, verdict):
    return {(row["metric"], row["name"]): row for row in result["changes"] if row["verdict"] == verdict}


def test_a_regression_is_found_among_the_noise_of_the_machine(tmp_path):
    before, after = write_runs(tmp_path / "a", 1), write_runs(tmp_path / "b", 2, {"paint": 1.1})
    result = diff(before, after, "--fail-over", 5, status=3)
    [row] = judged(result, "worse").values()
    assert row["name"] == "paint" and 0 < row["low_percent"] < 10 < row["high_percent"] < 20
    assert len(judged(result, "noise")) == 3
    diff(before, after, "--fail-over", "20%")
    assert not judged(diff(before, after, "--raw"), "worse")
    assert list(judged(diff(after, before, "--fail-over", 0), "better")) == [("slices", "paint")]


def test_repeats_of_one_build_raise_no_alarm(tmp_path):
    for attempt in range(20):
        diff(write_runs(tmp_path / "a", f"a{attempt}"), write_runs(tmp_path / "b", f"b{attempt}"), "--fail-over", 0)


def test_a_slowdown_of_everything_is_not_put_down_to_the_machine(tmp_path):
    before = write_runs(tmp_path / "a", 1, machine=0.02)
    after = write_runs(tmp_path / "b", 2, dict.fromkeys(STAGES, 1.1), machine=0.02)
    assert len(judged(diff(before, after, "--fail-over", 5, status=3), "worse")) == 4


def test_the_interval_is_students(tmp_path):
    lengths = [1000, 1100, 1200, 1300, 1400]
    for i, length in enumerate(lengths):
        write_run(tmp_path / "a" / f"{i}.json", {"only": length})
        write_run(tmp_path / "b" / f"{i}.json", {"only": length + 120})
    [row] = diff(tmp_path / "a", tmp_path / "b", "--confidence", 95)["changes"]
    margin = 2.306 * statistics.stdev(lengths) * (2 / 5)**0.5 / 12  # From a table of t, for 8 degrees of freedom.
    assert [row["low_percent"], row["high_percent"]] == pytest.approx([10 - margin, 10 + margin], abs=0.01)


def test_two_traces_and_a_slice_that_only_waits(tmp_path):
    before = write_run(tmp_path / "a.json", {**STAGES, "sleep": 5000, "old": 10})
    faster_machine = {name: 0.8 * length for name, length in STAGES.items()}
    after = write_run(tmp_path / "b.json", {**faster_machine, "paint": 400, "sleep": 5000, "fresh": 10})
    result = diff(before, after, "--fail-over", 5, status=3)
    assert list(judged(result, "worse")) == [("slices", "paint")]
    assert {name for _, name in judged(result, "unjudged")} == {"old", "fresh"}
    assert "assumed" in result["notes"][0]["note"]


def test_too_little_or_missing_data_is_undecided(tmp_path):
    once = write_run(tmp_path / "once.json", STAGES, count=1)
    assert "enough readings" in sonde("diff", once, once, "--fail-over", 5, status=4).stderr
    whole, cut = write_run(tmp_path / "whole.json", STAGES), tmp_path / "cut.json"
    cut.write_text(whole.read_text()[:-20])
    assert "cut.json is cut" in sonde("diff", whole, cut, "--fail-over", 5, status=4).stderr


def test_a_slice_that_comes_once_and_has_grown_is_no_pass(tmp_path):
    def with_startup(name, length):
        path = write_run(tmp_path / name, STAGES)
        startup = {"ph": "X", "pid": 1, "tid": 2, "name": "startup", "ts": 0, "dur": length}
        path.write_text(json.dumps([startup, *json.loads(path.read_text())]))
        return path

    usual, slow = with_startup("usual.json", 500_000), with_startup("slow.json", 5_000_000)
    assert "startup has grown" in sonde("diff", usual, slow, "--fail-over", 5, status=4).stderr
    diff(slow, usual, "--fail-over", 5)
    diff(usual, with_startup("noisy.json", 600_000), "--fail-over", 5)
    diff(with_startup("tiny.json", 5), with_startup("small.json", 50), "--fail-over", 5)


@pytest.mark.parametrize("flags, status, message", [
    (["--fail-over", "five"], 2, "not a percentage"), (["--metric", "cpu,hep"], 2, "no metric 'hep'"),
    (["--confidence", "0.95"], 2, "from 50"), (["third"], 2, "name two"), (["--metric", "cpu"], 1, "--cpu"),
    (["--per", "frame"], 1, "no slice matches"), (["--flamegraph", "f.svg"], 1, "needs stacks"),
])
def test_mistakes_are_named(tmp_path, flags, status, message):
    trace = write_run(tmp_path / "a.json", STAGES)
    assert message in sonde("diff", trace, trace, *flags, status=status, cwd=tmp_path).stderr


def record_pipeline(path, planted, rounds, *sources):
    program = build(path.with_suffix(""), "tests/workloads/pipeline.c", f"-DPLANTED={planted}", *TRACE_FLAGS)
    return sonde("record", "-o", path, *sources, "--", program, rounds, status=None)


@pytest.fixture(scope="module")
def heaps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heaps")
    for name, planted, rounds in [("before", 0, 20), ("after", 10, 20), ("longer", 0, 40)]:
        assert record_pipeline(folder / f"{name}.htrace", planted, rounds, "--heap", "--sections").returncode == 0
    return folder


def test_a_planted_tenth_of_heap_is_placed_in_its_stack(heaps):
    result = diff(heaps / "before.htrace", heaps / "after.htrace", "--metric", "allocated", "--fail-over", 5, status=3)
    [row] = judged(result, "worse").values()
    assert row["name"].endswith(";main;keep") and (row["before"], row["after"], row["per"]) == (200000, 220000, "run")


def test_runs_of_different_lengths_agree_per_slice(heaps):
    sides = heaps / "before.htrace", heaps / "longer.htrace"
    diff(*sides, "--metric", "allocated", "--fail-over", 5, status=3)
    result = diff(*sides, "--metric", "allocated", "--fail-over", 5, "--per", "sort")
    assert [row["after"] for row in result["changes"] if row["name"].endswith(";keep")] == [10000]


def test_the_heap_per_slice_does_not_depend_on_the_machines_speed(heaps):
    result = diff(heaps / "before.htrace", heaps / "after.htrace", "--metric", "allocated", "--per", "sort")
    assert [row["name"].split(";")[-1] for row in judged(result, "worse").values()] == ["keep"]


def test_a_time_in_which_nothing_happened_is_no_pass(heaps):
    diff(heaps / "before.htrace", heaps / "after.htrace", "--metric=allocated", "--to=1ns", "--fail-over=5", status=4)


def test_a_command_that_no_longer_finishes_is_no_pass(heaps, tmp_path):
    endless = tmp_path / "endless.htrace"
    sonde("record", "-o", endless, "--sections", "--", "sh", "-c", f"{heaps}/before 20; kill $PPID; exec sleep 600")
    flags = "--metric", "slices", "--fail-over", 10**9
    assert "endless.htrace did not end" in sonde("diff", heaps / "before.htrace", endless, *flags, status=4).stderr
    diff(heaps / "before.htrace", endless, *flags, "--per", "second")


def test_the_flame_graph_colours_only_what_changed(heaps, tmp_path):
    sonde("diff", heaps / "before.htrace", heaps / "after.htrace", "--flamegraph", tmp_path / "f.svg")
    frames = {frame.get("data-name"): frame for frame in ElementTree.parse(tmp_path / "f.svg").find("{*}g")}
    red, green, _ = bytes.fromhex(frames["keep"].find("{*}rect").get("fill")[1:])
    assert red > green + 40 and "+10.0%" in frames["keep"].find("{*}title").text
    assert frames["scratch"].find("{*}rect").get("fill") == "#dfe2e8"
    assert float(frames["scratch"].get("data-start")) == pytest.approx(
        float(frames["keep"].get("data-start")) + float(frames["keep"].get("data-share")))


def test_sampled_time_is_placed_in_its_function(tmp_path):
    """So large a regression that no busy machine hides it."""
    for name, planted in [("before", 0), ("after", 1900)]:
        result = record_pipeline(tmp_path / f"{name}.htrace", planted, 100, "--cpu", "--call-graph", "fp")
        if result.returncode:
            pytest.skip(f"cannot sample here: {result.stderr}")
    worse = judged(diff(tmp_path / "before.htrace", tmp_path / "after.htrace"), "worse")
    assert [name for _, name in worse if name != "[total]"][0] == "match"


def test_the_example_of_the_manual_runs(tmp_path, monkeypatch):
    """With so large a regression that no busy machine hides it. Its last line, --view, is the viewer's test below."""
    for name, planted in [("old", 0), ("new", 1900)]:
        program = build(tmp_path / f"{name}.bin", "tests/workloads/pipeline.c", f"-DPLANTED={planted}", *TRACE_FLAGS)
        (tmp_path / name).write_text(f"#!/bin/sh\nexec {program} 12\n")
        (tmp_path / name).chmod(0o755)
    if (result := sonde("record", "-o", tmp_path / "probe", "--cpu", "--", "true", status=None)).returncode:
        pytest.skip(f"cannot sample here: {result.stderr}")
    monkeypatch.setenv("PATH", str(SONDE.parent), prepend=":")
    [(_, script)] = pages.blocks(ROOT / "docs/diff.md")
    script, view = script.rstrip().rsplit("\n", 1)
    assert view == "sonde diff before after --view"
    result = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert result.returncode == 3 and re.search(r"^worse .* match$", result.stdout, re.M), result.stdout + result.stderr
    assert ElementTree.parse(tmp_path / "diff.svg").find(".//*[@data-name='match']") is not None


def test_waits_are_placed_outside_the_kernel(tmp_path):
    trace = tmp_path / "t.htrace"
    result = sonde("record", "-o", trace, "--cpu", "--off-cpu", "--", "sleep", "0.3", status=None)
    if result.returncode:
        pytest.skip(f"cannot sample here: {result.stderr}")
    rows = diff(trace, trace, "--metric", "off-cpu")["changes"]
    assert any(row["name"].endswith("nanosleep") for row in rows)
    assert not any(row["name"].endswith(";schedule") for row in rows)


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_viewer_shows_the_comparison(heaps):
    from harness.browser import Browser, viewing
    with viewing(heaps / "before.htrace", heaps / "after.htrace", "--view", command="diff") as view, Browser() as page:
        page.open(view.url)
        assert page.table("changes")[1][3].startswith("keep < main")
        boxes = {box["frame"]["name"]: box for box in page.run("return window.sonde.diff.boxes")}
        assert boxes["keep"]["frame"]["heat"] > 0 == boxes["scratch"]["frame"]["heat"]
        page.run("document.querySelector('.graph').scrollTop = 1000")
        page.mouse(".graph canvas", (boxes["keep"]["x"] + 5, 19 * boxes["keep"]["frame"]["depth"] + 9))
        assert page.run("return window.sonde.diff.boxes.at(-1).frame.name") == "keep"
        assert page.errors() == []
