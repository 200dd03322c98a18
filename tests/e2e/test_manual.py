"""The man pages and the shell completion that are made from --help."""
import os
import pty
import re
import select
import shlex

import pytest

from harness import ROOT, SONDE, SONDED, sonde
from harness.deploy import is_heavy, run
from harness.programs import PATIENCE, Process

COMPLETED = {
    "sonde sess": "sessions",
    "sonde record --heap-ev": "--heap-events",
    "sonde record --compress z": "zstd",
    "sonde report summ": "summary",
    "sonde report cpu --metric off": "off-cpu",
    "sonde export --format flame": "flamegraph",
    "sonde certs rev": "revoke",
    "sonde info a.ht": "a.htrace",
    "sonded --certs a": "a-folder",
}


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("share")
    run(ROOT / "deploy/manual/install.py", "1.0", folder, SONDE, SONDED)
    (folder / "a.htrace").touch()
    (folder / "a-folder").mkdir()
    return folder


def words_of(text):
    return set(re.findall(r"[a-z]+", text))


def test_each_command_has_a_page_with_every_word_of_its_help(share):
    names = re.findall(r"^  ([a-z-]+) ", sonde("--help").stdout, re.M)
    assert "record" in names
    for name in names:
        page = re.sub(r"\\(f.|&|e|\(aq)", " ", (share / f"man/man1/sonde-{name}.1").read_text())
        assert words_of(sonde(name, "--help").stdout) - words_of(page) <= {"usage"}


@pytest.mark.parametrize("line", COMPLETED)
def test_bash_completes(share, line):
    words = line.split()
    script = (f"source bash-completion/completions/{words[0]}; COMP_WORDS=({shlex.join(words)}); "
              f"COMP_CWORD={len(words) - 1}; _{words[0]}; echo ${{COMPREPLY[@]}}")
    assert run("bash", "-c", script, cwd=share).split() == [COMPLETED[line]]


@is_heavy
def test_zsh_completes(share):
    run(ROOT / "deploy/install-deps", "package-test")
    terminal, inside = pty.openpty()
    with Process(["zsh", "-fi"], stdin=inside, stdout=inside, stderr=inside, cwd=share, start_new_session=True,
                 env={**os.environ, "TERM": "vt100"}):
        def answer(keys):
            """Zsh prints the line between two marks, once it has the terminal."""
            os.write(terminal, keys.encode())
            seen = b""
            while not (found := re.search(rb"<<(.*)>>", seen)):
                assert select.select([terminal], [], [], PATIENCE)[0], seen
                seen += os.read(terminal, 4096)
            return found[1].decode().split()

        answer("fpath+=$PWD/zsh/vendor-completions; autoload compinit; compinit -uD; bindkey -e; "
               "show() { print '<'\"<$BUFFER>\"'>'; BUFFER= }; zle -N show; bindkey '^T' show\n\x14")
        assert {line: answer(f"{line}\t\x14")[-1].rstrip("/") for line in COMPLETED} == COMPLETED
