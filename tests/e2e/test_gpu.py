"""gpu-plugin, on fixture trees of several drivers, and sonde report gpu."""
import json

import pytest

from harness import RpcError, Session, pb, plugin, sonde
from harness.analysis import BOOT, query, record, report, section
from harness.hardware import Tree, two_samples

NAME = "gpu-plugin"
MS, MIB = 10**6, 2**20
AMD = {"driver": "amdgpu", "pdev": "0000:08:00.0", "client-id": 5}


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "root")


@pytest.fixture
def device(tree, start_server):
    return start_server("--fixture-root", tree.root)


def radeon(tree):
    return tree.card(0, "0000:08:00.0", "amdgpu", gpu_busy_percent=37, mem_info_vram_used=300 * MIB,
                     mem_info_vram_total=8192 * MIB, hwmon__hwmon3__freq1_input=1_800_000_000)


def sample(device, change=lambda: None, **config):
    return two_samples(device, NAME, pb.GpuConfig(**config), pb.GpuData, change)


def known(message):
    return {field.name: value for field, value in message.ListFields() if field.containing_oneof}


def busy(client):
    return {engine.name: engine.busy_ns for engine in client.engines}


def test_each_driver_s_device_has_what_it_shows_and_no_more(tree, device):
    radeon(tree)
    tree.card(1, "0000:00:02.0", "i915")
    tree.write("sys/class/drm/card1", gt_act_freq_mhz=0)
    tree.card(2, "0000:03:00.0", "xe", tile0__gt0__freq0__act_freq=2400)
    tree.link("sys/class/devfreq/ff9a0000.gpu/device",
              tree.root / tree.card(3, "ff9a0000.gpu", "panfrost", profiling=0))
    tree.write("sys/class/devfreq", **{"ff9a0000.gpu__cur_freq": 800_000_000, "ff9a0000.gpu__load": "12@800000000Hz"},
               gpufreq__gpu_scene_aware__utilisation=64, dmc__cur_freq=933_000_000)
    data, _, notes = sample(device)
    assert {(gpu.name, gpu.driver): known(gpu) for gpu in data.devices} == {
        ("0000:08:00.0", "amdgpu"): {"load_percent": 37, "frequency_hz": 1_800_000_000, "used_bytes": 300 * MIB,
                                     "total_bytes": 8192 * MIB},
        ("0000:00:02.0", "i915"): {"frequency_hz": 0},
        ("0000:03:00.0", "xe"): {"frequency_hz": 2_400_000_000},
        ("ff9a0000.gpu", "panfrost"): {"load_percent": 12, "frequency_hz": 800_000_000},
        ("gpufreq", ""): {"load_percent": 64}}
    assert data.gpu_utilisation == 37 and "no load of 0000:00:02.0" in notes and "echo 1 > " in notes


@pytest.mark.parametrize("before, after, engines, regions", [
    ({"driver": "i915", "engine-render": "1000 ns", "engine-video": "0 ns", "engine-capacity-video": 2},
     {"engine-render": "6000 ns", "total-system0": "8 MiB", "resident-system0": "4096 KiB"},
     {"render": 5000, "video": 0}, {"system0": {"resident_bytes": 4 * MIB, "total_bytes": 8 * MIB}}),
    ({"driver": "amdgpu", "memory-vram": "2048 KiB", "resident-vram": "2 MiB", "engine-gfx": "10 ns"},
     {"engine-gfx": "30 ns", "engine-dec": "7 ns"}, {"gfx": 20, "dec": 7}, {"vram": {"resident_bytes": 2 * MIB}}),
    ({"driver": "panfrost", "engine-vertex-tiler": "50 ns", "cycles-vertex-tiler": 1, "total-memory": 4096},
     {"engine-vertex-tiler": "40 ns", "cycles-vertex-tiler": 9},
     {"vertex-tiler": 0}, {"memory": {"total_bytes": 4096}}),
    ({"driver": "msm", "cycles-gpu": 100, "maxfreq-gpu": "500 MHz"}, {"cycles-gpu": 250_000_100},
     {"gpu": 500 * MS}, {}),
    ({"driver": "v3d", "engine-bin": "", "engine-render": "5 parsecs", "total-memory": "lots"}, {}, {}, {}),
], ids=["i915", "amdgpu", "a counter falls", "cycles only", "nonsense"])
def test_fdinfo(tree, device, before, after, engines, regions):
    tree.card(0, "gpu0", before["driver"])
    tree.process(10, "game")
    tree.client(10, 3, {"client-id": 1, **before})
    first, last, _ = sample(device, lambda: tree.client(10, 3, {"client-id": 1, **before, **after}))
    [client] = last.clients
    assert not first.clients[0].engines and (client.pid, client.name, client.device) == (10, "game", "gpu0")
    assert busy(client) == engines and {region.name: known(region) for region in client.regions} == regions


