"""Who gets in: certificates, revocation, and what happens to everything that is not the protocol."""
import contextlib
import os
import random
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
import zstandard

from harness import (SANITIZER, SONDED, Closed, Connection, Pki, Session, config_text, htrace, pb, refused, sonde,
                     start_sonde, wait_until)
from harness.numbered import NAME, has_reached, numbers, source
from harness.programs import PATIENCE
from harness.wire import HEAD, ZSTD, frame, tls_context


@pytest.fixture
def guarded(server):
    """A server with a bystander's session, which must lose nothing."""
    session = Session(server.connect(), source(rate=1000))
    session.start()
    yield server
    trace = htrace.Trace(session.collect(until=has_reached(10))).check_whole()
    assert numbers(trace.records) == list(range(1, trace.accounts[NAME].produced + 1))


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("strangers"))


def assert_alert(server, context, alert, logged):
    with pytest.raises(ssl.SSLError, match=alert):
        server.connect(context=context).call("GetCapabilities")
    server.wait_for_log(logged)


def test_a_client_without_a_certificate_is_refused(guarded, pki):
    assert_alert(guarded, tls_context(pki.admin, identity=None), "CERTIFICATE_REQUIRED", "certificate is missing")


def test_a_certificate_of_another_ca_is_refused(guarded, pki, strangers):
    assert_alert(guarded, tls_context(pki.admin, identity=strangers.admin), "UNKNOWN_CA", "issued by another CA")


def test_a_device_certificate_is_no_client_certificate(guarded, pki):
    assert_alert(guarded, tls_context(pki.device), "UNSUPPORTED_CERTIFICATE", "for the other end")
    assert "cannot serve as a client's" in sonde("plugins", *guarded.device_flags(pki.device), status=1).stderr


def test_the_client_checks_the_device(server, pki, strangers):
    assert "issued by another CA" in sonde("plugins", *server.device_flags(strangers.admin), status=1).stderr
    for device in (f"other@127.0.0.1:{server.address[1]}", f"127.0.0.1:{server.address[1]}"):
        assert "has the name 'device'" in sonde("plugins", "--device", device, "--certs", pki.admin, status=1).stderr
    assert "needs a client certificate" in sonde("plugins", *server.device_flags()[:2], status=1).stderr


def test_only_aead_ciphers_are_accepted(guarded, pki):
    context = tls_context(pki.admin)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE-ECDSA-AES128-SHA256")
    assert_alert(guarded, context, "HANDSHAKE_FAILURE", "AEAD")


@pytest.mark.parametrize("alpn, chosen", [(("sonde/1",), "sonde/1"), (None, None)])
def test_frames_are_spoken_with_and_without_alpn(server, pki, alpn, chosen):
    connection = server.connect(context=tls_context(pki.operator, alpn=alpn))
    assert connection.transport.selected_alpn_protocol() == chosen
    hello = connection.call("Hello")
    assert (hello.client, hello.role) == ("operator", "operator")


def test_revocation_closes_live_connections_and_refuses_new_ones(guarded, pki, tmp_path):
    certs = pki.issue_client("leaver")
    live = guarded.connect(certs)
    live.call("Hello")
    (tmp_path / "config").write_text(config_text(NAME))
    with start_sonde("record", *guarded.device_flags(certs), "-c", "config", "-o", "out", cwd=tmp_path) as client:
        wait_until(lambda: htrace.read_unfinished(tmp_path / "out").records)
        pki.revoke("leaver", guarded.certs)
        assert client.wait(PATIENCE) == 1 and "revoked" in client.stderr.read()
    with refused("UNAUTHENTICATED", "revoked"):
        live.dispatch()
    assert "has been revoked" in sonde("plugins", *guarded.device_flags(certs), status=1).stderr


def test_a_damaged_revocation_list_admits_nobody_new(server, pki):
    certs = pki.issue_client("gone")
    pki.revoke("gone", server.certs)
    assert_alert(server, tls_context(certs), "REVOKED", "revoked")
    (server.certs / "new").write_text("not a serial\n")
    (server.certs / "new").rename(server.certs / "revoked")
    server.wait_for_log("keeping the last revocation list")
    assert_alert(server, tls_context(certs), "REVOKED", "revoked")


def clock_at(date):
    """The environment of a process that believes in this date."""
    if SANITIZER:
        pytest.skip("faketime and the sanitizers both want to be loaded first")
    library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    return {"LD_PRELOAD": library, "FAKETIME": date, "FAKETIME_DONT_FAKE_MONOTONIC": 1}


