"""Where the built programs are, and how to run them."""
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("SONDE_BUILD", ROOT / "build")).resolve()
SONDE = BUILD / "client/cli/sonde"
SONDED = BUILD / "server/sonded"
PLUGIN_DIR = BUILD / "tests/plugins"
SANITIZER = os.environ.get("SONDE_SANITIZE", "")  # "", "address" or "thread"

# Seconds until a wait counts as a hang. No test relies on it being short.
PATIENCE = 60


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Polls `condition` and gives its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return result


def is_running(pid):
    """A zombie is not: in a container, nobody may ever reap an orphan."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def spawn_options(env=None, user=None, **options):
    """Keywords for subprocess. `env` adds to the environment, and `user` is a Nobody."""
    if user:
        options = {"user": user.uid, "group": user.gid, "extra_groups": [], "cwd": user.home, **options}
        env = {**user.environment, **(env or {})}
    return {"env": {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}, **options}


def _invocation(args, user=None, text=True, program=SONDE, **options):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if "input" not in options:
        defaults["stdin"] = subprocess.DEVNULL
    if text:
        defaults.update(encoding="utf-8", errors="backslashreplace")
    argv = [user.reachable(program) if user else program,
            *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
    return argv, spawn_options(user=user, **{**defaults, **options})


def sonde(*args, status=0, timeout=PATIENCE, **options):
    """Runs sonde to its end and checks the exit status, unless that is None. Options are subprocess.run's."""
    argv, options = _invocation(args, **options)
    result = subprocess.run(argv, timeout=timeout, **options)
    assert status in (None, result.returncode), f"{argv} gave {result.returncode}, not {status}:\n{result.stderr}"
    return result


class Process(subprocess.Popen):
    """A child that does not outlive its `with` block."""

    def __exit__(self, *exception):
        self.kill()
        return super().__exit__(*exception)


def start_sonde(*args, **options):
    """`with start_sonde(...) as process:` runs sonde in the background."""
    argv, options = _invocation(args, **options)
    return Process(argv, **options)
