"""xpower-plugin, on fixture trees of several drivers, and sonde report power."""
import json
from subprocess import PIPE

import pytest
from pytest import approx

from harness import RpcError, Session, pb, plugin, records_of, sonde
from harness.analysis import BOOT, query, record, report, section
from harness.hardware import Tree, two_samples
from harness.programs import Process

NAME = "xpower-plugin"
S = 10**9
BATTERY, PACKAGE = "sys/class/power_supply/BAT0", "sys/class/powercap/intel-rapl:0"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "root")


@pytest.fixture
def device(tree, start_server):
    return start_server("--fixture-root", tree.root)


def sample(device, change=lambda: None, **config):
    return two_samples(device, NAME, pb.XpowerConfig(**config), pb.OptimizeReport, change)


def readings(data):
    return {reading.name: reading.value for reading in data.readings}


def joules(data):
    return {meter.name: meter.joules for meter in data.meters}


def watts(data):
    return {meter.name: meter.joules * S / (meter.to - getattr(meter, "from")) for meter in data.meters}


def events(data):
    return {(event.AbnormalType.Name(event.abnormal_type), event.subject): (event.value, event.threshold)
            for event in data.abnormal_events.events}


def test_a_laptop(tree, device):
    tree.laptop()
    first, last, _ = sample(device, lambda: tree.write(PACKAGE, energy_uj=901_000_000))
    assert readings(first) == {
        "battery/BAT0/level": 80, "battery/BAT0/voltage": 11.4, "battery/BAT0/energy": 40, "battery/BAT0/charging": 0,
        "supply/AC/online": 0, "hwmon/coretemp/Package id 0": 54, "thermal/x86_pkg_temp": 55, "cooling/Processor": 0,
        "cooling/Fan": 1, "throttle/cpu0/core": 3, "throttle/cpu1/core": 3, "throttle/cpu0/package": 7,
        "backlight/intel_backlight": 400}
    assert not first.meters and not events(last) and last.message_type == 63
    assert list(joules(last)) == ["rapl/package-0", "battery/BAT0", "rapl/package-0/core"]
    assert joules(last)["rapl/package-0"] == 900 and watts(last)["battery/BAT0"] == approx(9)
    assert (last.real_battery.level, last.real_battery.screen, last.thermal_report.shell_temp) == (80, 1, 55)


@pytest.mark.parametrize("files, amperes, power", [
    ({"status": "Discharging", "current_now": 500_000}, -0.5, 2),
    ({"status": "Discharging", "current_now": -500_000}, -0.5, 2),
    ({"status": "Charging", "current_now": -500_000}, 0.5, None),
    ({"status": "Unknown", "current_avg": -250_000}, -0.25, 1),
    ({"current_now": 250_000}, 0.25, None),
    ({"status": "Full", "current_now": 0}, 0, None),
    ({"status": "Discharging", "power_now": -3_000_000}, None, 3),
    ({"status": "Discharging"}, None, None),
], ids=["acpi", "bq27xxx", "inverted", "max17042", "no status", "full", "signed power", "voltage only"])
def test_batteries_differ_in_sign_and_in_their_files(tree, device, files, amperes, power):
    tree.write(BATTERY, type="Battery", voltage_now=4_000_000, charge_now=1_500_000, charge_full=3_000_000, **files)
    tree.write("sys/class/power_supply/hidpp_battery_0", type="Battery", scope="Device", capacity=5)
    _, data, _ = sample(device)
    assert readings(data).get("battery/BAT0/current") == amperes and readings(data)["battery/BAT0/level"] == 50
    assert watts(data) == ({"battery/BAT0": approx(power)} if power else {}) and "hidpp" not in str(data)
    assert list(data.real_battery.real_current) == ([] if amperes is None else [1000 * amperes])
    assert (data.real_battery.capacity, data.real_battery.gas_gauge) == (3000, 1500)


def test_a_battery_without_a_rate_gives_the_energy_that_it_lost(tree, device):
    tree.write(BATTERY, type="Battery", status="Discharging", present=1, energy_now=40_000_000)
    assert joules(sample(device, lambda: tree.write(BATTERY, energy_now=39_990_000))[1]) == {"battery/BAT0": approx(36)}
    removed = sample(device, lambda: tree.write(BATTERY, present=0, energy_now=0))[1]
    assert not removed.meters and not removed.readings and not removed.HasField("real_battery")


