"""--sysevents: real processes, a real OOM kill and real hotplug; the kernel's warnings from a fixture."""
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, SONDE, Session, htrace, pb, plugin, sonde, wait_until
from harness.analysis import BOOT, REAL, query, record, report, section
from harness.events import KernelLog, recording
from harness.targets import compile_c

PLUGIN = "hisysevent-plugin"
ENDS = "SELECT process, event_name, exit_code, signal FROM hisys_all_event WHERE coalesce(exit_code, signal) >= 0"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("endings") / "endings", ROOT / "tests/workloads/endings.c", "-pthread")


@pytest.fixture(scope="module")
def connector():
    if "process connector" in sonde("doctor", status=None).stdout:
        pytest.skip("the kernel's process connector does not answer here")


@pytest.fixture
def own_network(root):
    if subprocess.run(["unshare", "--net", "true"], stderr=subprocess.DEVNULL).returncode:
        pytest.skip("cannot make a network namespace")
    return ["unshare", "--net", SONDE]


def details(trace, name):
    rows = query(trace, f"SELECT contents FROM hisys_all_event WHERE event_name = '{name}'")
    return [json.loads(text) for text, in rows]


def test_each_child_starts_and_ends_with_its_status_or_signal(connector, endings, trace):
    ways = ["exit", "segv", "abort", "kill", "thread-segv", "main-first", 'a"\\\n']
    sonde("record", "--sysevent-domain", "process", "-o", trace, "--", endings, *ways)
    htrace.read(trace)
    assert query(trace, ENDS) == [
        ["exit", "PROCESS_EXIT", 3, None], ["segv", "PROCESS_CRASH", None, signal.SIGSEGV],
        ["abort", "PROCESS_CRASH", None, signal.SIGABRT], ["kill", "PROCESS_EXIT", None, signal.SIGKILL],
        ["thread-segv", "PROCESS_CRASH", None, signal.SIGSEGV], ["main-first", "PROCESS_EXIT", 9, None],
        ['a"\\\\n', "PROCESS_EXIT", 3, None], ["endings", "PROCESS_EXIT", 0, None]]
    [command] = details(trace, "PROCESS_EXEC")
    assert [event["PPID"] for event in details(trace, "PROCESS_START")] == [command["pid_"]] * len(ways)
    assert [event["SIGNAL_NAME"] for event in details(trace, "PROCESS_CRASH")] == ["SIGSEGV", "SIGABRT", "SIGSEGV"]

    shown = report("sysevents", trace)
    assert [row["process"] for row in shown["faults"]] == ["segv", "abort", "thread-segv"]
    assert {row["event"]: row["count"] for row in shown["counts"]}["PROCESS_START"] == len(ways)
    assert [row["event"] for row in report("sysevents", trace, "--process", "abort")["events"]] == [
        "PROCESS_START", "PROCESS_CRASH"]
    assert len(report("sysevents", trace, "--name", "*crash")["events"]) == 3


def test_events_are_chosen_by_name_and_a_quiet_trace_is_no_error(connector, endings, trace):
    sonde("record", "--sysevent-name", "process_crash", "-o", trace, "--", endings, "exit", "abort")
    assert query(trace, "SELECT event_name, process FROM hisys_all_event") == [["PROCESS_CRASH", "abort"]]
    sonde("record", "--sysevent-name", "process_crash", "-o", trace, "--", endings, "exit")
    assert report("sysevents", trace)["events"] == []


@pytest.mark.parametrize("flags, message", [
    (["--sysevent-domain", "proces"], "no domain 'proces'; choose from PROCESS, MEMORY, KERNEL, DEVICE"),
    (["--sysevent-name", "crash"], "PROCESS_CRASH"),
    (["--sysevent-domain", "device", "--sysevent-name", "oom_kill"], "none of these events"),
])
def test_a_choice_that_can_match_nothing_is_refused(trace, flags, message):
    result = sonde("record", *flags, "-t", "1", "-o", trace, status=None)
    assert result.returncode and message in result.stderr


