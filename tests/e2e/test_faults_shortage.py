"""Calls that find no memory or no descriptor. They may fail, with a reason, but nothing hangs, breaks or is left."""
import contextlib
import os
import resource
import signal
import ssl

import pytest

from harness import SANITIZER, Connection, RpcError, Session, htrace, plugin, records_of, wait_until
from harness.faults import check_file, check_output, check_records, form
from harness.numbered import NAME, source
from harness.programs import PATIENCE

pytestmark = pytest.mark.timeout(form(300, 3600))

FOR_GOOD = 1 << 40


def until_produced(connection, session_id):
    """Or until its plugin has given up."""
    def is_done():
        status = connection.call("StartSession", session_id=session_id, once=True).plugin_status[0]
        return status.produced_events >= 20 or status.state != status.IN_SESSION
    wait_until(is_done, "the events")


def stream(rig, connection, *plugins, **options):
    session = Session(connection, source(rate=0, count=20), *plugins, keep_alive_time=600_000, **options)
    session.start()
    fetch, records = session.fetch(acknowledged=True), []
    until_produced(connection, session.id)
    session.stop()
    try:
        for response in fetch:
            records += records_of(response)
    finally:
        check_records(htrace.Trace(records))
    htrace.Trace(records).check_whole()
    session.destroy()


def poll(rig, connection):
    stream(rig, connection, *(plugin(f"{name}-plugin") for name in ("cpu", "memory", "diskio", "network")))


def launch(rig, connection):
    stream(rig, connection, target={"launch": {"argv": [b"sh", b"-c", b"echo hello; exec sleep 600"]}})


def detach(rig, connection, **config):
    created = connection.call("CreateSession", session_config={"name": "short", **config},
                              plugin_configs=[source(rate=0, count=20)])
    connection.call("StartSession", session_id=created.session_id)
    until_produced(connection, created.session_id)
    if config:
        connection.call("SaveSnapshot", session_id=created.session_id)
    connection.call("StopSession", session_id=created.session_id)
    connection.call("DestroySession", session_id=created.session_id)
    for recording in connection.call("ListRecordings").recordings:
        for file in recording.files:
            list(connection.start("ReadRecording", name=recording.name, file=file.name))
    connection.call("RemoveRecording", name="short")
    connection.call("ListHistory")


def snapshot(rig, connection):
    detach(rig, connection, flight_recorder={"before_ms": 60_000})


def describe(rig, connection):
    connection.call("Hello", zstd=True)
    for method in ("GetCapabilities", "DescribeDevice", "ListSessions", "ProbeDevice"):
        connection.call(method)


def shake_hands(rig, connection):
    with rig.server.connect() as other:
        other.call("Hello")


def stream_by_grpc(rig, connection):
    with rig.server.connect_plain() as other:
        stream(rig, other)


def trace_everything(rig, connection):
    out = rig.folder / "out"
    out.unlink(missing_ok=True)
    with rig.record("-o", out, "-t", "0.2", "--keep-alive=5s") as client:
        said = client.communicate(timeout=PATIENCE)[1]
    assert client.returncode in (0, 1), said
    check_output(client, out)
    if client.returncode:
        raise ChildProcessError(said)


@pytest.fixture
def rig(start_rig):
    return start_rig("--allow-launch", str(os.geteuid()), "--plain-grpc", "0")


def attempt(rig, errand, shortage):
    """True if it went through."""
    try:
        with Connection.unix(rig.server.socket) as connection:
            connection.call("Hello")
            with shortage:
                errand(rig, connection)
        return True
    except (RpcError, ConnectionError, ssl.SSLError, ChildProcessError) as error:
        print(errand.__name__, "failed:", error)
        return False
    finally:
        rig.control.call("DestroySession", destroy_all=True)
        rig.check()


@pytest.mark.parametrize("errand", [stream, poll, launch, detach, snapshot, describe, shake_hands, stream_by_grpc,
                                    *form([], [trace_everything])], ids=lambda errand: errand.__name__)
