"""The promises about data: counted loss, resume, definitions that outlive a wrap, one timeline."""
import os
import random
import signal

import pytest

from harness import (SANITIZER, Proxy, Session, config_text, htrace, pb, plugin, records_of, refused, sonde,
                     start_sonde, wait_until)
from harness.numbered import NAME, has_reached, numbers, source
from harness.programs import PATIENCE
from harness.wire import PLAIN, ZSTD

pytestmark = pytest.mark.threaded


def unread(server, count, pages, policy="RECYCLE", **settings):
    """The trace of a session that nobody read until it had produced `count` events."""
    session = Session(server.connect(), source(rate=0, count=count, **settings), pages=pages, policy=policy)
    session.start()
    session.wait_for_events(count)
    session.stop()
    return htrace.Trace(session.collect()).check_whole()


def record_numbers(server, proxy, tmp_path, *flags, **settings):
    (tmp_path / "config").write_text(config_text(NAME, **settings))
    return start_sonde("record", *server.device_flags(address=proxy.address), "-c", tmp_path / "config", "-o",
                       tmp_path / "out", *flags)


def wait_for_event(path, number):
    wait_until(lambda: htrace.read_unfinished(path).accounts[NAME].produced >= number, f"event {number}")


def finish(process, status=0):
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == status, errors
    return errors


def test_a_stream_cut_100_times_arrives_whole_and_once(server, tmp_path):
    before = server.descriptor_count()
    # Some cuts fall into the handshake, and the rest anywhere in a frame. The ring is too small to hold it all.
    chance = random.Random(2)
    budgets = [20_000] + [chance.randint(1, 2500 if chance.random() < 0.2 else 200_000) for _ in range(99)]
    with Proxy(server.address, cut_after=budgets) as proxy:
        with record_numbers(server, proxy, tmp_path, "--compress", "none", "--buffer", "1M", rate=0, count=10_000,
                            size=1000, names=500, paced=True) as process:
            wait_until(lambda: proxy.cuts == 100, "100 cuts", timeout=110)
            wait_for_event(tmp_path / "out", 10_000)
            assert len(os.listdir(f"/proc/{process.pid}/fd")) < 20
            assert "10,000 events, 0 lost; the link broke" in finish(process)
    trace = htrace.read(tmp_path / "out")
    assert numbers(trace.records, names=500) == list(range(1, 10_001))
    assert len(trace.named("sonde-session")) == 1
    wait_until(lambda: server.descriptor_count() <= before, "the descriptors to be closed")


def test_a_link_that_dies_silently_is_replaced(server, tmp_path):
    with Proxy(server.address) as proxy, record_numbers(server, proxy, tmp_path, "--keep-alive", "20s") as process:
        wait_for_event(tmp_path / "out", 1)
        descriptors = server.descriptor_count()
        proxy.go_silent()
        wait_until(lambda: proxy.connections == 2, "a redial")
        wait_for_event(tmp_path / "out", htrace.read_unfinished(tmp_path / "out").accounts[NAME].produced + 1)
        assert server.descriptor_count() <= descriptors, "the dead connection is still open"
        assert "has not answered" in finish(process)
    found = numbers(htrace.read(tmp_path / "out").records)
    assert found == list(range(1, len(found) + 1))


def test_the_client_gives_up_after_the_keep_alive_and_keeps_what_it_has(server, tmp_path):
    with Proxy(server.address) as proxy, record_numbers(server, proxy, tmp_path, "--keep-alive", "3s") as process:
        wait_for_event(tmp_path / "out", 1)
        proxy.refusing = True
        proxy.cut()
        assert process.wait(PATIENCE) == 1 and "gave up on the link" in process.stderr.read()
    assert "cut" in sonde("info", tmp_path / "out").stdout


def test_a_restarted_server_is_not_taken_for_the_old_one(server, tmp_path):
    with Proxy(server.address) as proxy, record_numbers(server, proxy, tmp_path) as process:
        wait_for_event(tmp_path / "out", 1)
        proxy.refusing = True
        server.kill()
        server.start()
        namesake = Session(server.connect(), source())
        proxy.target, proxy.refusing = server.address, False
        assert process.wait(PATIENCE) == 1 and "restarted" in process.stderr.read()
    namesake.start()


@pytest.mark.both_doors
def test_records_stay_until_acknowledged_also_after_stop(server):
    session = Session(server.connect(), source(rate=0, count=100))
    session.start()
    session.wait_for_events(100)
    session.stop()
    session.connection.close()
    session.connection = server.connect()

    def fetch(**fields):
        return [record for response in session.fetch(acknowledged=True, **fields) for record in records_of(response)]

    assert numbers(fetch()) == numbers(fetch()) == list(range(1, 101))
    session.call("AcknowledgeData", cursors=[{"source": NAME, "sequence": 40}])
    assert numbers(fetch()) == list(range(41, 101))
    rest = fetch(cursors=[{"source": NAME, "sequence": 98, "definition": 8}], skip_opening=True)
    assert [record.sequence for record in rest if record.name.startswith(NAME)] == [99, 100]
    with refused("OUT_OF_RANGE", "another session"):
        fetch(cursors=[{"source": NAME, "sequence": 101}])
    with refused("INVALID_ARGUMENT", "no source"):
        fetch(cursors=[{"source": "other"}])


@pytest.mark.both_doors
def test_a_new_reader_replaces_the_old(server):
    session = Session(server.connect(), source())
    session.start()
    old = session.fetch(acknowledged=True)
    next(old)
    session.connection = server.connect()
    assert numbers(session.collect(until=has_reached(3)))[:3] == [1, 2, 3]
    with refused("ABORTED", "taken"):
        list(old)


