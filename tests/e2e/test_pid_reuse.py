"""A target is a process, not a number. The server runs in a pid namespace, where the next pid can be chosen."""
import subprocess

import pytest

from harness import SONDE, htrace, pb, wait_until
from harness.programs import PATIENCE, Process

NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]

# The server is paused while pid 500 changes hands, so it never sees the number unused.
SCRIPT = """
as_500() { echo 499 >/proc/sys/kernel/ns_last_pid; "$1" 600 & [ $! = 500 ] || exit 9; }
named() { until [ "$(cat /proc/500/comm)" = $1 ]; do :; done; }
./keeper 600 & keeper=$!
as_500 ./first; named first
"$0" record --stats --stats-interval 20ms --pid $keeper "$@" -o trace & client=$!
read -r _
server=$(pgrep -P $client)
kill -STOP $server; kill 500; wait 500
as_500 ./second; named second
kill -CONT $server; echo swapped
read -r _
kill $client; wait $client
"""


def targets(path):
    """The pids and names in each sample."""
    return [{(process.pid, process.name.removeprefix("./")) for process in sample.processes}
            for sample in htrace.read_unfinished(path).messages("cpu-plugin", pb.CpuData)]


@pytest.mark.parametrize("flags, follows", [(["--pid=500"], False), (["--process=first"], False),
                                            (["--pid=500", "--process=second", "--wait"], True)])
def test_the_next_owner_of_a_pid_is_a_target_only_by_its_own_name(root, tmp_path, flags, follows):
    if subprocess.run([*NAMESPACE, "sh", "-c", "echo 9 >/proc/sys/kernel/ns_last_pid"]).returncode:
        pytest.skip("needs a pid namespace with ns_last_pid")
    for name in ("keeper", "first", "second"):
        (tmp_path / name).symlink_to("/bin/sleep")
    trace = tmp_path / "trace"
    with Process([*NAMESPACE, "bash", "-c", SCRIPT, SONDE, *flags], cwd=tmp_path, stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE, text=True) as shell:
        wait_until(lambda: any((500, "first") in sample for sample in targets(trace)), "the first owner")
        print(file=shell.stdin, flush=True)
        assert shell.stdout.readline() == "swapped\n"
        enough = len(targets(trace)) + 25
        wait_until(lambda: len(targets(trace)) > enough, "more samples")
        print(file=shell.stdin, flush=True)
        assert shell.wait(PATIENCE) == 0
    assert [name for pid, name in targets(trace)[-1] if pid == 500] == (["second"] if follows else [])
    assert follows or not any((500, "second") in sample for sample in targets(trace))