def test_xe_counts_in_the_gpu_s_own_cycles(tree, device):
    def write(cycles, total):
        tree.client(10, 3, {"driver": "xe", "client-id": 3, "cycles-ccs": cycles, "total-cycles-ccs": total,
                            "engine-capacity-ccs": 4})

    tree.card(0, "0000:03:00.0", "xe")
    tree.process(10, "game")
    write(100, 1000)
    [client] = sample(device, lambda: write(600, 3000))[1].clients
    assert busy(client)["ccs"] == pytest.approx((client.to - getattr(client, "from")) / 4, abs=1)
    assert client.engines[0].capacity == 4 and not client.regions


def shared_clients(tree):
    radeon(tree)
    for pid, name, start in ((1, "logind", 1), (10, "game", 50), (11, "other", 60)):
        tree.process(pid, name, start=start)
    for pid, fd in ((1, 9), (10, 3), (10, 4)):
        tree.client(pid, fd, {**AMD, "memory-vram": "1 MiB"})
    tree.client(10, 5, {**AMD, "client-id": 6, "memory-vram": "2 MiB"})
    tree.client(11, 3, {**AMD, "pdev": "0000:09:00.0", "memory-vram": "4 MiB"})
    tree.link("proc/11/fd/0", "/dev/null")


def test_a_shared_or_duplicated_descriptor_counts_once(tree, device):
    shared_clients(tree)
    assert sorted((client.pid, client.client_id) for client in sample(device)[0].clients) == [(10, 5), (10, 6), (11, 5)]
    assert [client.pid for client in sample(device, pid=11)[0].clients] == [11]


def test_the_memory_plugin_sums_each_process(tree, device, tmp_path):
    shared_clients(tree)
    data, _, _ = two_samples(device, "memory-plugin", pb.MemoryConfig(report_gpu_mem_info=True), pb.MemoryData)
    assert [(gpu.gpu_name, gpu.all_gpu_size, [(one.pid, one.used_gpu_size) for one in gpu.gpu_process_info])
            for gpu in data.gpumemoryinfo] == [("0000:08:00.0", 3 * MIB, [(10, 3 * MIB)]),
                                               ("0000:09:00.0", 4 * MIB, [(11, 4 * MIB)])]
    assert data.gpu_used_size == 7 * MIB
    (tmp_path / "trace").write_bytes(section(record("memory-plugin", data, clock_id=7, tv_sec=1000)))
    assert query(tmp_path / "trace", "SELECT process, name, value FROM counters WHERE pid = 10") == [
        ["game", "mem.gpu.0000:08:00.0", 3072]]


@pytest.mark.threaded
def test_a_bad_node_costs_only_its_value(tree, device):
    folder = radeon(tree)
    shared_clients(tree)
    tree.write(folder, mem_info_vram_used="")
    (tree.root / folder / "mem_info_vram_total").unlink()
    (tree.root / folder / "mem_info_vram_total").mkdir()
    with tree.hang(f"{folder}/gpu_busy_percent"), tree.hang("proc/11/fdinfo/3"):
        _, data, notes = sample(device)
    assert known(data.devices[0]) == {"frequency_hz": 1_800_000_000} and {one.pid for one in data.clients} == {10}
    for trouble in ("gpu_busy_percent: it is slow", "fdinfo/3: it is slow", "used: it is empty",
                    "total: Is a directory"):
        assert notes.count(trouble) == 1


