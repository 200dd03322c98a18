"""deploy/quickstart, on the build that is under test."""
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, htrace, pb
from harness.programs import PATIENCE, is_running, spawn_options


@pytest.mark.parametrize("who", ["this user", "nobody"])
def test_quickstart_records_the_demo_and_leaves_only_its_results(who, request, tmp_path):
    user = request.getfixturevalue("nobody") if who == "nobody" else None
    folder = user.home if user else tmp_path
    script = Path(shutil.copy(ROOT / "deploy/quickstart", folder))
    environment = {"SONDE_BUILD": user.reachable(BUILD) if user else BUILD, "TMPDIR": folder}
    result = subprocess.run([script], capture_output=True, text=True, timeout=PATIENCE,
                            **spawn_options(environment, user, cwd=folder))
    assert result.returncode == 0, result.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["quickstart", "quickstart.html", "quickstart.htrace"]
    assert not is_running(re.search(r"sonded has the pid (\d+)", result.stdout)[1])
    assert "drew 150 frames" in result.stdout and re.search(r"resident_mib\n( +[\d.]+){3}\n", result.stdout)
    hottest = result.stdout.partition("hottest functions")[2]
    assert "perf_event_paranoid" in hottest or all(name in hottest for name in ("simulate_physics", "shade_pixels"))

    trace = htrace.read(folder / "quickstart.htrace")
    assert trace.header.owner == "demo-user"
    own_count = float(re.search(r"in ([\d.]+) s of CPU time", result.stdout)[1]) * 1000
    recorded = trace.messages("cpu-plugin", pb.CpuData)[-1].processes[0].cpu_time_ms
    assert own_count >= 1500 and recorded == pytest.approx(own_count, abs=100)
