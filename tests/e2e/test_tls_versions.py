"""The version of TLS that each mbedTLS gives, and links between builds on different ones: tests/run --mbedtls3."""
import os
import re
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from harness import SONDE, SONDED, Pki, config_text, htrace, sonde, start_sonde, wait_until
from harness.numbered import NAME, numbers
from harness.programs import PATIENCE
from harness.wire import tls_context

PEER = os.environ.get("SONDE_PEER_BUILD")
CLIENTS = {"own": SONDE, "peer": Path(PEER or "") / "client/cli/sonde"}
SERVERS = {"own": SONDED, "peer": Path(PEER or "") / "server/sonded"}
needs_peer = pytest.mark.skipif(not PEER, reason="needs a build on another mbedTLS; see tests/run --mbedtls3")


def has_tls13(program):
    """mbedTLS 2.28's library has the number 14, and 3.6's has 21."""
    return int(re.search(r"libmbedtls\.so\.(\d+)", subprocess.check_output(["ldd", program], text=True))[1]) >= 21


def negotiate(server, context):
    with socket.create_connection(server.address, PATIENCE) as plain:
        with context.wrap_socket(plain, server_hostname=server.pki.DEVICE_NAME) as link:
            return link.version(), link.selected_alpn_protocol()


@pytest.mark.parametrize("alpn", ["sonde/1", "h2"])
def test_each_door_speaks_the_newest_tls_that_both_ends_have(server, pki, alpn):
    context = tls_context(pki.admin, alpn=[alpn])
    assert negotiate(server, context) == ("TLSv1.3" if PEER or has_tls13(SONDED) else "TLSv1.2", alpn)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert negotiate(server, context) == ("TLSv1.2", alpn)


@pytest.mark.parametrize("newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_client_can_read_why_it_is_refused(server, pki, tmp_path, newest):
    for identity, alert in (None, "REQUIRED"), (Pki(tmp_path).admin, "UNKNOWN_CA"), (pki.device, "UNSUPPORTED"):
        context = tls_context(pki.admin, identity=identity)
        context.maximum_version = newest
        with pytest.raises(ssl.SSLError, match=alert):
            server.connect(context=context).call("Hello")


def test_the_client_offers_the_newest_tls_that_it_has(pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki.device / "identity.crt", pki.device / "identity.key")
    context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        device = f"{pki.DEVICE_NAME}@127.0.0.1:{listener.getsockname()[1]}"
        with start_sonde("plugins", "--device", device, "--certs", pki.admin):
            with context.wrap_socket(listener.accept()[0], server_side=True) as link:
                link.settimeout(PATIENCE)
                assert link.version() == ("TLSv1.3" if has_tls13(SONDE) else "TLSv1.2")
                assert "CHACHA20" in link.cipher()[0] and b"Hello" in link.recv(4096)


@needs_peer
@pytest.mark.parametrize("client, device", [("own", "peer"), ("peer", "own")])
@pytest.mark.parametrize("founder, issuer", [("own", "peer"), ("peer", "own")])
def test_builds_on_both_versions_work_together(start_server, tmp_path, client, device, founder, issuer):
    def run(who, *args, **options):
        return sonde(*args, program=CLIENTS[who], cwd=tmp_path, **options)

    if has_tls13(SERVERS["peer"]):
        pytest.skip("the system's mbedTLS is 3.6 too")
    run(founder, "certs", "init", "ca")
    run(issuer, "certs", "device", "ca", "board", "-o", "board")
    run(issuer, "certs", "client", "ca", "alice", "--role", "admin", "-o", "alice")
    server = start_server("--certs", tmp_path / "board", "--listen", "127.0.0.1:0", pki=None, program=SERVERS[device])
    flags = ["--device", f"board@127.0.0.1:{server.address[1]}", "--certs", "alice"]
    run(client, "record", *flags, "-t", 1, "-c", "-", "-o", "out", input=config_text(NAME, rate=1000, size=1000))
    events = numbers(htrace.read(tmp_path / "out").records)
    assert events and events == list(range(1, len(events) + 1))

    run(founder, "certs", "revoke", "ca", "alice")
    (tmp_path / "ca/revoked").rename(tmp_path / "board/revoked")
    assert wait_until(lambda: "has been revoked" in run(client, "plugins", *flags, status=None).stderr)