def test_an_operator_sees_only_the_processes_that_it_may_profile(connector, nobody, start_server, pki, trace):
    device = start_server(config=f'users: "{nobody.name}"').device_flags(pki.operator)
    with recording(trace, *device, "--sysevents"):
        subprocess.run(["sh", "-c", "exit 41"])
        subprocess.run(["sh", "-c", "exit 42"], user=nobody.uid)
    assert query(trace, "SELECT DISTINCT uid FROM hisys_all_event") == [[nobody.uid]]
    assert query(trace, "SELECT exit_code FROM hisys_all_event WHERE exit_code IN (41, 42)") == [[42]]
    assert "without hotplug" in sonde("info", trace).stdout
    for domain in "kernel", "memory", "device":
        assert "`system: true`" in sonde("record", *device, "--sysevent-domain", domain, "-o", trace, status=1).stderr
    assert "without OOM kills and kernel warnings" in sonde("doctor", *device, status=None).stdout


def test_a_user_without_root_sees_the_crash_of_a_command_and_its_output(nobody, endings):
    trace, program = nobody.home / "t.htrace", nobody.copy(endings.parent) / endings.name
    sonde("record", "--sysevents", "--log", "-o", trace, "--", "sh", "-c", 'echo before; exec "$0"', program,
          user=nobody, status=5)
    assert query(trace, ENDS) == [["endings", "PROCESS_CRASH", None, signal.SIGSEGV]]
    assert query(trace, "SELECT context FROM log WHERE tag = 'stdout'") == [["before"]]


@pytest.mark.serial
def test_what_a_full_socket_drops_is_counted_and_the_processes_are_found_again(connector, server):
    session = Session(server.connect(), plugin(PLUGIN, pb.HisyseventConfig(subscribe_event="PROCESS_EXIT")),
                      target={"pids": [os.getpid()]})
    session.start()
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        rename = "import os; fd = os.open('/proc/self/comm', os.O_WRONLY)\nfor _ in range(50000): os.write(fd, b'x')"
        subprocess.run([sys.executable, "-c", rename], check=True)  # Each is a message.
        unseen = subprocess.Popen(["sh", "-c", "read line; exit 43"], stdin=subprocess.PIPE)
    finally:
        server.process.send_signal(signal.SIGCONT)

    def has_seen_both(records):
        codes = [json.loads(line.context).get("EXIT_CODE") for record in records if record.name == PLUGIN
                 for line in pb.HisyseventInfo.FromString(record.data).info]
        if 42 in codes:  # So the turn that found the loss is over.
            unseen.stdin.close()
        return 43 in codes

    with unseen:
        session.wait_for_events(10000)
        subprocess.run(["sh", "-c", "exit 42"])
        assert htrace.Trace(session.collect(until=has_seen_both)).check_whole().accounts[PLUGIN].lost >= 10000


def test_without_the_connector_the_commands_crash_is_still_seen(own_network, endings, trace):
    result = subprocess.run([*own_network, "record", "--sysevent-domain", "process", "-o", trace, "--", endings],
                            capture_output=True, text=True)
    assert result.returncode == 5 and "looked for every 100 ms" in result.stderr
    assert query(trace, ENDS) == [["endings", "PROCESS_CRASH", None, signal.SIGSEGV]]


def test_a_device_comes_and_goes(own_network, trace):
    script = "ip link add sonde0 type veth peer name sonde1"
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", *script.split()]).returncode:
        pytest.skip("needs ip, and veth in the kernel")
    subprocess.run([*own_network, "record", "--sysevent-domain", "device", "-o", trace, "--", "sh", "-c",
                    f"{script} && ip link del sonde0"], check=True)
    for name in "DEVICE_ADD", "DEVICE_REMOVE":
        [event] = [event for event in details(trace, name) if event.get("INTERFACE") == "sonde0"]
        assert (event["SUBSYSTEM"], event["DEVPATH"]) == ("net", "/devices/virtual/net/sonde0")


