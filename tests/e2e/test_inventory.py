"""sonde farm add, remove and list, and the names that they give to --device."""
import contextlib
import json
import os
from pathlib import Path

import pytest
from harness import sonde, start_sonde
from harness.farm import enlist


@pytest.fixture
def inventory():
    return Path(os.environ["XDG_CONFIG_HOME"]) / "sonde/inventory.json"


def names(*selection):
    return [row["name"] for row in json.loads(sonde("farm", "list", "--format", "json", *selection).stdout)]


def test_devices_are_added_picked_and_removed():
    assert names() == []
    sonde("farm", "add", "b", "127.0.0.1:1", "--tag", "arm", "--tag", "camera")
    sonde("farm", "add", "a", "unix:/a b", "--tag", "arm")
    assert (names(), names("--tag", "arm", "--tag", "camera"), names("a")) == (["b", "a"], ["b"], ["a"])
    assert "did you mean 'camera'" in sonde("farm", "list", "--tag", "camra", status=1).stderr
    assert "--replace" in sonde("farm", "add", "a", "127.0.0.1:2", status=1).stderr
    sonde("farm", "add", "a", "127.0.0.1:2", "--replace")
    sonde("farm", "remove", "b", "c", status=1)
    assert names("--tag", "arm") == ["b"]
    sonde("farm", "remove", "b")
    assert names() == ["a"]


@pytest.mark.parametrize("words", [["../a", "host"], ["a", "ho st"], ["a", "host", "--tag", "x,y"], ["a"],
                                   ["a", "host", "--certs", "missing"]])
def test_a_bad_device_is_refused(inventory, words):
    sonde("farm", "add", *words, status=2)
    assert not inventory.exists()


def test_every_command_takes_a_name(server, pki):
    enlist("rig7", server)
    assert "cpu-plugin" in sonde("plugins", "--device", "rig7").stdout
    host, port = server.address
    sonde("farm", "add", pki.DEVICE_NAME, f"{host}:{port}")
    sonde("sessions", env={"SONDE_DEVICE": pki.DEVICE_NAME, "SONDE_CERTS": pki.admin})
    sonde("farm", "add", "impostor", f"{host}:{port}", "--certs", pki.admin)
    assert "certificate" in sonde("sessions", "--device", "impostor", status=1).stderr


def test_an_edit_keeps_what_people_wrote(tmp_path, monkeypatch):
    shared, link = tmp_path / "lab.json", tmp_path / "link.json"
    shared.write_text('\ufeff{"version": 1,\r\n"devices": {"a": {"address": "h", "certs": "alice", "shelf": 3}}}')
    link.symlink_to(shared)
    monkeypatch.setenv("SONDE_INVENTORY", str(link))
    sonde("farm", "add", "b", "h")
    assert json.loads(shared.read_text())["devices"]["a"] == {"address": "h", "certs": "alice", "shelf": 3}
    assert link.is_symlink() and str(tmp_path / "alice") in sonde("farm", "list", "b", "a").stdout
    (tmp_path / "alice").mkdir()
    sonde("farm", "add", "a", "moved", "--certs", tmp_path / "alice", "--replace")
    assert json.loads(shared.read_text())["devices"]["a"] == {"address": "moved", "certs": "alice", "shelf": 3,
                                                              "tags": []}
    sonde("farm", "add", "a", "moved", "--replace")
    assert "certs" not in json.loads(shared.read_text())["devices"]["a"]


@pytest.mark.parametrize("text, cause", [('{"version": 1,\n"devices": {,}}', "line 2"), ('{"version": 2}', "upgrade"),
                                         ('{"version": 1, "devices": {"a": {}}}', "address"), ("[]", "look like")])
def test_a_damaged_inventory_is_explained_and_left_alone(inventory, text, cause):
    inventory.parent.mkdir()
    inventory.write_text(text)
    assert cause in sonde("farm", "add", "b", "h", status=1).stderr
    assert inventory.read_text() == text


def test_editors_take_turns():
    with contextlib.ExitStack() as stack:
        editors = [stack.enter_context(start_sonde("farm", "add", f"d{i}", "h")) for i in range(12)]
        assert [editor.wait() for editor in editors] == [0] * 12
    assert len(names()) == 12
