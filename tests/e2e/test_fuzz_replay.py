"""Each fuzz target gets its seeds, and every input that has ever broken it."""
import re
import subprocess
import sys

import pytest

from harness import ROOT
from harness.programs import BUILD, PATIENCE

FUZZ = ROOT / "tests/fuzz"
sys.path.append(str(FUZZ))

from make_seeds import make_seeds  # noqa: E402

TARGETS = re.findall(r"^ +X\((\w+)\)", (FUZZ / "fuzz.c").read_text(), re.MULTILINE)


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_and_finds_do_no_harm(target, tmp_path):
    make_seeds(target, tmp_path)
    finds = sorted(FUZZ.glob(f"finds/{target}/*"))
    seeds = sorted([*tmp_path.iterdir(), *FUZZ.glob(f"seeds/{target}/*")])
    assert seeds
    run = subprocess.run([BUILD / "tests/fuzz/replay", target, *finds, "--quick", *seeds], capture_output=True,
                         text=True, errors="replace", timeout=PATIENCE)
    assert run.returncode == 0, f"{run.stdout.splitlines()[-1:]}\n{run.stderr[-4000:]}"
    assert run.stdout.splitlines() == [str(path) for path in finds + seeds]


def test_no_input_lacks_its_target():
    assert {folder.name for kind in ("seeds", "finds") for folder in FUZZ.glob(f"{kind}/*")} <= set(TARGETS)
