"""What only the gRPC door has. Tests marked both_doors cover what it shares with the frames."""
import contextlib
import socket
import sqlite3
import struct
import subprocess

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from harness import (SANITIZER, SONDED, Closed, Session, Status, htrace, http2, numbered, pb, plugin, records_of,
                     refused, wait_until)
from harness.detached import Device
from harness.grpc_client import SERVICE, GrpcConnection, as_rpc_error, grpc
from harness.http2 import Http2, frame, message
from harness.numbered import has_reached, numbers, source
from harness.programs import PATIENCE
from harness.targets import build_target, finish, needs_injector, running

HEALTH = "/grpc.health.v1.Health/"


@pytest.fixture
def door():
    return "grpc"


@pytest.fixture
def server(start_server):
    return start_server("--plain-grpc", "0")


def started(connection, *plugins, **options):
    session = Session(connection, *(plugins or [source()]), **options)
    session.start()
    return session


def fetch_request(session):
    return message(pb.FetchDataRequest(session_id=session.id).SerializeToString())


def ask_health(connection, method, service=""):
    return connection.start_path(HEALTH + method, pb.HealthCheckRequest(service=service).SerializeToString(),
                                 lambda body: pb.HealthCheckResponse.FromString(body).status, method == "Watch")


def test_both_doors_share_sessions_and_identities(server, pki):
    session = started(server.connect_unix(), source(count=3))
    session.connection = server.connect()
    assert numbers(session.collect(until=has_reached(3))) == [1, 2, 3]
    hello = server.connect(pki.operator).call("Hello", zstd=True)
    assert (hello.client, hello.role, hello.zstd) == ("operator", "operator", False)


def test_health_is_checked_and_watched_until_shutdown(server, pki):
    connection, states = server.connect(pki.viewer), pb.HealthCheckResponse
    assert {ask_health(connection, "Check", name).result() for name in ("", "IProfilerService")} == {states.SERVING}
    with refused("NOT_FOUND"):
        ask_health(connection, "Check", "other").result()
    assert next(ask_health(connection, "Watch", "other")) == states.SERVICE_UNKNOWN
    watch = ask_health(connection, "Watch")
    assert next(watch) == states.SERVING
    server.stop()
    assert next(watch) == states.NOT_SERVING
    with refused("UNAVAILABLE", "shutting down"):
        next(watch)


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_gives_services_and_files_with_their_imports(server, version):
    questions = [{"list_services": ""}, {"file_containing_symbol": "IProfilerService.FetchData"},
                 {"file_containing_symbol": "ProfilerSessionConfig.BufferConfig"}, {"file_by_filename": "cpu.proto"},
                 {"file_containing_symbol": f"grpc.reflection.{version}.ServerReflection"},
                 {"file_containing_symbol": "Nothing"}]
    ask = server.connect().channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
                                                 pb.ServerReflectionRequest.SerializeToString,
                                                 pb.ServerReflectionResponse.FromString)
    listed, *found, missing = ask(iter([pb.ServerReflectionRequest(**fields) for fields in questions]), PATIENCE)
    assert {service.name for service in listed.list_services_response.service} == {
        "IProfilerService", "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection",
        "grpc.reflection.v1alpha.ServerReflection"}
    files = [[FileDescriptorProto.FromString(file) for file in answer.file_descriptor_response.file_descriptor_proto]
             for answer in found]
    assert [first.name for first, *_ in files[:3]] == ["service.proto", "service.proto", "cpu.proto"]
    assert {file.name for file in files[0]} >= {name for file in files[0] for name in file.dependency} != set()
    assert files[3][0].package == f"grpc.reflection.{version}"
    assert missing.error_response.error_code == Status.NOT_FOUND


def test_the_server_ends_a_call_at_its_deadline_and_the_session_goes_on(server):
    session = started(server.connect_plain())
    with Http2(server.plain_address) as client:
        stream = client.start("FetchData", fetch_request(session), {"grpc-timeout": "50m"})
        assert client.status(stream)[0] == Status.DEADLINE_EXCEEDED
    assert session.collect(until=bool)


def test_pings_are_answered(server):
    with Http2(server.plain_address) as client:
        for number in range(100):
            client.send(frame(http2.PING, payload=b"%8d" % number))
            assert client.until(http2.PING, flags=http2.ACK) == b"%8d" % number


def test_an_error_keeps_its_text(server):
    with refused("NOT_FOUND", "'100% é'"):
        Session(server.connect(), plugin("100% é"))
    with refused("UNIMPLEMENTED", SERVICE):
        server.connect().start_path("/Other/Method", b"").result()


