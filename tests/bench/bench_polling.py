"""What all polled plugins together cost sonded at 1 Hz, on a machine of its own: pid and mount namespaces, with a real
/proc and a laptop's sensors as plain files in /sys/class."""
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import cpu_seconds, report, skip
from harness import Server, Session, pb, plugin, records_of
from harness.hardware import Tree
from harness.programs import Process

SAMPLES = 20  # Two rounds of the periodic rereading.
WAKING = 10  # One process in so many runs between any two samples.

# As --stats, --gpu and --power set them.
CONFIGS = {
    "cpu-plugin": pb.CpuConfig(report_process_info=True),
    "memory-plugin": pb.MemoryConfig(all_counters=True),
    "process-plugin": pb.ProcessConfig(report_process_tree=True, report_cpu=True, report_diskio=True),
    "diskio-plugin": pb.DiskioConfig(report_io_stats="IO_REPORT"),
    "network-plugin": pb.NetworkConfig(),
    "gpu-plugin": pb.GpuConfig(),
    "xpower-plugin": pb.XpowerConfig(),
}


def percent_of_a_core(names, waking):
    """All threads of sonded, between the third sample and SAMPLES later."""
    with Server() as server:
        session = Session(server.connect_unix(), *(plugin(name, CONFIGS[name], interval=1000) for name in names))
        session.start()
        spent = []
        for response in session.fetch():
            for record in records_of(response):
                if record.name == "xpower-plugin":
                    assert pb.OptimizeReport.FromString(record.data).readings
                    spent.append(cpu_seconds(server.pid))
                    for process in waking:
                        process.send_signal(signal.SIGSTOP)
                        process.send_signal(signal.SIGCONT)
            if len(spent) > 2 + SAMPLES:
                return 100 * (spent[2 + SAMPLES] - spent[2]) / SAMPLES
    raise AssertionError("the session ended")


def measure(stack):
    tree = Tree(stack.enter_context(tempfile.TemporaryDirectory()))
    tree.laptop()
    subprocess.run(["mount", "--bind", tree.root / "sys/class", "/sys/class"], check=True)
    processes = []
    for count, target in ((100, 0.5), (300, 0.5)):
        processes += [stack.enter_context(Process(["sleep", "600"])) for _ in range(count - len(processes))]
        report(f"all 7 polled plugins at 1 Hz, {count} processes", percent_of_a_core(CONFIGS, processes[::WAKING]),
               "% of a core", at_most=target)
    report("gpu-plugin and xpower-plugin alone, 300 processes",
           percent_of_a_core(["gpu-plugin", "xpower-plugin"], processes[::WAKING]), "% of a core")


if os.geteuid() != 0:
    skip("all polled plugins at 1 Hz", "its namespaces need root")
elif "--inside" not in sys.argv:
    sys.exit(subprocess.call(["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", sys.executable,
                              Path(__file__), "--inside"]))
else:
    with contextlib.ExitStack() as resources:
        measure(resources)
