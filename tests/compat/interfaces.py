"""What other programs rely on, as one fact a line. A change is compatible if every line of the baseline stays true."""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

import c_types
from harness import BUILD, ROOT, SONDE, SONDED, sonde
from harness.schema import compile_schemas

HERE = Path(__file__).resolve().parent
BASELINE = HERE / "baseline.txt"
LIBRARIES = ["client/lib/libsonde.so", "plugins/libsonde-trace.so"]
INCLUDE_FOLDERS = ["client/include", "common/include", "plugins/include"]


def enum_facts(scope, enums):
    for enum in enums:
        yield from (f"proto {scope}{enum.name}.{value.name} = {value.number}" for value in enum.value)


def message_facts(scope, messages):
    for message in messages:
        inside = f"{scope}{message.name}."
        for field in message.field:
            type_ = field.type_name.lstrip(".") or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            repeated = "repeated " if field.label == Field.LABEL_REPEATED else ""
            oneof = f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
            yield f"proto {inside}{field.name} = {field.number}: {repeated}{type_}{oneof}"
        yield from message_facts(inside, message.nested_type)
        yield from enum_facts(inside, message.enum_type)


def protocol(root=ROOT):
    for file in compile_schemas(root / "proto/schema"):
        scope = file.package and file.package + "."
        yield from message_facts(scope, file.message_type)
        yield from enum_facts(scope, file.enum_type)
        for service in file.service:
            for method in service.method:
                request = "stream " * method.client_streaming + method.input_type.lstrip(".")
                response = "stream " * method.server_streaming + method.output_type.lstrip(".")
                yield f"rpc /{scope}{service.name}/{method.name}: {request} -> {response}"


def c_interfaces(scratch, root=ROOT):
    symbols = {"sonde_plugin_descriptor"}
    for library in LIBRARIES:
        dump = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", BUILD / library], text=True)
        soname = re.search(r"soname: \[(.*)\]", dump)[1]
        for name, version in re.findall(r" \d+ (sonde_\w+)(?:@@?(\S+))?$", dump, re.M):
            symbols.add(name)
            yield f"symbol {soname} {name} {version}".rstrip()
    yield from c_types.facts([root / folder for folder in INCLUDE_FOLDERS], symbols, scratch)


def command_lines(scratch):
    spy = scratch / "options.so"
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", HERE / "options.c", "-o", spy, "-ldl"], check=True)
    asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    environment = {**os.environ, "LD_PRELOAD": str(spy), "ASAN_OPTIONS": asan}

    def describe(program, *words):
        said = subprocess.run([program, *words, "--help"], env=environment, capture_output=True, text=True, check=True)
        command = " ".join([program.name, *words])
        yield from (f"flag {command} {option}" for option in re.findall(r"^option (.*)", said.stderr, re.M))
        if command in ("sonde", "sonde farm", "sonde report", "sonde export"):
            for word in re.findall(r"^  ([a-z][\w-]*) ", said.stdout, re.M):
                yield f"command {command} {word}"
                if command in ("sonde", "sonde farm"):
                    yield from describe(program, *words, word)
        elif command == "sonde certs":
            yield from (f"command {command} {word}" for word in re.findall(r"sonde certs (\w+) DIR", said.stdout))

    yield from describe(SONDE)
    yield from describe(SONDED)


def tables():
    """Views too, of a trace and of a run."""
    kept = min((HERE / "kept").iterdir())
    columns = "SELECT m.name || '.' || c.name FROM sqlite_master m, pragma_table_info(m.name) c;"
    of_trace, of_run = (set(sonde("sql", "--format=csv", kept / name, input=columns).stdout.split()[1:])
                        for name in ("trace.htrace", "run"))
    yield from (f"column {column}" for column in of_trace)
    yield from (f"column of a run {column}" for column in of_run - of_trace)


def present(scratch):
    return {*protocol(), *c_interfaces(scratch), *command_lines(scratch), *tables()}


def promised():
    return set(BASELINE.read_text().splitlines())


def refresh(may_break):
    with tempfile.TemporaryDirectory() as scratch:
        old, new = promised() if BASELINE.exists() else set(), present(Path(scratch))
    if old - new and not may_break:
        sys.exit("\n".join(["these are no longer true; restore them, or run this with --break:", *sorted(old - new)]))
    BASELINE.write_text("".join(f"{fact}\n" for fact in sorted(new)))
    print(f"{BASELINE.name}: {len(new - old)} added, {len(old - new)} dropped")


if __name__ == "__main__":
    refresh(may_break="--break" in sys.argv)
