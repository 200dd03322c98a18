"""sonde top: piped, and in a tmux of the test's own."""
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import SONDE, Proxy, sonde, start_sonde, wait_until
from harness.programs import PATIENCE, Process

SPINNER = """
import threading, time
def spin():
    open(f"/proc/self/task/{threading.get_native_id()}/comm", "w").write("spinner")
    print(flush=True)
    while True: pass
threading.Thread(target=spin).start()
time.sleep(600)
"""


class Tmux:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.run("new-session", "-d", "-x", 100, "-y", 30, "env PS1=ready: HISTFILE= bash --norc --noediting")
        self.shows("ready:")
        self.settings = self.stty()

    def run(self, *words):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self.folder / "socket", *map(str, words)]
        return subprocess.check_output(argv, encoding="utf-8", timeout=PATIENCE)

    def ask(self, name):
        return self.run("display-message", "-p", f"#{{{name}}}").strip()

    def stty(self):
        return subprocess.check_output(["stty", "-g", "-F", self.ask("pane_tty")])

    def press(self, *keys):
        self.run("send-keys", *keys)

    def top(self, *flags, env="LC_ALL=C.UTF-8 NO_COLOR="):
        self.press(f"{env} {shlex.join(map(str, [SONDE, 'top', '-i', '100ms', *flags]))}", "Enter")
        wait_until(lambda: self.ask("alternate_on") == "1", "the full screen")
        shell = self.ask("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def shows(self, pattern):
        try:
            return wait_until(lambda: re.search(pattern, self.run("capture-pane", "-p"), re.M), repr(pattern)).string
        except AssertionError:
            print(self.run("capture-pane", "-p"))
            raise

    def is_restored(self):
        return (self.ask("alternate_on"), self.ask("cursor_flag"), self.ask("wrap_flag"),
                self.stty()) == ("0", "1", "1", self.settings)


@pytest.fixture
def tmux():
    with tempfile.TemporaryDirectory(prefix="sonde-tmux-") as folder:
        terminal = Tmux(folder)
        yield terminal
        terminal.run("kill-server")


@pytest.fixture
def spinner():
    with Process([sys.executable, "-c", SPINNER], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


@pytest.fixture
def board(start_server, tmp_path):
    """Gives the flags for a made-up device without a network, with 60 processes."""
    def start(cores=4):
        files = {"proc/stat": "cpu  5 0 0 95\n" + "".join(f"cpu{core} 5 0 0 95\n" for core in range(cores)),
                 "proc/meminfo": "MemTotal: 4096 kB\nMemAvailable: 1024 kB\nSwapTotal: 2048 kB\nSwapFree: 1024 kB\n",
                 "proc/vmstat": "pgpgin 7\npgpgout 8\n", "proc/diskstats": "",
                 "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": "600000\n"}
        for pid in range(1, 61):
            name = {1: "日本語", 2: "a\x1b[2J\nb"}.get(pid, f"job-{pid}")
            files[f"proc/{pid}/cmdline"] = name + "\0"
            files[f"proc/{pid}/status"] = "Uid:\t0\t0\t0\t0\n"
            files[f"proc/{pid}/stat"] = f"{pid} (job) S{' 0' * 16} 1 0 5 4096 {pid}{' 0' * 28}\n"
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        return ["--device", f"unix:{start_server('--fixture-root', tmp_path).socket}"]

    return start


def test_a_pipe_gets_a_block_of_plain_lines_for_each_update(board):
    result = sonde("top", *board(), "-i", "100ms", "-n", 3, "--sort", "memory", "--reverse", "--limit", 2)
    blocks = result.stdout.strip().split("\n\n")
    assert len(blocks) == 3
    assert "\nmemory total=4194304 used=3145728 cache=0\n" in blocks[0] and " mhz=600\n" in blocks[0]
    assert [line.split()[-1] for line in blocks[0].splitlines()[-3:]] == ["NAME", "日本語", r"a\x1b[2J\nb"]
    assert "network-plugin" in result.stderr


def test_the_busy_thread_comes_first(spinner):
    lines = sonde("top", "-i", "200ms", "-n", 3, "--pid", spinner.pid, "--limit", 1).stdout.splitlines()
    rows = [line.split() for line in lines if line.endswith(" spinner")]
    assert len(rows) == 3 and 0 < max(float(row[2]) for row in rows) < 200


def test_a_reader_that_leaves_ends_it_quietly():
    with start_sonde("top", "-i", "100ms") as top:
        assert top.stdout.readline().startswith("top time=")
        top.stdout.close()
        assert (top.wait(PATIENCE), top.stderr.read()) == (0, "")


@pytest.mark.parametrize("flag, value, reason", [("--sort", "size", "choose from pid"), ("-i", "1ms", "from 100ms"),
                                                 ("-n", "0", "--count"), ("-p", "x", "--pid")])
def test_a_bad_flag_is_explained(flag, value, reason):
    assert reason in sonde("top", flag, value, status=2).stderr


def test_threads_that_may_not_be_seen_are_explained(server, spinner, nobody):
    flags = ["top", "--device", f"unix:{server.socket}", "--pid", spinner.pid]
    assert re.search(rf"{spinner.pid}.*may", sonde(*flags, user=nobody, status=1).stderr)


def test_keys_sort_scroll_filter_and_help(tmux, board):
    tmux.top(*board())
    tmux.press("p")
    screen = tmux.shows(r"PID▴.*\n.* 日本語 +│\n.* a\\x1b\[2J\\nb ")
    assert "600MHz" in screen and "3.0M/4.0M" in screen and "1.0M/2.0M" in screen
    assert [len(line) for line in screen.splitlines() if "日本語" in line] == [100 - 3]
    tmux.press("End")
    tmux.shows(r"60/60(.|\n)*job-60")
    tmux.press("m")
    tmux.shows(r"RSS▾.*\n.*job-60")
    tmux.press("/", "JOB-5x", "BSpace", "Enter")
    tmux.shows("11 of 60 match 'JOB-5'")
    tmux.press("?")
    tmux.shows("reverse the order")


def test_enter_shows_threads_until_the_process_exits(tmux, spinner):
    tmux.top("--filter", spinner.pid)
    tmux.shows(rf"^│ +{spinner.pid} ")
    tmux.press("Enter")
    tmux.shows(r" R +[1-9]\d*\.\d .* spinner")
    spinner.kill()
    spinner.wait()
    tmux.shows(f"process {spinner.pid} has exited")
    tmux.press("Escape")
    tmux.shows("Nothing matches")


def test_many_cores_and_tiny_windows_fit(tmux, board):
    tmux.top(*board(cores=256))
    tmux.shows("256 cores(.|\n)*job-3")
    for width, height, pattern in ((50, 14, r"^Mem +75%"), (24, 7, r"^CPU.*Mem +75%"), (8, 1, "^日本語$"), (1, 1, ""),
                                   (120, 40, "256 cores ╮$")):
        tmux.run("resize-window", "-x", width, "-y", height)
        tmux.shows(pattern)


def test_without_utf8_and_colour_it_is_plain_ascii(tmux, board):
    tmux.top(*board(), env="LC_ALL=C NO_COLOR=1")
    assert tmux.shows(r" \?\?\? ").isascii()
    assert not re.search(r"\x1b\[(\d+;)*3[0-7]m", tmux.run("capture-pane", "-pe"))


@pytest.mark.parametrize("way", ["q", "C-c", "SIGTERM", "error"])
def test_the_terminal_is_put_back(tmux, server, way):
    pid = tmux.top("--device", f"unix:{server.socket}")
    assert not tmux.is_restored()
    if way == "SIGTERM":
        os.kill(pid, signal.SIGTERM)
    elif way == "error":
        server.kill()
    else:
        tmux.press(way)
    wait_until(tmux.is_restored)
    tmux.press("echo status=$?", "Enter")
    tmux.shows("sonde: (.|\n)*status=1" if way == "error" else "status=0")


def test_ctrl_z_gives_the_terminal_back_until_fg(tmux):
    tmux.top()
    tmux.press("C-z")
    tmux.shows("Stopped")
    assert tmux.is_restored()
    tmux.press("fg", "Enter")
    tmux.shows("● live")
    tmux.press("q")
    wait_until(tmux.is_restored)


def test_a_broken_link_is_shown_and_comes_back(tmux, server):
    with Proxy(server.address) as proxy:
        tmux.top(*server.device_flags(address=proxy.address))
        tmux.shows(r"● live  delay \d.*lost 0")
        proxy.refusing = True
        proxy.cut()
        tmux.shows("● link down")
        proxy.refusing = False
        tmux.shows("● live.*lost 0  redials 1")