def test_a_counter_wraps_only_if_it_has_a_range(tree, device):
    def change():
        tree.write(PACKAGE, energy_uj=2_000_000)
        tree.write("sys/class/hwmon/hwmon0", energy1_input=5, energy2_input=4_000_000)

    tree.write(PACKAGE, name="package-0", energy_uj=262_140_000_000, max_energy_range_uj=262_143_000_000)
    tree.write("sys/class/hwmon/hwmon0", name="i915", energy1_input=9_000_000, energy2_input=1_000_000)
    assert joules(sample(device, change)[1]) == {"rapl/package-0": approx(5), "hwmon/i915/energy2": 3}


def test_hwmon_rails_are_ranked(tree, device):
    tree.write("sys/class/hwmon/hwmon0", name="ina3221", in1_label="VDD_CPU", in1_input=5000, curr1_input=400,
               in4_input=2000, curr4_input=400)  # The first shunt's microvolts, and the sum of the currents.
    for number in (1, 2):
        tree.write(f"sys/class/hwmon/hwmon{number}", name="ina226", power1_input=number * 3_000_000)
    tree.write("sys/class/hwmon/hwmon3", name="amdgpu", power1_average=30_000_000, power1_label="PPT")
    tree.write("sys/class/hwmon/hwmon4", name="nct6775", in1_input=1000, curr1_input=1000)
    tree.write("sys/class/hwmon/hwmon5", name="amdgpu", power1_input=1, device__drm__card1="",
               device__power__runtime_status="suspended")
    _, data, _ = sample(device, lambda: tree.write("sys/class/hwmon/hwmon3", power1_average=50_000_000))
    assert list(watts(data).items()) == [("hwmon/amdgpu/PPT", approx(40)), ("hwmon/ina226/power1#2", approx(6)),
                                         ("hwmon/ina226/power1", approx(3)), ("hwmon/ina3221/VDD_CPU", approx(2))]
    assert data.estimate_basis == "hwmon/ina3221/VDD_CPU" and "hwmon/ina3221/in4" not in readings(data)
    assert sample(device, cpu_meter="hwmon/ina226/power1")[1].estimate_basis == "hwmon/ina226/power1"
    with pytest.raises(RpcError, match="no meter 'cpu'; this device has hwmon/ina3221/VDD_CPU, "):
        sample(device, cpu_meter="cpu")


def test_a_chip_may_keep_its_files_with_its_device(tree, device):
    tree.write("sys/class/hwmon/hwmon0/device", name="power_meter", power1_average=120_000_000)
    assert watts(sample(device)[1]) == {"hwmon/power_meter/power1": approx(120)}


def test_thermal_zones(tree, device):
    tree.write("sys/class/thermal/thermal_zone0", type="INT3400 Thermal", mode="enabled", temp=20_000)
    tree.write("sys/class/thermal/thermal_zone1", type="acpitz", mode="disabled", temp=61_000,  # A daemon rules it.
               trip_point_0_type="critical", trip_point_0_temp=100_000,
               trip_point_1_type="active0", trip_point_1_temp=60_000)
    _, data, _ = sample(device)
    assert readings(data) == {"thermal/acpitz": 61} and not events(data) and data.thermal_report.thermal_level == 1


