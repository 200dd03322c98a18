"""One sonde farm record of 20, 60 and 200 real servers on loopback, each with --stats every 100 ms.

Each server has a pid namespace, and so sees its own processes as a device does, not those of the whole farm.
"""
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from figures import report, skip
from harness import SONDE, Pki, Server, htrace
from harness.farm import enlist, traces

SECONDS = 10
COUNTS = (20, 60, 200)
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def record(run, count):
    """The host's CPU seconds and peak bytes, and the manifest's entries."""
    # GNU time, because a child of this process would start out with this process's peak.
    usage = run.with_suffix(".usage")
    command = [SONDE, "farm", "record", "--tag", f"first{count}", "-o", run, "-t", str(SECONDS), "--stats",
               "--stats-interval", "100ms", "--timeout", "60s", "--patience", "60s"]
    host = subprocess.run(["/usr/bin/time", "-f", "%U %S %M", "-o", usage, *command], stderr=subprocess.PIPE, text=True)
    assert host.returncode == 0, host.stderr
    user, system, peak = map(float, usage.read_text().split())
    return user + system, peak * 1024, list(traces(run).values())


def measure(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["SONDE_INVENTORY"] = str(folder / "inventory.json")
    pki = Pki(folder)
    for number in range(max(COUNTS)):
        server = stack.enter_context(Server(pki=pki, wrapper=OWN_PROCESSES, plugin_dir=None))
        stack.callback(server.kill)  # unshare passes no signal on.
        enlist(f"rig{number}", server, *(f"first{count}" for count in COUNTS if number < count))

    cost = {}
    for count in COUNTS:
        run = folder / f"run{count}"
        cpu, peak, entries = record(run, count)
        files = [htrace.read(run / entry["file"], for_smartperf=False) for entry in entries]
        accounts = [trace.accounts[source] for trace in files for source in trace.header.sources]
        delivered = sum(account.delivered for account in accounts)
        starts = [trace.header.clocks.boottime for trace in files]
        cost[count] = cpu / delivered
        report(f"{count} devices: events lost", sum(account.lost for account in accounts), at_most=0)
        report(f"{count} devices: samples taken, of those due", 100 * delivered / (len(accounts) * SECONDS * 10), "%")
        report(f"{count} devices: host memory a device", peak / count / 1e6, "MB", at_most=1)
        report(f"{count} devices: host CPU time a device", 1000 * cpu / count, "ms")
        report(f"{count} devices: from the first start to the last", (max(starts) - min(starts)) / 1e6, "ms")
        report(f"{count} devices: the widest clock uncertainty",
               max(entry["clock"]["uncertainty_ns"] for entry in entries) / 1e6, "ms")
    report("host CPU time an event: 200 devices / 20", cost[200] / cost[20], at_most=1.2)


if os.geteuid() != 0:
    skip("200 devices in one run", "their namespaces need root")
else:
    with contextlib.ExitStack() as resources:
        measure(resources)
