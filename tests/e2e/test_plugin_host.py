"""A plugin that fails or hangs harms nobody else, and only trusted files are loaded."""
import os
import shutil
import subprocess

import pytest

from harness import PLUGIN_DIR, SONDED, Session, htrace, plugin, refused, wait_until
from harness.numbered import NAME, has_reached, numbers, source
from harness.programs import PATIENCE

FAULTY = "faulty-plugin"

pytestmark = pytest.mark.threaded


def faulty(optional=False, **settings):
    config = plugin(FAULTY, interval=5, **settings)
    config.optional = optional
    return config


def run_beside_numbers(server, config):
    """The healthy source must be whole, whatever the other does."""
    session = Session(server.connect(), source(rate=1000, count=50), config)
    session.start()
    trace = htrace.Trace(session.collect(until=has_reached(50))).check_whole()
    assert numbers(trace.records) == list(range(1, 51))
    return trace


def journal(trace, kind):
    return [entry.text for entry in trace.journal if entry.kind == getattr(entry, kind) and entry.source == FAULTY]


@pytest.mark.parametrize("verb", ["prepare", "start"])
def test_a_plugin_that_cannot_start_fails_the_call_with_its_reason(server, verb):
    with refused("INTERNAL", f"{FAULTY}: {verb} failed as asked"):
        Session(server.connect(), source(), faulty(fail=verb)).start()


@pytest.mark.parametrize("verb", ["prepare", "start"])
def test_an_optional_plugin_that_cannot_start_is_skipped_with_a_note(server, verb):
    trace = run_beside_numbers(server, faulty(optional=True, fail=verb))
    assert trace.header.sources == [NAME]
    assert journal(trace, "NOTE") == [f"skipped: {verb} failed as asked"]
    with refused("INTERNAL", "no source can start"):
        Session(server.connect(), faulty(optional=True, fail=verb)).start()


@pytest.mark.parametrize("verb", ["sample", "flush"])
def test_a_plugin_that_fails_later_ends_alone(server, verb):
    assert journal(run_beside_numbers(server, faulty(fail=verb)), "SOURCE_FAILED") == [f"{verb} failed as asked"]


@pytest.mark.parametrize("verb", ["prepare", "start"])
def test_a_plugin_that_hangs_on_its_way_up_is_abandoned(start_server, verb):
    server = start_server(config='timeouts { start: "1s" }')
    with refused("DEADLINE_EXCEEDED", FAULTY, "abandoned"):
        Session(server.connect(), faulty(hang=verb)).start()


def test_a_call_that_waits_for_a_hung_plugin_blocks_no_other(start_server):
    server = start_server(config='timeouts { start: "1h" stop: "100ms" }')
    session = Session(server.connect(), faulty(hang="start"))
    waiting = session.connection.start("StartSession", session_id=session.id)
    run_beside_numbers(server, faulty())
    session.destroy()
    with refused("ABORTED", "stopped meanwhile"):
        waiting.result()


@pytest.mark.parametrize("verb", ["sample", "flush", "stop"])
def test_a_plugin_that_hangs_later_is_abandoned_at_stop(start_server, verb):
    trace = run_beside_numbers(start_server(config='timeouts { stop: "500ms" }'), faulty(hang=verb))
    assert "abandoned" in journal(trace, "SOURCE_FAILED")[0]


def test_an_abandoned_plugin_may_wake_after_its_session_is_gone(start_server):
    server = start_server(config='timeouts { stop: "10ms" }')
    session = Session(server.connect(), faulty(hang="sample", hang_ms=1000))
    threads = server.proc_status("Threads")
    session.start()
    session.destroy()
    wait_until(lambda: server.proc_status("Threads") < threads, "the thread to end")
    assert "abandoned faulty-plugin" in server.log and session.connection.call("GetCapabilities").capabilities


def test_a_plugin_that_keeps_hanging_is_no_longer_started(start_server):
    server = start_server(config='timeouts { stop: "1ms" }')
    connection = server.connect()
    for _ in range(32):
        Session(connection, faulty(hang="stop")).destroy()
    with refused("RESOURCE_EXHAUSTED", FAULTY, "32 of its threads hang", "restart sonded"):
        Session(connection, faulty())
    session = Session(connection, source(), faulty(optional=True))
    session.start()
    trace = htrace.Trace(session.collect(until=has_reached(1)))
    assert trace.header.sources == [NAME] and "threads hang" in journal(trace, "NOTE")[0]


