"""The five polled system plugins, against the real kernel and a program whose load is known."""
import os
import re
import resource
import socket
import subprocess
from pathlib import Path

import pytest

from harness import RpcError, Session, Status, htrace, pb, plugin, sonde, wait_until
from harness.programs import Process
from harness.session import records_of

MIB = 1 << 20
PYTHON = "/usr/bin/python3"
DATA = {"cpu": pb.CpuData, "memory": pb.MemoryData, "process": pb.ProcessData, "diskio": pb.DiskioData,
        "network": pb.NetworkDatas}
EVERYTHING = pb.ProcessConfig(report_process_tree=True, report_cpu=True, report_diskio=True, report_pss=True)

# Runs each line of its input, and answers with one byte.
PUPPET = r"""
import ctypes, mmap, os, socket, sys, threading, time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
def work_as(name, seconds):
    done = threading.Event()
    def work():
        ctypes.CDLL(None).prctl(15, name)
        spin(seconds)
        done.set()
        threading.Event().wait()
    threading.Thread(target=work, daemon=True).start()
    done.wait()
for line in sys.stdin:
    exec(line)
    os.write(1, b".")
"""


class Puppet(Process):
    def __init__(self, *wrapper):
        super().__init__([*wrapper, PYTHON, "-IBSc", PUPPET], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.do("pass")

    def do(self, line):
        self.stdin.write(line.encode() + b"\n")
        assert self.stdout.read(1) == b"."


@pytest.fixture
def puppet():
    with Puppet() as process:
        yield process


class Watch:
    """A running session of one plugin."""

    def __init__(self, connection, name, config, **options):
        self.name, self.type = f"{name}-plugin", DATA[name]
        self.session = Session(connection, plugin(self.name, config, interval=20), **options)
        self.session.start()
        self.records = []
        self._stream = iter(self.session.fetch())

    @property
    def samples(self):
        return htrace.Trace(self.records).messages(self.name, self.type)

    def first(self):
        while not self.samples:
            self.records += records_of(next(self._stream))
        return self.samples[0]

    def until(self, condition):
        while not (self.samples and condition(self.samples[-1])):
            self.records += records_of(next(self._stream))

    def last(self):
        """Stops the session, which takes one more sample."""
        self.first()
        self.session.stop()
        for response in self._stream:
            self.records += records_of(response)
        return self.samples[-1]


def proc_number(path, key):
    return int(re.search(rf"^{key}:?\s+(\d+)", Path(path).read_text(errors="replace"), re.M)[1])


def cpu_ms(pid):
    columns = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(columns[11]) + int(columns[12])) * 1000 // os.sysconf("SC_CLK_TCK")


def find(data, pid):
    (info,) = (info for info in data.processesinfo if info.pid == pid)
    return info


def test_cpu_time_agrees_with_proc(server, puppet):
    watch = Watch(server.connect_unix(), "cpu", pb.CpuConfig(pid=puppet.pid, report_process_info=True))
    first = watch.first()
    puppet.do(r"work_as(b'a) R (b\n\xff', 0.3)")
    least = cpu_ms(puppet.pid)
    last = watch.last()
    assert 280 <= least <= last.cpu_usage_info.process_cpu_time_ms <= cpu_ms(puppet.pid)
    (worker,) = (thread for thread in last.thread_info if thread.tid != puppet.pid)
    assert worker.thread_name == "a) R (b\n?" and 280 <= worker.thread_cpu_time_ms <= 350
    assert last.processes[0].name == PYTHON and last.process_num > 1
    assert len(last.cpu_usage_info.cores) == os.sysconf("SC_NPROCESSORS_ONLN")
    # The machine's own times are sampled at ticks, so they are only roughly the process's.
    assert last.cpu_usage_info.system_cpu_time_ms - first.cpu_usage_info.system_cpu_time_ms >= 150
    loads = [sample.total_load for sample in watch.samples]
    assert min(loads) >= 0 and 0 < max(loads) <= 100


def test_memory_agrees_with_proc(server, puppet):
    config = pb.MemoryConfig(pid=[puppet.pid], all_counters=True, report_process_mem_info=True,
                             report_smaps_mem_info=True, report_app_mem_info=True)
    watch = Watch(server.connect_unix(), "memory", config)
    before = find(watch.first(), puppet.pid)
    puppet.do("block = b'x' * (32 << 20)")
    data = watch.last()
    after = find(data, puppet.pid)
    assert after.vm_size_kb == proc_number(f"/proc/{puppet.pid}/status", "VmSize")
    assert after.vm_rss_kb == pytest.approx(proc_number(f"/proc/{puppet.pid}/status", "VmRSS"), abs=1024)
    assert after.memsummary.native_heap - before.memsummary.native_heap == pytest.approx(32 * 1024, abs=2560)
    assert len(after.smapinfo) == len(Path(f"/proc/{puppet.pid}/maps").read_bytes().splitlines())
    assert sum(value for _, value in after.memsummary.ListFields()) == sum(entry.pss for entry in after.smapinfo)
    assert os.path.realpath(PYTHON) in {entry.path for entry in after.smapinfo if entry.category == "code"}
    meminfo = {entry.key: entry.value for entry in data.meminfo}
    assert meminfo[pb.PMEM_MEM_TOTAL] == proc_number("/proc/meminfo", "MemTotal") and len(meminfo) >= 30
    assert pb.VMEMINFO_PGFAULT in {entry.key for entry in data.vmeminfo}


