"""The messages of Sonde's and gRPC's schemas, compiled by protoc: `pb.CpuConfig(pid=1)`, `pb.THREAD_RUNNING`."""
import functools
import subprocess
import tempfile
import types

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .programs import ROOT


def compile_schemas(folder):
    with tempfile.NamedTemporaryFile() as out:
        subprocess.run(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={out.name}", "--include_imports",
                        *sorted(folder.glob("*.proto"))], check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(out.read()).file


def class_maker(pool):
    """Protobuf 4.22 replaced the factory with a function."""
    return getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(pool).GetPrototype


_pool = descriptor_pool.DescriptorPool()
_class_of = class_maker(_pool)
pb = types.SimpleNamespace()
_files = [*compile_schemas(ROOT / "proto/schema"), *compile_schemas(ROOT / "server/grpc/schema")]

for _file in _files:
    _pool.Add(_file)
    _types = _pool.FindFileByName(_file.name).message_types_by_name.values()
    vars(pb).update({type_.name: _class_of(type_) for type_ in _types})
    vars(pb).update({value.name: value.number for enum in _file.enum_type for value in enum.value})


def is_stream(name):
    """Whether a method answers with a stream."""
    methods = next(file.service[0].method for file in _files if file.name == "service.proto")
    return next(method.server_streaming for method in methods if method.name == name)


@functools.cache
def method_types(name):
    """The classes of a method's request and response."""
    method = _pool.FindServiceByName("IProfilerService").methods_by_name[name]
    return _class_of(method.input_type), _class_of(method.output_type)