def test_a_device_in_1970_admits_its_clients_but_not_revoked_ones(start_server, pki):
    server = start_server(env=clock_at("@1970-01-02 00:00:00"))
    assert server.connect().call("DescribeDevice").clocks.realtime < 10**15
    certs = pki.issue_client("early")
    pki.revoke("early", server.certs)
    assert_alert(server, tls_context(certs), "REVOKED", "revoked")


def test_a_device_whose_clock_is_set_refuses_expired_certificates(start_server):
    server = start_server(env=clock_at("+60y"))
    assert "has expired" in sonde("plugins", *server.device_flags(), status=1).stderr


@pytest.mark.parametrize("text", [b"GET / HTTP/1.0\r\n\r\n", frame(b"\x08\x01\x12\x05Hello")])
def test_plain_text_is_told_that_the_port_needs_tls(guarded, text):
    with Connection(socket.create_connection(guarded.address, PATIENCE)) as connection:
        connection.send_bytes(text)
        with refused("UNAUTHENTICATED", "needs TLS"):
            connection.dispatch()


def test_garbage_in_place_of_a_handshake_is_refused(guarded):
    with socket.create_connection(guarded.address, PATIENCE) as peer:
        peer.sendall(b"\x16\x03\x01\x00\x44\x01\x00\x00\x40" + random.Random(1).randbytes(64))
        while peer.recv(4096):
            pass
    guarded.wait_for_log("the TLS handshake failed")


@pytest.mark.parametrize("data, status, words", [
    (b"hello", "INVALID_ARGUMENT", "not Sonde's protocol"),
    (frame(b"\xff\xff\xff"), "INVALID_ARGUMENT", "Envelope"),
    (HEAD.pack(0, (1 << 20) + 1), "RESOURCE_EXHAUSTED", "over the limit"),
    (frame(b"junk", ZSTD), "INVALID_ARGUMENT", "damaged"),
    (frame(zstandard.compress(bytes(2 << 20)), ZSTD), "RESOURCE_EXHAUSTED", "over the limit"),
], ids=["text", "no envelope", "oversized", "bad zstd", "oversized zstd"])
def test_a_bad_frame_ends_its_connection_with_the_reason(guarded, data, status, words):
    connection = guarded.connect()
    connection.call("Hello", zstd=True)
    connection.send_bytes(data)
    with refused(status, words):
        connection.dispatch()
    with pytest.raises(Closed):
        connection.receive()


def test_damaged_requests_each_get_an_answer(guarded, pki):
    chance, connection = random.Random(3), guarded.connect(pki.operator)
    good = pb.CreateSessionRequest(session_config={"session_mode": "ONLINE", "buffers": [{"pages": 1}]},
                                   plugin_configs=[source(count=1)]).SerializeToString()
    for call_id in range(1, 301):
        body = bytearray(good)
        body[chance.randrange(len(body))] = chance.randrange(256)
        connection.send(pb.Envelope(call_id=call_id, method="CreateSession", body=bytes(body)))
        answer = connection.receive()
        assert (answer.call_id, answer.end, bool(answer.status)) == (call_id, True, bool(answer.error))


def test_a_stalled_handshake_is_dropped(start_server):
    server = start_server(config='timeouts { handshake: "200ms" }')
    with socket.create_connection(server.address, PATIENCE) as peer:
        peer.sendall(b"\x16\x03")
        assert peer.recv(1) == b""
    server.wait_for_log("did not finish the TLS handshake")


def test_idle_connections_cannot_block_the_door(guarded):
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(guarded.address, PATIENCE))
        assert guarded.connect().call("Hello").client == "admin"
        assert guarded.descriptor_count() < 200


def test_ipv6_works_on_both_ends(start_server):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = start_server(listen=("[::1]:0", "127.0.0.1:0"))
    for address in server.addresses:
        assert "cpu-plugin" in sonde("plugins", *server.device_flags(address=address)).stdout


def tcp_sockets(pid):
    owned = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [row.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for row in table.read_text().splitlines()]
    return [row for row in rows if f"socket:[{row[9]}]" in owned]


def test_there_is_no_tcp_port_without_listen(start_server, pki):
    assert len(tcp_sockets(start_server().pid)) == 1
    assert not tcp_sockets(start_server("--certs", pki.device, pki=None).pid)


@pytest.mark.parametrize("config, words", [
    ('listen: "127.0.0.1:0"', "needs --certs"),
    ('\n  userz: "root"', "config:2:3"),
    ('limits { buffer_memory: "lots" }', "buffer_memory"),
    ('users: "no such user"', "no user 'no such user'"),
])
def test_a_bad_server_config_is_refused(tmp_path, config, words):
    (tmp_path / "config").write_text(config)
    result = subprocess.run([SONDED, "--socket", tmp_path / "socket", "--state", tmp_path / "state", "--config",
                             tmp_path / "config"], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode in (1, 2) and words in result.stderr
