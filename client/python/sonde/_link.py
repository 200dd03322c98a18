"""One connection to a device: frames, calls, and pings that find out when it has died."""
import contextlib
import socket
import struct
from collections.abc import Iterator
from typing import Optional

from . import pb
from ._dialer import Dialer
from ._errors import Error, Status
from ._schema import Message, decode, method_types

TICK = 0.05

_HEAD = struct.Struct(">BI")
_MAX_RESPONSE = 8 << 20


def check(envelope: Message) -> None:
    if envelope.status:
        # A device that has no room for one more connection may have it in a moment.
        is_full = not envelope.call_id and envelope.status == Status.RESOURCE_EXHAUSTED
        raise Error(Status.UNAVAILABLE if is_full else Status(envelope.status), envelope.error)


class Link:
    """For one thread at a time. Whatever breaks the connection is an Error with the status UNAVAILABLE."""

    def __init__(self, dialer: Dialer, *, token: int = 0, prefer_running: bool = False) -> None:
        self._dialer, self._token = dialer, token
        self._socket, self._child = dialer.dial(prefer_running)
        self._received = bytearray()
        self._last_id = 0
        # Counted and not read off a clock, so that being busy or suspended ourselves is no silence.
        self._silent_ticks = 0
        self.hello: Message = None
        try:
            self.hello = self.call("Hello", pb.HelloRequest(link_token=token))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._hang_up()

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, method: str, request: Message) -> int:
        """Gives the call's id."""
        self._last_id = self._last_id % 0xffffffff + 1
        envelope = pb.Envelope(call_id=self._last_id, method=method, body=request.SerializeToString())
        with self._breaking():
            self._socket.settimeout(self._dialer.timeout)
            self._socket.sendall(_HEAD.pack(0, envelope.ByteSize()) + envelope.SerializeToString())
        return self._last_id

    def receive(self) -> Optional[Message]:
        """The next Envelope, or None if a tick's reading has not completed one."""
        envelope = self._take_frame()
        if envelope is None:
            self._read()
            envelope = self._take_frame()
        if envelope is not None and not envelope.call_id:
            check(envelope)
        return envelope

    def responses(self, method: str, request: Message) -> Iterator[Message]:
        """Passes over the answers to other calls."""
        call_id = self.send(method, request)
        while True:
            envelope = self.receive()
            if envelope is not None and envelope.call_id == call_id:
                check(envelope)
                yield decode(method_types(method)[1], envelope.body)
                if envelope.end:
                    return

    def call(self, method: str, request: Message) -> Message:
        return next(self.responses(method, request))

    def _hang_up(self) -> Optional[Error]:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # If the program has forked, closing alone ends nothing.
        self._socket.close()
        child, self._child = self._child, None
        return self._dialer.reap(child) if child else None

    @contextlib.contextmanager
    def _breaking(self) -> Iterator[None]:
        try:
            yield
        except OSError as cause:
            raise self._hang_up() or self._dialer.explain(cause) from cause

    def _read(self) -> None:
        with self._breaking():
            self._socket.settimeout(TICK)
            try:
                data = self._socket.recv(1 << 18)
            except socket.timeout:
                self._note_silence()
                return
            if not data:
                raise ConnectionError("the device closed the connection")
        self._silent_ticks = 0
        self._received += data

    def _note_silence(self) -> None:
        # Before the first answer, ssh may be waiting for a password.
        if self.hello is None and self._child:
            return
        self._silent_ticks += 1
        limit = max(int(self._dialer.timeout / TICK), 3)
        if self._silent_ticks >= limit:
            raise ConnectionError(f"no answer for {self._dialer.timeout:g} s")
        if self._silent_ticks == limit // 3:
            self.send("Hello", pb.HelloRequest(link_token=self._token))

    def _take_frame(self) -> Optional[Message]:
        if len(self._received) < _HEAD.size:
            return None
        flag, size = _HEAD.unpack_from(self._received)
        if flag or size > _MAX_RESPONSE:
            raise Error(Status.DATA_LOSS, f"{self._dialer.address.label} does not speak Sonde's protocol: "
                                          f"it sent {bytes(self._received[:40])!r}")
        end = _HEAD.size + size
        if len(self._received) < end:
            return None
        envelope = decode(pb.Envelope, bytes(self._received[_HEAD.size:end]))
        del self._received[:end]
        return envelope
