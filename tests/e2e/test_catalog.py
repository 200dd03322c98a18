"""The state folder after crashes and damage."""
import contextlib
import os
import random
import sqlite3
import subprocess
import time

import pytest

from harness import SONDED, Session, htrace, numbered, pb, plugin, sonde, wait_until
from harness.detached import Device
from harness.numbered import NAME


@pytest.fixture
def device(start_server):
    return Device(start_server(pki=None))


def catalog(device):
    return contextlib.closing(sqlite3.connect(device.server.state / "catalog.sqlite", isolation_level=None))


def events_of_cut_file(path):
    """Its container must be exact again. Only its sources' last words may be missing."""
    return numbered.events(htrace.read(path, whole=False).records)


def test_a_server_killed_at_50_random_moments_leaves_files_that_all_open(device, tmp_path):
    moments = random.Random(1)
    for round_ in range(50):
        connection = device.server.connect_unix()
        for kind, split in (("one", False), ("split", True)):
            config = {"name": f"{kind}-{round_}", "split_file": split, "split_file_max_size_mb": 1,
                      "split_file_max_num": 2}
            created = connection.call("CreateSession", session_config=config,
                                      plugin_configs=[plugin(NAME, rate=20_000 if split else 2000, size=2000)])
            connection.start("StartSession", session_id=created.session_id)
        time.sleep(moments.random() ** 2 * 0.08)
        device.server.kill()
        connection.close()
        device.server.start()

    listing = device.listing()
    assert listing and {row["state"] for row in listing.values()} == {"interrupted"}
    assert sorted(listing) == sorted(folder.name for folder in (device.server.state / "recordings").iterdir())
    device.run("pull", *listing, "-o", tmp_path)
    files = list(tmp_path.iterdir())
    assert len(files) == len(list(device.server.state.glob("recordings/*/*"))) >= len(listing)
    for file in files:
        numbers = [event.number for event in events_of_cut_file(file)]
        assert numbers == sorted(set(numbers))
        sonde("info", file)


@pytest.mark.parametrize("tail", [b"", b"\0" * 5000, b"\x40\0\0\0half a record", b"\xff" * 9],
                         ids=["none", "zeros", "half", "noise"])
@pytest.mark.parametrize("header_is_ahead", [False, True])
def test_after_a_power_cut_a_file_is_repaired_to_its_last_whole_record(device, tail, header_is_ahead):
    device.record_numbers("cut", "--label", "board=7", rate=0, count=100)
    [file] = device.files("cut")
    wait_until(lambda: htrace.read_unfinished(file).accounts[NAME].delivered == 100)
    device.server.kill()
    with open(file, "r+b") as out:
        out.seek(8)
        out.write((10**9 if header_is_ahead else 1024).to_bytes(8, "little"))
        out.seek(0, os.SEEK_END)
        out.write(tail)
    device.server.start()

    row = device.listing()["cut"]
    assert (row["state"], row["labels"]) == ("interrupted", "board=7") and "last whole record" in row["reason"]
    assert [event.number for event in events_of_cut_file(file)] == list(range(1, 101))
    assert "cut" in sonde("info", file).stdout


def test_a_cut_file_is_repaired_although_the_catalog_remembers_an_older_recording_of_its_name(device):
    device.record_numbers("again", rate=0, count=100)
    [file] = device.files("again")
    wait_until(lambda: htrace.read_unfinished(file).accounts[NAME].delivered == 100)
    owner = device.listing()["again"]["owner"]
    device.server.kill()
    with catalog(device) as database:
        database.execute("UPDATE recording SET state = ?, owner = 'before'", [pb.RecordingInfo.FINISHED])
    device.server.start()

    row = device.listing()["again"]
    assert (row["state"], row["owner"]) == ("interrupted", owner)
    assert len(events_of_cut_file(file)) == 100


def overwrite(path, offset):
    with open(path, "r+b") as out:
        out.seek(offset)
        out.write(b"\xa5" * 8192)


def drop_a_table(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("DROP TABLE label")


@pytest.mark.threaded
@pytest.mark.parametrize("damage", [lambda path: overwrite(path, 0), lambda path: overwrite(path, 4096), drop_a_table],
                         ids=["header", "pages", "table"])
def test_a_damaged_catalog_is_set_aside_and_rebuilt_from_the_files(device, damage):
    device.record_numbers("whole", "--label", "a=b")
    device.run("stop", "whole")
    device.record_numbers("parts", "--split", "1M", "--keep-parts", 1, rate=0, paced=True, size=1000, count=1500)
    wait_until(lambda: [file.name[-9:] for file in device.files("parts")] == ["_2.htrace"])
    device.server.stop()
    device.server.start()
    before = device.listing()
    device.server.stop()

    damage(device.server.state / "catalog.sqlite")
    device.server.start()
    after = device.listing()
    for row in (*before.values(), *after.values()):
        assert row.pop("duration") > 0
    assert after == before and after["parts"]["state"] == "ended early"
    assert list(device.server.state.glob("catalog.sqlite.damaged-*")) and "damaged-" in device.server.log


def test_the_catalog_is_versioned_and_a_newer_one_is_left_alone(device):
    device.listing()
    device.server.stop()
    with catalog(device) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 99")
    device.server.start()
    assert "has version 99" in device.record_numbers("new", status=1).stderr
    assert not list(device.server.state.glob("*damaged*"))


@pytest.mark.threaded
def test_a_catalog_that_does_not_answer_holds_up_no_stream(device):
    device.listing()
    connection = device.server.connect_unix()
    with catalog(device) as database:
        database.execute("BEGIN IMMEDIATE")
        # Each of these has the worker wait for the lock, to note it in the history.
        for _ in range(3):
            session = Session(connection, plugin(NAME, rate=1000))
            session.start()
            assert numbered.events(session.collect(until=numbered.events))
        waiting = connection.start("ListRecordings")
        connection.call("GetCapabilities")
        assert not waiting.envelopes
    assert not waiting.result().recordings


def test_two_servers_cannot_share_a_state_folder(device):
    second = subprocess.run([SONDED, "--socket", device.server.folder / "second", "--state", device.server.state],
                            capture_output=True, text=True)
    assert second.returncode == 1 and "another sonded has the state folder" in second.stderr
