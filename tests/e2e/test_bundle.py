"""Bundles: their start script under BusyBox, the static sonded, the libraries for musl, and the cross builds."""
import os
import re
import shutil
import signal
import subprocess

import pytest

from harness import ROOT, sonde, wait_until
from harness.analysis import query
from harness.deploy import build_bundle, is_heavy, run, unpack_bundle
from harness.heap import Heap
from harness.programs import PATIENCE, is_running
from harness.targets import compile_c


class Installed:
    """An unpacked bundle, on a device that has BusyBox and nothing else."""

    def __init__(self, bundle, folder):
        self.home = unpack_bundle(bundle, folder)
        self.tools = folder / "tools"
        self.tools.mkdir()
        run(shutil.which("busybox"), "--install", "-s", self.tools)
        (self.home / "sonded.conf").write_text(f'socket: "{folder}/socket"\nallow_launch: "{os.getuid()}"\n')
        self.flags = ["--device", f"unix:{folder}/socket"]

    def service(self, *words, status=0):
        result = subprocess.run([self.tools / "sh", self.home / "service", *words], capture_output=True, text=True,
                                env={**os.environ, "PATH": str(self.tools)}, timeout=PATIENCE)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    @property
    def server_pid(self):
        return int(run("pgrep", "--parent", (self.home / "sonded.pid").read_text().strip()))


@pytest.fixture
def install(tmp_path_factory):
    devices = []
    yield lambda bundle: devices.append(Installed(bundle, tmp_path_factory.mktemp("b"))) or devices[-1]
    for device in devices:
        device.service("stop")


def test_the_script_starts_revives_and_stops_the_server(install, packed, pki):
    device = install(packed)
    shutil.copytree(pki.device, device.home / "certs")
    device.service("status", status=3)
    address = re.search(r"127\.0\.0\.1:\d+", device.service("start", "--listen", "127.0.0.1:0"))[0]
    assert "nativehook" in sonde("plugins", "--device", f"device@{address}", "--certs", pki.admin).stdout
    assert "already" in device.service("start")
    sonde("record", *device.flags, "--stats", "--detach", "--name=kept")

    os.kill(device.server_pid, signal.SIGKILL)
    wait_until(lambda: (device.home / "sonded.log").read_text().count("ready") == 2, "a new server")
    assert "kept" in sonde("sessions", *device.flags).stdout and any((device.home / "state").iterdir())
    pid = device.server_pid
    device.service("stop")
    assert not is_running(pid)
    device.service("status", status=3)


def test_the_script_shows_why_the_server_did_not_start(install, packed):
    device = install(packed)
    (device.home / "sonded.pid").write_text(f"{os.getpid()}\n")  # As after a reboot.
    assert "--nonsense is not an option" in device.service("start", "--nonsense", status=1)
    (device.home / "bin/sonded").chmod(0o644)
    assert "needs the bundle for" in device.service("start", status=1)


@is_heavy
@pytest.mark.parametrize("libc, compiler", [("", "cc"), ("-musl", "musl-gcc")])
def test_the_static_server_records_programs_with_its_own_libraries(install, tmp_path, libc, compiler):
    device = install(build_bundle(run("dpkg", "--print-architecture").strip() + libc))
    assert "INTERP" not in run("readelf", "--segments", device.home / "bin/sonded")
    assert ("GLIBC" in run("readelf", "--version-info", *device.home.glob("lib/sonde/*.so"))) == (not libc)
    assert "cannot load plugins" in device.service("start", "--plugin-dir", device.home, status=1)
    device.service("start")

    def record(source, flag, *arguments, flags=()):
        program = compile_c(tmp_path / source, ROOT / f"tests/workloads/{source}.c", "-Wl,--eh-frame-hdr", *flags,
                            compiler=compiler)
        sonde("record", *device.flags, flag, "-o", f"{program}.htrace", "--", program, *arguments)
        return f"{program}.htrace"

    assert Heap(record("heap", "--heap", 1000)).live("leak_here") == 1000000
    count = "SELECT count(*) FROM callstack WHERE name = "
    own = device.home / "lib/sonde"
    hooked = ["-finstrument-functions", *([f"-L{own}", f"-Wl,-rpath,{own}", "-lsonde-calls"] if libc else [])]
    assert query(record("calls", "--calls", 100, flags=hooked), f"{count} 'inner'") == [[300]]
    linked = [f"-I{ROOT}/plugins/include", f"-L{device.home}/lib", f"-Wl,-rpath,{device.home}/lib", "-lsonde-trace",
              *(["-Dclosefrom=close"] if libc else [])]
    assert query(record("sections", "--sections", "count", 7, flags=linked), f"{count} 'counted'") == [[7]]


@is_heavy
@pytest.mark.parametrize("arch", ["arm64", "armhf"])
def test_unit_tests_pass_under_qemu_user(arch):
    assert build_bundle(arch, "--test").name == f"sonde-{arch}.tar.gz"
