"""HTTP/2 frame by frame, for what a well-behaved gRPC library would never send."""
import collections
import itertools
import socket
import struct
import urllib.parse

import hpack

from .programs import PATIENCE
from .wire import Connection

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, _, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

Frame = collections.namedtuple("Frame", "type flags stream payload")


def frame(type_, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", type_, flags, stream) + payload


def message(body=b"", flag=0):
    return struct.pack(">BI", flag, len(body)) + body


class Http2:
    """A plain-text connection. `window` is what each stream may receive; it is never raised."""

    def __init__(self, address, window=65535):
        self._link = Connection(socket.create_connection(address, PATIENCE))
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._ids = itertools.count(1, 2)
        self.send = self._link.send_bytes
        self.send(PREFACE + frame(SETTINGS, payload=struct.pack(">HI", INITIAL_WINDOW_SIZE, window)))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._link.close()

    def opening(self, method, headers=None):
        """The next stream's id, and the frame that opens it."""
        fields = {":method": "POST", ":scheme": "http", ":authority": "device", ":path": "/IProfilerService/" + method,
                  "content-type": "application/grpc", "te": "trailers", **(headers or {})}
        stream = next(self._ids)
        return stream, frame(HEADERS, END_HEADERS, stream, self._encoder.encode(list(fields.items())))

    def start(self, method, data=message(), headers=None):
        stream, opening = self.opening(method, headers)
        self.send(opening + frame(DATA, END_STREAM, stream, data))
        return stream

    def receive(self):
        """The payload of HEADERS is a dict."""
        head = self._link.read(9)
        type_, flags, stream = struct.unpack(">BBI", head[3:])
        payload = self._link.read(int.from_bytes(head[:3], "big"))
        return Frame(type_, flags, stream, dict(self._decoder.decode(payload)) if type_ == HEADERS else payload)

    def until(self, type_, stream=0, flags=0):
        """The payload of the next such frame. Others are dropped."""
        while True:
            found = self.receive()
            if (found.type, found.stream, found.flags & flags) == (type_, stream, flags):
                return found.payload

    def status(self, stream):
        """The gRPC status and message with which a stream ends."""
        trailers = self.until(HEADERS, stream, END_STREAM)
        return int(trailers["grpc-status"]), urllib.parse.unquote(trailers.get("grpc-message", ""))
