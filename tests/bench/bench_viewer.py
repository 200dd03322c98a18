"""The viewer in headless Chromium, without a GPU."""
import os
import statistics
import subprocess
import sys
import tempfile
import time

from figures import percentile, report
from harness import BUILD, ROOT, sonde, wait_until
from harness.browser import Browser, viewing

# The script time of a redraw, a frame apart, at twelve zoom levels and five places each.
REDRAWS = """const done = arguments[0], { app, timeline } = sonde, [first, last] = app.whole, times = [];
const frame = () => new Promise(requestAnimationFrame);
(async () => {
    for (const scroll of [0, 600]) for (let level = 0; level < 12; level++) {
        const length = (last - first) / 4 ** level, runs = [];
        timeline.element.scrollTop = scroll;
        for (let place = 0; place < 5; place++) {
            await frame(), await frame();
            const from = first + (last - first - length) * (place + 1) / 6;
            app.state.view = [from, from + length];
            const began = performance.now();
            timeline.draw();
            runs.push(performance.now() - began);
        }
        times.push(runs);
    }
    done(times);
})()"""

# When each frame was drawn, and the newest sample that it had.
FRAMES = """window.frames_drawn = [];
app.onChange(() => {
    const ends = [...app.trace.tracks].filter(([key]) => /^Samples/.test(key)).map(([, t]) => t.lanes[0].lastEnd);
    if (ends.length) frames_drawn.push([Date.now(), Math.max(...ends)]);
})"""


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def measure_file(browser, path):
    def open_page():
        with viewing(path) as viewer:
            browser.driver.get(viewer.url)
            wait_until(lambda: browser.run("return document.body.dataset.ready"))
            browser.settle()
            opened.append(time.monotonic())

    info, shown, opened = [], [], []
    for _ in range(3):
        browser.driver.get("about:blank")
        info.append(seconds(lambda: sonde("info", path)))
        began = time.monotonic()
        open_page()
        shown.append(opened[-1] - began)
    report("120 MB: from the command to the screen", statistics.median(shown), "s")
    report("120 MB: that, over sonde info", statistics.median(shown) / statistics.median(info), "x", at_most=3)
    levels = browser.driver.execute_async_script(REDRAWS)
    report("120 MB: a redraw at the worst zoom, median", max(map(statistics.median, levels)), "ms", at_most=16)
    report("120 MB: the slowest single redraw", max(map(max, levels)), "ms")


def measure_live(browser):
    demo = f"exec '{BUILD}/deploy/demo/sonde-demo' 6 > /dev/null"
    with viewing("--stats", "--cpu", "-o", os.devnull, "--", "sh", "-c", demo) as viewer:
        browser.open(viewer.url)
        browser.run(FRAMES)
        time.sleep(5)
        origin, frames = browser.run("return [app.trace.facts.origin, frames_drawn]")
    offset = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + int(origin)
    # The oldest event that a frame brings is the one just behind the newest of the frame before.
    delays = [drawn - (offset + before) / 1e6 for (_, before), (drawn, newest) in zip(frames, frames[1:])
              if newest > before]
    report("live: from a sample to the screen, p99", percentile(delays, 99), "ms", at_most=500)


def main():
    with Browser() as browser, tempfile.NamedTemporaryFile() as file:
        subprocess.run([sys.executable, ROOT / "tests/workloads/make_htrace.py", file.name, "120"], check=True,
                       stdout=subprocess.DEVNULL)
        measure_file(browser, file.name)
        measure_live(browser)


if __name__ == "__main__":
    main()
