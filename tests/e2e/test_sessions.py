"""The calls of the service, and the life of a session."""
import concurrent.futures
import hashlib
import os
import random
import subprocess

import pytest

from harness import (PLUGIN_DIR, SONDED, Connection, Session, htrace, numbered, pb, plugin, records_of, refused,
                     wait_until)
from harness.numbered import has_reached, numbers, source
from harness.programs import PATIENCE, Process

pytestmark = [pytest.mark.threaded, pytest.mark.both_doors]


def started(connection, *plugins, **options):
    session = Session(connection, *(plugins or [source()]), **options)
    session.start()
    return session


def stop_reason(records):
    return next(entry.text for entry in htrace.Trace(records).journal if entry.kind == entry.STOPPED)


def test_capabilities_list_built_in_and_loaded_plugins(server):
    found = {entry.name: entry for entry in server.connect().call("GetCapabilities").capabilities}
    assert (found["cpu-plugin"].path, found["cpu-plugin"].streaming) == ("builtin", False)
    file = PLUGIN_DIR / "numbers.so"
    assert (found[numbered.NAME].path, found[numbered.NAME].streaming) == (str(file), True)
    assert found[numbered.NAME].sha256 == hashlib.sha256(file.read_bytes()).hexdigest()


def test_the_device_describes_itself_and_its_limits(start_server):
    server = start_server(config='limits { connections: 7 sessions: 5 buffer_memory: "64M" }')
    answer = server.connect().call("DescribeDevice")
    assert (answer.device.kernel, answer.device.machine) == (os.uname().release, os.uname().machine)
    assert answer.limits == pb.ServerLimits(frame_bytes=1 << 20, record_bytes=3 << 20, connections=7, sessions=5,
                                            buffer_bytes=64 << 20)


@pytest.mark.parametrize("connect", ["connect", "connect_unix"])
def test_a_session_streams_from_start_to_stop(server, connect):
    session = started(getattr(server, connect)(), source(rate=0, count=500), name="first")
    trace = htrace.Trace(session.collect(until=has_reached(500))).check_whole()
    assert numbers(trace.records) == list(range(1, 501))
    assert (trace.header.session_id, trace.header.name) == (1, "first")
    session.destroy()
    with refused("NOT_FOUND", "destroyed"):
        session.start()


