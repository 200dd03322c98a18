"""sonde record and sonde plugins, as a user runs them."""
import json
import os
import pty
import re
import resource
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, PLUGIN_DIR, ROOT, SANITIZER, SONDE, config_text, htrace, pb, sonde, start_sonde, wait_until
from harness.numbered import NAME, numbers
from harness.programs import PATIENCE, Process, is_running

STATS = {"cpu-plugin", "memory-plugin", "process-plugin", "diskio-plugin", "network-plugin"}
HIPROFILER_CONFIG = """request_id: 1
session_config { buffers { pages: 16384 } result_file: "/data/local/tmp/unused.htrace" }
plugin_configs {
\tplugin_name: "memory-plugin"
\tsample_interval: 50
\tconfig_data { pid: %d report_process_mem_info: true }
}
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.htrace"


@pytest.fixture
def own_server():
    """Ends the server of `sonde record -s`, should the test not get to it."""
    yield Path(os.environ["XDG_RUNTIME_DIR"], "sonde/started.sock")
    sonde("record", "-k", status=None)


def wait_for_data(path):
    wait_until(lambda: any(record.sequence for record in htrace.read_unfinished(path).records), "the first records")


@pytest.mark.threaded
def test_without_a_source_the_default_set_is_recorded(out):
    result = sonde("record", "-t", "0.3", "--name", "nightly", "-o", out)
    trace = htrace.read(out)
    assert STATS <= set(trace.header.sources) and all(trace.accounts[name].delivered for name in STATS)
    assert trace.header.name == "nightly" and out.stat().st_mode & 0o777 == 0o600
    assert result.stdout == "" and f"wrote {out}" in result.stderr
    assert "cpu-plugin" in sonde("info", out).stdout


def test_the_figures_agree_with_proc_for_a_known_load(server, out):
    script = "import time\nx = b'x' * (64 << 20)\nwhile time.process_time() < 0.4: pass\nprint(flush=True)\ninput()"
    with Process([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        target.stdout.readline()
        proc = Path(f"/proc/{target.pid}")
        wait_until(lambda: proc.joinpath("stat").read_text().split()[2] == "S")
        sonde("record", *server.device_flags(), "--stats", "--pid", target.pid, "-t", "0.2", "-o", out)
        ticks = sum(map(int, proc.joinpath("stat").read_text().split()[13:15]))
        resident = int(re.search(r"VmRSS:\s*(\d+)", proc.joinpath("status").read_text())[1])
    trace = htrace.read(out)
    assert trace.messages("cpu-plugin", pb.CpuData)[-1].processes[0].cpu_time_ms == ticks * 10 >= 380
    assert trace.messages("memory-plugin", pb.MemoryData)[-1].processesinfo[0].vm_rss_kb == resident > 64 << 10


def test_a_hiprofiler_command_line_runs_unchanged(out, own_server):
    config = "\ufeff" + (HIPROFILER_CONFIG % os.getpid()).replace("\n", "\r\n")
    sonde("record", "-c", "-", "-o", out, "-t", "0.2", "-s", "-k", input=config)
    assert htrace.read(out).messages("memory-plugin", pb.MemoryData)[0].processesinfo[0].pid == os.getpid()
    assert not own_server.exists()


@pytest.mark.parametrize("old, new, status, words", [
    ("memory-plugin", "memory-plugn", 2, ["<stdin>:4:", "memory-plugin"]),
    ("pages: 16384", "policy: RECYLE", 2, ["<stdin>:2:36", "RECYCLE"]),
    ("interval: 50", "interval: soon", 2, ["<stdin>:5:"]),
    ("true }", "true", 2, ["<stdin>:", "}"]),
    ("report_process_mem_info", "report_proces_mem_info", 0, ["warning", "<stdin>:6:", "report_process_mem_info"]),
])
def test_a_config_error_has_its_place_and_the_nearest_name(out, old, new, status, words):
    config = (HIPROFILER_CONFIG % os.getpid()).replace(old, new)
    errors = sonde("record", "-c", "-", "-o", out, "-t", "0.1", input=config, status=status).stderr
    assert all(word in errors for word in words), errors
    assert out.exists() == (status == 0)


@pytest.mark.parametrize("flags, words", [
    ("-t soon", "--time"), ("--pid x", "--process takes a name"), ("--wait", "--process"), ("--env A=b", "a command"),
    ("--stat-interval 1s", "--stats-interval"), ("--stats-interval 5", "unit"), ("--device a@", "not a device"),
    ("--keep-alive 2h", "--keep-alive"), ("--buffer 1G", "512M"), ("-o -", "give a file"), ("-c missing", "missing"),
])
def test_bad_usage_exits_with_2(tmp_path, flags, words):
    assert words in sonde("record", *flags.split(), status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_s_and_k_touch_only_the_server_that_s_started(server, own_server):
    assert "no server that you started" in sonde("record", "-k").stderr
    assert sonde("record", "-q", status=1).stdout == "Service not started\n"
    for _ in range(2):
        sonde("record", "-s")
    assert sonde("record", "-q").stdout == f"OK\nunix:{own_server}\n"
    assert 'name: "cpu-plugin"' in sonde("record", "-l").stdout
    assert "left as it is" in sonde("record", "-k", "--device", f"unix:{server.socket}").stderr
    assert own_server.exists()
    sonde("record", "-k")
    assert not own_server.exists() and server.connect().call("Hello").role == "admin"


def test_plugins_lists_the_default_device(server, pki):
    environment = {"SONDE_DEVICE": server.device_flags()[1], "SONDE_CERTS": pki.viewer}
    rows = json.loads(sonde("plugins", "--format", "json", env=environment).stdout)
    assert {row["name"]: row["kind"] for row in rows}[NAME] == "streaming"


def test_an_ordinary_user_records_a_command(nobody):
    assert sonde("record", "--", "id", "-u", user=nobody).stdout == f"{nobody.uid}\n"
    assert STATS <= set(htrace.read(nobody.home / "sonde.htrace").header.sources)


def test_a_local_command_behaves_as_under_time(out, tmp_path):
    script = "cat; pwd; echo $MINE >&2; ls /proc/$$/fd; grep -E '^Sig(Ign|Blk)' /proc/self/status; ulimit -n; umask"
    options = {"input": "typed\n", "cwd": tmp_path}
    bare = subprocess.run(["sh", "-c", script], capture_output=True, text=True, **options)
    result = sonde("record", "--stats", "-o", out, "--", "sh", "-c", script, env={"MINE": "inherited"}, **options)
    assert result.stdout == bare.stdout and "inherited\n" in result.stderr


@pytest.fixture(params=["local", "remote"])
def where(request, start_server):
    return start_server("--allow-launch", str(os.geteuid())).device_flags() if request.param == "remote" else []


def test_a_command_gets_its_folder_and_variables_and_its_output_comes_back(where, out):
    result = sonde("record", *where, "--stats", "-o", out, "--cwd", "/usr", "--env", "A=b c", "--", "sh", "-c",
                   r'pwd; seq 50000; printf "\377"; echo "<$A>" >&2', text=False)
    assert result.stdout == b"/usr\n" + b"".join(b"%d\n" % n for n in range(1, 50001)) + b"\xff"
    assert b"<b c>\n" in result.stderr
    assert not htrace.read(out).output(), "a command's output is no part of the trace"


@pytest.mark.parametrize("script, words", [("exit 7", "status 7"), ("kill -KILL $$", "signal 9")])
def test_a_command_that_fails_gives_5_and_keeps_its_trace(where, out, script, words):
    assert words in sonde("record", *where, "--stats", "-o", out, "--", "sh", "-c", script, status=5).stderr
    assert any(words in entry.text for entry in htrace.read(out).journal)


def test_the_time_limit_ends_a_command(where, out):
    pid = sonde("record", *where, "--stats", "-t", "1", "-o", out, "--", "sh", "-c", "echo $$; exec sleep 600").stdout
    assert not is_running(int(pid)) and htrace.read(out)


@pytest.mark.threaded
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_finishes_the_file(where, out, number):
    with start_sonde("record", *where, "--stats", "-o", out, start_new_session=True) as process:
        wait_for_data(out)
        os.killpg(process.pid, number)
        assert process.wait(PATIENCE) == 0
    assert not any(account.lost for account in htrace.read(out).accounts.values())


def test_a_killed_client_leaves_a_file_that_opens_and_no_server(out):
    with start_sonde("record", "--stats", "-o", out) as process:
        wait_for_data(out)
        private = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    wait_until(lambda: not is_running(private), "the private server to leave")
    assert "cut" in sonde("info", out).stdout


def test_a_local_command_runs_on_when_the_server_is_killed(server, out):
    with start_sonde("record", "--device", f"unix:{server.socket}", "--stats", "-o", out, "--", "cat",
                     stdin=subprocess.PIPE) as process:
        wait_for_data(out)
        server.kill()
        assert any("cat runs on" in line for line in process.stderr)
        assert process.communicate("still here", PATIENCE)[0] == "still here" and process.returncode == 1


def test_a_process_is_awaited_by_name_and_followed_across_restarts(out):
    name = f"awaited-{os.getpid()}"
    with start_sonde("record", "--process", name, "--wait", "--stats-interval", "20ms", "-o", out) as process:
        wait_for_data(out)
        for _ in range(2):
            with Process([name, "600"], executable="sleep") as target:
                wait_until(lambda: any(entry.pid == target.pid
                                       for data in htrace.read_unfinished(out).messages("cpu-plugin", pb.CpuData)
                                       for entry in data.processes))
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_an_existing_output_is_replaced_only_once_recording_has_begun(out, pki):
    precious = b"precious" * 1_000_000
    out.write_bytes(precious)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for flags, words in [
            (["--pid", 2**31 - 1], "no process with pid"),
            (["--", "no-such-command"], "no command"),
            (["--plugin-dir", PLUGIN_DIR, "-c", "-"], "start failed as asked"),
            (["--device", "device@%s:%d" % deaf.getsockname(), "--certs", pki.admin], "is sonded running"),
        ]:
            config = config_text("faulty-plugin", fail='"start"')
            assert words in sonde("record", "-o", out, *flags, input=config, status=1).stderr
            assert out.read_bytes() == precious
    sonde("record", "--stats", "-t", "0.1", "-o", out)
    htrace.read(out)


def test_a_source_that_fails_midway_gives_1_and_keeps_the_rest(out):
    config = config_text("faulty-plugin", fail='"sample"') + config_text(NAME, count=3, rate=0)
    result = sonde("record", "--plugin-dir", PLUGIN_DIR, "-c", "-", "-t", "0.5", "-o", out, input=config, status=1)
    assert "sample failed as asked" in result.stderr and numbers(htrace.read(out).records) == [1, 2, 3]


def test_text_from_a_device_cannot_steer_the_terminal(server, out):
    config = config_text("faulty-plugin", note='"before\x1b[2Jafter"')
    errors = sonde("record", *server.device_flags(), "-c", "-", "-t", "0.1", "-o", out, input=config).stderr
    assert "[2Jafter" in errors and "\x1b" not in errors


def test_a_file_size_limit_is_an_error_and_whole_records_are_kept(server, out):
    result = sonde("record", *server.device_flags(), "-c", "-", "-o", out, input=config_text(NAME, rate=0, paced=True),
                   preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)), status=1)
    assert "File too large" in result.stderr and "kept what had arrived" in result.stderr
    assert htrace.split_records(out.read_bytes()[1024:])[1] == 0
    assert len(numbers(htrace.read_unfinished(out).records)) > 300


def test_a_full_disk_is_an_error_and_the_file_opens(root, tmp_path):
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=256k tmpfs "$0" && cd "$0" && eval "$1"', tmp_path]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this kernel refuses a private mount")
    script = f"'{SONDE}' record --plugin-dir '{PLUGIN_DIR}' -c - -o out; echo status $?; '{SONDE}' info out"
    result = subprocess.run([*mount, script], input=config_text(NAME, rate=0, paced=True), capture_output=True,
                            text=True, timeout=PATIENCE, check=True)
    assert "No space left on device; free some space" in result.stderr
    assert result.stdout.startswith("status 1") and "cut" in result.stdout


def test_a_terminal_shows_a_live_status_line(server, out):
    ours, theirs = pty.openpty()
    line = rb"\r +\d+\.\d s  [\d.]+ \w+  delay <?[\d.]+ \S+  lost 0  \| cpu \d+%  mem [\d.]+ \w+\x1b\[K"
    with open(ours, "rb", 0) as terminal, open(theirs, "wb"):
        with start_sonde("record", *server.device_flags(), "--stats-interval", "50ms", "-o", out, stderr=theirs,
                         env={"TERM": "xterm"}) as process:
            shown = b""
            while len(re.findall(line, shown)) < 2:
                assert select.select([terminal], [], [], PATIENCE)[0] and len(shown) < 10_000, shown
                shown += terminal.read(4096)
            process.terminate()
            assert process.wait(PATIENCE) == 0 and b"delay 0 ns" not in shown


@pytest.mark.skipif(bool(SANITIZER), reason="it builds against the installed header, without a sanitizer")
def test_installed_programs_work_outside_the_checkout(tmp_path, out):
    subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", tmp_path], check=True)
    prefix = next(tmp_path.rglob("bin/sonde")).parents[1]
    (tmp_path / "plugins").mkdir(0o755)
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{prefix}/include", "-o", tmp_path / "plugins/numbers.so",
                    ROOT / "plugins/example/numbers.c"], check=True, umask=0o022)
    subprocess.run([prefix / "bin/sonde", "record", "--plugin-dir", "plugins", "-c", "-", "-t", "0.5", "-o", out],
                   input=config_text(NAME, rate=0, count=3), text=True, check=True, cwd=tmp_path, timeout=PATIENCE)
    assert numbers(htrace.read(out).records) == [1, 2, 3]
