"""An independent reader of .htrace files. It asserts what Sonde promises, and so refuses more than a real one would."""
import collections
import dataclasses
import hashlib
import struct
from pathlib import Path

from . import smartperf
from .schema import pb

HEADER = struct.Struct("<8sQII32sI6Q128s8sQ772s")
RECORDS, PERF_DATA, STANDALONE = 0, 1, 1000
CLOCKS = ("boottime", "realtime", "realtime_coarse", "monotonic", "monotonic_coarse", "monotonic_raw")

Section = collections.namedtuple("Section", "type clocks plugin_name duration payload encoded_records")


@dataclasses.dataclass
class Account:
    """The events of one source: produced = delivered + lost."""
    produced: int = 0
    before: int = 0  # Produced before this part of a split recording.
    delivered: int = 0
    lost_at_source: int = 0
    ended: bool = False
    sequence: int = 0
    definition: int = 0

    @property
    def lost(self):
        return self.produced - self.before - self.delivered

    def add_record(self, record):
        assert not self.ended, f"{record.name} goes on after its end"
        if record.definition:
            assert record.definition > self.definition, f"{record.name} repeats definition {record.definition}"
            self.definition = record.definition
            return
        assert record.sequence > self.sequence, f"{record.name} has record {record.sequence} after {self.sequence}"
        assert record.event_total - record.event_count >= self.produced, f"the count of {record.name} goes back"
        self.sequence, self.produced = record.sequence, record.event_total
        self.delivered += record.event_count

    def add_status(self, status):
        assert status.produced >= self.produced, f"the status of {status.source} is behind its records"
        self.produced, self.lost_at_source = status.produced, status.lost_at_source
        self.ended = status.ended or status.continued
        assert self.lost_at_source <= self.lost + self.before, f"{status.source} lost more at the source than in all"


class Trace:
    """The records of a file, or of a stream. `accounts` has an Account for each source."""

    def __init__(self, records, sections=()):
        self.records, self.sections = list(records), sections
        self.accounts = collections.defaultdict(Account)
        for record in self.records:
            if record.name == "sonde-status":
                status = pb.SourceStatus.FromString(record.data)
                self.accounts[status.source].add_status(status)
            elif record.name == "sonde-session":
                for before in pb.SessionHeader.FromString(record.data).before:
                    self.accounts[before.source] = Account(produced=before.produced, before=before.produced)
            elif record.sequence or record.definition:
                self.accounts[record.name].add_record(record)

    def named(self, name):
        return [record for record in self.records if record.name == name]

    def messages(self, name, message_type):
        """The decoded payloads of one name: `trace.messages("cpu-plugin", pb.CpuData)`."""
        return [message_type.FromString(record.data) for record in self.named(name)]

    @property
    def header(self):
        assert self.records[0].name == "sonde-session", "a trace opens with its session"
        return pb.SessionHeader.FromString(self.records[0].data)

    @property
    def journal(self):
        return self.messages("sonde-journal", pb.JournalEntry)

    def output(self, fd=1):
        """What the launched command wrote."""
        return b"".join(part.data for part in self.messages("sonde-output", pb.CommandOutput) if part.fd == fd)

    def check_whole(self):
        """It has its opening, one timeline, and the last word of every source."""
        header = self.header
        configs = [record.name for record in self.records[1:1 + len(header.sources)]]
        assert sorted(configs) == sorted(f"{source}_config" for source in header.sources)
        for source in header.sources:
            assert self.accounts[source].ended, f"{source} was cut"
        offset = header.clocks.realtime - header.clocks.boottime
        for record in self.records:
            is_unstamped = record.name.startswith("sonde-") and not record.tv_sec  # Bookkeeping has only `boottime`.
            if record.boottime and record.clock_id == record.CLOCKID_REALTIME and not is_unstamped:
                assert record.tv_sec * 10**9 + record.tv_nsec == record.boottime + offset, "REALTIME is not frozen"
        return self


def split_records(payload):
    """The whole records of a payload, and the number of bytes left over."""
    records, at = [], 0
    while (end := at + 4 + int.from_bytes(payload[at:at + 4], "little")) <= len(payload):
        records.append(payload[at + 4:end])
        at = end
    return records, len(payload) - at


def _read_section(data):
    assert len(data) >= HEADER.size, "a header is cut"
    magic, length, version, segments, digest, kind, *clocks, name, _, duration, padding = HEADER.unpack_from(data)
    assert (magic, version) == (b"OHOSPROF", 0x10000)
    assert HEADER.size < length <= len(data), f"a section claims {length} of {len(data)} bytes"
    assert kind in (RECORDS, PERF_DATA, STANDALONE) and not any(padding)
    payload = data[HEADER.size:length]
    assert digest == hashlib.sha256(payload).digest(), "the hash is wrong"
    records = []
    if kind == RECORDS:
        records, left_over = split_records(payload)
        assert left_over == 0, "the last record is cut"
        assert all(clocks) and duration and not any(name)
    assert segments == 2 * len(records)
    return Section(kind, dict(zip(CLOCKS, clocks)), name.rstrip(b"\0").decode(), duration, payload, records)


def read(path, for_smartperf=True, whole=True):
    """Reads a finished file, checking the container, the bookkeeping and what SmartPerf needs.

    Without `whole` it may have been cut and repaired.
    """
    data, sections = Path(path).read_bytes(), []
    while data or not sections:
        sections.append(_read_section(data))
        data = data[HEADER.size + len(sections[-1].payload):]
    assert sections[0].type == RECORDS
    encoded = [record for section in sections for record in section.encoded_records]
    trace = Trace(map(pb.ProfilerPluginData.FromString, encoded), sections)
    if whole:
        trace.check_whole()
    assert sections[0].clocks == {clock: getattr(trace.header.clocks, clock) for clock in CLOCKS}
    if for_smartperf:
        smartperf.check(trace, encoded)
    return trace


def read_unfinished(path):
    """The whole records so far of a file that is absent, growing or cut. Its header is not trusted."""
    data = Path(path).read_bytes() if Path(path).exists() else b""
    return Trace(map(pb.ProfilerPluginData.FromString, split_records(data[HEADER.size:])[0]))
