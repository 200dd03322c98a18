"""Loading a library into a running process, and pointing that process at the library's hooks."""
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness.programs import BUILD, PATIENCE, Process, spawn_options, wait_until
from harness.targets import build_target, compile_c, finish, needs_injector, running

pytestmark = [needs_injector, pytest.mark.usefixtures("root")]

INJECT = BUILD / "tests/inject/inject"
COMPILERS = ["cc", "musl-gcc"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inject")


def hooks(folder, compiler="cc"):
    return compile_c(folder / f"hooks-{compiler}.so", "-shared", "-fPIC", "marking_hooks.c",
                     "../../plugins/heap/preload/redirect.c", compiler=compiler)


def inject(process, library, patience_ms=PATIENCE * 500, program=INJECT, **options):
    """Gives the error, or ""."""
    result = subprocess.run([program, str(process.pid), library, str(patience_ms)], capture_output=True, text=True,
                            timeout=PATIENCE, **spawn_options(**options))
    assert result.returncode == bool(result.stderr), result.stderr
    return result.stderr


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("mode", ["read", "epoll", "poll", "sigsuspend", "allocate", "threads", "calculate"])
def test_a_program_notices_nothing_but_the_hooks(folder, compiler, mode):
    with running(build_target(folder, compiler=compiler), mode) as target:
        for _ in range(3):
            assert inject(target, hooks(folder, compiler)) == ""
        assert finish(target) == ["hooked"] * 3


@pytest.mark.parametrize("mode", ["fill", "no-reboot"])
def test_a_leaf_function_of_libc_and_a_harmless_filter_are_no_obstacles(folder, mode):
    with running(build_target(folder), mode) as target:
        assert inject(target, hooks(folder)) == ""
        assert finish(target) == ["hooked"] * 3


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("flags", [["-Wl,-z,lazy"], ["-Wl,-z,relro,-z,now", "-fno-plt"], ["-no-pie", "-fno-pie"]],
                         ids=["lazy", "relro", "fixed"])
def test_every_kind_of_reference_is_redirected(folder, compiler, flags):
    late = compile_c(folder / f"late-{compiler}.so", "-shared", "-fPIC", "late.c", compiler=compiler)
    with running(build_target(folder, *flags, compiler=compiler), "read", env={"LATE": late}) as target:
        def writable():
            return [line for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines()
                    if " rw" in line and ("libc.so" in line or "target" in line)]

        before = writable()
        assert inject(target, hooks(folder, compiler)) == ""
        assert writable() == before
        assert finish(target) == ["hooked"] * 4


def test_python_runs_on(folder):
    script = "import ctypes; print('ready', flush=True); input(); ctypes.CDLL(None).malloc(4321)"
    with running(sys.executable, "-c", script) as target:
        assert inject(target, hooks(folder)) == ""
        assert finish(target) == ["hooked"]


@pytest.fixture
def gate(tmp_path):
    """Holds the borrowed thread inside dlopen() until it is opened."""
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


def test_signals_wait_for_the_end_of_the_call(folder, gate):
    with running(build_target(folder), "signals", env={"GATE": gate}) as target:
        with Process([INJECT, str(target.pid), hooks(folder), "60000"]) as injector:
            for _ in range(100):
                target.send_signal(signal.SIGRTMAX)
            assert target.stdout.readline() == b"loading\n"
            for _ in range(100):
                target.send_signal(signal.SIGRTMAX)
            gate.write_text("")
            assert injector.wait(PATIENCE) == 0
        assert finish(target) == ["200"] + ["hooked"] * 3


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("mode", ["read", "epoll", "sigsuspend", "calculate"])
def test_the_program_outlives_an_injector_that_is_killed_midway(folder, gate, compiler, mode):
    with running(build_target(folder, compiler=compiler), mode, env={"GATE": gate}) as target:
        with Process([INJECT, str(target.pid), hooks(folder, compiler), "60000"]):
            assert target.stdout.readline() == b"loading\n"
        gate.write_text("")
        assert finish(target) == ["hooked"] * 3


def test_a_call_that_takes_too_long_is_left_to_finish(folder, gate):
    with running(build_target(folder), "read", env={"GATE": gate}) as target:
        complaints = ""
        while "hooks-cc.so" not in Path(f"/proc/{target.pid}/maps").read_text():  # A busy machine may not get so far.
            complaints += inject(target, hooks(folder), 1000)
        assert "does not respond" in complaints
        gate.write_text("")
        assert finish(target) == ["loading"] + ["hooked"] * 3


@pytest.mark.parametrize("mode, flags, complaint", [
    ("loader", [], "its threads were in a callback from the C library"),
    ("handler", [], "its threads were in a signal handler"),
    ("no-sockets", [], "seccomp filter forbids socket()"),
    ("chroot", [], "cannot see"),
    ("read", ["-static", "-DSTATIC"], "statically linked"),
    ("read", ["-static-pie", "-DSTATIC"], "statically linked"),
])
def test_a_refusal_says_why_and_does_no_harm(folder, tmp_path, mode, flags, complaint):
    with running(build_target(folder, *flags), mode, cwd=tmp_path) as target:
        assert complaint in inject(target, hooks(folder), 1000)
        assert finish(target) == []


def test_the_loader_s_own_complaint_is_passed_on(folder, tmp_path):
    (tmp_path / "text.so").write_text("no library\n" * 20)
    with running(build_target(folder), "read") as target:
        assert "invalid ELF header" in inject(target, tmp_path / "text.so")
        assert finish(target) == []


def test_a_stopped_program_stays_stopped(folder):
    with running(build_target(folder), "read") as target:
        target.send_signal(signal.SIGSTOP)
        wait_until(lambda: "T (stopped)" in Path(f"/proc/{target.pid}/status").read_text())
        assert "it is stopped" in inject(target, hooks(folder))
        target.send_signal(signal.SIGCONT)
        assert finish(target) == []


def test_another_user_s_program_needs_a_library_that_it_can_read(folder, nobody):
    library = shutil.copy(hooks(folder), nobody.home)
    with running(shutil.copy(build_target(folder), nobody.home), "read", user=nobody) as target:
        os.chmod(library, 0o600)
        assert f"its user {nobody.uid} cannot read" in inject(target, library)
        os.chmod(library, 0o644)
        assert inject(target, library) == ""
        assert finish(target) == ["hooked"] * 3


def test_a_setuid_program_is_refused(folder, nobody):
    program = shutil.copy(build_target(folder), nobody.home)
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    os.chown(program, nobody.uid, nobody.gid)
    os.chmod(program, 0o4755)
    with running(program, "read") as target:
        assert "setuid" in inject(target, hooks(folder))
        assert finish(target) == []


def test_the_kernel_s_refusal_comes_with_a_remedy(folder, nobody):
    with running(build_target(folder), "read") as target:
        complaint = inject(target, hooks(folder), program=nobody.reachable(INJECT), user=nobody)
        assert "CAP_SYS_PTRACE" in complaint or "Yama" in complaint
        assert finish(target) == []
