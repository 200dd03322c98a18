"""usage: hottest.py COMMAND...  Shows a command's load as it runs, and then its hottest functions.

It uses the device and the certificates that `sonde` would.
"""
import sys

import sonde

device = sonde.connect()
with device.stream(sonde.stats(0.2), sonde.cpu(), command=sys.argv[1:], path="hottest.htrace") as stream:
    for event in stream:
        if isinstance(event, sonde.Record) and event.source == "cpu-plugin":
            print(f"load {event.data.total_load:5.1f} %")
        elif isinstance(event, sonde.Loss):
            print(f"{event.source} lost {event.count} events")

HOTTEST = "SELECT function, count(*) AS samples FROM samples GROUP BY function ORDER BY samples DESC LIMIT 5"
for row in sonde.query("hottest.htrace", HOTTEST):
    print(f"{row['samples']:6} {row['function']}")
