"""The README and the manual are true: their commands run, and their links and lists are whole."""
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, pages, sonde
from harness.reader import Reader

sys.path.append(str(ROOT / "tests/compat"))

import interfaces  # noqa: E402

DOCS = ROOT / "docs"
KEPT = max((ROOT / "tests/compat/kept").iterdir())
INVOCATIONS = [(page.name, words) for page in pages.PAGES for words in pages.invocations(page)]
PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
# The example is sound, but asks about another program.
NOT_IN_THAT_TRACE = "holds no|lies beyond|no .* matches|has no device|no stack has|no source lines"


@pytest.fixture
def reader(tmp_path, monkeypatch):
    return Reader(tmp_path, monkeypatch)


def long_words(text):
    """Without units and figures, which vary."""
    return set(re.findall(r"[A-Za-z_]{4,}", text))


def test_the_readmes_local_commands_run(reader):
    if PARANOID > 2 and os.geteuid() != 0:
        pytest.skip("perf_event_paranoid forbids sampling")
    Path("Makefile").write_text(f"all:\n\t{BUILD}/deploy/demo/sonde-demo 1\n")
    _, (_, script) = pages.blocks(ROOT / "README.md")  # The first is test_quickstart.py, and this suite itself.
    said = {words[1]: reader.type(line) for line, words in pages.lines(script) if "--device" not in words}
    assert "simulate_physics" in said["report"] and int(said["sql"].split()[-1]) > 0


def test_the_tutorial_runs_and_shows_what_it_says(root, reader, sshd, start_server, tmp_path):
    reader.stand_ins["ssh://board"] = shlex.quote(sshd.device(tmp_path / "nobody-listens")[1])
    said, shown = "", []
    for language, text in pages.blocks(DOCS / "tutorial.md"):
        if language != "sh":
            assert long_words(text) <= long_words(said), said
            shown.append(text)
            continue
        said = ""
        for line, words in pages.lines(text):
            if words[0] == "sonded":
                server = start_server(*(word.replace(":50051", "127.0.0.1:0") for word in words[1:]), pki=None)
                reader.stand_ins["192.0.2.7"] = "{}:{}".format(*server.address)
                continue
            said += reader.type(line)
    assert {"simulate_physics", "cache_thumbnail", "autosave"} <= long_words("".join(shown))
    assert "cpu-plugin" in said


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    """Lines such as "command sonde farm add" and "flag sonde top --sort VALUE", from the programs themselves."""
    return set(interfaces.command_lines(tmp_path_factory.mktemp("options")))


def unknown_words(words, offered):
    command, *rest = words
    if command == "sonde":
        command += " " + rest.pop(0)
        if command == "sonde farm":
            command += " " + rest.pop(0)
        if f"command {command}" not in offered:
            yield command
        elif command in ("sonde certs", "sonde report") and f"command {command} {rest[0]}" not in offered:
            yield rest[0]
    while rest and (word := rest.pop(0)) != "--":
        flag, has_value, _ = word.partition("=")
        if f"flag {command} {flag} VALUE" in offered:
            if not has_value:
                rest.pop(0)
        elif re.match("-.", word) and word != "--help" and f"flag {command} {word}" not in offered:
            yield word


def test_every_command_line_has_real_commands_and_flags(offered):
    wrong = [(page, shlex.join(words), word) for page, words in INVOCATIONS for word in unknown_words(words, offered)]
    assert len(INVOCATIONS) > 100 and not wrong
    for line in ("sonde fram", "sonde farm ad", "sonde report hep", "sonde top -n 1 --srot cpu", "sonded --cpu"):
        assert list(unknown_words(line.split(), offered)), line


def test_the_examples_that_read_a_trace_run_on_a_kept_one(tmp_path):
    shutil.copytree(KEPT / "run", tmp_path / "nightly")
    (tmp_path / "build").mkdir()
    ran = 0
    for page, words in INVOCATIONS:
        if words[1:2] in (["info"], ["report"], ["sql"], ["export"]) and page != "tutorial.md":
            words = [KEPT / "trace.htrace" if re.search(r"\.(htrace|data)$", word) else word for word in words]
            result = sonde(*words[1:], status=None, cwd=tmp_path)
            ran += result.returncode == 0
            assert result.returncode == 0 or re.search(NOT_IN_THAT_TRACE, result.stderr), (page, words, result.stderr)
    assert ran >= 20


def test_the_examples_of_record_get_as_far_as_connecting(tmp_path):
    for folder in ("build", "before", "after"):
        (tmp_path / folder).mkdir()
    for page, words in INVOCATIONS:
        # The others need a file, or start a server.
        if words[:2] == ["sonde", "record"] and not {"-c", "-s", "--plugin-dir"} & set(words):
            flags = [word for before, word in zip(words[1:], words[2:]) if not {before, word} & {"--device", "--certs"}]
            result = sonde("record", "--device", "unix:nobody-listens", *flags, status=1, cwd=tmp_path)
            assert "connect to" in result.stderr, (page, words)


def test_every_link_resolves():
    links = [(page.name, path, anchor) for page in pages.PAGES for path, anchor in pages.links(page)]
    broken = [(name, path, anchor) for name, path, anchor in links
              if not path.exists() or anchor and anchor not in pages.anchors(path)]
    assert len(links) > 100 and not broken


def test_the_lists_of_pages_commands_and_sources_are_whole(offered):
    assert set(DOCS.glob("*.md")) - {path for path, _ in pages.links(DOCS / "README.md")} == {DOCS / "README.md"}
    commands = re.findall(r"^command (sonde (?:farm |certs )?\w+)$", "\n".join(offered), re.M)
    text = (DOCS / "commands.md").read_text()
    assert commands and [name for name in commands if not re.search(rf"`{name}\b", text)] == []
    plugins = re.findall(r"^([\w-]+),.*,builtin,", sonde("plugins", "--format", "csv").stdout, re.M)
    table = (DOCS / "sources.md").read_text().partition("\n## ")[0]
    assert plugins and [name for name in plugins if f"`{name}`" not in table] == []


def test_troubleshooting_quotes_real_messages():
    files = [file for folder in ("client", "plugins", "proto", "server") for file in (ROOT / folder).rglob("*.[ch]")]
    source = re.sub(r'"\s+"', "", "".join(file.read_text() for file in files))
    symptoms = re.findall(r"^\| (.*?) \|", (DOCS / "troubleshooting.md").read_text(), re.M)
    quoted = re.findall(r"`(.*?)`", "\n".join(symptoms))
    assert quoted and [message for message in quoted if message not in source] == []
