"""The stream over TLS on loopback: its speed beside bare mbedTLS, its delays, and what an idle sonded costs."""
import collections
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from figures import percentile, report
from harness import BUILD, Pki, Server, sonde
from harness.numbered import source

PROGRAMS = BUILD / "tests/bench"
ROUNDS, ROUND_MS = 5, 500
FLAT_OUT = {"rate": 0, "paced": True}


def stream(server, measure, milliseconds, **settings):
    """The lists of values that stream_client prints, by name."""
    _, device, _, certs = server.device_flags()
    argv = [PROGRAMS / "stream_client", device, certs, str(milliseconds), source(**settings).config_data, measure]
    values = collections.defaultdict(list)
    for name, value in map(str.split, subprocess.check_output(argv, text=True).splitlines()):
        values[name].append(value if name == "cipher" else int(value))
    assert values["lost"] == [0]
    return values


def throughput(server, size, **target):
    ours, bare = [], []
    for _ in range(ROUNDS):
        run = stream(server, "rate", ROUND_MS, size=size, **FLAT_OUT)
        ours += run["rate"]
        bare.append(int(subprocess.check_output([PROGRAMS / "bare_tls", server.certs, *run["cipher"], str(ROUND_MS)])))
    report(f"payload of {size}-byte records", statistics.median(ours) / 1e6, "MB/s")
    report(f"  bare {run['cipher'][0]}", statistics.median(bare) / 1e6, "MB/s")
    report("  ratio", 100 * statistics.median(a / b for a, b in zip(ours, bare)), "%", **target)


def delays(what, values, at_most):
    report(f"{what}, median of {len(values)}", percentile(values, 50) / 1e6, "ms")
    report("  p99", percentile(values, 99) / 1e6, "ms", at_most=at_most)


def wake_ups(server):
    statuses = "".join(path.read_text() for path in Path(f"/proc/{server.pid}/task").glob("*/status"))
    return sum(map(int, re.findall(r"ctxt_switches:\s*(\d+)", statuses)))


def idle(server, what, seconds):
    time.sleep(0.5)
    before = wake_ups(server)
    time.sleep(seconds)
    report(f"idle sonded, {what}: resident", server.proc_status("VmRSS") * 1024 / 1e6, "MB", at_most=8)
    report(f"  wake-ups in {seconds} s", wake_ups(server) - before, at_most=0)


def main():
    with tempfile.TemporaryDirectory() as folder, Server(pki=Pki(folder)) as server:
        idle(server, "fresh", 3)
        throughput(server, 4096, at_least=75)
        throughput(server, 256)
        delays("plugin to callback, 1,000 events/s", stream(server, "delay", 3000, rate=1000)["delay"], 10)
        delays("a call beside a saturating stream", stream(server, "call", 3000, size=4096, **FLAT_OUT)["call"], 50)
        sonde("record", *server.device_flags(), "--stats-interval", "10ms", "-t", "1", "-o", Path(folder, "trace"))
        idle(server, "after all this", 3)


if __name__ == "__main__":
    main()
