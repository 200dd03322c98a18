"""Decodes the records of the example plugin, plugins/example/numbers.c."""
import collections
import struct

from .session import plugin

NAME = "numbers-plugin"
EVENT_HEAD = struct.Struct("<QQI")
RAMP = bytes(range(256))

Event = collections.namedtuple("Event", "number time name")


def source(**settings):
    return plugin(NAME, **settings)


def numbers(records, names=8):
    return [event.number for event in events(records, names)]


def has_reached(number):
    """For Session.collect(until=...)."""
    return lambda records: any(record.name == NAME and record.event_total >= number for record in reversed(records))


def events(records, names=8):
    """Each event must be intact, have the right name defined before it, and agree with the server's count.

    `names` is that of the plugin's config.
    """
    defined, found, watermark = {}, [], 0
    for record in records:
        if record.name != NAME:
            continue
        data = record.data
        if record.definition:
            defined[record.generation, int.from_bytes(data[:4], "little")] = data[4:].decode()
            continue
        number, time, name_id = EVENT_HEAD.unpack_from(data)
        name = defined.get((record.generation, name_id), "undefined")
        assert name.rstrip(".") == f"name-{(number - 1) % names if names else number}", f"event {number} is {name}"
        filler = data[EVENT_HEAD.size:]
        assert filler == (RAMP * (len(filler) // 256 + 2))[number % 256:][:len(filler)], f"event {number} is damaged"
        assert (record.event_count, record.event_total) == (1, number)
        assert time >= watermark, f"event {number} is older than a watermark before it"
        watermark = max(watermark, record.watermark)
        found.append(Event(number, time, name))
    return found
