"""What a stream yields, and the bookkeeping that turns records into it."""
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Optional, Union

from . import pb
from ._errors import Error, Status
from ._schema import PAYLOADS, Message, decode

_MAX_SOURCES = 256


@dataclass(frozen=True)
class Record:
    """What a plugin has sent."""
    source: str
    time: int  # When it was emitted, in BOOTTIME nanoseconds.
    events: int
    is_definition: bool  # It holds names or stacks that later records of its generation refer to.
    generation: int
    payload: bytes = field(repr=False)

    @functools.cached_property
    def data(self) -> Message:
        """The payload as the plugin's message, such as a pb.CpuData. None for a plugin that Sonde does not ship."""
        return decode(PAYLOADS[self.source], self.payload) if self.source in PAYLOADS else None


@dataclass(frozen=True)
class Loss:
    """So many events of a source are missing at this point. For "sonde-output" they are bytes."""
    source: str
    count: int


@dataclass(frozen=True)
class Output:
    """What the command has written."""
    fd: int
    data: bytes


@dataclass(frozen=True)
class Journal:
    """Something that happened to the session."""
    kind: str  # "note", "source_failed", "trigger", "command_exited" or "stopped"
    source: str
    text: str
    time: int
    failed: bool


Event = Union[Record, Loss, Output, Journal]


@dataclass
class Account:
    """The events of one source."""
    produced: int = 0
    delivered: int = 0
    lost_at_source: int = 0  # The part of the loss that the plugin reported, such as kernel overruns.

    @property
    def lost(self) -> int:
        return self.produced - self.delivered


class Tally:
    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.cursors: dict[str, Message] = {}
        self.header: Message = None
        self.returncode: Optional[int] = None
        self.failures: list[str] = []

    def add(self, record: Message) -> Iterator[Event]:
        if record.name == "sonde-session":
            self.header = decode(pb.SessionHeader, record.data)
        elif record.name == "sonde-status":
            status = decode(pb.SourceStatus, record.data)
            yield from self._advance(status.source, status.produced, 0)
            self.accounts[status.source].lost_at_source = status.lost_at_source
        elif record.sequence or record.definition:
            yield from self._advance(record.name, record.event_total, record.event_count)
            cursor = self.cursors[record.name]
            cursor.sequence = max(cursor.sequence, record.sequence)
            cursor.definition = max(cursor.definition, record.definition)
            yield self._event(record)

    def _advance(self, source: str, total: int, count: int) -> Iterator[Loss]:
        if source not in self.accounts:
            if len(self.accounts) == _MAX_SOURCES:
                raise Error(Status.DATA_LOSS, "the device sends records of countless sources")
            self.accounts[source], self.cursors[source] = Account(), pb.SourceCursor(source=source)
        account = self.accounts[source]
        lost = account.lost
        account.delivered += count
        account.produced = max(account.produced + count, total)
        if account.lost > lost:
            yield Loss(source, account.lost - lost)

    def _event(self, record: Message) -> Event:
        if record.name == "sonde-output":
            output = decode(pb.CommandOutput, record.data)
            return Output(output.fd, output.data)
        if record.name != "sonde-journal":
            return Record(record.name, record.boottime, record.event_count, bool(record.definition),
                          record.generation, record.data)
        entry = decode(pb.JournalEntry, record.data)
        if entry.kind == entry.COMMAND_EXITED:
            self.returncode = -entry.signal or entry.exit_code
        elif entry.kind == entry.SOURCE_FAILED and len(self.failures) < _MAX_SOURCES:
            self.failures.append(f"{entry.source} failed: {entry.text}")
        kind = entry.Kind.Name(entry.kind).lower() if entry.kind in entry.Kind.values() else str(entry.kind)
        return Journal(kind, entry.source, entry.text, record.boottime, entry.failed)
