"""The Python package, as pip installs it from a git URL."""
import contextlib
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import ROOT, SONDE, SONDED, Proxy, RpcError, htrace, numbered, pb, wait_until
from harness.numbered import NAME
from harness.profiles import compile_workload
from harness.programs import PATIENCE, Process

PIP = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index", "--no-deps",
       "--no-cache-dir", "--no-compile", "--disable-pip-version-check"]


def copy_sources(folder):
    for part in ("client/python", "proto"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("build", "*.desc", "*.json"))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The repository is one of our own, so that it has the changes that are not committed yet."""
    repository, site = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("site")
    copy_sources(repository)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sonde"]):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words], cwd=repository,
                       check=True)
    subprocess.run([*PIP, "--target", site, f"git+file://{repository}#subdirectory=client/python"], check=True)
    return site


@pytest.fixture
def sonde(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PATH", f"{SONDE.parent}:{SONDED.parent}:{os.environ['PATH']}")
    return importlib.import_module("sonde")


def connect(sonde, server, address=None, certs=None, **options):
    _, device, _, certs = server.device_flags(certs, address)
    return sonde.connect(device, certs=certs, **options)


def numbers(sonde, **settings):
    return sonde.plugin(NAME, numbered.source(**settings).config_data)


def number_of(event):
    return numbered.EVENT_HEAD.unpack_from(event.payload)[0]


def is_event(sonde, event):
    return isinstance(event, sonde.Record) and not event.is_definition


def test_the_package_is_typed_and_knows_every_shipped_plugin(sonde, site, start_server):
    assert (site / "sonde/py.typed").exists()
    assert "Requires-Dist: protobuf" in next(site.glob("sonde-*/METADATA")).read_text()
    device = connect(sonde, start_server(plugin_dir=None))
    assert device.role == "admin" and device.description.kernel == os.uname().release
    assert next(site.glob("sonde-*")).name == f"sonde-{device.description.server_version}.dist-info"
    assert {"cpu-plugin", "nativehook"} <= set(device.plugins()) <= set(sonde._schema.PAYLOADS)


def test_without_protoc_the_schemas_are_compiled_by_grpcio_tools(site, tmp_path):
    pytest.importorskip("grpc_tools")
    copy_sources(tmp_path)
    subprocess.run([*PIP, "--target", tmp_path / "site", tmp_path / "client/python"], check=True,
                   env={**os.environ, "PATH": str(tmp_path)})
    assert (tmp_path / "site/sonde/schema.desc").read_bytes() == (site / "sonde/schema.desc").read_bytes()


def test_the_example_runs_on_a_private_server(sonde, tmp_path):
    program = compile_workload("split.c", tmp_path / "split")
    result = subprocess.run([sys.executable, ROOT / "client/python/examples/hottest.py", program, "0.5"], cwd=tmp_path,
                            capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("load ") and " sixty\n" in result.stdout
    htrace.read(tmp_path / "hottest.htrace").check_whole()


def test_a_lease_is_inherited(sonde, server, tmp_path, monkeypatch):
    server.connect().call("AcquireLease", token="t" * 32, period_ms=3_600_000)
    with pytest.raises(sonde.Error, match="leased to admin"):
        connect(sonde, server).record(tmp_path / "refused", duration=0.05).wait()
    monkeypatch.setenv("SONDE_LEASE", "t" * 32)
    htrace.read(connect(sonde, server).record(tmp_path / "out", duration=0.05).wait().path).check_whole()


def test_a_command_is_recorded_and_queried(sonde, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INHERITED", "a")
    command = ["sh", "-c", 'echo "$INHERITED$ADDED $PWD"; echo oops >&2; exit 3']
    result = sonde.connect().record("-it's.htrace", command=command, env={"ADDED": "b"}, labels={"run": "7"}).wait()
    assert (result.returncode, result.lost, result.header.labels[0].value) == (3, 0, "7")
    out, err = capfd.readouterr()
    assert out == f"ab {tmp_path}\n" and "oops\n" in err
    assert not htrace.read(result.path).check_whole().named("sonde-output")
    assert result.path.stat().st_mode & 0o777 == 0o600
    assert sonde.query(result.path, f"SELECT 1; SELECT {2**62 + 1} AS big, 'é\"' AS text, NULL AS nothing_") == [
        {"big": 2**62 + 1, "text": 'é"', "nothing_": None}]
    assert sonde.query([result.path], "SELECT * FROM process WHERE 0") == []
    with pytest.raises(sonde.Error, match="no such table: absent"):
        sonde.query(result.path, "SELECT * FROM absent")


def test_live_records_are_decoded_over_the_unix_socket(sonde, server):
    with sonde.connect(f"unix:{server.socket}").stream(sonde.stats(0.02), pids=[os.getpid()]) as stream:
        record = next(event for event in stream if event.source == "memory-plugin")
    assert [process.pid for process in record.data.processesinfo] == [os.getpid()]
    assert not stream.running and not server.connect().call("ListSessions").sessions


def test_every_kind_of_source_has_a_config_that_its_plugin_takes(sonde):
    assert pb.PerfConfig.FromString(sonde.cpu("page-faults", call_graph="fp").plugins[0].config_data) == pb.PerfConfig(
        events=[{"name": "page-faults"}], call_graph="FP")
    for source in (sonde.sched("irq/*"), sonde.tracepoints("irq/*"), sonde.probe("f"), sonde.watch("v")):
        assert source.plugins[0].config_data
    result = sonde.connect().stream(sonde.heap(), sonde.sections("io"), sonde.calls("f*"), command=["ls", "/"]).wait()
    assert result.sources["nativehook"].delivered > 0
    with pytest.raises(sonde.Error, match="the config of cpu-plugin.*pdi"):
        sonde.plugin("cpu-plugin", pdi=1)


def test_sources_of_one_plugin_add_up_as_their_flags_do(sonde):
    sources = sonde.sched(), sonde.probe("f"), sonde.tracepoints("irq/*"), sonde.probe("g")
    ftrace, probe = sonde._device._request(sources, sonde.pb.SessionTarget(), None).plugin_configs
    config = pb.TracePluginConfig.FromString(ftrace.config_data)
    assert (config.hitrace_categories, config.ftrace_events) == (["sched"], ["irq/*"])
    assert pb.ProbeConfig.FromString(probe.config_data).functions == ["f", "g"]


def test_a_link_that_keeps_breaking_loses_and_repeats_nothing(sonde, server, tmp_path):
    with Proxy(server.address, cut_after=[None, 150_000, *range(500, 4000, 250), *[150_000] * 4]) as proxy:
        device = connect(sonde, server, proxy.address)
        source = numbers(sonde, rate=0, size=500, count=4000, paced=True)
        with device.stream(source, path=tmp_path / "out", buffer=1 << 16) as stream:
            seen = []
            for event in stream:
                assert not isinstance(event, sonde.Loss)
                if is_event(sonde, event):
                    seen.append(number_of(event))
                    if len(seen) == 4000:
                        stream.request_stop()
        assert proxy.cuts == 19
    assert seen == numbered.numbers(htrace.read(tmp_path / "out").check_whole().records) == list(range(1, 4001))
    assert stream.wait().redials >= 5 and stream.wait().sources[NAME] == sonde.Account(4000, 4000)


def test_a_silent_link_is_given_up_and_redialled(sonde, server, tmp_path):
    with Proxy(server.address) as proxy:
        device = connect(sonde, server, proxy.address)
        with device.stream(numbers(sonde), path=tmp_path / "out") as stream:
            before = proxy.connections
            proxy.go_silent()
            device._dialer.timeout = 0.3  # Only for now, as a loaded machine would not always answer in that time.
            wait_until(lambda: proxy.connections > before)
            device._dialer.timeout = PATIENCE
            next(event for event in stream if is_event(sonde, event) and number_of(event) > 60)
    found = numbered.numbers(htrace.read(tmp_path / "out").check_whole().records)
    assert found == list(range(1, len(found) + 1))


def test_a_slow_reader_keeps_its_session_and_sees_its_loss(sonde, server):
    source = numbers(sonde, rate=0, size=20_000, count=20_000)
    with connect(sonde, server).stream(source, buffer=1 << 18, keep_alive=4) as stream:
        time.sleep(4.2)  # Longer than the keep-alive.
        last = lost = 0
        for event in stream:
            if isinstance(event, sonde.Loss):
                last, lost = last + event.count, lost + event.count
            elif is_event(sonde, event):
                assert number_of(event) == last + 1 and event.data is None
                last += 1
            if last == 20_000:
                stream.request_stop()
    assert 0 < lost == stream.wait().lost


def test_a_link_that_stays_down_is_an_error_and_the_file_is_kept(sonde, server, tmp_path):
    with Proxy(server.address) as proxy:
        stream = connect(sonde, server, proxy.address).stream(numbers(sonde), path=tmp_path / "out")
        next(event for event in stream if is_event(sonde, event))
        proxy.refusing = True
        proxy.cut()
        with pytest.raises(sonde.Error, match="gave up on the link") as failure:
            stream.stop()
    assert failure.value.status == sonde.Status.UNAVAILABLE
    assert numbered.numbers(htrace.read(tmp_path / "out", whole=False).records)[0] == 1


def test_a_device_that_is_full_for_a_moment_is_redialled(sonde, start_server, tmp_path):
    def admitted():
        with contextlib.suppress(RpcError, ConnectionError):
            connection = server.connect_unix()
            return connection.call("Hello") and connection

    server = start_server(config="limits { connections: 2 }")
    with Proxy(server.address) as proxy:
        with connect(sonde, server, proxy.address).record(tmp_path / "out", numbers(sonde)) as recording:
            proxy.refusing = True
            proxy.cut()
            others = wait_until(admitted), wait_until(admitted)
            refusals = server.log.count("refused 127.0.0.1")
            proxy.refusing = False
            wait_until(lambda: server.log.count("refused 127.0.0.1") > refusals)
            others[0].close()
            wait_until(lambda: recording._session.redials or not recording.running)
    htrace.read(tmp_path / "out").check_whole()


def test_a_recording_that_another_client_stops_logs_it(sonde, server, tmp_path, caplog):
    recording, other = connect(sonde, server).record(tmp_path / "out", numbers(sonde)), server.connect_unix()
    other.call("StopSession", session_id=other.call("ListSessions").sessions[0].id)
    recording.wait()
    assert "the session ended early" in caplog.text


FORKING = """
import os, sonde, sys
with sonde.connect().record("out", sonde.stats()):
    reader, writer = os.pipe()
    if not (worker := os.fork()):
        os.close(writer)
        sys.exit(len(os.read(reader, 1)))
