"""Clients that know nothing of Sonde: one built from hiprofiler's tables, grpcurl, and the Node example."""
import csv
import json
import os
import re
import shutil
import subprocess

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from harness import ROOT
from harness.grpc_client import open_channel
from harness.programs import PATIENCE
from harness.schema import class_maker

FIELDS = ROOT.parent / "shared/spec/fields.tsv"
GRPCURL = shutil.which("grpcurl", path=f"{ROOT}/.deps/grpcurl/bin:{os.environ['PATH']}")
NODE_EXAMPLE = ROOT / "client/examples/node"
ONLINE = 1

pytestmark = pytest.mark.parametrize("tls", [True, False], ids=["tls", "plain"])


@pytest.fixture
def server(start_server):
    return start_server("--plain-grpc", "0")


def run(*argv, **options):
    environment = {**os.environ, "no_proxy": "*", "no_grpc_proxy": "127.0.0.1"}
    return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, env=environment, **options)


def hiprofiler_messages():
    """Gives a function from a message's name to its class. Enums are plain numbers, as on the wire."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file, messages = descriptor_pb2.FileDescriptorProto(name="spec.proto", syntax="proto3"), {}

    def flat(name):
        return name.replace(".", "_")

    with open(FIELDS, newline="") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["area"] in ("service", "cpu")]
    for row in rows:
        if row["message"] not in messages:
            messages[row["message"]] = file.message_type.add(name=flat(row["message"]))
        kind, _, target = row["type"].partition(":")
        field = messages[row["message"]].field.add(
            name=row["field"], number=int(row["number"]),
            type=field_type.Type.Value("TYPE_" + kind.replace("enum", "int32").upper()),
            label=field_type.LABEL_REPEATED if row["label"] == "repeated" else field_type.LABEL_OPTIONAL)
        if kind == "message":
            field.type_name = "." + flat(target)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    class_of = class_maker(pool)
    return lambda name: class_of(pool.FindMessageTypeByName(name))


@pytest.mark.skipif(not FIELDS.exists(), reason="needs hiprofiler's field table, ../shared/spec/fields.tsv")
def test_a_client_built_from_hiprofilers_fields_runs_a_session(server, pki, tls):
    message = hiprofiler_messages()
    channel = open_channel(server.address, pki.operator, pki.DEVICE_NAME) if tls else open_channel(server.plain_address)

    def call(method, kind="unary_unary", **fields):
        stub = getattr(channel, kind)(f"/IProfilerService/{method}",
                                      response_deserializer=message(method + "Response").FromString)
        return stub(message(method + "Request")(request_id=1, **fields).SerializeToString(), PATIENCE)

    with channel:
        assert "cpu-plugin" in [plugin.name for plugin in call("GetCapabilities").capabilities]
        config = message("CpuConfig")(report_process_info=True).SerializeToString()
        session = call("CreateSession",
                       session_config={"session_mode": ONLINE, "buffers": [{"pages": 256}], "keep_alive_time": 600_000},
                       plugin_configs=[{"name": "cpu-plugin", "sample_interval": 10, "config_data": config}]).session_id
        call("StartSession", session_id=session)
        events = call("SubscribeProfilerEvt", "unary_stream", session_id=session)
        assert next(events).plugin_state[0].name == "cpu-plugin"
        stream = call("FetchData", "unary_stream", session_id=session)
        responses = [next(stream) for _ in range(3)]
        call("KeepSession", session_id=session)
        call("StopSession", session_id=session)
        *middle, last = *responses, *stream
        list(events)
        call("DestroySession", session_id=session)
    assert all(response.has_more and response.plugin_data for response in middle) and not last.has_more
    samples = [message("CpuData").FromString(record.data) for response in middle for record in response.plugin_data]
    assert len(samples) >= 3 and samples[-1].cpu_usage_info.system_boot_time_ms > 0 < samples[-1].process_num


@pytest.mark.skipif(not GRPCURL, reason="needs grpcurl: put it or micromamba in PATH, and run tests/run again")
def test_grpcurl_lists_and_calls_by_reflection(server, pki, tls):
    flags = ["-cacert", pki.operator / "ca.crt", "-cert", pki.operator / "identity.crt", "-key",
             pki.operator / "identity.key", "-authority", pki.DEVICE_NAME] if tls else ["-plaintext"]
    address = "{}:{}".format(*server.address if tls else server.plain_address)

    def grpcurl(*words, **request):
        result = run(GRPCURL, *flags, *(["-d", json.dumps(request)] if request else []), address, *words)
        return result.stdout + result.stderr

    assert "IProfilerService" in grpcurl("list").split()
    assert "IProfilerService.FetchData" in grpcurl("list", "IProfilerService").split()
    assert "int32 pid = 1;" in grpcurl("describe", "CpuConfig")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    created = grpcurl("IProfilerService/CreateSession", plugin_configs=[{"name": "cpu-plugin"}],
                      session_config={"session_mode": "ONLINE", "sample_duration": 100})
    assert json.loads(created)["sessionId"] == 1
    grpcurl("IProfilerService/StartSession", session_id=1)
    assert '"name": "cpu-plugin"' in grpcurl("IProfilerService/FetchData", session_id=1)
    assert re.search("NotFound.*no session 2", grpcurl("IProfilerService/StopSession", session_id=2), re.S)


@pytest.mark.skipif(not (NODE_EXAMPLE / "node_modules/@grpc/grpc-js").exists(),
                    reason="needs @grpc/grpc-js: run 'npm ci' in client/examples/node")
def test_the_node_example_prints_the_load(server, pki, tls):
    where = server.device_flags(pki.operator)[1::2] if tls else ["{}:{}".format(*server.plain_address), "-"]
    result = run("node", NODE_EXAMPLE / "load.js", *where, "0.5")
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"(\d{6,} ns  \d+\.\d %\n)+", result.stdout), result.stdout
    assert not server.connect().call("ListSessions").sessions
