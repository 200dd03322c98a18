"""Kills, bad links, full disks and crowds, at seeded moments. harness/faults.py has what must hold after each."""
import contextlib
import itertools
import os
import signal

import pytest

from harness import Connection, Proxy, Session, htrace, plugin, records_of, wait_until
from harness.faults import check_file, check_output, check_records, form
from harness.kernel import small_disk
from harness.numbered import NAME, has_reached, numbers, source
from harness.programs import PATIENCE

pytestmark = pytest.mark.timeout(form(300, 3600))

ROUNDS = range(form(1, 8))
PHASES = ("starting", "running", "stopping")


def outputs(folder):
    return (folder / f"{number}.htrace" for number in itertools.count())


def wait_for_data(client, out):
    wait_until(lambda: client.poll() is not None or htrace.read_unfinished(out).named(NAME), "the first event")


def reach(rig, phase, client, out):
    """Returns at a random moment of that phase."""
    if phase != "starting":
        wait_for_data(client, out)
    if phase == "stopping":
        client.send_signal(signal.SIGINT)
    rig.pause(0.1 if phase == "stopping" else 0.5)


def ending(client, *statuses):
    """What it said. A failure must say why."""
    said = client.communicate(timeout=PATIENCE)[1]
    assert client.returncode in statuses, said
    assert client.returncode != 1 or "sonde: " in said
    return said


def test_kill_the_server(rig, tmp_path):
    rig.start_target()
    for (_, phase), out in zip(itertools.product(ROUNDS, PHASES), outputs(tmp_path)):
        detached = rig.control.call("CreateSession", session_config={"name": "detached"}, plugin_configs=[source()])
        rig.control.call("StartSession", session_id=detached.session_id)
        with rig.record("-o", out) as client:
            reach(rig, phase, client, out)
            rig.server.kill()
            rig.restart()
            if phase == "starting":
                client.send_signal(signal.SIGINT)  # It may have come late enough for the new server.
            ending(client, 0, 1, -signal.SIGINT)
        rig.control.call("DestroySession", destroy_all=True)
        check_output(client, out)
        assert len(rig.check()) == 1
        if rig.chance.random() < 0.5:
            rig.start_target()  # Only the first session attaches with ptrace.


def test_kill_the_client(rig, tmp_path):
    rig.start_target()
    for (_, phase), out in zip(itertools.product(ROUNDS, PHASES), outputs(tmp_path)):
        with rig.record("-o", out, "--keep-alive=1s") as client:
            reach(rig, phase, client, out)
        check_output(client, out)
        rig.check()


def test_kill_the_target(rig, tmp_path):
    for (_, phase), out in zip(itertools.product(ROUNDS, PHASES), outputs(tmp_path)):
        rig.start_target()
        with rig.record("-o", out) as client:
            reach(rig, phase, client, out)
            rig.target.kill()
            if rig.chance.random() < 0.5:  # Otherwise it stays a zombie for now.
                rig.target.wait()
            ending(client, *((0, 1) if phase == "starting" else (0,)))
            rig.target.wait()
        check_output(client, out)
        rig.check()


@pytest.mark.parametrize("buffer", ["16K", "32M"])
def test_a_link_that_is_cut_stalled_and_slow_by_turns(rig, tmp_path, buffer):
    out, count = tmp_path / "out", form(3000, 60_000)
    with Proxy(rig.server.address) as proxy:
        device = rig.server.device_flags(address=proxy.address)
        with rig.record("-o", out, "--stats", "--buffer", buffer, "--compress", rig.chance.choice(["none", "zstd"]),
                        device=device, numbers={"rate": 3000, "count": count, "size": 400}) as client:
            wait_for_data(client, out)
            for _ in range(form(3, 60)):
                for fault in rig.chance.sample(["cut", "stall", "slow"], 3):
                    proxy.rate = rig.chance.randint(2000, 200_000) if fault == "slow" else None
                    {"cut": proxy.cut, "stall": proxy.stall, "slow": proxy.resume}[fault]()
                    rig.pause(0.3)
            proxy.rate = None
            proxy.resume()
            wait_until(lambda: htrace.read_unfinished(out).accounts[NAME].produced == count, "the last event")
            client.send_signal(signal.SIGINT)
            ending(client, 0)
    account = check_file(out, whole=True).accounts[NAME]
    assert account.delivered + account.lost == count and (buffer == "16K" or not account.lost)
    rig.check()