os.close(writer)
sys.exit(os.waitpid(worker, 0)[1])
"""


def test_a_forked_worker_neither_holds_up_a_recording_nor_waits_for_it(sonde, tmp_path):
    subprocess.run([sys.executable, "-c", FORKING], cwd=tmp_path, check=True, timeout=PATIENCE)
    htrace.read(tmp_path / "out").check_whole()


def test_a_restarted_server_is_not_taken_for_the_old_one(sonde, server):
    with Proxy(server.address) as proxy:
        stream = connect(sonde, server, proxy.address).stream(numbers(sonde))
        server.kill()
        server.start()
        proxy.target = server.address
        with pytest.raises(sonde.Error, match="restarted"):
            list(stream)


@pytest.mark.parametrize("ending", ["recording.wait()", "sys.stdin.read()"])
def test_ctrl_c_finishes_the_file(sonde, tmp_path, ending):
    script = f"import sonde, sys; recording = sonde.connect().record('out', sonde.stats()); print(flush=True); {ending}"
    with Process([sys.executable, "-c", script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                 start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    htrace.read(tmp_path / "out").check_whole()


def test_refusals_say_why_and_leave_files_alone(sonde, server, pki, tmp_path):
    (tmp_path / "old").write_text("precious")
    for path in ("old", "new"):
        with pytest.raises(sonde.Error, match="absent-plugin") as failure:
            connect(sonde, server).record(tmp_path / path, sonde.plugin("absent-plugin"))
        assert failure.value.status == sonde.Status.NOT_FOUND
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "precious")]
    with pytest.raises(sonde.Error) as failure:
        connect(sonde, server, certs=pki.viewer).stream()
    assert failure.value.status == sonde.Status.PERMISSION_DENIED
    with pytest.raises(sonde.Error, match="check NAME"):
        sonde.connect(f"other@127.0.0.1:{server.address[1]}", certs=pki.admin)
    with pytest.raises(sonde.Error, match="SONDE_CERTS"):
        sonde.connect(server.device_flags()[1])
    with pytest.raises(sonde.Error, match="No such file"):
        sonde.connect(f"unix:{tmp_path}/absent")
    with pytest.raises(sonde.Error, match="takes a list"):
        connect(sonde, server).stream(command="make -j4")


def test_device_strings_are_those_of_the_command_line(sonde):
    def parts(text):
        address = sonde._address.parse(text)
        return address.name, address.host, address.port, address.path

    assert parts("board") == ("board", "board", 50051, "")
    assert parts("a@b@[::1]:7") == ("a@b", "::1", 7, "")
    assert parts("fe80::1") == ("fe80::1", "fe80::1", 50051, "")
    assert parts("ssh://me@board:22/opt/my sonded") == ("me", "board", 22, "/opt/my sonded")
    for text in ("@board", "board:", "board:70000", "a b", "a/b", "ssh://-oProxyCommand=x", "ssh://-l@board", "ssh://"):
        with pytest.raises(sonde.Error, match="is not a device"):
            parts(text)


def test_defaults_come_from_the_environment_and_then_the_config_folder(sonde, server, pki, monkeypatch):
    folder = f"{os.environ['XDG_CONFIG_HOME']}/sonde"
    shutil.copytree(pki.viewer, f"{folder}/certs")
    with open(f"{folder}/device", "w", encoding="utf-8-sig") as file:
        file.write(f" {server.device_flags()[1]}\r\n")
    assert sonde.connect().role == "viewer"
    monkeypatch.setenv("SONDE_CERTS", str(pki.operator))
    assert sonde.connect().role == "operator"
    monkeypatch.setenv("SONDE_DEVICE", "")
    assert repr(sonde.connect()) == "<sonde.Device this machine>"


def test_a_name_in_the_inventory_brings_its_address_and_certificates(sonde, server, pki, tmp_path, monkeypatch):
    inventory = Path(os.environ["XDG_CONFIG_HOME"], "sonde/inventory.json")
    shutil.copytree(pki.viewer, inventory.parent / "alice")
    inventory.write_text(json.dumps({"version": 1, "devices": {
        pki.DEVICE_NAME: {"address": "{}:{}".format(*server.address), "certs": "alice"},
        "near": {"address": f"unix:{server.socket}"}, "bad": {"address": 7}}}))
    # Taken for a host, the name would be looked up.
    monkeypatch.setattr("socket.create_connection", lambda where, timeout, dial=socket.create_connection: (
        dial(where, timeout) if where == server.address else pytest.fail(f"it dialled {where}")))
    monkeypatch.setenv("SONDE_CERTS", str(pki.admin))
    assert sonde.connect(pki.DEVICE_NAME).role == "viewer"
    assert sonde.connect(pki.DEVICE_NAME, certs=pki.operator).role == "operator"
    monkeypatch.setenv("SONDE_INVENTORY", str(inventory.rename(tmp_path / "moved")))
    assert repr(sonde.connect("near")) == "<sonde.Device near>"
    with pytest.raises(sonde.Error, match="the inventory .*moved"):
        sonde.connect("bad")


def test_ssh(sonde, sshd, tmp_path):
    device = sonde.connect(sshd.device(tmp_path / "nobody-listens")[1])
    with device.stream(sonde.stats(), command=["echo", "from afar"]) as stream:
        assert [event for event in stream if isinstance(event, sonde.Output)] == [sonde.Output(1, b"from afar\n")]


def test_a_detached_recording_is_pulled_over_a_breaking_link(sonde, server, tmp_path):
    device = connect(sonde, server)
    name = device.detach(numbers(sonde, rate=0, size=5000, count=400, paced=True), name="night")
    assert [session.name for session in device.sessions()] == [name] == ["night"]
    with pytest.raises(sonde.Error, match="stop it first"):
        device.pull(name, tmp_path)
    wait_until(lambda: sum(file.size for file in device.recordings()[0].files) > 2_000_000)
    device.stop(name)
    with Proxy(server.address, cut_after=[None, None, 600_000, 600_000]) as proxy:
        (path,) = connect(sonde, server, proxy.address).pull(name, tmp_path)
        assert proxy.cuts == 2
    assert list(tmp_path.iterdir()) == [path]
    found = numbered.numbers(htrace.read(path).check_whole().records)
    assert found == list(range(1, len(found) + 1)) and len(found) > 350
    device.remove(name)
    with pytest.raises(sonde.Error, match="night"):
        device.stop(name)
