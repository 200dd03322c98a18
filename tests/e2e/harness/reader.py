"""Somebody who types the manual's commands into a shell."""
import os
import re
import shlex
import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

from . import pages
from .programs import PATIENCE, ROOT, SONDE, Process, sonde, wait_until
from .timing import TRACE_FLAGS

# Whatever could lead to another machine.
ADDRESS = re.compile(r"\w+://[^\s'\"]+|\b\d+\.\d+\.\d+\.\d+\b|\b[\w.-]+:/\S*")


class Reader:
    def __init__(self, tmp_path, monkeypatch):
        """At the top of the tree, with this build for an installation and no desktop."""
        top, extras = tmp_path / "top", tmp_path / "extras"
        for folder in (top, extras):
            folder.mkdir()
        for name in ("deploy", "plugins"):
            (top / name).symlink_to(ROOT / name)
        (extras / "sonde-trace.pc").write_text(
            f"Name: -\nDescription: -\nVersion: 0\nLibs: {shlex.join(TRACE_FLAGS)}\n")
        monkeypatch.setenv("PKG_CONFIG_PATH", str(extras))
        monkeypatch.setenv("PATH", str(SONDE.parent), prepend=":")
        for name in ("DISPLAY", "WAYLAND_DISPLAY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.chdir(top)
        # For what the manual makes up. Keys are patterns; a value is text, or a function that is called when it is due.
        self.stand_ins = {}

    def type(self, line):
        """Gives the output. The line must succeed, unless its comment says otherwise."""
        for pattern, text in self.stand_ins.items():
            line = re.sub(pattern, lambda _: text() if callable(text) else text, line)
        (_, words), *_ = pages.lines(line)
        _check_stays_here(words)
        if words[:2] == ["sonde", "view"] or words[0] == "sonde" and "--view" in words:
            return _view(words)
        result = subprocess.run(["bash", "-eo", "pipefail", "-c", re.sub(r"\bsudo ", "", line)],
                                stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
        status = re.search(r"# exits with (\d)", line)
        assert result.returncode == (int(status[1]) if status else 0), f"{line}\n{result.stdout}{result.stderr}"
        return result.stdout

    def follow(self, page):
        """Types every command of a page, and gives all the output."""
        return "".join(self.type(line) for language, script in pages.blocks(ROOT / "docs" / page) if language == "sh"
                       for line in _commands(script))


def _commands(script):
    """A loop is one."""
    loop = []
    for line, words in pages.lines(script):
        loop.append(line)
        if not loop[0].startswith("for ") or words == ["done"]:
            yield "\n".join(loop)
            loop = []


def _check_stays_here(words):
    for before, word in zip(words, words[1:]):
        assert all("127.0.0.1" in address for address in ADDRESS.findall(word)), f"{word} needs a stand-in"
        if before == "--device" and "127.0.0.1" not in word:
            sonde("farm", "list", word)  # A name that is not in the inventory would be looked up.


def _view(words):
    with Process(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as viewer:
        address = next(found[0] for line in viewer.stdout if (found := re.search(r"http://127\.0\.0\.1:\S+", line)))
        page = build_opener(ProxyHandler({})).open(address, timeout=PATIENCE).read().decode()
        if "--device" in words:
            wait_until(lambda: os.path.exists("sonde.htrace") and os.path.getsize("sonde.htrace"), "the recording")
        viewer.send_signal(signal.SIGINT)
        assert "<script" in page and viewer.wait(PATIENCE) == 0
    return address
