"""libsonde and the plugin header as a third party gets them: installed, and found through pkg-config alone."""
import os
import re
import shlex
import struct
import subprocess
import sys

import pytest

from harness import BUILD, ROOT, SANITIZER, Proxy, Session, htrace, numbered, wait_until
from harness.programs import PATIENCE, Process

# An instrumented library needs the sanitizer's runtime in the program.
SANITIZE = {"": [], "address": ["-fsanitize=address,undefined"], "thread": ["-fsanitize=thread"]}[SANITIZER]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
LIBRARY_USER = ROOT / "tests/workloads/library_user.c"


class Prefix:
    def __init__(self, stage):
        subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", stage], check=True)
        self.library = next(stage.rglob("libsonde.so.0"))
        self.program = next(stage.rglob("bin/sonde"))
        self.folder = self.program.parents[1]
        self.headers = sorted(set((self.folder / "include/sonde").iterdir())
                              - {self.folder / "include/sonde" / name for name in ("plugin.h", "trace.h")})
        # As if it had been configured with this prefix.
        described = self.library.parent / "pkgconfig/sonde.pc"
        described.write_text(re.sub("^prefix=.*", f"prefix={self.folder}", described.read_text()))
        self.environment = {**os.environ, "PKG_CONFIG_PATH": str(described.parent),
                            "PATH": f"{self.program.parent}:{os.environ['PATH']}"}

    def run(self, *argv, status=0, env=None, **options):
        result = subprocess.run(list(map(str, argv)), env={**self.environment, **(env or {})}, capture_output=True,
                                text=True, timeout=60, **options)
        assert result.returncode == status, result.stderr
        return result

    def flags(self, *asked):
        return shlex.split(self.run("pkg-config", *asked, "sonde").stdout)

    def compile(self, source):
        program = self.folder / source.stem
        if not program.exists():
            self.run("cc", "-std=c11", *STRICT, *SANITIZE, source, "-o", program, *self.flags("--cflags", "--libs"),
                     f"-Wl,-rpath,{self.library.parent}")
        return program

    def example(self, name):
        return self.compile(self.folder / f"share/sonde/examples/{name}.c")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return Prefix(tmp_path_factory.mktemp("stage"))


def test_the_example_records_this_machine_and_a_device_whose_link_breaks(prefix, server, tmp_path):
    program = prefix.example("record")
    with Proxy(server.address, cut_after=[6000]) as proxy:
        _, remote, _, certs = server.device_flags(address=proxy.address)
        for device in ("", remote):
            out = prefix.run(program, device, 1, tmp_path / "trace", env={"SONDE_CERTS": certs}).stdout.split()
            trace = htrace.read(tmp_path / "trace")
            assert out[0] == "samples,peak"
            assert len(trace.named("cpu-plugin")) - int(out[1].split(",")[0]) in (0, 1) and trace.named("cpu-plugin")
    refused = prefix.run(program, f"unix:{tmp_path}/absent", 1, tmp_path / "other", status=1,
                         env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert "absent" in refused.stderr and not (tmp_path / "other").exists()


def test_one_loop_records_several_devices_and_resumes_each(prefix, server, tmp_path):
    config = """session_config { sample_duration: 1000 }
                plugin_configs { plugin_name: "numbers-plugin" config_data { rate: 0 count: 20000 paced: true } }"""
    with Proxy(server.address, cut_after=[20000]) as proxy:
        _, broken, _, certs = server.device_flags(address=proxy.address)
        result = prefix.run(prefix.example("fleet"), config, broken, server.device_flags()[1],
                            f"unix:{tmp_path}/absent", status=1, cwd=tmp_path, env={"SONDE_CERTS": certs})
    assert "absent" in result.stderr and not (tmp_path / "3.htrace").exists()
    for name, redials in (("1.htrace", 1), ("2.htrace", 0)):
        numbers = numbered.numbers(htrace.read(tmp_path / name).records)
        assert numbers and numbers == list(range(1, len(numbers) + 1))
        assert f"{name}: {len(numbers)} events, 0 lost, {redials} redials" in result.stdout


def test_a_capture_that_another_client_stops_is_an_error_and_keeps_its_file(prefix, server, tmp_path):
    admin = server.connect()
    with Process([prefix.example("record"), f"unix:{server.socket}", "600", tmp_path / "trace"], text=True,
                 stderr=subprocess.PIPE, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}) as process:
        wait_until(lambda: (tmp_path / "trace").exists() and (tmp_path / "trace").stat().st_size)
        admin.call("StopSession", session_id=admin.call("ListSessions").sessions[0].id)
        assert "the session ended early" in process.communicate(timeout=PATIENCE)[1] and process.returncode == 1
    htrace.read(tmp_path / "trace").check_whole()