def test_written_bytes_are_reported_exactly(server, puppet, tmp_path):
    processes = Watch(server.connect_unix(), "process", EVERYTHING)
    disks = Watch(server.connect_unix(), "diskio", pb.DiskioConfig(report_io_stats="IO_REPORT"))
    start, before = disks.first(), proc_number(f"/proc/{puppet.pid}/io", "wchar")
    processes.first()
    puppet.do(f"fd = os.open('{tmp_path}/file', os.O_WRONLY | os.O_CREAT); os.write(fd, bytes({MIB})); os.fsync(fd)")
    # The puppet's answers are counted once their write has returned, so each may or may not be in yet.
    processes.until(lambda data: find(data, puppet.pid).diskinfo.wchar >= before + MIB)
    info = find(processes.last(), puppet.pid)
    assert info.diskinfo.wchar - before - MIB in (0, 1, 2)
    assert info.diskinfo.wbytes == proc_number(f"/proc/{puppet.pid}/io", "write_bytes")
    assert (info.name, info.ppid, info.uid) == (PYTHON, os.getpid(), os.getuid()) and info.pssinfo.pss_info > 0

    least = proc_number("/proc/vmstat", "pgpgout")
    end = disks.last()
    assert least <= end.wr_sectors_kb <= proc_number("/proc/vmstat", "pgpgout")
    if os.major(tmp_path.stat().st_dev):  # A real disk is behind it.
        assert end.wr_sectors_kb - start.wr_sectors_kb >= 1024
        assert sum(disk.wr_kb for disk in end.statsData.statsinfo) >= 1024 + sum(
            disk.wr_kb for disk in start.statsData.statsinfo)


@pytest.mark.parametrize("family, address", [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_sent_bytes_are_reported_exactly_and_outlive_the_socket(server, puppet, family, address):
    try:
        listener = socket.create_server((address, 0), family=family)
    except OSError:
        pytest.skip(f"no {address} here")
    watch = Watch(server.connect_unix(), "network", pb.NetworkConfig(pid=[puppet.pid]))
    start = watch.first().network_system_info
    with listener:
        puppet.do(f"link = socket.create_connection({listener.getsockname()[:2]})")
        with listener.accept()[0] as link:
            puppet.do(f"threading.Thread(target=link.sendall, args=[bytes({MIB})]).start()")
            assert len(link.recv(MIB, socket.MSG_WAITALL)) == MIB
            link.sendall(bytes(777))
            puppet.do("link.recv(777, socket.MSG_WAITALL)")
            watch.until(lambda data: data.networkinfo[0].rx_bytes >= 777)
            puppet.do("link.close()")
    data = watch.last()
    assert (data.networkinfo[0].tx_bytes, data.networkinfo[0].rx_bytes) == (MIB, 777)
    assert data.network_system_info.tx_bytes - start.tx_bytes >= MIB
    assert any("open TCP sockets only" in entry.text for entry in htrace.Trace(watch.records).journal)


def test_a_target_in_namespaces_of_its_own_is_one_process_with_its_own_traffic(server, root):
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "true"]).returncode:
        pytest.skip("no namespaces here")
    with Puppet("unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child") as container:
        container.do("os.system('PATH=$PATH:/sbin ip link set lo up'); door = socket.create_server(('127.0.0.1', 0))")
        container.do("link = socket.create_connection(door.getsockname()); other = door.accept()[0]")
        container.do("link.sendall(bytes(5000)); other.recv(5000, socket.MSG_WAITALL)")
        (pid,) = (info.pid for info in Watch(server.connect_unix(), "process", EVERYTHING).last().processesinfo
                  if info.ppid == container.pid)
        (traffic,) = Watch(server.connect_unix(), "network", pb.NetworkConfig(single_pid=pid)).last().networkinfo
    assert (traffic.pid, traffic.tx_bytes, traffic.rx_bytes) == (pid, 5000, 5000)


