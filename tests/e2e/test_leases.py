"""A device's lease, through its calls."""
import subprocess

import pytest
from harness import SONDED, Connection, Session, pb, plugin, refused, sonde, wait_until
from harness.programs import Process

MINE, OTHER = "m" * 32, "o" * 32
HOUR = 3_600_000
CPU = plugin("cpu-plugin", interval=50)


def acquire(connection, token=MINE, period_ms=HOUR, job="nightly"):
    return connection.call("AcquireLease", token=token, job=job, period_ms=period_ms)


def create(connection, lease=""):
    return connection.call("CreateSession", session_config={"session_mode": "ONLINE"}, plugin_configs=[CPU],
                           lease=lease).session_id


def is_leased(connection):
    return connection.call("GetLease").HasField("lease")


@pytest.mark.both_doors
@pytest.mark.threaded
def test_only_the_token_gets_past_a_lease(server, pki):
    holder = server.connect(pki.operator)
    assert not acquire(holder).renewed and acquire(holder).renewed
    lease = server.connect(pki.viewer).call("GetLease").lease
    assert (lease.holder, lease.job, lease.period_ms) == ("operator", "nightly", HOUR) and lease.remaining_ms
    for other in (holder, server.connect(pki.admin), server.connect_unix()):
        for attempt in (lambda: create(other), lambda: create(other, OTHER), lambda: acquire(other, OTHER)):
            with refused("FAILED_PRECONDITION", "leased to operator for nightly"):
                attempt()
        assert not other.call("ReleaseLease", token=OTHER).HasField("lease")
    holder.call("StartSession", session_id=create(holder, MINE))
    assert acquire(holder).renewed
    assert holder.call("ReleaseLease", token=MINE).lease.job == "nightly"
    assert create(server.connect())


def test_a_server_for_one_connection_honours_the_lease_in_its_state_folder(server):
    acquire(server.connect())
    with Process([SONDED, "--stdio", "--no-relay", "--state", server.state], stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE) as private, refused("FAILED_PRECONDITION", "leased to admin"):
        create(Connection.pipes(private))


def test_commands_take_the_token_from_the_environment(server, tmp_path):
    acquire(server.connect())
    for mode in (["-o", tmp_path / "out"], ["--detach"]):
        command = ["record", *server.device_flags(), "--stats", "-t", "0.05", *mode]
        assert "leased to admin" in sonde(*command, status=1).stderr
        sonde(*command, env={"SONDE_LEASE": MINE})


def test_another_job_must_finish_first_but_not_a_standing_recording(server, pki):
    admin = server.connect()
    Session(admin, CPU, session_mode="OFFLINE", name="standing").start(detach=True)
    session = Session(server.connect(pki.operator), CPU)
    session.start()
    assert admin.call("GetLease").busy_with == "operator"
    with refused("FAILED_PRECONDITION", "busy with session 2 of operator"):
        acquire(admin)
    session.stop()
    acquire(admin)
    with refused("FAILED_PRECONDITION", "leased to admin"):
        session.start()


def test_an_admin_breaks_a_lease_for_good(server, pki):
    holder, admin = server.connect(pki.operator), server.connect()
    acquire(holder)
    holder.call("StartSession", session_id=create(holder, MINE))
    with refused("PERMISSION_DENIED", "only an admin"):
        holder.call("ReleaseLease", force=True)
    assert admin.call("ReleaseLease", force=True).lease.holder == "operator"
    wait_until(lambda: not admin.call("GetLease").busy_with)
    acquire(admin, OTHER)
    admin.call("ReleaseLease", token=OTHER)
    with refused("FAILED_PRECONDITION", "admin has broken"):
        acquire(holder)
    with refused("FAILED_PRECONDITION", "admin has broken"):
        create(holder, MINE)
    assert "break lease" in [entry.action for entry in admin.call("ListHistory").entries]


class Board:
    """A reboot is a new boot id, and a BOOTTIME that has nothing to do with the last."""

    def __init__(self, start_server, folder):
        self.boot_id = folder / "proc/sys/kernel/random/boot_id"
        self.boot_id.parent.mkdir(parents=True)
        self.boot_id.write_text("first\n")
        self.server = start_server("--fixture-root", folder)
        self.file = self.server.state / "lease"

    def stored(self):
        return pb.StoredLease.FromString(self.file.read_bytes())

    def restart(self, boot_id, deadline):
        self.server.kill()
        stored = self.stored()
        stored.deadline = deadline
        self.file.write_bytes(stored.SerializeToString())
        self.boot_id.write_text(f"{boot_id}\n")
        self.server.start()
        return self.server.connect()


@pytest.fixture
def board(start_server, tmp_path):
    return Board(start_server, tmp_path)


@pytest.mark.parametrize("deadline", [1, 2**62])
def test_a_reboot_gives_the_lease_one_more_period(board, deadline):
    acquire(board.server.connect())
    connection = board.restart("second", deadline)
    assert HOUR // 2 < connection.call("GetLease").lease.remaining_ms <= HOUR
    with refused("FAILED_PRECONDITION", "leased"):
        create(connection)
    wait_until(lambda: board.stored().boot_id == "second")
    assert acquire(connection).renewed
    assert not is_leased(board.restart("second", deadline=1))


@pytest.mark.threaded
def test_a_lease_runs_out_and_no_reboot_brings_it_back(board):
    acquire(board.server.connect(), period_ms=1000)
    wait_until(lambda: not board.stored().HasField("lease"))
    assert not is_leased(board.restart("second", deadline=2**62))


def test_a_damaged_file_locks_nobody_out(server):
    (server.state / "lease").write_bytes(b"\xff" * 20)
    assert not acquire(server.connect()).renewed
    assert "counts as no lease" in server.log


def test_bad_requests_and_clients_without_the_right(start_server, pki):
    server = start_server("--plain-grpc", "0")
    for fields, field in [({"token": "short"}, "token"), ({"period_ms": 0}, "period_ms"), ({"job": "x" * 300}, "job")]:
        with refused("INVALID_ARGUMENT", field):
            acquire(server.connect(), **fields)
    for connection in (server.connect(pki.viewer), server.connect_plain()):
        with refused("PERMISSION_DENIED"):
            acquire(connection)
    assert not is_leased(server.connect())
