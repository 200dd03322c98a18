"""A live session from creation to destruction. It hands over every record once, however often the link breaks."""
import contextlib
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Callable
from typing import Optional

from . import pb
from ._dialer import Dialer
from ._errors import Error, Status
from ._events import Event, Journal, Tally
from ._htrace import Writer
from ._link import Link, check
from ._schema import Message, RawResponse, decode

log = logging.getLogger("sonde")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.01, 2.0
_LONGEST_KEEP_PERIOD = 10.0
# After a stop: how long a dead link is waited for.
_LINK_PATIENCE = 3.0


class Session:
    """run() has a thread to itself. Others may wait for `started` and set `stopping`."""

    def __init__(self, dialer: Dialer, request: Message, writer: Optional[Writer],
                 offer: Callable[[Event], bool]) -> None:
        """`offer` gives False after a while without room for the event, and is then called again."""
        self._dialer, self._request, self._writer, self._offer = dialer, request, writer, offer
        request.token = secrets.randbits(63) + 1
        self._patience: float = request.session_config.keep_alive_time / 1000
        self._link_token = secrets.randbits(63) + 1
        self._id = self._instance = 0
        self._down_since: Optional[float] = None
        self._pending: list[Event] = []  # Stored, but not taken yet. The next is the last.
        self._next_keep = 0.0
        self._stop_sent = self._complete = False
        self.started, self.stopping = threading.Event(), threading.Event()
        self.tally = Tally()
        self.redials = 0

    def run(self) -> None:
        try:
            self._run()
        finally:
            while self._pending:
                if self._offer(self._pending[-1]):
                    self._pending.pop()

    def _run(self) -> None:
        backoff = _FIRST_BACKOFF
        while True:
            try:
                return self._attempt()
            except Error as error:
                if self._complete:
                    return None
                # A device that has never answered is more likely a mistake than an outage.
                if error.status != Status.UNAVAILABLE or not self._instance or self._is_dead(error):
                    raise
                if self._down_since is None:
                    log.warning("lost the link (%s); redialling", error)
                    self._down_since, backoff = time.monotonic(), _FIRST_BACKOFF
                patience = min(self._patience, _LINK_PATIENCE) if self.stopping.is_set() else self._patience
                if time.monotonic() - self._down_since > patience:
                    raise Error(error.status, f"gave up on the link after {patience:g} s: {error}") from error
            # With jitter, so that a farm's devices do not all hear from us at once.
            time.sleep(backoff * random.uniform(0.5, 1.5))
            backoff = min(2 * backoff, _LONGEST_BACKOFF, self._patience / 8)

    def _is_dead(self, error: Error) -> bool:
        """On one machine, nothing but the server's death keeps a client out."""
        transport = self._dialer.address.transport
        return transport == "private" or (
            transport == "unix" and isinstance(error.__cause__, (ConnectionRefusedError, FileNotFoundError)))

    def _attempt(self) -> None:
        with Link(self._dialer, token=self._link_token) as link:
            if self._instance not in (0, link.hello.instance):
                raise Error(Status.ABORTED, "the server was restarted, and its sessions are gone")
            self._instance = link.hello.instance
            self.redials += self._down_since is not None
            self._down_since = None
            try:
                self._begin(link)
                self._fetch(link)
            except Exception as error:
                # ABORTED: the session has another reader now.
                if not isinstance(error, Error) or error.status not in (Status.UNAVAILABLE, Status.ABORTED):
                    self._destroy(link)
                raise
            self._destroy(link)

    def _destroy(self, link: Link) -> None:
        if self._id:
            with contextlib.suppress(Error):  # Then the keep-alive does the job.
                link.call("DestroySession", pb.DestroySessionRequest(session_id=self._id))

    def _begin(self, link: Link) -> None:
        """Both calls are safe to repeat."""
        self._request.lease = self._request.lease or os.environ.get("SONDE_LEASE", "")
        self._id = self._id or link.call("CreateSession", self._request).session_id
        if not self.started.is_set():
            link.call("StartSession", pb.StartSessionRequest(session_id=self._id, once=True))
            self.started.set()

    def _fetch(self, link: Link) -> None:
        cursors = self.tally.cursors.values()
        fetch = link.send("FetchData", pb.FetchDataRequest(session_id=self._id, acknowledged=True, cursors=cursors,
                                                           skip_opening=self.tally.header is not None))
        # One acknowledgement at a time, so a fast stream is acknowledged once per round trip.
        open_ack, is_ack_due = 0, False
        self._stop_sent, self._next_keep = False, 0.0
        while not self._complete:
            self._tend(link)
            if is_ack_due and not open_ack:
                open_ack = link.send("AcknowledgeData", pb.AcknowledgeDataRequest(session_id=self._id, cursors=cursors))
                is_ack_due = False
            if self._pending:
                if self._offer(self._pending[-1]):
                    self._pending.pop()
            elif (envelope := link.receive()) is None:
                continue
            elif envelope.call_id == fetch:
                check(envelope)
                is_ack_due |= self._store(decode(RawResponse, envelope.body))
                self._complete = envelope.end
            elif envelope.status != Status.NOT_FOUND:  # The session is ending, and the stream has the last word.
                check(envelope)
                open_ack = 0 if envelope.call_id == open_ack else open_ack

    def _tend(self, link: Link) -> None:
        if time.monotonic() >= self._next_keep:
            self._next_keep = time.monotonic() + min(self._patience / 4, _LONGEST_KEEP_PERIOD)
            link.send("KeepSession", pb.KeepSessionRequest(session_id=self._id))
        if self.stopping.is_set() and not self._stop_sent:
            self._stop_sent = True
            link.send("StopSession", pb.StopSessionRequest(session_id=self._id))

    def _store(self, response: Message) -> bool:
        """Gives whether the device is keeping any of it for us."""
        records = [(encoded, decode(pb.ProfilerPluginData, encoded))
                   for encoded in (*response.opening, *response.plugin_data, *response.session_data)]
        if self._writer:
            self._writer.append(records)
        self._pending = [event for _, record in records for event in self.tally.add(record)][::-1]
        for event in self._pending:
            if isinstance(event, Journal) and event.kind == "stopped" and event.failed:
                if self._had_an_end():
                    self.tally.failures.append(f"the session ended early: {event.text}")
                else:
                    log.warning("the session ended early: %s", event.text)
        return any(record.sequence for _, record in records)

    def _had_an_end(self) -> bool:
        """A recording without one has done its job, whoever stops it."""
        return bool(self._request.session_config.sample_duration or self._request.target.launch.argv)