def test_stdio_serves_one_client_and_leaves_with_it():
    argv = [SONDED, "--stdio", "--no-relay", "--plugin-dir", PLUGIN_DIR]
    with Process(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        with Connection.pipes(process) as connection:
            assert numbers(started(connection, source(count=3)).collect(until=has_reached(3))) == [1, 2, 3]
            started(connection)
        assert process.wait(PATIENCE) == 0


def test_a_plain_client_gets_what_hiprofiler_would_send(server):
    session = started(server.connect(), plugin("cpu-plugin", interval=10))
    stream = session.fetch()
    responses = [next(stream) for _ in range(3)]
    session.stop()
    *middle, last = responses + list(stream)
    assert all(response.has_more and response.plugin_data for response in middle)
    assert not last.has_more and not last.plugin_data
    assert [response.response_id for response in (*middle, last)] == list(range(1, len(middle) + 2))
    kinds = {(record.name, record.version, record.clock_id) for response in middle for record in response.plugin_data}
    assert kinds == {("cpu-plugin", "1.02", pb.ProfilerPluginData.CLOCKID_REALTIME)}
    assert not htrace.Trace(session.collect()).named("cpu-plugin"), "what was sent is gone"


@pytest.mark.parametrize("discard, delivered", [(False, 300), (True, 0)])
def test_stop_delivers_what_is_queued_unless_told_to_discard_it(server, discard, delivered):
    session = started(server.connect(), source(rate=0, count=300), discard_cache_data=discard)
    session.wait_for_events(300)
    session.stop()
    account = htrace.Trace(session.collect()).check_whole().accounts[numbered.NAME]
    assert (account.produced, account.delivered) == (300, delivered)


def test_calls_in_the_wrong_state_say_so_and_do_no_harm(server):
    session = Session(server.connect(), source(count=2))
    for method in ("FetchData", "SubscribeProfilerEvt", "StopSession", "AcknowledgeData"):
        with refused("FAILED_PRECONDITION", "has not been started"):
            session.call(method)
    session.start()
    with refused("FAILED_PRECONDITION", "started already"):
        session.start()
    assert numbers(session.collect(until=has_reached(2))) == [1, 2]
    session.stop()


def test_unknown_sessions_methods_and_bodies_fail_only_their_call(server):
    connection = server.connect()
    for method in ("StartSession", "FetchData", "StopSession", "DestroySession", "KeepSession", "SubscribeProfilerEvt"):
        with refused("NOT_FOUND", "no session 99"):
            connection.call(method, session_id=99)
    with refused("UNIMPLEMENTED", "StartSession"):
        connection.call_encoded("StartSesion", b"")
    with refused("INVALID_ARGUMENT", "KeepSession"):
        connection.call_encoded("KeepSession", b"\xff")
    assert Session(connection, source()).id == 1


def test_a_bad_request_names_its_fault(server):
    connection = server.connect()
    wrong_hash = pb.ProfilerPluginConfig(name=numbered.NAME, plugin_sha256="00")
    for plugins, options, status, words in [
        ([], {}, "INVALID_ARGUMENT", "at least one"),
        ([plugin("cpu-plugn")], {}, "NOT_FOUND", "did you mean 'cpu-plugin'"),
        ([source(), source()], {}, "INVALID_ARGUMENT", "twice"),
        ([source()], {"pages": 131073}, "INVALID_ARGUMENT", "131072"),
        ([source()], {"buffers": [{"pages": 1}] * 2}, "INVALID_ARGUMENT", "2 `buffers` for 1"),
        ([source()], {"keep_alive_time": 999}, "INVALID_ARGUMENT", "keep_alive_time"),
        ([wrong_hash], {}, "FAILED_PRECONDITION", "plugin_sha256"),
        ([source(size=1)], {}, "INVALID_ARGUMENT", "size takes"),
        ([plugin("cpu-plugin", b"\xff")], {}, "INVALID_ARGUMENT", "cpu-plugin"),
        ([source()], {"target": {"pids": [2**31 - 1]}}, "NOT_FOUND", "pid 2147483647"),
        ([source()], {"target": {"process_names": ["no such name"]}}, "NOT_FOUND", "--wait"),
    ]:
        with refused(status, words):
            Session(connection, *plugins, **options)


def test_a_stopped_session_starts_again_and_counts_on(server):
    session = started(server.connect(), source(rate=0, count=10))
    first = htrace.Trace(session.collect(until=has_reached(10)))
    session.start(update_configs=[source(rate=0, count=5, size=100)])
    second = htrace.Trace(session.collect(until=has_reached(15)))
    events = [record for record in second.named(numbered.NAME) if record.sequence]
    assert [(record.sequence, len(record.data)) for record in events] == [(n, 100) for n in range(11, 16)]
    assert events[0].generation > first.named(numbered.NAME)[-1].generation
    assert second.header.clocks == first.header.clocks


def test_update_configs_replaces_a_config_before_the_first_start(server):
    session = Session(server.connect(), source(count=1))
    with refused("INVALID_ARGUMENT", "cpu-plugin"):
        session.start(update_configs=[plugin("cpu-plugin")])
    with refused("INVALID_ARGUMENT", "size takes"):
        session.start(update_configs=[source(size=1)])
    update = source(rate=0, count=4)
    session.start(update_configs=[update])
    trace = htrace.Trace(session.collect(until=has_reached(4))).check_whole()
    assert numbers(trace.records) == [1, 2, 3, 4]
    assert trace.named("numbers-plugin_config")[0].data == update.config_data


def test_an_opening_over_3_mib_is_refused_and_the_records_can_still_be_fetched(server):
    names = ["cpu-plugin", "diskio-plugin", "memory-plugin", "process-plugin"]
    session = Session(server.connect(), *map(plugin, names))
    filler = pb.FetchDataResponse(opening=[{"data": bytes(900_000)}]).SerializeToString()  # A field that they ignore.
    for name in names:  # One at a time, because a request has at most 1 MiB.
        session.start(update_configs=[plugin(name, filler)])
        session.stop()
    with refused("RESOURCE_EXHAUSTED", "too large", "skip_opening"):
        list(session.fetch())
    responses = list(session.fetch(skip_opening=True))
    assert not any(response.opening for response in responses)
    assert "process-plugin" in {record.name for response in responses for record in records_of(response)}


def test_a_repeated_create_with_a_token_gives_the_same_session(server):
    request = {"session_config": {"session_mode": "ONLINE"}, "plugin_configs": [source()]}
    ids = [server.connect().call("CreateSession", token=token, **request).session_id for token in (7, 7, 8)]
    assert ids == [1, 1, 2]


def test_sample_duration_ends_the_stream(server):
    records = started(server.connect(), sample_duration=200).collect()
    trace = htrace.Trace(records).check_whole()
    assert stop_reason(records) == "its time was up"
    assert trace.named("sonde-journal")[-1].boottime - trace.header.clocks.boottime >= 200e6


def test_a_session_expires_unless_it_is_kept(server):
    connection = server.connect()
    kept = started(connection, keep_alive_time=60_000)
    connection.start("KeepSession", session_id=kept.id, keep_alive_time=1000)
    kept.call("KeepSession", keep_alive_time=600_000)
    left = started(connection)
    stream = left.fetch()
    left.call("KeepSession", keep_alive_time=1000)
    assert stop_reason([record for response in stream for record in records_of(response)]) == "its keep-alive ran out"
    with refused("NOT_FOUND", "keep-alive"):
        left.call("KeepSession")
    assert stop_reason(kept.collect(until=bool)) == "admin stopped it"


def test_subscribers_learn_what_happens_to_plugins(server):
    session = started(server.connect(), plugin("faulty-plugin", interval=1, fail="sample", after=2))
    states = [state for response in session.connection.start("SubscribeProfilerEvt", session_id=session.id)
              for state in response.plugin_state]
    event = pb.ProfilerPluginState
    assert [state.event for state in states] == [event.PLUGIN_LOAD_SUCC, event.DATA_READY, event.RUNNING_ERR]
    assert states[-1].event_detail == "sample failed as asked"


def test_a_cancelled_stream_leaves_the_session_running(server):
    session = started(server.connect())
    stream = session.fetch(acknowledged=True)
    next(stream)
    stream.cancel()
    with refused("CANCELLED"):
        list(stream)
    assert numbers(session.collect(until=has_reached(5)))[:5] == [1, 2, 3, 4, 5]


def test_many_clients_run_many_sessions_of_one_plugin(server):
    def client(number):
        connection, counts = server.connect(), range(100 + 4 * number, 104 + 4 * number)
        sessions = {count: started(connection, source(rate=0, count=count), pages=64) for count in counts}
        for count, session in sessions.items():
            assert numbers(session.collect(until=has_reached(count))) == list(range(1, count + 1))
        return [session.id for session in sessions.values()]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert sorted(sum(pool.map(client, range(8)), [])) == list(range(1, 33))


@pytest.mark.frames_only
def test_a_saturating_stream_does_not_starve_another_on_its_connection(server):
    connection = server.connect_unix()
    sessions = [started(connection, source(rate=0, size=1 << 20, paced=True), pages=1024) for _ in range(3)]
    for session in sessions:
        session.wait_for_events(3)
        session.fetch()
    turns = [connection.receive().call_id for _ in range(60)]
    assert len(set(turns[30:])) == 3, turns


def test_destroy_all_gives_back_every_thread_and_descriptor(server):
    connection = server.connect()
    started(connection).destroy()
    connection.call("GetCapabilities")
    before = server.descriptor_count(), server.proc_status("Threads")
    for _ in range(5):
        started(connection, source(), plugin("cpu-plugin"), plugin("memory-plugin"))
    Session(connection, source())
    assert len(connection.call("StopSession", stop_all=True).plugin_status) == 15
    connection.call("DestroySession", destroy_all=True)
    wait_until(lambda: server.descriptor_count() <= before[0] and server.proc_status("Threads") <= before[1])


def random_request(chance, newest):
    def plugins():
        verb = chance.choice(["prepare", "start", "sample", "flush", "stop"])
        fault = chance.choice([{}, {}, {"fail": verb}, {"hang": verb, "hang_ms": chance.randint(1, 60)}])
        return [plugin("faulty-plugin", interval=1, **fault), source(rate=2000, names=0)][:chance.randint(1, 2)]

    method = chance.choice(["CreateSession", "StartSession", "StartSession", "FetchData", "SubscribeProfilerEvt",
                            "AcknowledgeData", "StopSession", "DestroySession"])
    if method == "CreateSession":
        launch = chance.choice([None, None, {"argv": [b"echo"]}, {"argv": [b"sleep", b"9"]}, {"argv": [b"/"]}])
        config = {"session_mode": "ONLINE", "buffers": [{"pages": 2}], "sample_duration": chance.choice([0, 5])}
        return method, {"session_config": config, "plugin_configs": plugins(), "target": {"launch": launch},
                        "token": chance.choice([0, 0, newest])}
    choices = {"StartSession": {"update_configs": plugins()}, "FetchData": {"acknowledged": True},
               "StopSession": {"stop_all": True}, "DestroySession": {"destroy_all": True}}
    return method, {"session_id": max(newest - chance.randrange(3), 1),
                    **(choices.get(method, {}) if chance.random() < 0.2 else {})}


@pytest.mark.frames_only
def test_calls_in_any_order_with_cancels_and_hang_ups_leave_nothing_behind(start_server):
    server = start_server("--allow-launch", str(os.geteuid()), config='timeouts { stop: "30ms" }')
    chance, steady = random.Random(4), server.connect_unix()
    Session(steady, source(), target={"launch": {"argv": [b"true"]}}).destroy()
    descriptors, connection, calls, newest = server.descriptor_count(), server.connect_unix(), [], 1
    for _ in range(2000):
        method, fields = random_request(chance, newest)
        calls.append(connection.start(method, **fields))
        if chance.random() < 0.1:
            chance.choice(calls).cancel()
        if chance.random() < 0.2:
            connection.call("Hello")
            probe = Session(steady, source(), pages=1)
            newest = probe.id - 1
            steady.start("DestroySession", session_id=probe.id)
        if chance.random() < 0.03:
            connection.close()
            connection, calls = server.connect_unix(), []
    connection.call("Hello")
    steady.call("DestroySession", destroy_all=True)
    connection.close()
    wait_until(lambda: server.descriptor_count() <= descriptors, "the descriptors to be closed")


def test_sigterm_drains_streams_and_ends_them_cleanly(server):
    session = started(server.connect(), source(rate=0, count=2000, size=4096))
    session.wait_for_events(2000)
    stream = session.fetch(acknowledged=True)
    records = records_of(next(stream))
    server.process.terminate()
    records += [record for response in stream for record in records_of(response)]
    assert numbers(htrace.Trace(records).check_whole().records) == list(range(1, 2001))
    assert stop_reason(records) == "the server was shut down"
    session.connection.wait_for_hang_up()
    session.connection.close()
    assert server.process.wait(PATIENCE) == 0 and not server.socket.exists()


def test_sessions_and_buffer_memory_are_limited(start_server):
    connection = start_server(config='limits { sessions: 2 buffer_memory: "1M" }').connect()
    first = Session(connection, source(), pages=200)
    with refused("RESOURCE_EXHAUSTED", "buffer_memory"):
        Session(connection, source(), pages=57)
    Session(connection, source(), pages=56)
    with refused("RESOURCE_EXHAUSTED", "2 sessions"):
        Session(connection, source(), pages=1)
    first.destroy()
    Session(connection, source(), pages=200)


def test_connections_are_limited(start_server):
    server = start_server(config="limits { connections: 2 }")
    admitted = [server.connect(), server.connect_unix()]
    for connection in admitted:
        connection.call("GetCapabilities")
    with refused("RESOURCE_EXHAUSTED", "2 connections"):
        server.connect().call("GetCapabilities")
    descriptors = server.descriptor_count()
    admitted.pop().close()
    admitted[0].call("GetCapabilities")
    wait_until(lambda: server.descriptor_count() < descriptors)
    server.connect().call("GetCapabilities")