def test_processes_share_the_package_s_energy_by_cpu_time(tree, device):
    def run(seconds):
        tree.cpu(10 * seconds)
        tree.write(PACKAGE, energy_uj=seconds * 100_000_000)
        for pid, name, part in ((10, "light", 2), (11, "heavy", 6), (12, "idle", 0)):
            tree.process(pid, name, part * seconds)

    tree.laptop()
    run(1)
    _, data, _ = sample(device, lambda: run(2))
    whole = watts(data)["rapl/package-0"] * (data.to - getattr(data, "from")) / S
    assert [(share.name, share.cpu_time_ns, share.estimated_joules) for share in data.shares] == [
        ("heavy", 6 * S, approx(0.6 * whole)), ("light", 2 * S, approx(0.2 * whole))]
    assert data.estimate_basis == "rapl/package-0" and data.component_top.cpu.appname == ["heavy", "light"]

    _, data, _ = sample(device, lambda: run(3), bundle_name="light", message_type=["APP_STATISTIC", "APP_DETAIL"])
    [share] = data.shares
    assert (data.app_statistic.cpu.time, data.app_statistic.cpu.energy) == (2000, round(1000 * share.estimated_joules))
    assert (data.app_detail.cpu.thread_name, data.app_detail.cpu.thread_time) == (["light"], [2000])
    assert data.message_type == 6 and not data.readings


def test_real_processes_get_a_share_when_they_wake(root, tree, start_server):
    tree.write(BATTERY, type="Battery", status="Discharging", power_now=9_000_000)
    mount = f'mount --bind {tree.root}/sys/class /sys/class && exec "$@"'
    device = start_server(wrapper=["unshare", "--mount", "sh", "-c", mount, "sh"])
    with Process(["sh", "-c", "echo; read go; while :; do :; done"], stdin=PIPE, stdout=PIPE, bufsize=0) as child:
        def share(data):
            return sum(share.estimated_joules for share in data.shares if share.pid == child.pid)

        child.stdout.readline()
        data = watch(device, share, lambda count: count == 3 and child.stdin.write(b"\n"))
        assert data.estimate_basis == "battery/BAT0"
        assert sum(one.estimated_joules for one in data.shares) <= 9.001 * (data.to - getattr(data, "from")) / S


def test_thresholds_make_events(tree, device):
    def change():
        tree.write("sys/class/thermal", thermal_zone0__temp=95_500, cooling_device0__cur_state=2)
        tree.write("sys/devices/system/cpu/cpu1/thermal_throttle", core_throttle_count=8)
        tree.write(BATTERY, capacity=9)

    tree.laptop()
    _, data, _ = sample(device, change, max_watts=8)
    assert events(data) == {
        ("HOT", "thermal/x86_pkg_temp"): (95.5, 90), ("THROTTLED", "cooling/Processor"): (2, 0),
        ("THROTTLED", "throttle/cpu1/core"): (5, 0), ("LOW_BATTERY", "battery/BAT0"): (9, 10),
        ("HIGH_POWER", "battery/BAT0"): (approx(9), 8)}
    assert data.abnormal_events.count == 5 and data.thermal_report.thermal_level == 2


def watch(device, until, between):
    """Calls `between(samples)` after each sample, until `until(the latest)`. Gives that one."""
    session = Session(device.connect_unix(), plugin(NAME, pb.XpowerConfig(), interval=100))
    session.start()
    count = 0
    for response in session.fetch():
        for data in (pb.OptimizeReport.FromString(one.data) for one in records_of(response) if one.name == NAME):
            if until(data):
                return data
            count += 1
            assert count < 600, "it never came"
            between(count)


def test_a_busy_process_is_an_event(tree, device):
    tree.laptop()
    tree.process(10, "spinner")
    assert list(events(watch(device, events, lambda count: tree.process(10, "spinner", 100 * count)))) == [
        ("HEAVY_LOAD", "spinner (10)")]


@pytest.mark.threaded
def test_a_bad_node_costs_only_its_value(tree, device):
    tree.laptop()
    tree.write(BATTERY, voltage_now="")
    tree.write("sys/class/thermal/thermal_zone0", temp="n/a")
    with tree.hang(f"{BATTERY}/capacity"):
        first, last, notes = sample(device, (tree.root / "sys/class/power_supply/AC/online").unlink)
    assert set(readings(first)) - set(readings(last)) == {"supply/AC/online"} and len(last.meters) == 3
    assert not {"battery/BAT0/level", "battery/BAT0/voltage", "thermal/x86_pkg_temp"} & set(readings(first))
    assert not last.HasField("thermal_report") and not events(last)
    for trouble in ("capacity: it is slow", "voltage_now: it is empty", "temp: it holds no number", "online: No such"):
        assert notes.count(trouble) == 1


