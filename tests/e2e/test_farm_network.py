"""A farm whose devices have networks and clocks of their own. Every address and rule is inside these namespaces."""
import signal
import subprocess
import time

import pytest
from harness import SONDE, config_text, htrace, numbered, wait_until
from harness.farm import check_each_number_once, enlist, numbers_so_far, outcomes, traces
from harness.programs import PATIENCE, Process


class Lab:
    """The host's network namespace, with a cable to that of each device. A cable has its device's name."""

    def __init__(self, holder, start_server):
        self.inside = ["nsenter", f"--target={holder.pid}", "--net"]
        self.start_server, self.count = start_server, 0

    def run(self, command, **options):
        return subprocess.run([*self.inside, *command], check=True, text=True, capture_output=True, **options).stdout

    def add(self, name, shift=0):
        self.count += 1
        net = f"10.0.{self.count}"
        apart = ["unshare", "--net", "--time", f"--boottime={shift}", f"--monotonic={shift}"]
        server = self.start_server(wrapper=apart, listen=["0.0.0.0:0"])
        self.run(["ip", "-batch", "-"], input=f"link add {name} type veth peer name eth0 netns {server.pid}\n"
                 f"address add {net}.1/24 dev {name}\nlink set {name} up\n")
        subprocess.run(["nsenter", f"--target={server.pid}", "--net", "ip", "-batch", "-"], check=True, text=True,
                       input=f"address add {net}.2/24 dev eth0\nlink set eth0 up\n")
        enlist(name, server, address=(f"{net}.2", server.address[1]))
        return server

    def drop(self, name, percent=100):
        """Packets from and to that device, in a table of its name."""
        some = f"numgen random mod 100 < {percent}" if percent < 100 else ""
        self.run(["nft", "-f", "-"], input=f"""table inet {name} {{
            chain in {{ type filter hook input priority 0; iifname {name} {some} counter drop; }}
            chain out {{ type filter hook output priority 0; oifname {name} {some} counter drop; }}
        }}""")

    def has_dropped(self, name):
        return "packets 0 " not in self.run(["nft", "list", "table", "inet", name])

    def mend(self, name):
        self.run(["nft", "delete", "table", "inet", name])

    def record(self, log, *flags):
        with open(log, "w") as stderr:
            return Process([*self.inside, SONDE, "farm", "record", *map(str, flags)], stderr=stderr)


@pytest.fixture
def lab(root, start_server):
    trial = "ip link add type veth && nft add table inet trial"
    if subprocess.run(["unshare", "--net", "--time", "sh", "-c", trial]).returncode:
        pytest.skip("needs network and time namespaces, veth and nftables")
    with Process(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield Lab(holder, start_server)


def epoch():
    """REALTIME minus BOOTTIME, from the tightest of some readings."""
    readings = [(time.clock_gettime_ns(time.CLOCK_BOOTTIME), time.time_ns(), time.clock_gettime_ns(time.CLOCK_BOOTTIME))
                for _ in range(20)]
    before, now, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return now - (before + after) // 2


def test_shifted_clocks_line_up_within_a_millisecond(lab, tmp_path):
    shifts = {"plain": 0, "hour": 3600, "year": 365 * 86400}
    for name, shift in shifts.items():
        lab.add(name, shift)

    def spread(run):
        with lab.record(tmp_path / "log", "-o", run, "-t", 1, "--stats", "--timeout", f"{PATIENCE}s") as host:
            assert host.wait(PATIENCE) == 0, (tmp_path / "log").read_text()
        errors = []
        for (name, _), entry in traces(run).items():
            clock, trace = entry["clock"], htrace.read(run / entry["file"])
            for moment in (trace.header.clocks.boottime, trace.named("cpu-plugin")[-1].boottime):
                since = moment - int(clock["device_ns"])
                aligned = int(clock["host_ns"]) + since + since * clock["drift_ppb"] // 10**9
                errors.append(aligned - (moment - shifts[name] * 10**9 + epoch()))
                assert abs(errors[-1]) <= clock["uncertainty_ns"] + 20_000  # Our own reading of the epoch.
        return max(errors) - min(errors)

    # The uncertainty has to hold every time. A machine that is very busy may spoil every round trip of a short run.
    assert any(spread(tmp_path / f"run{attempt}") < 1_000_000 for attempt in range(10))


def test_a_run_survives_a_partition_packet_loss_and_a_killed_device(lab, tmp_path):
    servers = {name: lab.add(name) for name in ("calm", "parted", "lossy", "killed")}
    run, log, config = tmp_path / "run", tmp_path / "log", tmp_path / "config"
    config.write_text(config_text(numbered.NAME, rate=200))

    def wait_for_more(*names):
        for name in names:
            goal = numbers_so_far(run / f"{name}.htrace") + 50
            wait_until(lambda: numbers_so_far(run / f"{name}.htrace") >= goal, f"records of {name}")

    with lab.record(log, "-o", run, "-c", config, "--timeout", "5s", "--keep-alive", "2m", "--require", 3) as host:
        wait_for_more(*servers)
        lab.drop("lossy", 15)
        lab.drop("parted")
        servers["killed"].kill()
        wait_for_more("calm", "lossy")
        wait_until(lambda: "parted: lost the link" in log.read_text() and lab.has_dropped("lossy"), "the trouble")
        lab.mend("parted")
        lab.mend("lossy")
        wait_for_more("parted", "lossy")
        host.send_signal(signal.SIGINT)
        assert host.wait(PATIENCE) == 0, log.read_text()
    assert outcomes(run) == {"calm": "ok", "parted": "ok", "lossy": "ok", "killed": "lost"}
    counts = {name: check_each_number_once(run / f"{name}.htrace", whole=name != "killed") for name in servers}
    assert counts["parted"] > counts["killed"] >= 50
