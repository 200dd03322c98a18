"""Traces that root makes on a user's behalf. sudo's variables stand in for sudo."""
import os

import pytest

from harness import htrace, sonde, start_sonde, wait_until
from harness.detached import Device


@pytest.fixture
def sudo(nobody, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(nobody.uid))
    monkeypatch.setenv("SUDO_GID", str(nobody.gid))


def record(path, *flags, **options):
    return sonde("record", "--stats", "-t", "50ms", "-o", path, *flags, **options)


def owner(path):
    return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777


def test_the_user_can_read_a_trace_that_was_recorded_under_sudo(sudo, nobody):
    path = nobody.home / "trace"
    for _ in ("made", "replaced"):
        record(path)
        assert owner(path) == (nobody.uid, nobody.gid, 0o600)
    sonde("report", "summary", path, user=nobody)


def test_a_snapshot_is_the_users(sudo, nobody, server):
    flags = Device(server).flags
    with start_sonde("record", *flags, "--stats", "--ring", "1M", "--after", "0", "-o", nobody.home) as process:
        next(line for line in process.stderr if "armed" in line)
        sonde("snapshot", *flags, server.connect_unix().call("ListSessions").sessions[0].id)
        path, = wait_until(lambda: list(nobody.home.glob("*.htrace")))
    assert owner(path) == (nobody.uid, nobody.gid, 0o600)


def test_a_file_that_was_there_or_behind_a_link_keeps_its_owner(sudo, nobody, tmp_path):
    for name in ("direct", "linked", "hard"):
        (tmp_path / name).touch(0o600)
    (tmp_path / "to-linked").symlink_to("linked")
    (tmp_path / "to-missing").symlink_to("missing")
    os.link(tmp_path / "hard", tmp_path / "to-hard")
    for given, written in (("direct", "direct"), *((f"to-{name}", name) for name in ("linked", "missing", "hard"))):
        record(tmp_path / given)
        assert owner(tmp_path / written) == (0, 0, 0o600) and htrace.read(tmp_path / written).records


@pytest.mark.parametrize("value", ["", "nobody", "65534x", "-1", "4295032830"])
def test_a_malformed_sudo_uid_is_ignored(sudo, tmp_path, value):
    record(tmp_path / "trace", env={"SUDO_UID": value})
    assert owner(tmp_path / "trace") == (0, 0, 0o600)


def test_pulled_files_are_the_users_and_the_servers_own_are_not(sudo, nobody, server):
    device = Device(server)
    device.record_numbers("night")
    device.run("stop", "night")
    device.run("pull", "night", "-o", nobody.home)
    assert [owner(path) for path in nobody.home.glob("*.htrace")] == [(nobody.uid, nobody.gid, 0o600)]
    assert {path.stat().st_uid for path in server.state.rglob("*")} == {0}
