"""Fixture trees for hardware that test machines lack, written from the kernel's ABI documents:
gpu/drm-usage-stats.rst and its drivers' pages, sysfs-class-power, -hwmon, -thermal, -devfreq and -powercap."""
import os
from pathlib import Path

from .session import Session, plugin

HZ = os.sysconf("SC_CLK_TCK")


class Tree:
    """For `sonded --fixture-root`. A file changes all at once, as the kernel's do."""

    def __init__(self, root):
        self.root = Path(root)
        self.cpu(0)

    def write(self, folder, **files):
        """`__` in a name stands for a slash."""
        for name, value in files.items():
            path = self.root / folder / name.replace("__", "/")
            path.parent.mkdir(parents=True, exist_ok=True)
            (self.root / "new").write_text(f"{value}\n")
            (self.root / "new").chmod(0o644)
            (self.root / "new").rename(path)

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).unlink(missing_ok=True)
        (self.root / path).symlink_to(target)

    def hang(self, path):
        """Makes it a file that answers only what is written to the result."""
        (self.root / path).unlink()
        os.mkfifo(self.root / path)
        return open(self.root / path, "r+b", buffering=0)

    def cpu(self, busy_seconds):
        times = f"{round(busy_seconds * HZ)} 0 0 1000 0 0 0 0 0 0"
        self.write("proc", stat=f"cpu  {times}\ncpu0 {times}")

    def process(self, pid, name, cpu_seconds=0, start=1):
        stat = f"{pid} ({name}) S 1 1 1 0 -1 0 0 0 0 0 {round(cpu_seconds * HZ)} 0 0 0 20 0 1 0 {start} 4096 1"
        self.write(f"proc/{pid}", stat=stat, status=f"Uid:\t{os.getuid()}\t{os.getuid()}\t{os.getuid()}")
        self.write(f"proc/{pid}/task/{pid}", stat=stat)

    def card(self, number, name, driver, **files):
        """Gives the folder of its device."""
        device = f"sys/devices/{name}"
        self.write(device, **{"power__runtime_status": "active", f"drm__card{number}__dev": f"226:{number}", **files})
        self.link(f"{device}/driver", f"../../bus/drivers/{driver}")
        for node in (f"card{number}", f"card{number}-DP-1", f"renderD{128 + number}"):
            self.link(f"sys/class/drm/{node}/device", self.root / device)
        return device

    def client(self, pid, fd, keys, node="renderD128"):
        self.link(f"proc/{pid}/fd/{fd}", f"/dev/dri/{node}")
        lines = "".join(f"\ndrm-{key}:\t{value}" for key, value in keys.items())
        self.write(f"proc/{pid}/fdinfo", **{str(fd): f"pos:\t0\nflags:\t0100002\nmnt_id:\t26\nino:\t685{lines}"})

    def laptop(self):
        """Intel: an ACPI battery that counts energy, RAPL, and i915."""
        self.write("sys/class/power_supply/BAT0", type="Battery", status="Discharging", present=1, capacity=80,
                   voltage_now=11_400_000, power_now=9_000_000, energy_now=40_000_000, energy_full=50_000_000)
        self.write("sys/class/power_supply/AC", type="Mains", online=0)
        for zone, name in (("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core"),
                           ("intel-rapl-mmio:0", "package-0")):
            self.write(f"sys/class/powercap/{zone}", name=name, energy_uj=1_000_000,
                       max_energy_range_uj=262_143_328_850)
        self.write("sys/class/thermal/thermal_zone0", type="x86_pkg_temp", temp=55_000, trip_point_0_type="passive",
                   trip_point_0_temp=90_000, trip_point_1_type="passive", trip_point_1_temp=-274_000)
        self.write("sys/class/thermal/cooling_device0", type="Processor", cur_state=0)
        self.write("sys/class/thermal/cooling_device1", type="Fan", cur_state=1)
        self.write("sys/class/hwmon/hwmon0", name="coretemp", temp1_input=54_000, temp1_label="Package id 0")
        self.write("sys/class/hwmon/hwmon1", name="BAT0", in0_input=11_400, power1_input=9_000_000)
        self.link("sys/class/hwmon/hwmon1/device/subsystem", "../../power_supply")
        for cpu in range(2):
            self.write(f"sys/devices/system/cpu/cpu{cpu}", thermal_throttle__core_throttle_count=3,
                       thermal_throttle__package_throttle_count=7, topology__thread_siblings_list=cpu,
                       topology__core_siblings_list="0-1")
        self.write("sys/class/backlight/intel_backlight", actual_brightness=400)
        self.card(0, "0000:00:02.0", "i915")
        self.write("sys/class/drm/card0", gt_act_freq_mhz=350)


def two_samples(server, name, config, message, change=lambda: None, target=None):
    """A plugin's first sample, and its last, after `change()`. Then the session's notes."""
    session = Session(server.connect_unix(), plugin(name, config, interval=3_600_000), target=target)
    session.start()
    records = session.collect(until=lambda records: any(record.name == name for record in records) and not change())
    first, last = (message.FromString(record.data) for record in records if record.name == name)
    return first, last, "".join(record.data.decode(errors="replace") for record in records if record.name != name)
