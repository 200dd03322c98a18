"""The schemas that setup.py has compiled, in a pool of our own: their names cannot clash with a program's."""
import json
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ._errors import Error, Status

# The classes are made at run time, so a type checker cannot know their fields.
Message = Any

_pool: Any = descriptor_pool.DescriptorPool()
# Protobuf 4.22 replaced the factory with a function.
_class_of = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(_pool).GetPrototype

NAMES: dict[str, Any] = {}


def _add(file: descriptor_pb2.FileDescriptorProto) -> None:
    _pool.AddSerializedFile(file.SerializeToString())
    NAMES.update({type_.name: _class_of(_pool.FindMessageTypeByName(type_.name)) for type_ in file.message_type})
    NAMES.update({value.name: value.number for enum in file.enum_type for value in enum.value})


def _add_raw_response() -> Any:
    """A FetchDataResponse whose records stay bytes, because a trace holds them exactly as they came."""
    file = descriptor_pb2.FileDescriptorProto(name="raw.proto", syntax="proto3")
    raw = file.message_type.add(name="RawResponse")
    for field in NAMES["FetchDataResponse"].DESCRIPTOR.fields:
        if field.message_type:
            added = raw.field.add(name=field.name, number=field.number)
            added.type, added.label = added.TYPE_BYTES, added.LABEL_REPEATED
    _add(file)
    return NAMES.pop(raw.name)


_files = resources.files(__name__.rpartition(".")[0])
for _file in descriptor_pb2.FileDescriptorSet.FromString((_files / "schema.desc").read_bytes()).file:
    _add(_file)
RawResponse = _add_raw_response()

_plugins = json.loads((_files / "plugins.json").read_bytes())
CONFIGS = {plugin: NAMES[types[0]] for plugin, types in _plugins.items() if types}
PAYLOADS = {plugin: NAMES[types[1]] for plugin, types in _plugins.items() if types[1:]}


def decode(type_: Any, data: bytes) -> Message:
    try:
        return type_.FromString(data)
    except (DecodeError, UnicodeDecodeError) as cause:
        raise Error(Status.DATA_LOSS, f"the device sent a damaged {type_.DESCRIPTOR.name}") from cause


def method_types(name: str) -> tuple[Any, Any]:
    """The classes of a method's request and response."""
    methods = _pool.FindServiceByName("IProfilerService").methods_by_name
    if name not in methods:
        raise Error(Status.UNIMPLEMENTED, f"there is no method {name!r}; there are {', '.join(methods)}")
    return NAMES[methods[name].input_type.name], NAMES[methods[name].output_type.name]
