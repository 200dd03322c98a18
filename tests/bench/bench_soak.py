"""Memory over 20 minutes with many sources on, while short sessions come and go. SONDE_SOAK_MINUTES is the time."""
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from figures import report, skip
from harness import Pki, Server, sonde, start_sonde
from harness.analysis import query
from harness.faults import SOURCES, build_steady, holdings
from harness.programs import PATIENCE
from harness.targets import running

MINUTES = float(os.environ.get("SONDE_SOAK_MINUTES", 20))
PERIOD = 5


def resident_mib(pid):
    """Its own memory, and that of the rings which it shares. Those have a fixed size, and count as far as touched."""
    status = Path(f"/proc/{pid}/status").read_text()
    return [int(re.search(rf"^Rss{kind}:\s*(\d+)", status, re.M)[1]) / 1024 for kind in ("Anon", "Shmem")]


def watch(server, processes, folder):
    samples, begun = {name: [] for name in processes}, time.monotonic()
    for turn in range(int(MINUTES * 60 / PERIOD)):
        sonde("record", *server.device_flags(), "--stats", "--cpu", "-t", "0.2", "-o", folder / "visit.htrace")
        time.sleep(max(begun + (turn + 1) * PERIOD - time.monotonic(), 0))
        for name, process in processes.items():
            assert process.poll() is None, f"{name} has ended"
            samples[name].append(resident_mib(process.pid))
    return samples


def report_memory(name, samples):
    """The first quarter is for rings and tables to fill."""
    own, shared = zip(*samples)
    size = len(own) // 4
    quarters = [statistics.median(own[start:start + size]) for start in range(0, 4 * size, size)]
    for number, median in enumerate(quarters, 1):
        report(f"{name}: its own memory in quarter {number}", median, "MiB")
    report(f"{name}: growth from the second quarter to the last", quarters[3] - quarters[1], "MiB", at_most=1)
    report(f"{name}: shared rings at the end", shared[-1], "MiB")


def main(folder):
    out = folder / "soak.htrace"
    with Server(pki=Pki(folder / "pki")) as server, running(build_steady(folder)) as target:
        sonde("sessions", *server.device_flags())
        before = holdings(server.pid)
        with start_sonde("record", *server.device_flags(), *SOURCES, "--pid", target.pid, "-o", out,
                         stderr=None) as client:
            samples = watch(server, {"sonded": server.process, "sonde": client, "the program": target}, folder)
            client.terminate()
            assert client.wait(PATIENCE) == 0
        time.sleep(1)  # The client does not wait for the session to be freed.
        report("descriptors, threads and mappings left in sonded", (holdings(server.pid) - before).total(), at_most=0)
    for name in samples:
        report_memory(name, samples[name])
    [[sources, delivered, lost]] = query(out, "SELECT count(*), sum(delivered), sum(lost) FROM source "
                                              "WHERE name NOT LIKE 'sonde-%'", timeout=10 * PATIENCE)
    report(f"events from {sources} sources", delivered)
    report("events lost", lost)


if os.geteuid() == 0:
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
else:
    skip("the soak", "needs root")
