"""Seeded faults, and the one checker of what must hold after each. tests/faults runs their long form."""
import collections
import contextlib
import os
import random
import re
import subprocess
import time
from pathlib import Path

import pytest

from . import htrace, numbered, samples, timing
from .allocator import Allocator
from .analysis import query
from .kernel import instances_of, private_tracefs
from .programs import PATIENCE, SANITIZER, start_sonde, wait_until
from .schema import pb
from .server import Server
from .session import config_text
from .targets import running, traps
from .wire import Connection

SEED = os.environ.get("SONDE_FAULT_SEED")

# Everything that needs no special hardware, on the program tests/workloads/steady.c.
SOURCES = ["--stats", "--cpu", "--off-cpu", "--sched", "--heap", "--sections", "--fps", "--probe=steady_step",
           "--watch=steps", "--sysevents", "--log"]

# What a server at rest may have gained: SQLite's pages, the buffers of zstd and libevent's tables.
CACHED_BYTES, CACHED_BLOCKS = 4 << 20, 1000


def form(quick, long):
    return long if SEED else quick


def build_steady(folder):
    return timing.build(folder / "steady", "tests/workloads/steady.c", *timing.TRACE_FLAGS)


def holdings(pid):
    """Counts a process's descriptors by what they are, its threads and children, and its rings."""
    proc, found = Path(f"/proc/{pid}"), collections.Counter()
    for link in (proc / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found["descriptor", re.sub(r"\[\d+]", "", os.readlink(link))] += 1
    for task in (proc / "task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found["thread", ""] += 1
            found["child", ""] += len((task / "children").read_text().split())
    mappings = re.findall(r"^\w+-\w+ (?:\S+ +){4}(.*)(?:\n.*)*?\nVmFlags:(.*)", (proc / "smaps").read_text(), re.M)
    found.update(("mapping", name) for name, flags in mappings if {"dc", "ms"} & set(flags.split()))
    return found


def check_records(trace):
    """What survived decodes, and the example plugin's own numbers agree with the server's count."""
    samples.decode(trace.records)
    assert len(numbered.events(trace.records)) == trace.accounts[numbered.NAME].delivered


def check_file(path, whole=False):
    """It opens, and the loss that sonde reports is what an independent reader finds missing."""
    trace = htrace.read(path, for_smartperf=False) if whole else htrace.read_unfinished(path)
    check_records(trace)
    for name, delivered, lost, damaged in query(path, "SELECT name, delivered, lost, damaged_records FROM source"):
        account = trace.accounts[name]
        if name in trace.header.sources:
            assert (delivered, lost, damaged) == (account.delivered, account.lost, 0), name
    return trace


def check_output(client, path):
    """The file of a `sonde record` that has ended: empty or absent until the recording begins, and whole on success."""
    if client.returncode == 0 or path.exists() and path.stat().st_size:
        check_file(path, whole=client.returncode == 0)


class Rig:
    """A sonded whose resources are counted. check() is for after each fault; leaving the block looks at its exit.

    `state` is the way to its state folder, if that is not the usual one. The other arguments are Server's.
    """

    def __init__(self, folder, seed, *flags, wrapper=(), state=None, **options):
        self.folder, self.chance = folder, random.Random(f"{SEED or 1} {seed}")
        self.allocator = Allocator.create(folder / "allocator")
        self.tracefs = self.program = self.target = None
        self._stack = contextlib.ExitStack()
        self.server = Server(*flags, wrapper=[*wrapper, *self.allocator.wrapper], **options)
        self._state = state or self.server.state
        self.server.stop()
        assert self.allocator.calls, "the allocator was not loaded"
        self._blocks_at_exit = self.allocator.blocks  # The loader's, with nothing done.
        self.server.start()
        self._settle()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._stack, self.server:
            self.control.close()
            try:
                if not exception[0]:
                    self._end_target()
                    self.server.stop()
            finally:
                print(self.server.log[-10_000:])
        # Under ASan, its own leak check has had the word.
        assert exception[0] or SANITIZER or self.allocator.blocks == self._blocks_at_exit, "memory has leaked"

    def _settle(self):
        self.control = Connection.unix(self.server.socket)
        self.control.call("ListRecordings")
        self._holdings = holdings(self.server.pid)
        self._memory = self.allocator.bytes, self.allocator.blocks

    def restart(self):
        """After kill -9. The new server must clear up behind the old."""
        self.control.close()
        left = instances_of(self.tracefs, self.server) if self.tracefs else []
        self.server.start()
        wait_until(lambda: not any(path.exists() for path in left), "the old tracefs instances to be removed")
        self._settle()

    def start_target(self):
        """Starts a new one. From now on, record() turns every source on."""
        if not self.program:
            if os.geteuid() != 0 or not all(Path("/sys/bus/event_source/devices", name).exists()
                                            for name in ("uprobe", "breakpoint")):
                pytest.skip("needs root, uprobes and watchpoints")
            self.tracefs = self._stack.enter_context(private_tracefs())
            self.program = build_steady(self.folder)
        self._end_target()
        self.target = self._stack.enter_context(running(self.program))

    def _end_target(self):
        if self.target and self.target.returncode is None:
            self.target.communicate(timeout=PATIENCE)
            assert self.target.returncode == 0, "the profiled program was harmed"

    def record(self, *flags, device=None, numbers=(), **options):
        """Starts `sonde record` of the example plugin, and of the target if there is one."""
        config = self.folder / "config"
        config.write_text(config_text(numbered.NAME, **{"rate": 1000, **dict(numbers)}))
        sources = [*SOURCES, "--pid", self.target.pid] if self.target else []
        return start_sonde("record", *(device or ["--device", f"unix:{self.server.socket}"]), "-c", config, *sources,
                           *flags, stdout=subprocess.DEVNULL, **options)

    def pause(self, longest):
        """A random while, more often short. No outcome depends on it."""
        time.sleep(self.chance.random() ** 2 * longest)

    def _is_at_rest(self):
        assert self.server.process.poll() is None, f"sonded died with {self.server.process.returncode}"
        self._excess = holdings(self.server.pid) - self._holdings
        return not self._excess and not self.control.call("ListSessions").sessions

    def _check_recordings(self):
        recordings = self.control.call("ListRecordings").recordings
        traces = {}
        for recording in recordings:
            assert recording.state != pb.RecordingInfo.RECORDING, f"{recording.name} never ends"
            for file in recording.files:
                pieces = self.control.start("ReadRecording", name=recording.name, file=file.name)
                (self.folder / "pulled").write_bytes(b"".join(piece.data for piece in pieces))
                htrace.read(self.folder / "pulled", for_smartperf=False, whole=False)
                traces[file.name] = check_file(self.folder / "pulled", recording.state == pb.RecordingInfo.FINISHED)
            self.control.call("RemoveRecording", name=recording.name)
        assert self.control.call("ListRecordings").used_bytes == 0, "the quota has leaked"
        assert not os.listdir(self._state / "recordings") and not list(self._state.glob("*damaged*"))
        return traces

    def check(self):
        """The server lives and has let go of everything, and its recordings are sound. Gives them, and removes them."""
        try:
            wait_until(self._is_at_rest, "sonded to come to rest")
        except AssertionError as error:
            raise AssertionError(f"{error}; it holds {self._excess}") from None
        if not SANITIZER:
            assert self.allocator.bytes < self._memory[0] + CACHED_BYTES
            assert self.allocator.blocks < self._memory[1] + CACHED_BLOCKS
        if self.target:
            assert not instances_of(self.tracefs, self.server)
            if self.target.returncode is None:
                assert self.target.poll() is None, f"the profiled program died with {self.target.returncode}"
                wait_until(lambda: not traps(self.target, self.program), "the probes to go")
        return self._check_recordings()
