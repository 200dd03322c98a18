"""Reads what the nativehook plugin wrote, without Sonde's importer."""
import collections

from . import htrace
from .schema import pb

MMAP = 1


class Heap:
    def __init__(self, path):
        self.trace = htrace.read(path)
        self.entries = collections.defaultdict(list)
        for batch in self.trace.messages("nativehook", pb.BatchNativeHookData):
            for data in batch.events:
                self.entries[data.WhichOneof("event")].append(getattr(data, data.WhichOneof("event")))
        symbols = {symbol.id: symbol.name for symbol in self.entries["symbol_name"]}
        frames = {frame.id: symbols[frame.frame.symbol_name_id] for frame in self.entries["frame_map"]}
        self.stacks = {stack.id: [frames[frame] for frame in stack.frame_map_id] for stack in self.entries["stack_map"]}
        self.processes = list({process.pid: process for process in self.entries["process"]}.values())
        self.notes = "\n".join(entry.text for entry in self.trace.journal)

    def rows(self, function=None, kind=0):
        """The last statistics of each stack that has `function` in it."""
        last = {row.callstack_id: row for row in self.entries["statistics_event"] if row.type == kind}
        return [row for row in last.values() if function is None or function in self.stacks[row.callstack_id]]

    def total(self, field, function=None, kind=0):
        return sum(getattr(row, field) for row in self.rows(function, kind))

    def live(self, function, kind=0):
        return self.total("apply_size", function, kind) - self.total("release_size", function, kind)

    def events(self, name, function):
        return [event for event in self.entries[name] if function in self.stacks.get(event.stack_id, ())]