def test_a_sleeping_gpu_is_not_asked(tree, device):
    folder = radeon(tree)
    awake, asleep, _ = sample(device, lambda: tree.write(folder, power__runtime_status="suspended"))
    assert known(awake.devices[0]) and known(asleep.devices[0]) == {"load_percent": 0}


def test_the_array_comes_in_batches_of_50(tree, device):
    tree.write("sys/class/devfreq/gpufreq", gpu_scene_aware__utilisation=64)
    session = Session(device.connect_unix(), plugin(NAME, pb.GpuConfig(report_gpu_data_array=True), interval=3_600_000))
    session.start()
    records = session.collect(until=lambda records: sum(record.name == NAME for record in records) >= 2)
    array = [pb.GpuData.FromString(record.data) for record in records if record.name == NAME][1].gpu_data_array
    assert [point.gpu_utilisation for point in array] == [64] * 50 and array[-1].boottime - array[0].boottime > 400 * MS


def test_a_device_without_a_gpu_says_so(device):
    with pytest.raises(RpcError, match="no GPU in .*/sys/class/drm"):
        sample(device)
    rows = json.loads(sonde("doctor", "--format=json", "--device", f"unix:{device.socket}").stdout)
    assert [row["result"] for row in rows if row["check"] == NAME and "no GPU" in row["detail"]] == ["no"]


def test_from_the_flag_to_the_report(tree, device, tmp_path):
    shared_clients(tree)
    sonde("record", "--device", f"unix:{device.socket}", "--gpu-interval", "50ms", "-t", "0.3",
          "-o", tmp_path / "trace")
    found = report("gpu", tmp_path / "trace")
    assert found["devices"] == [{
        "device": "0000:08:00.0", "driver": "amdgpu", "mean_load_percent": 37, "peak_load_percent": 37,
        "mean_mhz": 1800, "peak_mhz": 1800, "peak_memory_bytes": 300 * MIB, "total_memory_bytes": 8192 * MIB}]
    assert [(row["process"], row["peak_resident_bytes"], row["peak_allocated_bytes"]) for row in found["memory"]] == [
        ("other", 4 * MIB, None), ("game", 3 * MIB, None)]


def test_the_report_cuts_intervals_to_the_range(tmp_path):
    def second(number, *busy_ms):
        clients = [{"pid": 10, "name": "game", "device": "gpu0", "client_id": client + 1,
                    "to": BOOT + number * 1000 * MS, "from": BOOT + (number - 1) * 1000 * MS,
                    "engines": [{"name": "video", "busy_ns": ms * MS, "capacity": 2}]}
                   for client, ms in enumerate(busy_ms)]
        return record(NAME, pb.GpuData(clients=clients), clock_id=7, tv_sec=1000 + number)

    path = tmp_path / "trace"
    path.write_bytes(section(second(0), second(1, 200, 200), second(2, 800)))
    assert [(row["busy_ns"], row["load_percent"]) for row in report("gpu", path)["engines"]] == [(1200 * MS, 30)]
    [row] = report("gpu", path, "--from", "500ms", "--to", "1s")["engines"]
    assert (row["busy_ns"], row["load_percent"]) == (200 * MS, 20)
    assert query(path, "SELECT value FROM counters WHERE name = 'gpu.video.load gpu0'") == [[20], [40]]


def test_hiprofiler_s_records(tmp_path):
    path = tmp_path / "trace"
    path.write_bytes(section(*(record(NAME, pb.GpuData(gpu_utilisation=load), clock_id=7, tv_sec=1000 + load)
                               for load in (0, 50))))
    assert query(path, "SELECT load, frequency_hz FROM gpu_device") == [[0, None], [50, None]]
    assert "--power" in sonde("report", "power", path, status=1).stderr


def test_a_note_names_its_flag_and_only_reports_of_its_source_repeat_it(tree, device, tmp_path):
    tree.laptop()
    sonde("record", "--device", f"unix:{device.socket}", "--gpu", "--power", "-t", "0.1", "-o", tmp_path / "trace")
    note = "gpu-plugin (--gpu): no load of 0000:00:02.0"
    for command, is_shown in (("report gpu", True), ("info", True), ("report power", False),
                              ("report power --format=json", True)):
        assert (note in sonde(*command.split(), tmp_path / "trace").stdout) == is_shown, command