def test_the_nth_allocation_fails(rig, errand):
    if errand is trace_everything:
        rig.start_target()

    @contextlib.contextmanager
    def counted():
        before = rig.allocator.calls
        yield
        needed.append(rig.allocator.calls - before)

    needed = []
    assert attempt(rig, errand, counted())
    trials = 40 if errand is trace_everything else form(16, 150)
    for nth in [0, *rig.chance.sample(range(1, needed[0]), min(trials, needed[0] - 1))]:
        for count in form([rig.chance.choice([1, FOR_GOOD])], [1, FOR_GOOD]):
            print(f"after {nth} allocations, {'one fails' if count == 1 else 'all fail'}")
            attempt(rig, errand, rig.allocator.failing(nth, count))
    assert rig.allocator.failures and attempt(rig, errand, contextlib.nullcontext())


@contextlib.contextmanager
def descriptors_left(pid, count):
    """The limit is on a descriptor's number, so it is set just behind that many free numbers."""
    used = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    limit = [number for number in range(len(used) + count + 1) if number not in used][count]
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize("errand", [poll, launch, detach, snapshot, describe], ids=lambda errand: errand.__name__)
def test_the_server_has_few_descriptors_left(rig, errand):
    for count in [0, *rig.chance.sample(range(1, 50), form(0, 49)), *rig.chance.sample(range(1, 16), form(5, 0))]:
        print(count, "descriptors are left")
        attempt(rig, errand, descriptors_left(rig.server.pid, count))
    assert attempt(rig, errand, contextlib.nullcontext())


def test_every_source_starts_with_few_descriptors_left(rig):
    rig.start_target()
    for count in rig.chance.sample(range(2, 160), form(3, 40)):
        print(count, "descriptors are left")
        attempt(rig, trace_everything, descriptors_left(rig.server.pid, count))


def wait_for_more(client, out, name, count):
    def produced():
        assert client.poll() is None, client.stderr.read()
        return htrace.read_unfinished(out).accounts[name].produced

    goal = produced() + count
    wait_until(lambda: produced() >= goal, f"events of {name}")


def test_descriptors_run_out_while_every_source_runs(rig, tmp_path):
    rig.start_target()
    for number in range(form(2, 10)):
        out = tmp_path / f"{number}.htrace"
        with rig.record("-o", out) as client:
            wait_for_more(client, out, NAME, 1)
            # Not even those that it closes come free, as when a crowd of clients takes each at once.
            before = resource.prlimit(rig.server.pid, resource.RLIMIT_NOFILE)
            resource.prlimit(rig.server.pid, resource.RLIMIT_NOFILE, (16, before[1]))
            wait_for_more(client, out, NAME, rig.chance.randint(400, 800))
            if number % 2:  # Its target must not have been taken for gone meanwhile.
                resource.prlimit(rig.server.pid, resource.RLIMIT_NOFILE, before)
                wait_for_more(client, out, "probe-plugin", 100)
            client.send_signal(signal.SIGINT)
            said = client.communicate(timeout=PATIENCE)[1]
            resource.prlimit(rig.server.pid, resource.RLIMIT_NOFILE, before)
        assert client.returncode in (0, 1), said
        check_file(out, whole=True)
        rig.check()


def test_clients_wait_while_there_is_no_descriptor(rig):
    with contextlib.ExitStack() as stack:
        with descriptors_left(rig.server.pid, 3):
            calls = [stack.enter_context(Connection.unix(rig.server.socket)).start("Hello") for _ in range(20)]
            rig.server.wait_for_log("have to wait")
            served = rig.control.call("GetCapabilities")
        assert served.capabilities and all(call.result().version for call in calls)
    rig.check()


@pytest.mark.skipif(SANITIZER == "address", reason="LeakSanitizer hangs without descriptors of its own")
def test_the_client_has_few_descriptors(rig, tmp_path):
    statuses = set()
    for limit in [*range(4, 20), 64]:
        out = tmp_path / f"{limit}.htrace"
        with rig.record("-o", out, "-t", "0.02", device=rig.server.device_flags(),
                        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))) as client:
            said = client.communicate(timeout=PATIENCE)[1]
        assert client.returncode == 0 or client.returncode == 1 and "Too many open files" in said, said
        check_output(client, out)
        rig.check()
        statuses.add(client.returncode)
    assert statuses == {0, 1}