@pytest.mark.both_doors
def test_after_ten_wraps_every_record_decodes_and_the_loss_is_exact(server):
    trace = unread(server, 3000, pages=16, size=256, names=100)
    found, account = numbers(trace.records, names=100), trace.accounts[NAME]
    assert 100 < len(found) < 3000 / 11 and found == list(range(found[0], 3001))
    assert (account.produced, account.lost, account.lost_at_source) == (3000, found[0] - 1, 0)


def test_flatten_keeps_the_oldest_and_counts_the_rest(server):
    trace = unread(server, 3000, pages=16, policy="FLATTEN", size=256)
    found = numbers(trace.records)
    assert 100 < len(found) < 300 and found == list(range(1, len(found) + 1))
    assert trace.accounts[NAME].lost == 3000 - len(found)


@pytest.mark.parametrize("policy", ["RECYCLE", "FLATTEN"])
def test_a_full_store_of_definitions_starts_a_new_generation(server, policy):
    trace = unread(server, 3000, pages=16, policy=policy, names=0, name_size=1000)
    found = numbers(trace.records, names=0)
    assert found and trace.accounts[NAME].lost == 3000 - len(found)
    assert trace.named(NAME)[-1].generation >= 10
    assert sum(len(record.data) for record in trace.named(NAME) if record.definition) < 600_000
    assert found[0] == 1 if policy == "FLATTEN" else found[-1] == 3000


@pytest.mark.both_doors
def test_a_live_reader_decodes_across_wraps_and_generations(server):
    session = Session(server.connect(), source(rate=0, count=20_000, names=0, name_size=300), pages=4)
    session.start()
    stream = session.fetch()
    session.wait_for_events(20_000)
    session.stop()
    trace = htrace.Trace(record for response in stream for record in records_of(response)).check_whole()
    assert len(numbers(trace.records, names=0)) == 20_000 - trace.accounts[NAME].lost


@pytest.mark.both_doors
def test_a_silent_source_still_moves_its_watermark(server):
    session = Session(server.connect(), source(count=1))
    session.start()
    stream, marks = session.fetch(acknowledged=True), []
    while len(marks) < 4:
        statuses = htrace.Trace(next(stream).session_data).messages("sonde-status", pb.SourceStatus)
        marks += [status.watermark for status in statuses if status.source == NAME]
    assert marks == sorted(marks) and marks[-1] > marks[0]


def test_records_are_stamped_on_the_clock_that_was_asked_for(server):
    config = source(count=3)
    config.clock = "mono"
    session = Session(server.connect(), config)
    session.start()
    trace = htrace.Trace(session.collect(until=has_reached(3)))
    offsets = {(record.clock_id, record.tv_sec * 10**9 + record.tv_nsec - record.boottime)
               for record in trace.named(NAME)}
    assert offsets == {(1, trace.header.clocks.monotonic - trace.header.clocks.boottime)}


@pytest.mark.both_doors
def test_a_host_that_stops_reading_costs_fixed_memory_and_counted_loss(server):
    with Proxy(server.address) as proxy:
        stuck = Session(server.connect(address=proxy.address), source(rate=0, count=30_000, size=4096), pages=256)
        resident = server.proc_status("VmRSS")
        stuck.start()
        stream = stuck.fetch()
        proxy.stall()
        stuck.connection = server.connect()
        stuck.wait_for_events(30_000)
        assert SANITIZER or server.proc_status("VmRSS") - resident < 4096
        other = Session(server.connect(), source(rate=0, count=200))
        other.start()
        assert numbers(other.collect(until=has_reached(200))) == list(range(1, 201))
        stuck.stop()
        proxy.resume()
        trace = htrace.Trace(record for response in stream for record in records_of(response)).check_whole()
    found = numbers(trace.records)
    assert found[-1] == 30_000 and 0 < trace.accounts[NAME].lost == 30_000 - len(found)


@pytest.mark.both_doors
def test_loss_at_the_source_and_oversized_records_are_counted(server):
    session = Session(server.connect(), plugin("faulty-plugin", interval=1, lose=5, oversized=True))
    session.start()
    trace = htrace.Trace(session.collect(until=lambda records: len(records) > 6)).check_whole()
    account = trace.accounts["faulty-plugin"]
    assert (account.lost, account.lost_at_source) == (6 * account.delivered, 5 * account.delivered)
    assert sum("larger than the limit" in entry.text for entry in trace.journal) == 1


@pytest.mark.parametrize("zstd", [False, True])
def test_frames_are_compressed_only_on_request(server, zstd):
    connection = server.connect()
    assert connection.call("Hello", zstd=zstd).zstd == zstd
    session = Session(connection, source(rate=0, count=500, size=2000))
    session.start()
    assert numbers(session.collect(until=has_reached(500))) == list(range(1, 501))
    assert set(connection.frames) == ({PLAIN, ZSTD} if zstd else {PLAIN})
    assert (connection.bytes_received < 300_000) == zstd


def test_our_client_compresses_over_tcp_by_default(server, tmp_path):
    with Proxy(server.address) as proxy:
        with record_numbers(server, proxy, tmp_path, rate=0, count=500, size=2000) as process:
            wait_for_event(tmp_path / "out", 500)
            finish(process)
        assert proxy.bytes_to_client < (tmp_path / "out").stat().st_size / 4


def test_the_largest_record_arrives(server, tmp_path):
    with Proxy(server.address) as proxy:
        with record_numbers(server, proxy, tmp_path, "--buffer", "8M", rate=0, count=2, size=3 << 20) as process:
            wait_for_event(tmp_path / "out", 2)
            finish(process)
    assert numbers(htrace.read(tmp_path / "out").records) == [1, 2]
