"""A blocking client for Sonde's frames: a flag byte, a big-endian length and an Envelope."""
import collections
import contextlib
import enum
import itertools
import os
import select
import socket
import ssl
import struct
from pathlib import Path

import zstandard

from .programs import PATIENCE
from .schema import method_types, pb

HEAD = struct.Struct(">BI")
PLAIN, ZSTD = 0, 1

Status = enum.IntEnum("Status", """OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE
    DATA_LOSS UNAUTHENTICATED""", start=0)


class RpcError(Exception):
    """An envelope with a status. `call_id` is 0 if it is about the whole connection."""

    def __init__(self, envelope):
        self.status, self.message, self.call_id = Status(envelope.status), envelope.error, envelope.call_id
        super().__init__(f"{self.status.name}: {self.message}")


@contextlib.contextmanager
def refused(status, *words):
    """The block must raise an RpcError with the status of that name, whose message has all these words."""
    try:
        yield
    except RpcError as error:
        assert error.status == Status[status] and all(word in error.message for word in words), str(error)
    else:
        raise AssertionError(f"it succeeded, where {status} was expected")


class Closed(ConnectionError):
    """The server has closed the connection."""


def frame(payload, flag=PLAIN):
    return HEAD.pack(flag, len(payload)) + payload


def tls_context(certs, identity=True, alpn=("sonde/1",)):
    """Trusts the CA of the folder `certs`. `identity` is True for that folder's own, another folder, or None."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.hostname_checks_common_name = False
    context.load_verify_locations(Path(certs) / "ca.crt")
    if identity:
        folder = Path(certs if identity is True else identity)
        context.load_cert_chain(folder / "identity.crt", folder / "identity.key")
    if alpn:
        context.set_alpn_protocols(alpn)
    return context


class Pipes:
    """A child's stdin and stdout, with the manners of a socket."""

    def __init__(self, process):
        self.process = process

    def sendall(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def recv(self, size):
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            raise TimeoutError("the server sent nothing")
        return os.read(self.process.stdout.fileno(), size)

    def close(self):
        self.process.stdin.close()


class Call:
    """One call in flight. Iterating gives its responses, and raises RpcError if it fails."""

    def __init__(self, connection, call_id, response_type):
        self.connection, self.id, self.response_type = connection, call_id, response_type
        self.envelopes = collections.deque()
        self.ended = False

    def next_envelope(self):
        while not self.envelopes:
            self.connection.dispatch()
        envelope = self.envelopes.popleft()
        self.ended = envelope.end
        if envelope.status:
            assert envelope.end and envelope.error, f"a failure must end the call and say why: {envelope}"
            raise RpcError(envelope)
        return envelope

    def __iter__(self):
        return self

    def __next__(self):
        if not self.ended:
            envelope = self.next_envelope()
            if envelope.body or not envelope.end:
                return self.response_type.FromString(envelope.body)
        raise StopIteration

    def result(self):
        """The response of a call that is no stream."""
        envelope = self.next_envelope()
        assert envelope.end, "a single response must end its call"
        return self.response_type.FromString(envelope.body)

    def cancel(self):
        self.connection.send(pb.Envelope(call_id=self.id, end=True))


class Connection:
    """Calls interleave: frames of other calls are kept for them while one is awaited."""

    def __init__(self, transport):
        self.transport = transport
        self.frames = collections.Counter()  # How many came, by flag.
        self.bytes_received = 0
        self._input = bytearray()
        self._calls = {}
        self._ids = itertools.count(1)
        self._zstd = zstandard.ZstdDecompressor()

    @classmethod
    def tls(cls, address, name, context):
        with socket.create_connection(address, PATIENCE) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return cls(context.wrap_socket(plain, server_hostname=name))

    @classmethod
    def unix(cls, path):
        with socket.socket(socket.AF_UNIX) as local:
            local.connect(str(path))
            connected = local.dup()
        connected.settimeout(PATIENCE)
        return cls(connected)

    @classmethod
    def pipes(cls, process):
        return cls(Pipes(process))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.transport.close()

    def send_bytes(self, data):
        self.transport.sendall(data)

    def send(self, envelope):
        self.send_bytes(frame(envelope.SerializeToString()))

    def read(self, size):
        while len(self._input) < size:
            try:
                data = self.transport.recv(1 << 18)
            except (ConnectionResetError, ssl.SSLEOFError) as error:
                raise Closed(str(error)) from error
            if not data:
                raise Closed(f"closed with {len(self._input)} bytes of a frame unread")
            self.bytes_received += len(data)
            self._input += data
        data = bytes(self._input[:size])
        del self._input[:size]
        return data

    def receive(self):
        """The next envelope, whatever its call."""
        flag, size = HEAD.unpack(self.read(HEAD.size))
        assert flag in (PLAIN, ZSTD), f"a frame has the flag {flag}"
        self.frames[flag] += 1
        payload = self.read(size)
        return pb.Envelope.FromString(self._zstd.decompress(payload) if flag == ZSTD else payload)

    def dispatch(self):
        envelope = self.receive()
        if envelope.call_id == 0:
            raise RpcError(envelope)
        assert envelope.call_id in self._calls, f"a frame came for a call that is not open: {envelope}"
        self._calls[envelope.call_id].envelopes.append(envelope)
        if envelope.end:
            del self._calls[envelope.call_id]

    def wait_for_hang_up(self):
        """Nothing else may come before it."""
        with contextlib.suppress(Closed):
            raise AssertionError(f"a frame came instead: {self.receive()}")

    def _start(self, method, body, response_type):
        call = Call(self, next(self._ids), response_type)
        self._calls[call.id] = call
        self.send(pb.Envelope(call_id=call.id, method=method, body=body))
        return call

    def call_encoded(self, method, body):
        """For a request that must fail."""
        self._start(method, body, None).next_envelope()

    def start(self, method, request=None, /, **fields):
        """Sends a request, given as a message or by its fields, and does not wait."""
        request_type, response_type = method_types(method)
        body = (request_type(**fields) if request is None else request).SerializeToString()
        return self._start(method, body, response_type)

    def call(self, method, request=None, /, **fields):
        return self.start(method, request, **fields).result()
