"""Revocations that are sent to devices."""
import socket

import pytest
from harness import Session, plugin, refused, sonde, wait_until
from harness.farm import enlist


def serial_of(pki, name):
    return next(line.split()[-1] for line in sonde("certs", "list", pki.ca).stdout.splitlines()
                if line.split()[0] == name)


def is_refused(server, certs):
    result = sonde("plugins", *server.device_flags(certs), status=None)
    assert result.returncode == 0 or "revoked" in result.stderr
    return result.returncode != 0


@pytest.mark.threaded
def test_a_sent_revocation_ends_connections_and_sessions_and_lasts(server, pki):
    certs = pki.issue_client("sent-away")
    live, admin = server.connect(certs), server.connect()
    Session(live, plugin("cpu-plugin")).start()
    Session(live, plugin("cpu-plugin"), session_mode="OFFLINE", name="kept").start(detach=True)
    innocent = Session(admin, plugin("cpu-plugin"))
    serial = serial_of(pki, "sent-away")
    assert admin.call("RevokeClients", serials=[serial, serial.upper()]).added == 1
    with refused("UNAUTHENTICATED", "revoked"):
        live.dispatch()
    wait_until(lambda: len(admin.call("ListSessions").sessions) == 1)
    innocent.start()
    assert [recording.name for recording in admin.call("ListRecordings").recordings] == ["kept"]

    # Neither an older list nor an older file lets it back in.
    assert admin.call("RevokeClients", serials=["12ab"]).added == 1
    (server.certs / "revoked").write_text("")
    server.kill()
    server.start()
    assert is_refused(server, certs) and not is_refused(server, pki.operator)


def test_only_an_admin_sends_revocations_and_only_whole_lists(server, pki):
    with refused("PERMISSION_DENIED", "needs admin"):
        server.connect(pki.operator).call("RevokeClients", serials=[serial_of(pki, "admin")])
    with refused("INVALID_ARGUMENT", "'alice' is not a serial"):
        server.connect().call("RevokeClients", serials=[serial_of(pki, "operator"), "alice"])
    assert not is_refused(server, pki.operator)


def test_an_admin_who_revokes_itself_gets_the_answer(server, pki):
    certs = pki.issue_client("resigns", "admin")
    assert server.connect(certs).call("RevokeClients", serials=[serial_of(pki, "resigns")]).added == 1
    assert is_refused(server, certs)


def test_one_command_reaches_the_farm_and_names_those_that_it_missed(start_server, pki):
    certs = pki.issue_client("farm-leaver")
    near, far = start_server(), start_server()
    enlist("near", near)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        enlist("far", far, address=closed.getsockname())
        said = sonde("farm", "revoke", "farm-leaver", "--ca", pki.ca, status=1).stderr
    assert "far: " in said and "near" not in said and "1 of 2 devices" in said
    assert is_refused(near, certs) and not is_refused(far, certs)

    sonde("farm", "remove", "far")
    enlist("far", far)
    inside_a_lease = {"SONDE_CA": pki.ca, "SONDE_LEASE_DEVICES": "near"}
    assert "2 devices have" in sonde("farm", "revoke", env=inside_a_lease).stderr
    assert is_refused(far, certs)
    assert "did you mean" in sonde("farm", "revoke", "farm-leavr", "--ca", pki.ca, status=1).stderr
