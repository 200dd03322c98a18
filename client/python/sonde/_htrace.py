"""Writes and checks .htrace files, as docs/trace-format.md describes them."""
import contextlib
import hashlib
import os
import stat
import struct
from collections.abc import Sequence
from pathlib import Path

from . import pb
from ._errors import Error, Status
from ._schema import Message, decode

# Magic, length, version, segments, hash, type, clocks, duration.
HEADER = struct.Struct("<8sQII32sI6Q136xQ772x")


def is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        header = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size, b"\0"))
        digest = hashlib.sha256()
        while data := file.read(1 << 20):
            digest.update(data)
        return (file.tell(), digest.digest()) == (header[1], header[4])


class Writer:
    """After each batch the file is a trace that opens. One that was there stays until the first."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_new = path, not os.path.lexists(path)
        # A trace can hold addresses, paths and log lines, so it starts out private.
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK, 0o600)
        if not stat.S_ISREG(os.fstat(self._fd).st_mode):
            os.close(self._fd)
            raise Error(Status.INVALID_ARGUMENT, f"{path} is not a file; a trace's header is rewritten as it grows")
        self._clocks = pb.ClockSnapshot()
        self._hash = hashlib.sha256()
        self._length, self._count, self._latest = HEADER.size, 0, 0

    def append(self, records: Sequence[tuple[bytes, Message]]) -> None:
        """Takes each record as it came, and decoded."""
        parts = []
        for encoded, record in records:
            if record.name == "sonde-output":
                continue
            if record.name == "sonde-session":
                self._clocks = decode(pb.SessionHeader, record.data).clocks
            if record.sequence:
                self._latest = max(self._latest, record.boottime)
            parts.append(struct.pack("<I", len(encoded)) + encoded)
        if not parts:
            return
        batch = b"".join(parts)
        if not self._count:
            os.ftruncate(self._fd, 0)
        self._write(batch, self._length)
        self._hash.update(batch)
        self._length += len(batch)
        self._count += len(parts)
        self._write_header(b"", 0)

    def finish(self) -> None:
        try:
            if self._count:
                os.ftruncate(self._fd, self._length)  # A full disk leaves half a batch.
                # The records go first, so that a power cut cannot leave a finished header in front of missing ones.
                os.fsync(self._fd)
                self._write_header(self._hash.digest(), max(self._latest - self._clocks.boottime, 1))
                os.fsync(self._fd)
            elif self._is_new:
                with contextlib.suppress(FileNotFoundError):
                    self._path.unlink()
        finally:
            os.close(self._fd)

    def _write(self, data: bytes, offset: int) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(self._fd, data[done:], offset + done)

    def _write_header(self, digest: bytes, duration: int) -> None:
        clocks = self._clocks
        self._write(HEADER.pack(b"OHOSPROF", self._length, 0x10000, 2 * self._count & 0xffffffff, digest, 0,
                                clocks.boottime, clocks.realtime, clocks.realtime_coarse, clocks.monotonic,
                                clocks.monotonic_coarse, clocks.monotonic_raw, duration), 0)