def test_the_largest_records_behind_a_large_opening_fit_a_default_client(server):
    config = source(rate=0, count=3, size=3 << 20)
    padded = plugin("cpu-plugin", b"\xfa\x7f" + b"\xc0\xfb\x3f" + bytes(1_048_000))  # One unknown field.
    session = started(server.connect(), config, padded, pages=4096)
    session.wait_for_events(3)
    session.stop()
    assert numbers(session.collect()) == [1, 2, 3]


def test_a_recording_is_made_and_pulled(server):
    connection = server.connect()
    session = started(connection, source(rate=0, count=300, size=4096), session_mode="OFFLINE", result_file="night",
                      keep_alive_time=600_000)
    session.wait_for_events(300)
    assert list(session.fetch()) == []
    session.stop()
    recording, = connection.call("ListRecordings").recordings
    pieces = connection.start("ReadRecording", name=recording.name, file=recording.files[0].name)
    (server.folder / "pulled").write_bytes(b"".join(piece.data for piece in pieces))
    assert numbers(htrace.read(server.folder / "pulled").records) == list(range(1, 301))


def test_a_bad_request_fails_only_its_call(server):
    with Http2(server.plain_address) as client:
        for data, headers, status, words in [
            (message(), {"content-type": "text/plain"}, "INVALID_ARGUMENT", "content-type"),
            (message(), {":method": "PUT"}, "INVALID_ARGUMENT", "POST"),
            (message(), {"origin": "null"}, "PERMISSION_DENIED", "web pages"),
            (message(), {"grpc-timeout": "soon"}, "INTERNAL", "grpc-timeout"),
            (message(), {f"key-{number}": "a" * 1000 for number in range(17)}, "RESOURCE_EXHAUSTED", "metadata"),
            (message(flag=1), {"grpc-encoding": "gzip"}, "UNIMPLEMENTED", "identity"),
            (message(flag=7), {}, "INTERNAL", "flag 7"),
            (b"\0\xff\xff\xff\xff", {}, "RESOURCE_EXHAUSTED", "over the limit"),
            (message(b"abc")[:-1], {}, "INTERNAL", "middle of a message"),
            (b"", {}, "UNIMPLEMENTED", "exactly one"),
            (message() * 2, {}, "UNIMPLEMENTED", "exactly one"),
            (message(), {}, "OK", ""),
        ]:
            code, text = client.status(client.start("GetCapabilities", data, headers))
            assert code == Status[status] and words in text, text


def test_a_client_that_stops_reading_costs_fixed_memory_and_counted_loss(server):
    connection = server.connect_plain()
    session = Session(connection, source(rate=0, count=30_000, size=4096), pages=256)
    with Http2(server.plain_address) as client:
        resident = server.proc_status("VmRSS")
        session.start()
        stream = client.start("FetchData", fetch_request(session))
        client.until(http2.HEADERS, stream)
        session.wait_for_events(30_000)
        assert SANITIZER or server.proc_status("VmRSS") - resident < 4096
        assert client.status(client.start("Missing"))[0] == Status.UNIMPLEMENTED, "its other calls still work"
        session.stop()
        trace = htrace.Trace(session.collect())
    assert numbers(trace.records)[-1] == 30_000 and trace.accounts[numbered.NAME].lost > 0


def test_a_stream_that_is_not_read_holds_back_its_source_and_no_other(server):
    connection = server.connect_plain(options=[("grpc.http2.bdp_probe", 0)])  # Its windows stay as they are.
    held, other = (started(connection, source(rate=0, count=count, size=4096, paced=True), pages=64)
                   for count in (3000, 4000))
    stream = held.fetch()
    records = records_of(next(stream))
    assert numbers(other.collect(until=has_reached(4000))) == list(range(1, 4001))
    produced = held.stop().plugin_status[0].produced_events
    records += [record for response in stream for record in records_of(response)]
    assert produced < 3000 and numbers(records) == list(range(1, produced + 1))


def test_lists_that_are_not_read_are_bounded(server):
    connection = server.connect_plain()
    for number in range(48):
        started(connection, source(count=1), session_mode="OFFLINE", result_file=f"run-{number}",
                labels=[{"key": "note", "value": "a" * 1000}]).destroy()
    with Http2(server.plain_address, window=0) as client:
        openings = [client.opening("ListRecordings") for _ in range(256)]
        client.send(b"".join(opening + frame(http2.DATA, http2.END_STREAM, stream, message())
                             for stream, opening in openings))
        code, text = client.status(openings[-1][0])
        assert code == Status.RESOURCE_EXHAUSTED and "unread" in text


