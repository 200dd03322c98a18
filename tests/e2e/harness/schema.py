"""The messages of proto/schema, compiled by protoc: `pb.CpuConfig(pid=1)`, `pb.THREAD_RUNNING`."""
import functools
import subprocess
import tempfile
import types

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .programs import ROOT


def _compile():
    folder = ROOT / "proto/schema"
    with tempfile.NamedTemporaryFile() as out:
        subprocess.run(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={out.name}", "--include_imports",
                        *sorted(folder.glob("*.proto"))], check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(out.read()).file


_pool = descriptor_pool.DescriptorPool()
# Protobuf 4.22 replaced the factory with a function.
_class_of = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(_pool).GetPrototype
pb = types.SimpleNamespace()

for _file in _compile():
    _pool.Add(_file)
    vars(pb).update({type_.name: _class_of(_pool.FindMessageTypeByName(type_.name)) for type_ in _file.message_type})
    vars(pb).update({value.name: value.number for enum in _file.enum_type for value in enum.value})


@functools.cache
def method_types(name):
    """The classes of a method's request and response."""
    method = _pool.FindServiceByName("IProfilerService").methods_by_name[name]
    return _class_of(method.input_type), _class_of(method.output_type)
