"""Stacks captured from cross-compiled programs under qemu-user, at any instruction, and unwound here."""
import collections
import subprocess

import pytest

from harness import BUILD, ROOT
from harness.deploy import heavy

pytestmark = heavy

SAMPLES = 1500
COMPLETE = "1"
CORE = ["arch", "arm_code", "arm_path", "cfi", "eh_frame", "exidx", "expression", "live", "rule", "unwind"]
CALLERS = {"leaf": {"other_mode", "floating"}, "other_mode": {"variable_size"}, "variable_size": {"floating"},
           "floating": {"compare"}, "compare": {"work"}, "work": {"main", "thread_main"}}
ARM64 = ("aarch64", "aarch64-linux-gnu", "max,pauth-impdef=on")
ARM = ("arm", "arm-linux-gnueabihf", "max")
BUILDS = {
    "arm64-signed": (ARM64, ["-mbranch-protection=pac-ret+leaf", "-fomit-frame-pointer"]),
    "arm64-static": (ARM64, ["-static"]),
    "thumb-exidx": (ARM, ["-mthumb", "-funwind-tables"]),
    "arm-exidx": (ARM, ["-marm", "-funwind-tables"]),
    "thumb-without-tables": (ARM, ["-mthumb"]),
}


def run(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_right(end, frames):
    """Of the program's own functions, each was called by the next, up to the start of its thread."""
    names = [name for name in (frame.split("+")[0] for frame in frames) if name in (*CALLERS, "main", "thread_main")]
    return (end == COMPLETE and names[-1:] in (["main"], ["thread_main"])
            and all(caller in CALLERS.get(callee, ()) for callee, caller in zip(names, names[1:])))


@pytest.mark.parametrize("build", BUILDS)
def test_stacks_are_whole_from_any_instruction(build, tmp_path):
    (machine, triplet, cpu), flags = BUILDS[build]
    program, capture, sysroot = tmp_path / "captured", tmp_path / "capture", f"/usr/{triplet}"
    run(f"{triplet}-gcc", "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-fno-builtin-abs", "-Wl,-z,now", f"-I{ROOT}",
        *flags, "-o", program, ROOT / "tests/arm/captured.c", *(ROOT / f"common/stack/{name}.c" for name in CORE))
    # With one instruction to a block, a signal can arrive anywhere.
    one_by_one = "-one-insn-per-tb" if "one-insn-per-tb" in run(f"qemu-{machine}", "-h") else "-singlestep"
    live = run(f"qemu-{machine}", "-cpu", cpu, one_by_one, "-L", sysroot, program, capture, str(SAMPLES)).split()

    stacks = [line.split() for line in run(BUILD / "tests/arm/replay", machine, sysroot, capture).splitlines()]
    assert len(stacks) == SAMPLES
    wrong = collections.Counter(" ".join([end, *frames]) for end, _, *frames in stacks if not is_right(end, frames))
    assert wrong.total() <= SAMPLES // 100, "\n".join(f"{count} {stack}" for stack, count in wrong.most_common(12))
    assert len({frames[0] for _, _, *frames in stacks}) > 100
    assert any(is_signed == "1" for _, is_signed, *_ in stacks) == (build == "arm64-signed")
    if build != "arm64-static":  # A static program has no search table in memory.
        assert live[1] == "whole" and int(live[0]) >= 5
