"""--log: followed files and commands' output for real, and the kernel's log from a fixture."""
import getpass
import os
import sys
import time

import pytest

from harness import Session, htrace, pb, plugin, refused, sonde, start_sonde
from harness.analysis import query, report
from harness.events import KernelLog, recording
from harness.pausing import Reader

PLUGIN = "hilog-plugin"
QUIET = ("--log-skip", "kernel")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


@pytest.fixture(params=["local", "remote"])
def launcher(request, start_server):
    """Flags with which sonde launches the command, or sonded."""
    if request.param == "local":
        return QUIET
    return (*QUIET, *start_server("--allow-launch", getpass.getuser()).device_flags())


def counts(trace):
    return query(trace, f"SELECT delivered, lost FROM source WHERE name = '{PLUGIN}'")[0]


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def test_a_commands_output_is_shown_as_ever_and_kept_as_lines(launcher, trace):
    script = r"echo $$; echo oops >&2; printf '\033[31mred\033[0m\t\377\a\r\n\n%05000d\nno newline' 0"
    before = time.time_ns()
    result = sonde("record", *launcher, "-o", trace, "--", "sh", "-c", script)
    htrace.read(trace)
    pid = int(result.stdout.split()[0])
    assert "oops" in result.stderr and result.stdout.endswith("no newline")
    assert query(trace, "SELECT context, cut_bytes FROM log WHERE tag = 'stdout'") == [
        [str(pid), None], ["red\t\\xff\\x07", None], [None, None], ["0" * 4096, 904], ["no newline", None]]
    [[first, last]] = query(trace, "SELECT min(origints), max(origints) FROM log")
    assert before < first <= last < time.time_ns()
    assert [(row["tag"], row["pid"], row["line"]) for row in report("log", trace, "--level", "warn")["lines"]] == [
        ("stderr", pid, "oops")]
    assert len(report("log", trace, "--tag", "std*", "--grep", "NEWLINE")["lines"]) == 1


def test_a_flood_is_bounded_and_counted_and_the_user_still_gets_it(launcher, trace):
    result = sonde("record", *launcher, "--log-rate", 100, "-o", trace, "--", "seq", 300000)
    delivered, lost = counts(trace)
    assert delivered + lost == 300000 and 100 <= delivered < 10000
    assert "exceeds the limit of 100 a second" in result.stderr
    assert launcher != QUIET or len(result.stdout.split()) == 300000


def test_a_command_learns_that_its_reader_has_gone(trace):
    with start_sonde("record", *QUIET, "-o", trace, "--", "yes") as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait() == 5
    assert query(trace, "SELECT DISTINCT context FROM log") == [["y"]]


def test_skipped_output_goes_straight_to_the_user(tmp_path, trace):
    with open(tmp_path / "out", "w") as out:
        sonde("record", "--log-skip", "output", "--log-file", "app.log", *QUIET, "-o", trace, "--", sys.executable,
              "-c", "import os; print(os.readlink('/proc/self/fd/1'), file=open('app.log', 'w'))", stdout=out,
              cwd=tmp_path)
    assert query(trace, "SELECT tag, context FROM log") == [[str(tmp_path / "app.log"), str(tmp_path / "out")]]


@pytest.mark.threaded
def test_a_commands_output_is_logged_again_after_a_pause(start_server):
    server = start_server("--allow-launch", getpass.getuser())
    session = Session(server.connect(), plugin(PLUGIN, pb.HilogConfig(no_kernel=True)), plugin("hisysevent-plugin"),
                      target={"launch": {"argv": [b"sh", b"-c", b"while sleep 0.01; do echo tick; done"]}})
    session.start()
    reader = Reader(session)
    reader.pause_and_resume(PLUGIN)
    assert {line.context for record in reader.finish().named(PLUGIN) if record.sequence
            for line in pb.HilogInfo.FromString(record.data).info} == {"tick"}


