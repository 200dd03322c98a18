"""Programs to attach to, built from tests/inject."""
import contextlib
import platform
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from .programs import PATIENCE, ROOT, Process, spawn_options

SOURCES = ROOT / "tests/inject"
TOLD_BY_SIGNAL = {"sigsuspend", "allocate", "threads", "fill", "calculate"}

needs_injector = pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"),
                                    reason="attaching works on x86-64 and arm64 only")


def compile_c(output, *arguments, compiler="cc"):
    """Without the sanitizers, whose allocators would be in the way."""
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    if not output.exists():
        # musl-gcc does not look for the kernel's headers.
        headers = ["-idirafter", "/usr/include", "-idirafter", f"/usr/include/{platform.machine()}-linux-gnu"]
        subprocess.run([compiler, "-O2", "-g", "-D_GNU_SOURCE", f"-I{ROOT}", *headers, "-o", output, *arguments, "-lm"],
                       check=True, cwd=SOURCES)
    return output


def build_target(folder, *flags, compiler="cc"):
    vectors = ["-mavx"] if " avx " in Path("/proc/cpuinfo").read_text() else []
    return compile_c(folder / "".join(("target-", compiler, *flags)), "target.c", *vectors, *flags, compiler=compiler)


@contextlib.contextmanager
def running(*argv, **options):
    """Starts a program and waits for its line "ready"."""
    with Process(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **spawn_options(**options)) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def finish(process):
    """Lets it go on to a good end, and gives the words that it printed."""
    by_signal = process.args[-1] in TOLD_BY_SIGNAL
    if by_signal:
        process.send_signal(signal.SIGUSR1)
    output, _ = process.communicate(None if by_signal else b"\n", timeout=PATIENCE)
    assert process.returncode == 0
    return output.decode().split()


def traps(process, program):
    """How many bytes of its code differ from the file, up to where an attach may have used the padding behind it."""
    maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    span, _, offset = next(line for line in maps if " r-xp " in line and line.endswith(str(program))).split()[:3]
    start, end = (int(number, 16) for number in span.split("-"))
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        memory.seek(start)
        code = program.read_bytes()[int(offset, 16):][:end - start].rstrip(b"\0")
        return sum(a != b for a, b in zip(memory.read(end - start), code))
