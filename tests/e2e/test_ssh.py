"""--device ssh://, through a real sshd on loopback."""
import contextlib
import os
import signal

from harness import Proxy, config_text, htrace, numbered, sonde, start_sonde, wait_until
from harness.detached import Device
from harness.numbered import NAME


def test_without_a_running_server_the_connection_is_served_by_itself(sshd, tmp_path):
    device = sshd.device(tmp_path / "nobody-listens")
    result = sonde("record", *device, "--stats", "-o", tmp_path / "out", "--", "echo", "from afar")
    assert result.stdout == "from afar\n" and len(htrace.read(tmp_path / "out").named("cpu-plugin")) >= 2
    refusal = sonde("record", *device, "--detach", status=1).stderr
    assert "needs a server that keeps running" in refusal and "start sonded on the device" in refusal


def test_with_a_running_server_a_recording_outlives_the_link(sshd, start_server, tmp_path):
    server = start_server(pki=None)
    device = Device(server, sshd.device(server.socket))
    device.record_numbers("night")
    assert device.listing()["night"]["state"] == "recording"
    device.run("stop", "night")
    device.run("pull", "night", cwd=tmp_path)
    assert htrace.read(tmp_path / "night.htrace").accounts[NAME].lost == 0


def test_a_stream_resumes_over_a_new_ssh_and_ctrl_c_still_finishes_the_file(sshd, start_server, tmp_path):
    server, out = start_server(pki=None), tmp_path / "out"
    (tmp_path / "numbers").write_text(config_text(NAME, rate=200))

    def delivered():
        return htrace.read_unfinished(out).accounts[NAME].delivered

    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(Proxy(("127.0.0.1", sshd.port)))
        process = stack.enter_context(start_sonde("record", *sshd.device(server.socket, proxy.address[1]), "-c",
                                                  tmp_path / "numbers", "-o", out, start_new_session=True))
        wait_until(delivered)
        proxy.cut()
        wait_until(lambda: proxy.connections == 2)
        before = delivered()
        wait_until(lambda: delivered() > before)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0, process.stderr.read()
    numbers = [event.number for event in numbered.events(htrace.read(out).records)]
    assert numbers == list(range(1, len(numbers) + 1))


def test_failures_of_ssh_are_named(sshd):
    missing = sonde("doctor", "--device", f"ssh://127.0.0.1:{sshd.port}/no/such/sonded", status=1)
    assert "sonded is not on the device's PATH" in missing.stdout
    refused = sonde("plugins", "--device", f"ssh://no-such-user@127.0.0.1:{sshd.port}", status=1)
    assert "Permission denied" in refused.stderr and "ssh failed" in refused.stderr
    assert "is not a device" in sonde("plugins", "--device", "ssh://-oProxyCommand=x", status=2).stderr
