"""sonde doctor"""
import json
import socket
import subprocess

import pytest

from harness import SANITIZER, SONDE, Pki, sonde


def findings(output):
    """For each check, its first result and detail."""
    return {row["check"]: (row["result"], row["detail"]) for row in reversed(json.loads(output))}


def doctor(*args, status=0):
    return findings(sonde("doctor", "--format", "json", *args, status=status).stdout)


def failed_step(found):
    [(check, detail)] = [(check, detail) for check, (result, detail) in found.items() if result == "FAILED"]
    return check, detail


@pytest.mark.threaded
def test_a_healthy_device_passes_every_step_and_probe(server):
    found = doctor(*server.device_flags())
    for check in ("name", "port", "certificate", "clock", "client", "system", "detach", "cpu-plugin", "numbers-plugin"):
        assert found[check][0] == "ok", check
    assert found["launch"][0] == "no" and "--allow-launch USER" in found["launch"][1]


def test_what_a_client_may_not_do_comes_with_the_fix(root, server, pki):
    found = doctor(*server.device_flags(pki.viewer))
    assert "--role operator" in found["client"][1] and "`system: true`" in found["system"][1]
    assert found["processes"] == ("no", "nobody's; name users in `users` in the server's config")


def test_what_a_device_lacks_is_named_by_its_plugin(start_server, tmp_path):
    result, detail = doctor(*start_server("--fixture-root", tmp_path).device_flags())["cpu-plugin"]
    assert result == "no" and "/proc/stat" in detail


def test_each_source_has_a_flag_that_record_knows():
    rows = json.loads(sonde("doctor", "--format=json").stdout)
    flags = {row["check"]: row["flag"].split()[0] for row in rows if row["flag"]}
    assert flags["xpower-plugin"] == "--power" and set(flags.values()) <= set(sonde("record", "--help").stdout.split())
    assert {row["check"] for row in rows if row["check"].endswith("-plugin")} - set(flags) == {"hiperf-plugin"}


def test_this_machine_needs_no_server():
    found = doctor()
    assert found["memory-plugin"][0] == found["launch"][0] == "ok" and found["detach"][0] == "no"


def test_a_name_that_does_not_resolve(pki):
    # No resolver is asked about a name with an empty label.
    check, detail = failed_step(doctor("--device", "no..such", "--certs", pki.admin, status=1))
    assert check == "name" and "no..such" in detail


def test_a_port_where_nobody_listens(pki):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        found = doctor("--device", f"device@127.0.0.1:{unused.getsockname()[1]}", "--certs", pki.admin, status=1)
    check, detail = failed_step(found)
    assert found["name"][0] == "ok" and check == "port" and "--listen" in detail


def test_a_certificate_that_does_not_fit(server, pki, tmp_path):
    cases = [(server.device_flags(Pki(tmp_path).admin), "another CA"),
             (server.device_flags(tmp_path / "missing"), "sonde certs client"),
             (["--device", f"other@127.0.0.1:{server.address[1]}", "--certs", pki.admin], "has the name 'device'")]
    for flags, cause in cases:
        check, detail = failed_step(doctor(*flags, status=1))
        assert check == "certificate" and cause in detail


@pytest.mark.skipif(bool(SANITIZER), reason="faketime cannot be preloaded beside a sanitizer")
def test_a_clock_that_is_wrong(server):
    def doctor_at(offset):
        argv = ["faketime", "--exclude-monotonic", "-f", offset, SONDE, "doctor", "--format=json"]
        return findings(subprocess.run([*argv, *server.device_flags()], capture_output=True, text=True).stdout)

    check, detail = failed_step(doctor_at("-400d"))
    assert check == "clock" and "not valid yet" in detail
    result, detail = doctor_at("+2h")["clock"]
    assert result == "note" and "behind ours" in detail
