"""The manual's pages about devices, farms and runs, typed in line by line against servers on loopback.

test_docs.py runs the tutorial, and the examples that record from this machine or read one trace.
"""
import getpass
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import ROOT, pages, sonde
from harness.board import Board
from harness.clickhouse import ClickHouse
from harness.deploy import is_heavy
from harness.farm import outcomes
from harness.programs import PATIENCE, Process
from harness.reader import Reader
from harness.runs import entry, frames, write_run
from harness.timing import TRACE_FLAGS, build

BRIEFLY = {r"-t \d\d?\b": "-t 0.2", r"sonde top": "sonde top -n 1 -i 100ms", r"-i 10s": "-i 100ms"}


def address_of(server):
    return "{}:{}".format(*server.address)


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    os.chmod(name, 0o755)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    return Reader(tmp_path, monkeypatch)


@pytest.fixture
def board(sshd, tmp_path_factory):
    with Board(sshd, tmp_path_factory.mktemp("b")) as board:
        yield board


@pytest.fixture
def lab(reader, start_server, pki):
    """Starts a device of that name, and lists it if it has tags. The reader is an admin."""
    reader.stand_ins.update({**BRIEFLY, "sonde farm record": f"sonde farm record --timeout {PATIENCE}s"})
    shutil.copytree(pki.admin, "alice")

    def start(name, *tags):
        server = start_server("--certs", pki.issue_device(name), "--listen", "127.0.0.1:0",
                              "--allow-launch", getpass.getuser(), pki=None)
        if tags:
            sonde("farm", "add", name, address_of(server), "--certs", "alice", *(f"--tag={tag}" for tag in tags))
        return server

    return start


@pytest.fixture
def runs(reader):
    for name in ("nightly", "monday", "tuesday"):
        write_run(Path(name), [entry(device, frames([5] * 20), repeat=repeat, tags=["rack2"])
                               for device in ("pi1", "pi2") for repeat in range(1, 9)])
    for name in ("budget.rules", "game.rules"):
        Path(name).write_text("duration draw < 16ms")
    Path("game.htrace").write_bytes(frames([5]))


def test_enroll(reader, board, packed):
    def revoke_two():
        for name in ("alice", "bob"):
            sonde("certs", "client", Path(os.environ["XDG_CONFIG_HOME"]) / "sonde/ca", name, "-o", name)
        return "revoke alice bob"

    os.mkdir("build-bundles")
    reader.stand_ins = {"deploy/bundle arm64": f"cp {packed} build-bundles/sonde-arm64.tar.gz",
                        "ssh://root@10.0.0.7": shlex.join([board.via, "--dir", str(board.home)]),
                        "revoke alice bob": revoke_two}
    assert "cpu-plugin" in reader.follow("enroll.md")
    assert "revoked" in sonde("plugins", "--device", "rig7", "--certs", "bob", status=1).stderr


def test_farm(root, reader, lab):
    reader.stand_ins.update({"10.0.0.7": address_of(lab("rig7")), "--require 18": "--require 2",
                             "/opt/lab": os.getcwd()})
    lab("rig1", "arm64", "camera")
    lab("rig2", "arm64")
    script("benchmark", "echo done")
    assert "rig7" in reader.follow("farm.md")
    assert (outcomes("run42"), outcomes("run43", 5)) == ({"rig1": "ok"}, {"rig1": "ok", "rig2": "ok"})


@is_heavy
def test_leases(root, reader, lab):
    for number in range(4, 8):
        lab(f"rig{number}", "arm64", "camera")
    script("flash-and-measure.sh", "echo flashed $SONDE_DEVICE")
    assert "flashed rig4" in reader.follow("leases.md") and list(outcomes("run").values()) == ["ok"] * 4


def test_runs_and_rules(reader, runs):
    reader.stand_ins["sonde farm publish .*"] = "true"
    assert "pi2" in reader.follow("runs.md") and "pass" in reader.follow("rules.md")
    assert "<testsuite" in Path("results.xml").read_text()


@is_heavy
def test_runs_with_publishing(reader, runs, tmp_path):
    with ClickHouse(tmp_path) as house:
        reader.stand_ins["http://localhost:8123"] = house.url
        reader.follow("runs.md")
        (_, query), = (block for block in pages.blocks(ROOT / "docs/runs.md") if block[0] == "sql")
        assert house.query(query) == [] and house.query("SELECT count() FROM sonde.traces") == [[16]]


def test_security(reader, start_server):
    def start_board():
        server = start_server("--certs", "board-1", "--listen", "127.0.0.1:0", pki=None)
        sonde("certs", "client", "ca", "owner", "--role", "admin", "-o", "owner")
        sonde("farm", "add", "board-1", address_of(server), "--certs", "owner")
        return f"{address_of(server)} -t 0.2"

    reader.stand_ins = {"192.0.2.7": start_board, "board-1:/etc/sonde/certs/": "board-1/"}
    reader.follow("security.md")
    assert "revoked" in sonde("plugins", "--device", "board-1", "--certs", "alice", status=1).stderr


def test_unattended_top_and_troubleshooting(reader, lab, sshd):
    server = lab("board", "lab")
    over_ssh = shlex.quote(sshd.device(server.socket)[1])
    reader.stand_ins.update({"ssh://root@board": f"{over_ssh} -t 0.2", r"ssh://board\S*": over_ssh,
                             "--pid 812": f"--pid {server.pid}"})
    assert "night" in reader.follow("unattended.md")
    shutil.copy("night.htrace", "app.htrace")
    assert "sonded" in reader.follow("top.md") and "cpu-plugin" in reader.follow("troubleshooting.md")


@is_heavy
def test_flight_and_viewer(root, reader, lab):
    lab("board", "lab")
    build("stutter", "plugins/timing/examples/stutter.c", *TRACE_FLAGS)
    shutil.copy(shutil.which("sleep"), "game")
    with Process(["./game", "600"]) as game:
        assert "autosave" in reader.follow("flight.md")
        shutil.copy("box/box.snapshot-1.htrace", "trace.htrace")
        reader.stand_ins["--pid 412"] = f"--pid {game.pid}"
        reader.follow("viewer.md")
    assert "<script" in Path("trace.html").read_text()


@is_heavy
def test_profiles_and_diff(root, reader, lab):
    lab("board", "lab")
    os.mkdir("build")
    build("build/demo", "deploy/demo/demo.c")
    for name in ("app", "old", "new"):
        script(name, "exec build/demo 1")
    reader.stand_ins.update({"--callers malloc": "--callers simulate_physics", "--device board": "--device board -t 1"})
    # Noise may well make one of two equal programs the slower.
    reader.stand_ins["diff.svg"] = "diff.svg || [[ $? = [34] ]]"
    assert "simulate_physics" in reader.follow("profiles.md") and "simulate_physics" in reader.follow("diff.md")


def test_no_page_with_such_examples_is_left_out():
    followed = set(re.findall(r'follow\("(.*?)"\)', Path(__file__).read_text()))
    elsewhere = {"tutorial.md", "install.md"}  # test_docs.py; test_bundle.py and test_packages.py.
    assert not [(page.name, words) for page in pages.PAGES if page.name not in followed | elsewhere
                for words in pages.invocations(page) if page.parent.name == "docs" and words[0] == "sonde"
                and words[1] not in ("record", "info", "report", "sql", "export")]
