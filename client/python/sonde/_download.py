"""Fetches a finished file of a recording, going on where a broken link or an earlier try has left off."""
import os
import time
from pathlib import Path
from typing import BinaryIO

from . import pb
from ._dialer import Dialer
from ._errors import Error, Status
from ._htrace import HEADER, is_intact
from ._link import Link
from ._schema import Message

_PATIENCE, _BACKOFF = 15.0, 0.1


def _fetch(dialer: Dialer, name: str, file: Message, part: BinaryIO) -> None:
    with Link(dialer, prefer_running=True) as link:
        request = pb.ReadRecordingRequest(name=name, file=file.name, size=HEADER.size)
        header = link.call("ReadRecording", request).data
        # Two files with the same header hold the same records.
        part.seek(0)
        if part.read(HEADER.size) != header or part.seek(0, os.SEEK_END) > file.size:
            part.truncate(0)
        request.offset, request.size = part.seek(0, os.SEEK_END), 0
        for piece in link.responses("ReadRecording", request) if request.offset < file.size else ():
            if part.tell() + len(piece.data) > file.size:
                raise Error(Status.DATA_LOSS, f"the device sent more than {file.name} has")
            part.write(piece.data)


def download(dialer: Dialer, name: str, file: Message, path: Path) -> None:
    part_path = path.with_name(f"{path.name}.part")
    with open(part_path, "a+b", opener=lambda where, flags: os.open(where, flags, 0o600)) as part:
        had, last_progress = 0, time.monotonic()
        while True:
            try:
                _fetch(dialer, name, file, part)
                break
            except Error as error:
                if part.seek(0, os.SEEK_END) > had:
                    had, last_progress = part.tell(), time.monotonic()
                # ABORTED: the server is being restarted, which its recordings survive.
                may_come_back = error.status in (Status.UNAVAILABLE, Status.ABORTED)
                if not may_come_back or time.monotonic() - last_progress > _PATIENCE:
                    raise
            time.sleep(_BACKOFF)
        part.flush()
        os.fsync(part.fileno())
    if not is_intact(part_path):
        part_path.unlink()
        raise Error(Status.DATA_LOSS, f"{file.name} does not have the hash in its header; pull it again")
    part_path.replace(path)
