"""sonde record --heap on processes that were started with nothing, and the reports of real recordings."""
import contextlib
import os
import signal
import subprocess
import sys

import pytest
from harness.analysis import query, report
from harness.programs import PATIENCE, sonde, start_sonde, wait_until
from harness.targets import build_target, compile_c, finish, needs_injector, running

pytestmark = [needs_injector, pytest.mark.usefixtures("root")]

SERVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void *volatile kept;
static inline __attribute__((always_inline)) void *take(size_t size) { return kept = malloc(size); }
__attribute__((noinline)) void leak(void) { for (int i = 0; i < 100; i++) take(1000); }
__attribute__((noinline)) void borrow(void) { for (int i = 0; i < 50; i++) free(kept = calloc(1, 200000)); }
int main(void)
{
    void *earlier = kept = malloc(777);
    for (puts("ready"); !fflush(stdout) && getchar() == 'x'; puts("done")) {
        free(earlier);
        earlier = NULL;
        leak();
        borrow();
    }
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attach")
    (folder / "server.c").write_text(SERVER)
    return folder


@contextlib.contextmanager
def recording(out, *flags):
    """Records until the block ends."""
    with start_sonde("record", *flags, "-o", out) as recorder:
        def is_started():
            assert recorder.poll() is None, recorder.stderr.read()
            return out.exists() and out.stat().st_size > 1024

        wait_until(is_started, "the session to start")
        yield recorder
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(PATIENCE) == 0, recorder.stderr.read()


def serve(process):
    process.stdin.write(b"x")
    assert process.stdout.readline() == b"done\n"


def measure(path, metric, *flags):
    rows = report("heap", path, "--metric", metric, *flags)["functions"]
    return {row["function"]: row["self"] for row in rows if row["self"]}


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_running_program_is_counted_exactly_again_and_again(folder, tmp_path, compiler):
    with running(compile_c(folder / f"server-{compiler}", folder / "server.c", compiler=compiler)) as server:
        for flag in ("--heap", "--heap-events"):
            out = tmp_path / f"{flag}.htrace"
            with recording(out, flag, "--pid", server.pid):
                serve(server)
            assert measure(out, "allocations") == {"leak": 100, "borrow": 50}
            assert measure(out, "leaked") == {"leak": 100000}
            assert measure(out, "peak") == {"leak": 100000, "borrow": 200000}
            assert measure(out, "temporary") == {"borrow": 50}
            assert "earlier allocations" in sonde("report", "heap", out).stdout
            serve(server)
        finish(server)


def test_a_config_attaches_by_name_and_symbols_name_a_stripped_program(folder, tmp_path):
    program, out = tmp_path / f"srv{os.getpid()}", tmp_path / "out.htrace"
    unstripped = compile_c(folder / "server-cc", folder / "server.c")
    subprocess.run(["strip", "-o", program, unstripped], check=True)
    (tmp_path / "config").write_text('plugin_configs { plugin_name: "nativehook" config_data {'
                                     f' process_name: "{program.name}" blocked: true }} }}')
    with running(program) as server, recording(out, "-c", tmp_path / "config"):
        serve(server)
    (name, size), = measure(out, "leaked").items()
    assert name.startswith(f"{program.name}+0x") and size == 100000
    assert measure(out, "leaked", "--symbols", unstripped) == {"take": 100000}
    assert "main;leak;take 100000" in sonde("export", out, "--format=folded", "--symbols", unstripped).stdout


def has_allocations(path):
    return sonde("export", path, "--format=folded", "--metric=allocations", status=None).stdout


@pytest.mark.parametrize("mode", ["allocate", "threads"])
def test_a_busy_program_outlives_sonded(folder, tmp_path, server, mode):
    out = tmp_path / "out.htrace"
    with running(build_target(folder), mode) as target:
        with recording(out, "--heap", "--pid", target.pid):
            wait_until(lambda: has_allocations(out), "the first counts")
        assert report("heap", out)["totals"][0]["leaked"] < 4 * 8000
        out.unlink()
        with start_sonde("record", "--device", f"unix:{server.socket}", "--heap", "--pid", target.pid, "-o", out):
            wait_until(lambda: has_allocations(out), "the first counts")
            server.kill()
        finish(target)


def test_python_is_attached_to_and_loads_more(tmp_path):
    script = ("import sys; print('ready', flush=True); sys.stdin.read(1); import ctypes;"
              " ctypes.CDLL(None).malloc(7654321); print('done', flush=True); input()")
    out = tmp_path / "out.htrace"
    with running(sys.executable, "-c", script) as python:
        with recording(out, "--heap-events", "--pid", python.pid):
            serve(python)
        finish(python)
    assert query(out, "SELECT count(*) FROM allocations WHERE size = 7654321 AND dur IS NULL") == [[1]]


def test_a_refusal_fails_the_recording(folder, tmp_path):
    with running(build_target(folder, "-static", "-DSTATIC"), "read") as target:
        refusal = sonde("record", "--heap", "--pid", target.pid, "-o", tmp_path / "out.htrace", status=1).stderr
        assert f"attach to process {target.pid}: it is statically linked" in refusal
        finish(target)