def test_a_user_sees_io_of_their_own_processes_only(server, nobody, puppet):
    with nobody.start("/bin/sleep", 600) as own:
        data = Watch(server.connect_unix(nobody), "process", EVERYTHING).last()
    assert find(data, own.pid).HasField("diskinfo") and find(data, own.pid).HasField("pssinfo")
    foreign = find(data, puppet.pid)
    assert foreign.rss_kb and not foreign.HasField("diskinfo") and not foreign.HasField("pssinfo")
    with pytest.raises(RpcError) as refusal:
        Watch(server.connect_unix(nobody), "memory", pb.MemoryConfig(pid=[puppet.pid], report_smaps_mem_info=True))
    assert refusal.value.status == Status.PERMISSION_DENIED


@pytest.mark.parametrize("as_nobody", [False, True])
def test_a_short_command_has_final_totals(request, tmp_path, as_nobody):
    user = request.getfixturevalue("nobody") if as_nobody else None
    out = (user.home if user else tmp_path) / "short.htrace"
    config = ('plugin_configs { plugin_name: "process-plugin" sample_interval: 60000 '
              'config_data { report_process_tree: true report_diskio: true } }'
              'plugin_configs { plugin_name: "cpu-plugin" sample_interval: 60000 config_data { } }')
    sonde("record", "-c", "-", "-o", out, "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=4096", "count=100",
          "status=none", input=config, user=user)
    trace = htrace.read(out)
    (command,) = trace.messages("cpu-plugin", pb.CpuData)[-1].processes
    assert command.name == "dd"
    info = find(trace.messages("process-plugin", pb.ProcessData)[-1], command.pid)
    assert info.start_time == command.start_time
    assert info.diskinfo.wchar == pytest.approx(409600, abs=64)  # The handshake before exec counts too.


def test_a_shortage_of_descriptors_costs_only_its_samples(server):
    def produced():
        return connection.call("StartSession", session_id=watch.session.id, once=True).plugin_status[0].produced_events

    connection = server.connect_unix()
    watch = Watch(connection, "cpu", pb.CpuConfig())
    watch.first()
    before = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        goal = produced() + 3
        wait_until(lambda: produced() >= goal, "lost samples")
    finally:
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, before)
    watch.last()
    assert htrace.Trace(watch.records).accounts[watch.name].lost >= 2
    assert [record.event_total for record in watch.records if record.name == watch.name][-1] > goal
    assert sum(b"Too many open files" in record.data for record in watch.records) == 1


def test_fixture_root_stands_in_for_the_machine(start_server, tmp_path):
    for path, text in {"proc/stat": "cpu  5 0 0 95\ncpu4 5 0 0 95\n", "proc/meminfo": "MemTotal: 1234 kB\n",
                       "proc/vmstat": "pgpgin 7\npgpgout 8\n",
                       "sys/devices/system/cpu/cpu4/cpufreq/scaling_cur_freq": "600000\n"}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    connection = start_server("--fixture-root", tmp_path).connect_unix()
    (core,) = Watch(connection, "cpu", pb.CpuConfig()).last().cpu_usage_info.cores
    assert (core.cpu_core, core.system_cpu_time_ms, core.frequency.cur_frequency_khz) == (4, 50, 600000)
    assert Watch(connection, "memory", pb.MemoryConfig(all_counters=True)).last().meminfo[0].value == 1234
    assert Watch(connection, "diskio", pb.DiskioConfig()).last().wr_sectors_kb == 8
    with pytest.raises(RpcError, match="proc/net/dev.*--fixture-root"):
        Watch(connection, "network", pb.NetworkConfig())


def test_hiprofiler_configs_give_a_trace_that_smartperf_can_read(puppet, tmp_path):
    config = f"""request_id: 1 session_config {{ buffers {{ pages: 16384 }} }}
        plugin_configs {{ plugin_name: "cpu-plugin" sample_interval: 1000
                          config_data {{ pid: {puppet.pid} report_process_info: true }} }}
        plugin_configs {{ plugin_name: "memory-plugin" sample_interval: 1000
                          config_data {{ pid: {puppet.pid} report_sysmem_vmem_info: true report_process_mem_info: true
                                         report_smaps_mem_info: true parse_smaps_rollup: true }} }}"""
    result = sonde("record", "-c", "-", "-o", tmp_path / "out.htrace", "-t", 1, input=config)
    trace = htrace.read(tmp_path / "out.htrace")
    assert trace.messages("cpu-plugin", pb.CpuData)[1].thread_info[0].tid == puppet.pid
    memory = trace.messages("memory-plugin", pb.MemoryData)[1]
    (rollup,) = memory.processesinfo[0].smapinfo
    assert 0 < rollup.pss <= rollup.rss and not memory.vmeminfo
    assert "sys_vmeminfo_counters is empty" in result.stderr
