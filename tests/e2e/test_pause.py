"""PauseSession."""
import os

import pytest

from harness import BUILD, Session, numbered, pb, plugin, refused
from harness.analysis import query, section
from harness.numbered import NAME
from harness.pausing import Reader


@pytest.mark.threaded
def test_a_pause_restarts_the_plugins_in_a_new_generation_and_loses_nothing(server):
    session = Session(server.connect(), plugin(NAME, rate=500))
    with refused("FAILED_PRECONDITION", "has not been started"):
        session.call("PauseSession", paused=True)
    session.start()
    reader = Reader(session)
    reader.until(lambda trace: trace.accounts[NAME].delivered)
    reader.pause_and_resume(NAME)
    trace = reader.finish()
    assert trace.accounts[NAME].lost == 0
    assert {record.generation for record in trace.named(NAME)} == {0, 1}
    assert numbered.EVENT_HEAD.unpack_from(next(
        record.data for record in trace.named(NAME) if record.generation and record.sequence))[0] == 1


@pytest.mark.threaded
def test_a_session_that_is_stopped_while_paused_ends_whole(server):
    session = Session(server.connect(), plugin(NAME), plugin("cpu-plugin"))
    session.start()
    reader = Reader(session)
    session.call("PauseSession", paused=True)
    reader.until(lambda trace: trace.journal)
    assert reader.finish().journal[-1].kind == pb.JournalEntry.STOPPED


def test_a_launched_command_runs_through_a_pause_and_is_sampled_by_name_again(root, start_server, tmp_path):
    server = start_server("--allow-launch", os.geteuid())
    command = {"launch": {"argv": [bytes(BUILD / "deploy/demo/sonde-demo"), b"100"]}}
    session = Session(server.connect(), plugin("perf-plugin", b""), target=command)
    session.start()
    reader = Reader(session)
    reader.until(lambda trace: trace.accounts["perf-plugin"].delivered > 20)
    reader.pause_and_resume("perf-plugin")
    before = reader.trace.accounts["perf-plugin"].delivered
    reader.until(lambda trace: trace.accounts["perf-plugin"].delivered > before + 50)
    encoded = [record.SerializeToString() for record in reader.finish().records]
    (tmp_path / "trace").write_bytes(section(*(len(data).to_bytes(4, "little") + data for data in encoded)))
    assert query(tmp_path / "trace", """
        SELECT count(DISTINCT pid), count(*) > 5 FROM samples
        WHERE function = 'simulate_physics' AND ts > (SELECT ts FROM journal WHERE text = 'resumed')""") == [[1, 1]]
