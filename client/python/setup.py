"""Compiles the repository's schemas into the package. A descriptor set, unlike generated code, suits every protobuf."""
import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

PACKAGE = Path(__file__).resolve().parent / "sonde"
PROTO = PACKAGE.parent.parent.parent / "proto"


def protoc() -> list[str]:
    if shutil.which("protoc"):
        return ["protoc"]
    if importlib.util.find_spec("grpc_tools"):
        return [sys.executable, "-m", "grpc_tools.protoc"]
    sys.exit("sonde: compiling the schemas needs protoc; install protobuf-compiler, or grpcio-tools with pip")


def compile_schemas() -> None:
    folder = PROTO / "schema"
    subprocess.run([*protoc(), f"--proto_path={folder}", f"--descriptor_set_out={PACKAGE / 'schema.desc'}",
                    "--include_imports", *sorted(folder.glob("*.proto"))], check=True)
    # C spells the message CpuConfig as pb__cpu_config__descriptor.
    messages = {name.lower(): name for schema in folder.glob("*.proto")
                for name in re.findall(r"^message (\w+)", schema.read_text("utf-8"), re.M)}
    rows = re.findall(r'\{ "([^"]+)",([^}]*)\}', (PROTO / "plugin_schemas.c").read_text("utf-8"))
    plugins = {plugin: [messages[name.replace("_", "")] for name in re.findall(r"pb__(\w+)__descriptor", row)]
               for plugin, row in rows}
    (PACKAGE / "plugins.json").write_text(json.dumps(plugins))


class BuildWithSchemas(build_py):
    def run(self) -> None:
        if not (PROTO / "schema").is_dir():
            sys.exit("sonde: the schemas are missing; build in a whole clone of the repository, with 'pip wheel'")
        compile_schemas()
        super().run()


# pip fetches grpcio-tools into its build environment, and only where there is no protoc.
setup(cmdclass={"build_py": BuildWithSchemas}, setup_requires=[] if shutil.which("protoc") else ["grpcio-tools"])
