"""sonde enroll, through a real sshd whose logins have only BusyBox."""
import json
import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest
from harness import SONDED, sonde
from harness.board import Board
from harness.deploy import run


@pytest.fixture
def board(sshd, tmp_path_factory):
    with Board(sshd, tmp_path_factory.mktemp("b")) as board:
        yield board


def listed():
    return json.loads(sonde("farm", "list", "--format", "json").stdout)


def test_a_first_user_enrolls_a_bare_board_and_then_again(board, packed):
    assert "made a certificate authority" in board.enroll("--install", packed, "--tag", "lab")
    sonde("record", "--device", "rig7", "--stats", "--detach", "--name", "kept")
    first_key = board.key
    assert stat.S_IMODE((board.home / "certs/identity.key").stat().st_mode) == 0o600
    assert "PUBLIC KEY" in board.sent.read_text() and "PRIVATE" not in board.sent.read_text()

    board.enroll()
    assert board.key != first_key
    board.enroll("--install", packed)
    assert "kept" in sonde("sessions", "--device", "rig7").stdout
    assert [(row["name"], row["tags"]) for row in listed()] == [("rig7", "lab")]
    authority = Path(os.environ["XDG_CONFIG_HOME"]) / "sonde/ca"
    assert sonde("certs", "list", authority).stdout.count("rig7") == 3
    assert not (board.home / ".enroll").exists()


def test_enrolling_again_keeps_an_address_that_was_given(board, packed):
    board.enroll("--install", packed)
    port = listed()[0]["address"].rpartition(":")[2]
    board.enroll("--listen", f"127.0.0.1:{port}", "--address", f"localhost:{port}")
    assert f"answers at localhost:{port}" in board.enroll()
    assert listed()[0]["address"] == f"localhost:{port}"


def test_a_board_takes_the_place_of_a_namesake_that_still_answers(board, packed, pki, start_server):
    old = start_server("--certs", pki.issue_device("rig7"), "--listen", "127.0.0.1:0", pki=None)
    sonde("farm", "add", "rig7", "{}:{}".format(*old.address), "--certs", pki.admin)
    board.enroll("--install", packed, "--ca", pki.ca)
    old.stop()
    sonde("plugins", "--device", "rig7")


def test_a_tilde_in_the_folder_is_the_home_on_the_board(board, packed, sshd):
    board.enroll("--install", packed, "--dir", f"~/{os.path.relpath(board.home, sshd.folder)}")
    assert board.key and not (sshd.folder / "~").exists()


def test_a_failed_enrolment_leaves_the_board_as_it_was(board, packed, pki, tmp_path):
    ours = ["--ca", pki.ca, "--certs", pki.operator]
    gone = pki.issue_client("gone-before-enrolment")
    pki.revoke("gone-before-enrolment")
    assert "--install" in board.enroll(*ours, status=1)
    assert not listed()
    board.enroll(*ours, "--install", packed)
    assert "revoked" in sonde("plugins", "--device", "rig7", "--certs", gone, status=1).stderr
    key, config = board.key, board.config.read_text()

    (tmp_path / "cut").write_bytes(packed.read_bytes()[:50000])
    assert "no whole bundle" in board.enroll(*ours, "--install", tmp_path / "cut", status=1)
    sonde("plugins", "--device", "rig7")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = board.enroll(*ours, "--listen", f"127.0.0.1:{taken.getsockname()[1]}", status=1)
    assert "in use" in said and "keeps its earlier certificate" in said
    assert (board.key, board.config.read_text()) == (key, config)
    run(board.home / "service", "status")


def test_a_packaged_server_is_configured_and_restarted_by_systemctl(board, pki):
    """The stand-in for systemctl only notes its calls, so nothing answers afterwards."""
    (board.tools / "sonded").symlink_to(SONDED)
    (board.tools / "systemctl").write_text(f'#!/bin/sh\necho "$@" >>{board.tools}/calls\n')
    (board.tools / "systemctl").chmod(0o755)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        said = board.enroll("--ca", pki.ca, "--certs", pki.admin, "--listen", address, status=1)
    assert f"enrolled at {address}, but cannot be used" in said
    assert (board.tools / "calls").read_text().splitlines() == ["status sonded", "stop sonded", "start sonded"]
    assert board.config.read_text().splitlines()[1:] == [f'listen: "{address}"', f'certs: "{board.home}/certs"']


@pytest.mark.parametrize("words, status, complaint", [
    (["a b", "--via", "ssh://127.0.0.1"], 2, "not a valid name"),
    (["rig7", "--via", "127.0.0.1"], 2, "must be ssh://"),
    (["rig7", "--via", "ssh://127.0.0.1", "--tag", "a b"], 2, "a b"),
    (["rig7", "--via", "ssh://127.0.0.1", "--ca", "nowhere"], 1, "not a certificate authority"),
    (["rig7", "--via", "ssh://127.0.0.1", "--install", "missing.tar.gz"], 1, "missing.tar.gz"),
])
def test_mistakes_are_found_before_the_board_is_touched(words, status, complaint, tmp_path):
    ssh = {"SONDE_SSH": "sh -c 'touch called'"}
    assert complaint in sonde("enroll", *words, status=status, env=ssh, cwd=tmp_path).stderr
    assert not any(tmp_path.iterdir())


def test_a_key_is_never_replaced(tmp_path):
    run(SONDED, "--make-key", tmp_path / "key")
    key = (tmp_path / "key").read_text()
    assert subprocess.run([SONDED, "--make-key", tmp_path / "key"], capture_output=True).returncode == 1
    assert (tmp_path / "key").read_text() == key