def test_abandoned_threads_that_return_no_longer_count(start_server):
    server = start_server(config='timeouts { stop: "1ms" }')
    connection = server.connect()
    connection.call("ListRecordings")
    threads = server.proc_status("Threads")
    for _ in range(2):
        for _ in range(20):
            Session(connection, faulty(hang="stop", hang_ms=50)).destroy()
        wait_until(lambda: server.proc_status("Threads") <= threads, "the threads to end")
    assert server.log.count("abandoned faulty-plugin") > 0


def test_a_slow_plugin_skips_its_own_turns_only(server):
    stamps = [record.boottime for record in run_beside_numbers(server, faulty(slow_ms=30)).named(FAULTY)]
    assert stamps and all(later - earlier >= 30e6 for earlier, later in zip(stamps, stamps[1:]))


def test_notes_and_triggers_reach_the_journal(server):
    trace = run_beside_numbers(server, faulty(note="mind the gap", trigger="seen it"))
    assert (journal(trace, "NOTE"), journal(trace, "TRIGGER")) == (["mind the gap"], ["seen it"])


def test_the_store_of_definitions_is_bounded(server):
    session = Session(server.connect(), faulty(hoard=1 << 20), pages=1)
    session.start()
    trace = htrace.Trace(session.collect())
    assert journal(trace, "SOURCE_FAILED") == ["the store of definitions is full"]
    assert trace.accounts[FAULTY].definition == 4


def test_definitions_count_towards_the_buffer_memory(start_server):
    connection = start_server(config='limits { buffer_memory: "6M" }').connect()
    hoarder = Session(connection, faulty(hoard=1 << 20), pages=1)
    Session(connection, source(), pages=1024).destroy()
    hoarder.start()
    hoarder.collect()
    with refused("RESOURCE_EXHAUSTED", "need 4.00 MiB", "has 2.00 MiB left"):
        Session(connection, source(), pages=1024)
    hoarder.destroy()
    Session(connection, source(), pages=1536)


@pytest.mark.parametrize("limit, generations", [("8M", range(7, 10)), ("64M", [0])])
def test_at_the_limit_of_the_buffer_memory_sources_renew_early_and_run_on(start_server, limit, generations):
    server = start_server(config=f'limits {{ buffer_memory: "{limit}" }}')
    session = Session(server.connect(), source(rate=0, count=2000, names=0, name_size=1000), pages=2048)
    session.start()
    trace = htrace.Trace(session.collect(until=has_reached(2000))).check_whole()
    assert numbers(trace.records, names=0)[-1] == 2000 and trace.named(NAME)[-1].generation in generations


def startup_error(folder):
    result = subprocess.run([SONDED, "--socket", folder / "socket", "--state", folder.parent / "state", "--plugin-dir",
                             folder], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    return result.stderr


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "plugins").mkdir(0o755)
    shutil.copy(PLUGIN_DIR / "numbers.so", tmp_path / "plugins")
    return tmp_path / "plugins"


@pytest.mark.parametrize("part, mode",
                         [(".", 0o777), (".", 0o775), (".", 0o1777), ("..", 0o777), ("numbers.so", 0o666)])
def test_plugins_that_others_can_write_are_refused(folder, part, mode):
    (folder / part).chmod(mode)
    assert f"others can write to {(folder / part).resolve()}," in startup_error(folder)


def test_a_plugin_that_another_user_owns_is_refused(folder, nobody):
    os.chown(folder / "numbers.so", nobody.uid, -1)
    assert "make root its owner" in startup_error(folder)


def test_a_file_that_is_no_plugin_or_repeats_a_name_is_refused(folder):
    shutil.copy(folder / "numbers.so", folder / "other.so")
    assert "named numbers-plugin already" in startup_error(folder)
    (folder / "other.so").write_text("text")
    assert "other.so: it is not a Sonde plugin" in startup_error(folder)