def test_a_recording_leaves_its_namesake_on_a_restarted_server_alone(prefix, server):
    with Process([prefix.compile(LIBRARY_USER), "restart", f"unix:{server.socket}"], stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "prepared\n"
        old, = server.connect_unix().call("ListSessions").sessions
        server.kill()
        server.start()
        other = Session(server.connect_unix(), numbered.source(count=1), sample_duration=1)
        assert other.id == old.id
        assert "restarted" in process.communicate("\n", PATIENCE)[0] and process.returncode == 0
    assert [session.state for session in other.connection.call("ListSessions").sessions] == [old.state]


def test_a_recording_that_is_aborted_when_its_link_breaks_does_not_redial(prefix, server):
    with Proxy(server.address, cut_after=[20000]) as proxy:
        _, device, _, certs = server.device_flags(address=proxy.address)
        result = prefix.run(prefix.compile(LIBRARY_USER), "give-up", device, env={"SONDE_CERTS": certs})
        assert (result.stdout, proxy.connections) == ("gave up at once\n", 1)


def test_the_library_exports_what_its_headers_declare_and_sonde_needs_no_more(prefix):
    code = re.sub(r"//.*|typedef .*", "", "".join(header.read_text() for header in prefix.headers))
    declared = set(re.findall(r"\b(sonde_\w+)\(", code))
    symbols = prefix.run("nm", "-D", "--defined-only", "-j", prefix.library).stdout.split()
    exported = dict(symbol.split("@@") for symbol in symbols if "@@" in symbol and symbol.startswith("sonde_"))
    assert set(exported) == declared and all(re.match("sonde_|SONDE_", symbol) for symbol in symbols)
    assert "soname: [libsonde.so.0]" in prefix.run("readelf", "-d", prefix.library).stdout

    assert "[libsonde.so.0]" in prefix.run("readelf", "-d", prefix.program).stdout
    own = prefix.run("nm", "--defined-only", "-j", prefix.program).stdout.split()
    assert not [symbol for symbol in own if symbol in declared or symbol.startswith(("htrace_", "tls_", "database_"))]


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++ -std=c++11"])
def test_each_header_stands_alone(prefix, compiler):
    prefix.run(*compiler.split(), *STRICT, "-fsyntax-only", *prefix.flags("--cflags"), *prefix.headers)


def test_the_installed_schemas_are_complete(prefix, tmp_path):
    folder, = prefix.flags("--variable=protodir")
    assert sorted(os.listdir(folder)) == sorted(os.listdir(ROOT / "proto/schema"))
    prefix.run("protoc", "-I", folder, "-o", tmp_path / "set", "service.proto")


@pytest.mark.parametrize("header, status", [
    ("sonde/reader.h", 0), ("common/buf.h", 0), ("proto/cpu.pb-c.h", 0), ("client/lib/client.h", 1),
    ("client/analysis/trace.h", 1), ("client/cli/../lib/api.h", 1), ("proto/tls.h", 1), ("certs/certs.h", 1),
    ("common/stack/unwind.h", 1)])
def test_lint_keeps_the_command_line_to_what_is_public(tmp_path, header, status):
    (tmp_path / "client/cli").mkdir(parents=True)
    (tmp_path / "client/cli/new.c").write_text(f'#include "{header}"\n')
    checked = subprocess.run([sys.executable, ROOT / ".ci/layers.py", "client/cli/new.c"], cwd=tmp_path,
                             capture_output=True, text=True)
    assert checked.returncode == status and (header in checked.stderr) == bool(status)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_manuals_first_plugin_works_as_it_is_printed(prefix, tmp_path):
    (tmp_path / "load.c").write_text(blocks("plugins.md", "c")[0])
    script = blocks("plugins.md", "sh")[0]
    result = prefix.run("sh", "-ec", script, cwd=tmp_path)
    assert "load-plugin" in result.stdout
    records = htrace.read(tmp_path / "load.htrace").named("load-plugin")
    assert records and all(struct.unpack("d", record.data)[0] >= 0 for record in records)
    refused = prefix.run("sh", "-ec", script.replace("minutes: 5", "minutes: 7"), cwd=tmp_path, status=1)
    assert "minutes must be 1, 5 or 15" in refused.stderr


def test_the_manual_quotes_the_example():
    example = [line.strip() for line in (ROOT / "client/examples/c/record.c").read_text().splitlines()]
    assert all(line.strip() in example for line in blocks("library.md", "c")[0].splitlines())
