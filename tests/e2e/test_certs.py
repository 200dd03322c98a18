"""sonde certs, judged by OpenSSL and by Python's cryptography."""
import datetime
import shutil
import ssl
import stat
import subprocess

import pytest
from cryptography import x509

from harness import Pki, sonde
from harness.wire import tls_context


@pytest.fixture
def own(tmp_path):
    return Pki(tmp_path)


def certificate(folder):
    return x509.load_pem_x509_certificate((folder / "identity.crt").read_bytes())


def revoked_serials(folder):
    lines = (line.partition("#")[0] for line in (folder / "revoked").read_text().splitlines())
    return sorted(int(line, 16) for line in lines if line)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def openssl_accepts(ca, folder, purpose):
    command = ["openssl", "verify", "-x509_strict", "-purpose", purpose, "-CAfile", ca / "ca.crt"]
    return subprocess.run([*command, folder / "identity.crt"], capture_output=True).returncode == 0


def handshake(device, client, name):
    """Mutual TLS in memory. Gives the client's subject as the device sees it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(device / "ca.crt")
    context.load_cert_chain(device / "identity.crt", device / "identity.key")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [tls_context(client).wrap_bio(down, up, server_hostname=name), context.wrap_bio(up, down, server_side=True)]
    for end in ends * 3:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return dict(part[0] for part in ends[1].getpeercert()["subject"])


def test_each_certificate_serves_only_its_purpose(pki, own):
    assert openssl_accepts(pki.ca, pki.device, "sslserver") and not openssl_accepts(pki.ca, pki.device, "sslclient")
    assert openssl_accepts(pki.ca, pki.admin, "sslclient") and not openssl_accepts(pki.ca, pki.admin, "sslserver")
    assert not openssl_accepts(own.ca, pki.admin, "sslclient")


def test_strict_tls_peers_accept_each_other_by_name(pki):
    assert handshake(pki.device, pki.viewer, "device") == {"commonName": "viewer", "organizationalUnitName": "viewer"}
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(pki.device, pki.viewer, "another")


def test_the_longest_names_and_the_default_role(pki, tmp_path):
    sonde("certs", "client", pki.ca, "a@" + "b" * 62, "-o", tmp_path / "new/client")
    name = "d" * 60 + ".lab"
    subject = handshake(pki.issue_device(name), tmp_path / "new/client", name)
    assert subject == {"commonName": "a@" + "b" * 62, "organizationalUnitName": "operator"}


def test_a_certificate_is_p256_and_valid_since_yesterday(pki):
    issued = certificate(pki.device)
    age = datetime.datetime.utcnow() - issued.not_valid_before
    assert issued.public_key().curve.name == "secp256r1"
    assert datetime.timedelta(hours=23) < age < datetime.timedelta(hours=25)
    assert issued.not_valid_after.year == issued.not_valid_before.year + 10


def test_keys_are_private_whatever_the_umask(tmp_path):
    sonde("certs", "init", tmp_path / "ca", umask=0)
    sonde("certs", "client", tmp_path / "ca", "ann", "-o", tmp_path / "ann", umask=0)
    for name, mode in {"ca": 0o700, "ca/ca.key": 0o600, "ann": 0o700, "ann/identity.key": 0o600}.items():
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == mode, name
    assert sorted(path.name for path in (tmp_path / "ann").iterdir()) == ["ca.crt", "identity.crt", "identity.key"]


def test_nothing_is_ever_replaced(own):
    before = contents(own.folder)
    for args in (["init", own.ca], ["init", own.device], ["client", own.ca, "ann", "-o", own.admin],
                 ["device", own.ca, "pi", "-o", own.ca]):
        assert "never replaced" in sonde("certs", *args, status=1).stderr
    assert contents(own.folder) == before


def test_revoking_takes_every_certificate_of_that_client_once(own):
    serials = sorted(certificate(own.issue_client("ann", role)).serial_number for role in ("viewer", "admin"))
    own.issue_client("anna")
    own.issue_device("ann")
    assert f"copy {own.ca}/revoked" in sonde("certs", "revoke", own.ca, "ann").stderr
    assert "revoked before" in sonde("certs", "revoke", own.ca, "ann").stderr
    assert revoked_serials(own.ca) == revoked_serials(own.issue_device("later")) == serials
    rows = [line.split() for line in sonde("certs", "list", own.ca).stdout.splitlines()[1:]]
    assert len(rows) == 9
    assert sorted(int(serial, 16) for *_, revoked, serial in rows if revoked == "yes") == serials


def test_a_list_that_was_edited_by_hand_is_read_or_refused(own):
    pairs = certificate(own.viewer).serial_number.to_bytes(17, "big").hex(":").upper()
    (own.ca / "revoked").write_bytes(f"\ufeff# ours\r\n\r\n  {pairs}\t# left".encode())
    assert "revoked before" in sonde("certs", "revoke", own.ca, "viewer").stderr
    own.revoke("admin")
    assert sonde("certs", "list", own.ca).stdout.count(" yes ") == 2
    (own.ca / "revoked").write_text("12ab\nviewer\n")
    assert "revoked:2: 'viewer' is not a serial" in sonde("certs", "list", own.ca, status=1).stderr


def test_a_key_of_another_authority_is_refused(pki, own):
    shutil.copy(pki.ca / "ca.key", own.ca)
    assert "does not belong" in sonde("certs", "client", own.ca, "ann", "-o", own.folder / "ann", status=1).stderr
    assert not (own.folder / "ann").exists()


@pytest.mark.parametrize("name", ["", "a b", "x,OU=admin", "../up", "*.lab", "a..b", "end.", "é", "a" * 65, "me@pi"])
def test_a_bad_name_is_refused(pki, tmp_path, name):
    assert "not a valid name" in sonde("certs", "device", pki.ca, name, "-o", tmp_path / "out", status=2).stderr


@pytest.mark.parametrize("line, status, message", [
    ("", 2, "say what to do"),
    ("revok CA ann", 2, "did you mean 'revoke'"),
    ("client CA ann", 2, "needs -o"),
    ("client CA -o out", 2, "folder and a name"),
    ("client CA ann --role root -o out", 2, "viewer, operator or admin"),
    ("device CA pi --role admin -o out", 2, "only a client"),
    ("client absent ann -o out", 1, "sonde certs init"),
    ("revoke CA admn", 1, "did you mean 'admin'"),
    ("revoke CA device", 1, "only clients"),
])
def test_a_mistake_is_explained_and_writes_nothing(pki, tmp_path, line, status, message):
    args = [pki.ca if word == "CA" else word for word in line.split()]
    assert message in sonde("certs", *args, status=status, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_an_ordinary_user_runs_an_authority(nobody):
    sonde("certs", "init", "ca", user=nobody)
    sonde("certs", "device", "ca", "pi", "-o", "pi", user=nobody)
    assert (nobody.home / "pi/identity.key").stat().st_uid == nobody.uid