@pytest.mark.threaded
def test_a_late_answer_counts_for_a_later_sample(tree, device):
    tree.laptop()
    with tree.hang(f"{BATTERY}/capacity") as node:
        data = watch(device, lambda data: "battery/BAT0/level" in readings(data),
                     lambda count: count == 2 and node.write(b"42\n"))
    assert readings(data)["battery/BAT0/level"] == 42


def test_a_counter_that_only_root_may_read_needs_the_system_grant(root, tree, device, pki):
    def detail(certs):
        rows = json.loads(sonde("doctor", "--format=json", *device.device_flags(certs)).stdout)
        return str([row for row in rows if row["check"] == NAME])

    tree.laptop()
    (tree.root / PACKAGE / "energy_uj").chmod(0o400)
    assert "energy_uj: it needs the system grant" in detail(pki.operator) and "energy_uj" not in detail(pki.admin)


def test_a_device_without_sensors_says_so(device, tmp_path):
    result = sonde("record", "--device", f"unix:{device.socket}", "--power", "-t", 1, "-o", tmp_path / "out", status=1)
    assert "no battery, thermal zone, hwmon rail or RAPL counter" in result.stderr
    assert "such as 4.5W or 80C" in sonde("record", "--power-limit", "5", status=2).stderr


def test_from_the_flag_to_the_report(tree, device, tmp_path):
    tree.laptop()
    sonde("record", "--device", f"unix:{device.socket}", "--power-interval", "200ms", "--power-limit", "54.5C",
          "-t", "0.6", "-o", tmp_path / "trace")
    found = report("power", tmp_path / "trace")
    assert [found["meters"][0][key] for key in ("meter", "mean_watts", "method")] == ["battery/BAT0", 9, "sampled"]
    assert {(row["kind"], row["subject"], row["worst"]) for row in found["events"]} == {
        ("HOT", "thermal/x86_pkg_temp", 55)}


def test_the_report_gives_joules_and_mean_watts_for_a_range(tmp_path):
    def second(number, energy):
        span = {"from": BOOT + (number - 1) * S if number else 0, "to": BOOT + number * S}
        return record(NAME, pb.OptimizeReport(
            **span, meters=[{"name": "rail", "joules": energy, "counted": True, **span}], estimate_basis="rail",
            shares=[{"pid": 10, "name": "game", "cpu_time_ns": S, "estimated_joules": energy / 2}],
            readings=[{"name": "battery/level", "value": 80 - number}],
            abnormal_events={"events": [{"abnormal_type": "HOT", "subject": "soc", "value": energy, "threshold": 1}]}),
            clock_id=7, tv_sec=1000 + number)

    path = tmp_path / "trace"
    path.write_bytes(section(second(0, 1), second(1, 2), second(2, 10), second(4, 3)))  # The third second was lost.
    whole, part = report("power", path), report("power", path, "--from", "500ms", "--to", "1.5s")
    assert whole["meters"] == [
        {"meter": "rail", "joules": 15, "mean_watts": 5, "measured_ns": 3 * S, "method": "counted"}]
    assert (part["meters"][0]["joules"], part["meters"][0]["mean_watts"]) == (6, 6)
    assert part["processes"] == [
        {"process": "game", "pid": 10, "cpu_time_ns": S, "estimated_joules": 3, "basis": "rail"}]
    assert [(row["first"], row["last"]) for row in whole["sensors"]] == [(80, 76)]
    assert [(row["duration_ns"], row["worst"]) for row in whole["events"]] == [(2 * S, 10), (S, 3)]
    assert "an estimate" in sonde("report", "power", path).stdout


def test_hiprofiler_s_records(tmp_path):
    data = pb.OptimizeReport(real_battery={"level": 70, "real_current": [-100, -300]},
                             thermal_report={"shell_temp": 31})
    (tmp_path / "trace").write_bytes(section(record(NAME, data, clock_id=7, tv_sec=1000)))
    found = dict(query(tmp_path / "trace", "SELECT sensor, value FROM power_reading"))
    assert (found["battery/level"], found["battery/current"], found["thermal/shell"]) == (70, -0.2, 31)