def test_the_plain_ports_connections_share_one_bound_on_memory(server):
    session, peak = started(server.connect_plain()), server.proc_status("VmHWM")
    piece = bytes(16384)
    with contextlib.ExitStack() as stack:
        for _ in range(24):
            client = stack.enter_context(Http2(server.plain_address))
            with contextlib.suppress(ConnectionError):
                for _ in range(5):
                    stream, opening = client.opening("GetCapabilities")
                    client.send(opening + frame(http2.DATA, 0, stream, struct.pack(">BI", 0, 1 << 20)))
                    client.send(frame(http2.DATA, 0, stream, piece) * 63 + frame(http2.PING, payload=bytes(8)))
                    client.until(http2.PING, flags=http2.ACK)
        assert SANITIZER or server.proc_status("VmHWM") - peak < 32 << 10, "of the 118 MiB that were sent"
    server.wait_for_log("the connections of plain:grpc hold more than")
    assert numbers(session.collect(until=has_reached(3)))[:3] == [1, 2, 3]


def test_unread_downloads_count_against_that_bound_too(server):
    connection = server.connect_plain()
    session = started(connection, source(rate=0, count=100, size=4096), session_mode="OFFLINE", result_file="night")
    session.wait_for_events(100)
    session.stop()
    recording, = connection.call("ListRecordings").recordings
    request = message(pb.ReadRecordingRequest(name=recording.name, file=recording.files[0].name).SerializeToString())
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            client = stack.enter_context(Http2(server.plain_address, window=0))
            client.send(b"".join(opening + frame(http2.DATA, http2.END_STREAM, stream, request)
                                 for stream, opening in [client.opening("ReadRecording") for _ in range(40)]))
        server.wait_for_log("the connections of plain:grpc hold more than")
    assert connection.call("Hello").client == "plain:grpc"


def test_a_guest_on_the_unix_socket_has_the_same_bound(server, nobody):
    idle = server.connect_unix(nobody)
    for _ in range(24):
        with contextlib.suppress(ConnectionError):
            server.connect_unix(nobody).send_bytes(message(bytes(1 << 20))[:-1])
    server.wait_for_log(f"the connections of uid:{nobody.uid} hold more than")
    assert idle.call("Hello").role == "operator"


def test_streams_beyond_the_limit_are_refused(server):
    with Http2(server.plain_address) as client:
        openings = [client.opening("GetCapabilities") for _ in range(257)]
        client.send(b"".join(opening for _, opening in openings))
        assert client.until(http2.RST_STREAM, openings[-1][0]) == struct.pack(">I", 7)
        client.send(frame(http2.DATA, http2.END_STREAM, 1, message()))
        assert client.status(1) == (0, "")


def opened_and_reset(client):
    stream, opening = client.opening("GetCapabilities")
    return opening + frame(http2.RST_STREAM, 0, stream, struct.pack(">I", 8))


def test_headers_that_unpack_to_megabytes_end_their_connection(server):
    with Http2(server.plain_address) as client:
        stream, opening = client.opening("GetCapabilities", {"padding": "a" * 4000})
        repeat = b"\xbe"  # The last header once more.
        client.send(frame(http2.HEADERS, http2.END_HEADERS, stream, opening[9:] + repeat * 2000))
        assert client.until(http2.GOAWAY)[4:8] == struct.pack(">I", 11)
    server.wait_for_log("a flood")


@pytest.mark.parametrize("make", [
    opened_and_reset,
    lambda client: client.opening("GetCapabilities")[1],
    lambda client: frame(http2.PING, payload=bytes(8)),
    lambda client: frame(http2.SETTINGS),
], ids=["resets", "streams", "pings", "settings"])
def test_a_flood_ends_its_connection_and_no_other(server, make):
    session, resident = started(server.connect()), server.proc_status("VmRSS")
    with Http2(server.plain_address) as client:
        flood = b"".join(make(client) for _ in range(5000))
        with contextlib.suppress(ConnectionError):
            client.send(flood)
        with pytest.raises(Closed):
            client.until(http2.CONTINUATION)
    server.wait_for_log("refused 127.0.0.1")
    assert SANITIZER or server.proc_status("VmRSS") - resident < 4096
    assert numbers(session.collect(until=has_reached(3)))[:3] == [1, 2, 3]


def test_revocation_ends_calls_and_closes_the_connection(server, pki):
    certs = pki.issue_client("leaves-grpc")
    stream = started(server.connect(certs)).fetch()
    next(stream)
    descriptors = server.descriptor_count()
    pki.revoke("leaves-grpc", server.certs)
    with refused("UNAUTHENTICATED", "revoked"):
        list(stream)
    wait_until(lambda: server.descriptor_count() < descriptors, "the connection to be closed")
    with refused("UNAVAILABLE"):
        server.connect(certs).call("Hello")