@contextlib.contextmanager
def filled(disk, leaving):
    """Takes all but so many bytes of it."""
    with open(disk / "ballast", "wb", buffering=0) as ballast:
        with contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(1 << 16))
        ballast.truncate(max(ballast.tell() - leaving, 0))
    yield
    (disk / "ballast").unlink()


def amounts(rig):
    """Nothing, less than an opening needs, and then any."""
    return [0, 4096, *(int(4096 * 2 ** rig.chance.uniform(1, 8)) for _ in range(form(2, 40)))]


FLOOD = {"rate": 0, "paced": True, "size": 1000}


def test_the_hosts_disk_fills_up(root, rig, tmp_path):
    with small_disk(tmp_path / "disk", "2m") as (disk, _):
        for leaving in amounts(rig):
            with filled(disk, leaving), rig.record("-o", disk / "out", "--stats", numbers=FLOOD) as client:
                assert "No space left on device" in ending(client, 1)
            check_output(client, disk / "out")
            (disk / "out").unlink(missing_ok=True)
            assert not os.listdir(disk)
            rig.check()


def test_the_devices_disk_fills_up(root, start_rig, tmp_path):
    with small_disk(tmp_path / "disk", "8m") as (disk, enter):
        rig, begun = start_rig("--state", tmp_path / "disk", wrapper=enter, state=disk), 0
        for leaving in [*amounts(rig), 2 << 20]:
            flags = ["--detach", "--name=big", "--stats", *rig.chance.choice([[], ["--split=1M"]])]
            with filled(disk, leaving), rig.record(*flags, numbers=FLOOD) as client:
                said = ending(client, 0, 1)
                assert client.returncode == 0 or "disk is full" in said or "No space left" in said
                wait_until(lambda: all(session.state != session.RUNNING
                                       for session in rig.control.call("ListSessions").sessions), "the disk to fill")
                rig.control.call("DestroySession", destroy_all=True)
                traces = rig.check()  # Removing must work on a full disk.
            assert traces or client.returncode == 1
            begun += bool(traces)
        assert begun


def test_1000_sessions_in_a_row(rig):
    polled = [plugin(name) for name in ("cpu-plugin", "memory-plugin", "diskio-plugin")]
    for turn in range(form(1000, 10_000)):
        with Connection.unix(rig.server.socket) as connection:
            count, steps = rig.chance.randint(1, 20), rig.chance.randrange(4)
            session = Session(connection, source(rate=0, count=count), *polled[turn % 20:][:1])
            if steps >= 1:
                session.start()
            if steps == 2:
                next(session.fetch(acknowledged=True))
            if steps == 3:
                trace = htrace.Trace(session.collect(until=has_reached(count))).check_whole()
                assert numbers(trace.records) == list(range(1, count + 1))
            session.destroy()
    rig.check()


def test_64_sessions_at_once(rig):
    count = form(300, 5000)
    for _ in ROUNDS:
        with contextlib.ExitStack() as stack:
            sessions = [Session(stack.enter_context(rig.server.connect()), source(rate=5000, count=count, size=200),
                                plugin("cpu-plugin"), pages=rig.chance.choice([2, 16, 256])) for _ in range(64)]
            for call in [session.connection.start("StartSession", session_id=session.id) for session in sessions]:
                call.result()
            streams = {session: session.fetch() for session in sessions}
            for session in rig.chance.sample(sessions, 64):
                session.wait_for_events(count)
                session.stop()
                trace = htrace.Trace(record for response in streams[session] for record in records_of(response))
                check_records(trace.check_whole())
                assert trace.accounts[NAME].produced == count
                session.destroy()
        rig.check()