@pytest.fixture
def small_cgroup(root):
    """Below our own, so that its limits still hold."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in paths:
        parent, limits = f"memory{paths['memory']}", {"memory.limit_in_bytes": "32M", "memory.swappiness": "0"}
    else:
        parent, limits = f".{paths.get('')}", {"memory.max": "32M", "memory.swap.max": "0"}
    folder = Path("/sys/fs/cgroup", parent, f"sonde-test-{os.getpid()}")

    def is_removed():
        with contextlib.suppress(OSError):
            folder.rmdir()
        return not folder.exists()

    try:
        os.close(os.open("/dev/kmsg", os.O_RDONLY))
        folder.mkdir()
        for name, value in limits.items():
            (folder / name).write_text(value)
    except OSError as error:
        is_removed()
        pytest.skip(f"needs the kernel's log and a memory cgroup: {error}")
    yield folder
    wait_until(is_removed, "the cgroup to empty")


def test_an_oom_kill_names_its_victim(small_cgroup, trace):
    hog = f"import os; os.write(os.open('{small_cgroup}/cgroup.procs', os.O_WRONLY), b'0'); b'x' * (128 << 20)"
    with recording(trace, "--sysevent-domain", "memory", "--log"):
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(log, 0, os.SEEK_END)
        victim = subprocess.Popen([sys.executable, "-c", hog])
        assert victim.wait() == -signal.SIGKILL

        def is_logged():
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                while f"Killed process {victim.pid} ".encode() not in os.read(log, 8192):
                    pass
                return True

        wait_until(is_logged, "the kernel to log it")
        os.close(log)
    [event] = [event for event in details(trace, "OOM_KILL") if event["pid_"] == victim.pid]
    assert event["PROCESS_NAME"].startswith("python") and event["ANON_RSS_KB"] > 16000 and "cgroup" in event["REASON"]
    assert query(trace, f"SELECT level, tag FROM log WHERE context GLOB '*Killed process {victim.pid} *'") == [
        ["E", "kernel"]]


def test_a_kernel_report_is_one_event_and_programs_cannot_forge_one(start_server, tmp_path, trace):
    kernel = KernelLog(tmp_path / "root")
    kill = "Killed process 77 (a) b) total-vm:900kB, anon-rss:800kB, file-rss:4kB, shmem-rss:0kB"
    with recording(trace, *start_server("--fixture-root", kernel.root).device_flags(), "--sysevent-domain",
                   "kernel,memory"):
        kernel.say(4, "------------[ cut here ]------------", "WARNING: CPU: 1 PID: 5 at mm/slub.c:1 f+0x1/0x2",
                   "Call Trace:", " g+0x1/0x2", "---[ end trace 0000000000000000 ]---", "disk is slow")
        kernel.say(6, "only news")
        kernel.say(3, "I/O error", f"Out of memory: {kill}, UID:1000 pgtables:8kB oom_score_adj:0", kill)
        kernel.say(8 + 3, f"Out of memory: {kill}")
    assert query(trace, "SELECT event_name, pid, uid, process, info FROM hisys_all_event") == [
        ["KERNEL_WARNING", None, None, None, "WARNING: CPU: 1 PID: 5 at mm/slub.c:1 f+0x1/0x2"],
        ["KERNEL_WARNING", None, None, None, "disk is slow"], ["KERNEL_ERROR", None, None, None, "I/O error"],
        ["OOM_KILL", 77, 1000, "a) b", "killed: Out of memory"],
        ["OOM_KILL", 77, None, "a) b", "killed: Out of memory"]]


def test_a_flood_of_one_event_is_counted_and_hides_no_other(start_server, tmp_path, trace):
    kernel = KernelLog(tmp_path / "root")
    config = tmp_path / "config"
    config.write_text(f'plugin_configs {{ plugin_name: "{PLUGIN}" '
                      'config_data { subscribe_domain: "KERNEL" max_per_second: 5 } }')
    with recording(trace, *start_server("--fixture-root", kernel.root).device_flags(), "-c", config):
        kernel.say(4, *["again"] * 5000)
        kernel.say(3, "once")
    [[delivered, lost]] = query(trace, f"SELECT delivered, lost FROM source WHERE name = '{PLUGIN}'")
    assert delivered + lost == 5001 and lost > 4000
    assert query(trace, "SELECT count(*) FROM hisys_all_event WHERE info = 'once'") == [[1]]


def test_hiprofilers_events_are_placed_by_their_own_time_and_damage_is_reported(trace):
    event = json.dumps({"domain_": "POWER", "name_": "SCREEN", "time_": REAL // 10**6 + 5, "list": [1, {"pid_": 2}]})
    trace.write_bytes(section(*(record(PLUGIN, pb.HisyseventInfo(info=[{"context": text}])) for text in (event, "{"))))
    assert query(trace, "SELECT ts, domain, event_name, pid FROM hisys_all_event") == [
        [BOOT + 5 * 10**6, "POWER", "SCREEN", None]]
    assert "damage" in sonde("info", trace).stdout
