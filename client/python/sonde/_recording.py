"""Running recordings. Each has a thread that reads the link, so the program is free to do something else."""
import atexit
import contextlib
import os
import queue
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, TypeVar

from ._dialer import Dialer
from ._errors import Error, Status
from ._events import Account, Event, Journal, Loss, Output
from ._htrace import Writer
from ._link import TICK
from ._schema import Message
from ._session import Session, log

_Self = TypeVar("_Self", bound="Recording")

_QUEUED_EVENTS = 32


@dataclass(frozen=True)
class Result:
    path: Optional[Path]
    sources: dict[str, Account]
    returncode: Optional[int]  # Of the command, as subprocess gives it.
    redials: int  # Links that were lost and came back.
    header: Message  # A pb.SessionHeader: the device, and its clocks at the start.

    @property
    def lost(self) -> int:
        return sum(account.lost for account in self.sources.values())


class Recording:
    """Every source is running by the time that it exists. Leaving its `with` block stops it and finishes the file."""

    def __init__(self, dialer: Dialer, request: Message, path: Optional[Path]) -> None:
        self._path = path
        self._pid = os.getpid()  # A forked child has a copy of this object, but not its thread.
        self._writer = Writer(path) if path else None
        self._session = Session(dialer, request, self._writer, self._offer)
        self._error: Optional[BaseException] = None
        self._ended = threading.Event()
        atexit.register(self._wind_up)
        threading.Thread(target=self._run, name="sonde-recording", daemon=True).start()
        with self._stopping_on_interrupt():
            while not self._session.started.wait(TICK):
                if self._ended.is_set():
                    self.wait()
                    break

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def wait(self, timeout: Optional[float] = None) -> Result:
        """Waits for its duration, command or pids. After an Error the file holds what had arrived."""
        if os.getpid() != self._pid:
            raise Error(Status.FAILED_PRECONDITION, "only the process that has started a recording can wait for it")
        with self._stopping_on_interrupt():
            if not self._ended.wait(timeout):
                raise Error(Status.DEADLINE_EXCEEDED, f"the recording is still running after {timeout} s")
        tally = self._session.tally
        if self._error:
            raise self._error
        if tally.failures:
            raise Error(Status.ABORTED, "; ".join(tally.failures))
        sources = {name: account for name, account in tally.accounts.items() if not name.startswith("sonde-")}
        return Result(self._path, sources, tally.returncode, self._session.redials, tally.header)

    def stop(self) -> Result:
        """Ends the recording and its command, and waits for the rest of the data."""
        self._session.stopping.set()
        return self.wait()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if os.getpid() != self._pid:
            return
        # An exception that is on its way already is the one to tell.
        with contextlib.suppress(Error, OSError) if exception_type else contextlib.nullcontext():
            self.stop()

    @contextlib.contextmanager
    def _stopping_on_interrupt(self) -> Iterator[None]:
        """Ctrl-C finishes the file, and a second one does not wait for that."""
        try:
            yield
        except KeyboardInterrupt:
            if not self._session.stopping.is_set():
                self._wind_up()
            raise

    def _wind_up(self) -> None:
        if os.getpid() != self._pid:
            return
        self._discard()
        self._session.stopping.set()
        self._ended.wait()

    def _discard(self) -> None:
        """Nobody will take further events."""

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                if self._writer:
                    stack.callback(self._writer.finish)
                self._session.run()
        except BaseException as error:
            self._error = error
        self._ended.set()
        atexit.unregister(self._wind_up)

    def _offer(self, event: Event) -> bool:
        if isinstance(event, Output):
            stream = sys.stderr if event.fd == 2 else sys.stdout
            # A reader that has left is no reason to lose the trace.
            with contextlib.suppress(OSError, ValueError):
                if hasattr(stream, "buffer"):
                    stream.buffer.write(event.data)
                else:
                    stream.write(event.data.decode(errors="replace"))
                stream.flush()
        elif isinstance(event, Loss):
            log.warning("%s lost %d events", event.source, event.count)
        elif isinstance(event, Journal) and event.kind in ("note", "trigger"):
            log.warning("%s: %s: %s", event.kind, event.source, event.text)
        return True


class Stream(Recording):
    """A recording to iterate over. While its reader is slow, data waits on the device, where overflow is a Loss."""

    def __init__(self, dialer: Dialer, request: Message, path: Optional[Path]) -> None:
        self._queue: "queue.Queue[Event]" = queue.Queue(_QUEUED_EVENTS)
        self._discarding = False
        super().__init__(dialer, request, path)

    def __iter__(self) -> Iterator[Event]:
        while self.running or not self._queue.empty():
            try:
                event = self._queue.get(timeout=TICK)
            except queue.Empty:
                continue
            yield event
        self.wait()

    def request_stop(self) -> None:
        """Ends the recording, while iteration goes on to its last event. Any thread may call it."""
        self._session.stopping.set()

    def wait(self, timeout: Optional[float] = None) -> Result:
        """Events that have not been taken go only to the file."""
        self._discard()
        return super().wait(timeout)

    def _discard(self) -> None:
        self._discarding = True

    def _offer(self, event: Event) -> bool:
        try:
            if not self._discarding:
                self._queue.put(event, timeout=TICK)
        except queue.Full:
            return False
        return True
