"""Statistics, samples and scheduling in one session: whole, split into parts, and through a ring that overflows."""
import signal
import subprocess
import sys

import pytest

from harness import config_text, htrace, sonde, start_sonde, wait_until
from harness.analysis import query, report
from harness.detached import Device
from harness.kernel import events
from harness.programs import PATIENCE, Process
from harness.samples import decode

SOURCES = ["--stats", "--stats-interval=20ms", "--cpu", "--off-cpu", "--sched"]

# For each line of input, two processes pass a byte back and forth that many times.
RALLY = """
import os, sys
there, back = os.pipe(), os.pipe()
print(flush=True)
for line in sys.stdin:
    turns = range(int(line))
    if not os.fork():
        for _ in turns:
            os.write(back[1], os.read(there[0], 1))
        os._exit(0)
    for _ in turns:
        os.write(there[1], b"x")
        os.read(back[0], 1)
    os.wait()
    print(flush=True)
"""


@pytest.fixture
def player(root):
    with Process([sys.executable, "-c", RALLY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        yield process


def play(player, turns):
    print(turns, file=player.stdin, flush=True)
    player.stdout.readline()


def check_names_and_counts(path, player):
    """Gives the trace's accounts. The decoders fail on an id without a definition."""
    trace = htrace.read(path, for_smartperf=False)
    samples = decode(trace.records)
    assert all(sample.thread.name for sample in samples)
    assert all(event.comm for event in events(trace, tgid=player.pid))
    assert query(path, "SELECT count(function) FROM samples") == [[len(samples)]]
    sources = query(path, "SELECT name, delivered, lost, damaged_records FROM source WHERE name LIKE '%-plugin'")
    assert sorted(sources) == [[name, trace.accounts[name].delivered, trace.accounts[name].lost, 0]
                               for name in sorted(trace.header.sources)]
    return trace.accounts


def test_each_part_stands_alone_and_the_parts_add_up(server, player, tmp_path):
    device = Device(server)
    device.run("record", *SOURCES, "--pid", player.pid, "--detach", "--split=1M", "--keep-parts=100", "--name=all")
    wait_until(lambda: play(player, 1000) or len(device.files("all")) >= 3, "three parts")
    device.run("stop", "all")
    device.run("pull", "all", cwd=tmp_path)
    parts = [check_names_and_counts(path, player) for path in (tmp_path / "all").iterdir()]
    whole = query(tmp_path / "all", "SELECT name, delivered, lost FROM source WHERE name LIKE '%-plugin'")
    assert len(whole) == 7
    for name, delivered, lost in whole:
        assert delivered == sum(part[name].delivered for part in parts) > 0
        assert delivered + lost == max(part[name].produced for part in parts)


def test_what_survives_a_full_ring_decodes_and_the_rest_is_counted(server, player, tmp_path):
    out = tmp_path / "trace"
    flags = [*server.device_flags(), *SOURCES, "--pid", player.pid, "--buffer=16K", "-o", out]
    with start_sonde("record", *flags) as client:
        wait_until(lambda: htrace.read_unfinished(out).named("cpu-plugin"), "the recording to start")
        client.send_signal(signal.SIGSTOP)
        play(player, 10000)
        client.send_signal(signal.SIGCONT)
        play(player, 100)
        player.stdin.close()
        _, said = client.communicate(timeout=PATIENCE)
    account = check_names_and_counts(out, player)["ftrace-plugin"]
    assert account.delivered and account.lost > account.lost_at_source
    assert query(out, "SELECT sum(events) FROM data_loss WHERE source = 'ftrace-plugin'") == [[account.lost]]
    assert f"(--sched etc.) lost {account.lost - account.lost_at_source:,} of" in said and "--buffer" in said


def test_loss_at_the_source_does_not_ask_for_a_larger_ring(server, tmp_path):
    said = sonde("record", *server.device_flags(), "-c-", "-t", "1", "-o", tmp_path / "trace",
                 input=config_text("faulty-plugin", lose=3)).stderr
    lost = htrace.read(tmp_path / "trace").accounts["faulty-plugin"].lost_at_source
    assert f"faulty-plugin lost {lost} of" in said and "at the source" in said and "--buffer" not in said


def test_the_summary_agrees_with_the_other_reports(root, tmp_path):
    out = tmp_path / "trace"
    spin = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.3: pass'"
    shell = int(sonde("record", *SOURCES, "-o", out, "--", "sh", "-c", f"{spin}; echo $$").stdout)
    summary = report("summary", out)
    own = report("summary", out, "--process", shell)["sampled_processes"]
    assert len(own) == 1, "a zombie is still the same process"
    assert own[0]["cpu_time_ns"] < 0.2e9, "its children's time is theirs"
    busy = {row["cpu"]: row["busy_percent"] for row in report("sched", out)["cpus"]}
    assert all(row["busy_share_percent"] == pytest.approx(busy[row["cpu"]]) for row in summary["cpus"])
    assert summary["functions"][0]["samples"] == report("cpu", out)["functions"][0]["self"]


def test_what_a_process_frees_as_it_exits_is_no_leak(root, tmp_path):
    """Its last counts come after the scheduler has seen it die."""
    out = tmp_path / "trace"
    program = ("import os, time; print(os.getpid()); blocks = [bytes(1 << 20) for _ in range(32)]; time.sleep(0.3);"
               "del blocks; os._exit(0)")
    pid = int(sonde("record", "--heap", "--sched", "-o", out, "--", sys.executable, "-uc", program).stdout)
    assert query(out, f"SELECT count(*) FROM process WHERE pid = {pid}") == [[1]]
    [[allocated, left]] = query(out, "SELECT total(allocated), total(allocated - released) FROM heap_changes"
                                     " WHERE kind = 'malloc'")
    assert allocated > 32 << 20 and left < 16 << 20


def test_the_summary_counts_a_new_process_from_its_birth(tmp_path):
    out = tmp_path / "trace"
    spin = f"{sys.executable} -c 'import os, time\nprint(os.getpid())\nwhile time.process_time() < 0.3: pass'"
    pid = int(sonde("record", "--stats", "--stats-interval=100ms", "-o", out, "--", "sh", "-c",
                    f"sleep 0.1; {spin}; true").stdout)
    [[last_ms]] = query(out, f"SELECT max(own_cpu_time) FROM live_process WHERE process_id = {pid}")
    [row] = report("summary", out, "--process", pid)["sampled_processes"]
    assert row["cpu_time_ns"] == last_ms * 10**6 > 0


def test_a_source_that_cannot_start_names_its_flags(server, pki, tmp_path):
    said = sonde("record", *server.device_flags(pki.operator), "--sched", "--syscalls", "-o", tmp_path / "trace",
                 status=1).stderr
    assert "ftrace-plugin: " in said and "this source is for --sched --syscalls" in said