def test_a_file_is_followed_through_rotation_truncation_and_absence(start_server, pki, tmp_path):
    path, rotated = tmp_path / "app.log", tmp_path / "app.log.1"
    path.write_text("from before\n")
    server = start_server(config=f'log_files: "{tmp_path}/*.log"')
    session = Session(server.connect(pki.operator), plugin(PLUGIN, pb.HilogConfig(files=[str(path)], no_kernel=True)))
    session.start()
    steps = [
        lambda: append(path, "appended\n"),
        lambda: (path.rename(rotated), append(path, "new file\n")),
        lambda: append(rotated, "late in the old one\n"),
        lambda: path.write_text("truncated, and longer than it was\n"),
        lambda: path.write_text("short\n"),
        lambda: (path.unlink(), append(path, "back again\n")),
    ]
    for count, step in enumerate(steps, 1):
        step()
        session.wait_for_events(count)
    records = session.collect(until=lambda records: True)
    assert [line.context for record in records if record.name == PLUGIN
            for line in pb.HilogInfo.FromString(record.data).info] == [
        "appended", "new file", "late in the old one", "truncated, and longer than it was", "short", "back again"]


def test_only_listed_regular_files_can_be_followed(start_server, tmp_path):
    logs, secret = tmp_path / "logs", tmp_path / "secret"
    (logs / "deeper").mkdir(parents=True)
    secret.write_text("mine\n")
    (logs / "link").symlink_to(secret)
    (logs / "up").symlink_to(tmp_path)
    os.link(secret, logs / "hard")
    os.mkfifo(logs / "fifo")
    connection = start_server(config=f'log_files: ["{logs}/*", "{logs}/*/secret"]').connect()
    for path, message in [(secret, "`log_files`"), (f"{logs}/../secret", "`log_files`"), (logs / "hard", "hard link"),
                          (logs / "deeper/x", "`log_files`"), (logs / "link", "symbolic link"),
                          (logs / "up/secret", "symbolic link"), (logs / "fifo", "not a regular file")]:
        with refused("INVALID_ARGUMENT" if "regular" in message else "PERMISSION_DENIED", message):
            Session(connection, plugin(PLUGIN, pb.HilogConfig(files=[str(path)])))


def test_a_local_user_whom_the_config_does_not_name_follows_nothing(start_server, nobody, tmp_path):
    server = start_server(config=f'log_files: "{tmp_path}/*"')
    with refused("PERMISSION_DENIED", "local_user"):
        Session(server.connect_unix(nobody), plugin(PLUGIN, pb.HilogConfig(files=[f"{tmp_path}/app.log"])))


def test_a_file_that_becomes_a_link_is_not_followed_there(start_server, tmp_path, trace):
    path, secret = tmp_path / "app.log", tmp_path / "secret"
    secret.write_text("mine\n")
    with recording(trace, *start_server(config=f'log_files: "{path}"').device_flags(), *QUIET, "--log-file", path):
        path.symlink_to(secret)
    assert counts(trace) == [0, 0] and "is now a link" in sonde("info", trace).stdout


def test_the_kernels_log_has_levels_and_counts_what_was_overwritten(start_server, tmp_path, trace):
    kernel = KernelLog(tmp_path / "root")
    with recording(trace, *start_server("--fixture-root", kernel.root).device_flags(), "--log-level", "info"):
        for priority in range(8):
            kernel.say(priority, f"level; {priority}")
        kernel.number += 30
        kernel.say(6, "after the gap")
    assert query(trace, "SELECT group_concat(level, ''), min(context), max(context) FROM log") == [
        ["FFFEWIII", "after the gap", "level; 6"]]
    assert counts(trace) == [8, 30]
    assert report("log", trace)["logs"] == [{"tag": "kernel", "lines": 8, "warnings": 1, "errors": 4, "cut": 0}]


def test_the_kernels_log_needs_the_system_grant(server, pki, trace):
    device = server.device_flags(pki.operator)
    assert "`system: true`" in sonde("record", *device, "--log", "-o", trace, status=1).stderr
    assert "only files and a command's output" in sonde("doctor", *device, status=None).stdout


@pytest.mark.parametrize("flag, value", [("--log-level", "loud"), ("--log-skip", "all"), ("--log-rate", "0")])
def test_a_bad_flag_is_named(flag, value):
    assert flag in sonde("record", flag, value, status=2).stderr