def test_the_tls_port_takes_no_grpc_without_a_certificate(server, pki):
    with GrpcConnection(server.address) as plain, refused("UNAVAILABLE"):
        plain.call("Hello")
    anonymous = grpc.ssl_channel_credentials((pki.admin / "ca.crt").read_bytes())
    options = [("grpc.ssl_target_name_override", pki.DEVICE_NAME), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel("{}:{}".format(*server.address), anonymous, options) as channel:
        with refused("UNAVAILABLE"), as_rpc_error():
            channel.unary_unary(SERVICE + "Hello")(b"", PATIENCE)


def test_the_plain_port_is_off_by_default_and_only_on_loopback(start_server, server):
    assert "plain gRPC" not in start_server().log and server.plain_address[0] == "127.0.0.1"
    with socket.create_connection(server.plain_address, PATIENCE) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\nHost: device\r\n\r\n")
        assert browser.makefile("rb").read().startswith(b"HTTP/1.1 505")


@pytest.mark.parametrize("port, config, words", [
    ("127.0.0.1:0", "", "takes only a port"),
    ("0", 'plain_grpc { role: "admin" }', "never admin"),
    ("0", "plain_grpc { port: 70000 }", "at most 65535"),
])
def test_a_bad_setting_of_the_plain_port_stops_the_server(tmp_path, port, config, words):
    (tmp_path / "config").write_text(config)
    argv = [SONDED, "--plain-grpc", port, "--config", tmp_path / "config", "--socket", tmp_path / "socket"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode and words in result.stderr


def test_the_plain_port_has_nothing_that_its_entry_does_not_give(start_server, nobody):
    server = start_server("--plain-grpc", "0", "--allow-launch", "nobody", config='users: "*"')
    plain, theirs = server.connect_plain(), started(server.connect())
    assert plain.call("Hello").role == "operator"
    with refused("PERMISSION_DENIED", "another client's"):
        plain.call("StopSession", session_id=theirs.id)
    with refused("PERMISSION_DENIED", "never launches"):
        Session(plain, source(), target={"launch": {"argv": [b"true"]}})
    with refused("PERMISSION_DENIED", "system"):
        Session(plain, plugin("ftrace-plugin", pb.TracePluginConfig(ftrace_events=["sched/sched_switch"])))
    with nobody.start("sleep", "600") as process, refused("PERMISSION_DENIED", "plain_grpc { users }"):
        Session(plain, plugin("cpu-plugin"), target={"pids": [process.pid]})


def test_the_plain_port_gets_its_configured_role_and_grant(start_server):
    viewer = start_server("--plain-grpc", "0", config='plain_grpc { role: "viewer" }').connect_plain()
    with refused("PERMISSION_DENIED", "plain_grpc { role }"):
        Session(viewer, source())
    trusted = start_server("--plain-grpc", "0", config="plain_grpc { system: true }").connect_plain()
    assert trusted.call("ProbeDevice").system_grant and not viewer.call("ProbeDevice").system_grant


@needs_injector
@pytest.mark.parametrize("attach", ["false", "true"])
def test_the_plain_port_attaches_only_if_the_config_says_so(start_server, root, tmp_path, attach):
    server = start_server("--plain-grpc", "0", config=f'plain_grpc {{ users: "*" attach: {attach} }}')
    with running(build_target(tmp_path), "read") as target:
        with contextlib.nullcontext() if attach == "true" else refused("PERMISSION_DENIED", "attach: true"):
            started(server.connect_plain(), plugin("nativehook", pb.NativeHookConfig(pid=target.pid))).destroy()
        with open(f"/proc/{target.pid}/maps") as maps:
            assert ("libsonde-heap" in maps.read()) == (attach == "true")
        finish(target)


def test_a_list_over_4_mib_is_refused_with_a_way_out(server):
    device = Device(server)
    for name in ("one", "two"):
        device.record_numbers(name, "--label", "filler=x")
        device.run("stop", name)
    # It takes thousands of recordings to get there by calls.
    with contextlib.closing(sqlite3.connect(server.state / "catalog.sqlite", isolation_level=None)) as catalog:
        catalog.execute("UPDATE label SET value = ?", ["x" * (2 << 20)])
    connection = server.connect()
    with refused("RESOURCE_EXHAUSTED", "gRPC clients take 4 MiB", "by name"):
        connection.call("ListRecordings")
    assert len(connection.call("ListRecordings", name="one").recordings[0].labels[0].value) == 2 << 20
    assert len(server.connect_unix().call("ListRecordings").recordings) == 2
