"""Stock grpcio, with the manners of wire.Connection, so that one test serves both doors."""
import contextlib
import os
from pathlib import Path

from .programs import PATIENCE, wait_until
from .schema import is_stream, method_types, pb
from .wire import RpcError, refused

# Tests fork only to exec, and grpcio's handlers for a fork can hang.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc  # noqa: E402

SERVICE = "/IProfilerService/"


def open_channel(address, certs=None, name=None, options=()):
    """With a connection of its own. Without `certs` it is plain text."""
    target = "{}:{}".format(*address)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0), *options]
    if not certs:
        return grpc.insecure_channel(target, options)
    pems = ((Path(certs) / file).read_bytes() for file in ("ca.crt", "identity.key", "identity.crt"))
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(*pems),
                               [("grpc.ssl_target_name_override", name), *options])


@contextlib.contextmanager
def as_rpc_error():
    try:
        yield
    except grpc.RpcError as error:
        raise RpcError(pb.Envelope(status=error.code().value[0], error=error.details())) from None


class GrpcCall:
    def __init__(self, call, streams):
        self._call, self._streams = call, streams

    def __iter__(self):
        return self

    def __next__(self):
        with as_rpc_error():
            return next(self._call)

    def result(self):
        with as_rpc_error():
            return next(self._call, None) if self._streams else self._call.result()

    def cancel(self):
        self._call.cancel()


class GrpcConnection:
    def __init__(self, *where, **options):
        self.channel = open_channel(*where, **options)
        self._calls = []  # grpcio cancels a call that nobody holds.

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.channel.close()

    def wait_for_hang_up(self):
        with refused("UNAVAILABLE"):
            wait_until(lambda: not self.call("Hello"), "the server to hang up")

    def start_path(self, path, body, decode=None, streams=False, **options):
        """Options are those of a grpcio call, such as `timeout`."""
        if streams:
            begin = self.channel.unary_stream(path, response_deserializer=decode)
        else:
            begin = self.channel.unary_unary(path, response_deserializer=decode).future
        self._calls.append(GrpcCall(begin(body, **{"timeout": 2 * PATIENCE, **options}), streams))
        return self._calls[-1]

    def call_encoded(self, method, body, **options):
        return self.start_path(SERVICE + method, body, **options).result()

    def start(self, method, request=None, /, **fields):
        request_type, response_type = method_types(method)
        body = (request_type(**fields) if request is None else request).SerializeToString()
        return self.start_path(SERVICE + method, body, response_type.FromString, is_stream(method))

    def call(self, method, request=None, /, **fields):
        return self.start(method, request, **fields).result()
