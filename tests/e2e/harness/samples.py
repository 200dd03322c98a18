"""An independent decoder of perf-plugin's records. It asserts that every id is defined before it is used."""
import collections
import itertools

from .schema import pb

Frame = collections.namedtuple("Frame", "name module")


class Sample(collections.namedtuple("Sample", "time thread frames end weight event cpu")):
    """`frames` are outermost first."""

    @property
    def names(self):
        return [frame.name for frame in self.frames]

    @property
    def is_whole(self):
        return self.end == pb.STACK_END_COMPLETE


def decode(records, plugin="perf-plugin"):
    strings, modules, frames, threads, events, samples = {0: None}, {}, {}, {}, {}, []
    stacks = {end: ((), end) for end in range(16)}
    for record in (record for record in records if record.name == plugin):
        message = pb.PerfRecord.FromString(record.data)
        new, rows = message.definitions, message.samples
        events.update((event.id, event) for event in message.events)
        strings.update(enumerate(new.strings.texts, new.strings.first_id))
        modules.update((module.id, module) for module in new.modules)
        threads.update((thread.id, thread) for thread in new.threads)
        for number, (name, module) in enumerate(zip(new.frames.names, new.frames.modules), new.frames.first_id):
            frames[number] = Frame(strings[name], modules[module])
        for number, (up, frame) in enumerate(zip(new.stacks.caller_distances, new.stacks.frames), new.stacks.first_id):
            outer, end = stacks[number - up]
            stacks[number] = (*outer, frames[frame]), end
        assert len(rows.stacks) == record.event_count
        columns = zip(itertools.accumulate(rows.time_deltas), rows.threads, rows.stacks,
                      itertools.accumulate(rows.weight_deltas), rows.events or [0] * len(rows.cpus), rows.cpus,
                      strict=True)
        samples += [Sample(time, threads[thread], *stacks[stack], weight, events[event], cpu)
                    for time, thread, stack, weight, event, cpu in columns]
    assert all(a.time <= b.time for a, b in itertools.pairwise(samples))
    return samples
