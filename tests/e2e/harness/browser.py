"""The viewer in headless Chromium."""
import contextlib
import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from .programs import PATIENCE, start_sonde, wait_until

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--window-size=1440,1000",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def viewing(*args, command="view", **options):
    """Runs `sonde view`, and gives it with its `url`. It must exit with 0 when it is told to."""
    with start_sonde(command, "--no-browser", *args, **options) as process:
        process.url = process.stdout.readline().strip()
        assert process.url, process.stderr.read()
        yield process
        process.terminate()
        assert process.wait(PATIENCE) == 0, process.stderr.read()


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
        self.driver.set_script_timeout(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.driver.quit()

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)
        wait_until(lambda: self.run("return document.body.dataset.ready") or self.fail_if_broken(), "the page")
        self.settle()

    def fail_if_broken(self):
        assert "cannot be shown" not in self.text("body"), self.text("body")

    def errors(self):
        """Exceptions and violations of the content policy since the last call. A refused request is neither."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["level"] == "SEVERE" and entry["source"] != "network"]

    def run(self, script, *args):
        """The script can use `app`, `timeline` and `flame`."""
        return self.driver.execute_script(f"const {{ app, timeline, flame }} = window.sonde ?? {{}}; {script}", *args)

    def settle(self):
        """Until what has been done is drawn."""
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def press(self, label):
        """Clicks the button with that text, once it is enabled."""
        path = f"//button[normalize-space()='{label}' and not(@disabled) and not(@hidden)]"
        wait_until(lambda: self.driver.find_elements(By.XPATH, path), f"the button {label}")[0].click()
        self.settle()

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()
        self.settle()

    def table(self, name):
        """Its rows as they are shown, with numbers in full."""
        script = """return [...document.querySelectorAll(`[data-name="${arguments[0]}"] tbody tr`)]
            .map((row) => [...row.cells].slice(0, -1).map((cell) => cell.title))"""
        return wait_until(lambda: self.run(script, name), f"the table {name}")

    def mouse(self, canvas, start, end=None, *, click=True, shift=False):
        """Clicks or hovers at a point of a canvas, or drags from it to `end`."""
        box = self.run("return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", canvas)
        actions = ActionChains(self.driver, duration=0)

        def move(point):
            actions.w3c_actions.pointer_action.move_to_location(round(box["x"] + point[0]), round(box["y"] + point[1]))
            actions.w3c_actions.key_action.pause()

        move(start)
        if shift:
            actions.key_down(Keys.SHIFT)
        if end:
            actions.click_and_hold()
            move(end)
            actions.release()
        elif click:
            actions.click()
        if shift:
            actions.key_up(Keys.SHIFT)
        actions.perform()
        self.settle()

    def point(self, track, lane, time):
        """On the timeline's canvas: that lane of the track with that key, `time` nanoseconds into the trace."""
        return self.run("""const [key, lane, time] = arguments;
            return [timeline.scale.x(app.trace.facts.start + time), timeline.yOf(app.trace.tracks.get(key), lane)]""",
                        track, lane, time)
