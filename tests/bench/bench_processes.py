"""What a sample of 1,000 processes costs sonded, beside `pidstat -urd -p ALL` running at the same time."""
import contextlib
import os
import signal
import subprocess

from figures import cpu_seconds, report
from harness import Server, Session, pb, plugin
from harness.session import records_of

PROCESSES = 1000
SAMPLES = 10  # A whole round of the plugin's periodic rereading.


@contextlib.contextmanager
def sleepers():
    """Gives the id of their process group."""
    children = [subprocess.Popen(["sleep", "600"], process_group=0)]
    group = children[0].pid
    try:
        while len(children) < PROCESSES:
            children.append(subprocess.Popen(["sleep", "600"], process_group=group))
        yield group
    finally:
        os.killpg(group, signal.SIGKILL)
        for child in children:
            child.wait()


def measure(group, wake, pss):
    """CPU seconds per sample of sonded and of pidstat. Both include the first sample, which costs sonded most."""
    config = pb.ProcessConfig(report_process_tree=True, report_cpu=True, report_diskio=True, report_pss=pss)
    with Server() as server:
        session = Session(server.connect_unix(), plugin("process-plugin", config, interval=1000))
        # It reads once more than it prints.
        peer = subprocess.Popen(["pidstat", "-urd", "-p", "ALL", "1", str(SAMPLES - 1)], stdout=subprocess.DEVNULL)
        before = cpu_seconds(server.pid)
        session.start()
        samples = 0
        for response in session.fetch():
            for record in records_of(response):
                if record.name == "process-plugin":
                    processes = pb.ProcessData.FromString(record.data).processesinfo
                    assert sum(info.HasField("diskinfo") and info.rss_kb > 0 for info in processes) >= PROCESSES
                    samples += 1
            if samples >= SAMPLES:
                break
            if wake:
                os.killpg(group, signal.SIGSTOP)
                os.killpg(group, signal.SIGCONT)
        ours = (cpu_seconds(server.pid) - before) / samples
        _, status, usage = os.wait4(peer.pid, 0)
        assert status == 0
        return ours, (usage.ru_utime + usage.ru_stime) / SAMPLES


with sleepers() as sleeping:
    for case, wakes, with_pss in (("asleep", False, False), ("all waking", True, False),
                                  ("all waking, with PSS", True, True)):
        sonded, pidstat = measure(sleeping, wakes, with_pss)
        report(f"1,000 processes, {case}: sonded", sonded * 1000, "ms")
        report(f"1,000 processes, {case}: of pidstat's CPU", sonded / pidstat, "x", at_most=0.5)
