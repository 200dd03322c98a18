"""The decoder that tells --probe where a trap may go, against objdump on a whole C library."""
import collections
import re
import shutil
import subprocess

import pytest

from harness.programs import ROOT
from harness.targets import compile_c

LINE = re.compile(r"^ *(\w+):\t([0-9a-f ]+)\t(?:bnd |repz )?(\S+) *(.*)", re.M)
BRANCH = re.compile(r"j\w+|loop\w*|b\.\w+|[ct]bn?z")


def expected(size, name, operands):
    if name == "ret":
        return f"return {size} 0"
    if name == "br" or (name == "jmp" and operands.startswith("*")):
        return f"indirect {size} 0"
    if name == "b" or BRANCH.fullmatch(name):
        target = re.search(r"(\w+) <", operands)[1]
        return f"{'jump' if name in ('b', 'jmp') else 'branch'} {size} {target}"
    return f"on {size} 0"


def compare(decoder, machine, library):
    """Gives the number of instructions by what they do, and those that were decoded wrongly."""
    listing = subprocess.check_output([f"{machine}-linux-gnu-objdump", "-dw", "-j", ".text", library], text=True)
    rows = {}
    for address, digits, name, operands in LINE.findall(listing):
        code = bytes.fromhex(digits)[::-1 if machine == "aarch64" else 1]
        if code[0] != 0x9b or machine == "aarch64":  # objdump shows fwait and the next instruction as one.
            rows[code] = (address, name, operands)
    lines = "".join(f"{row[0]} {code.hex()}\n" for code, row in rows.items())
    answers = subprocess.check_output([decoder, machine], input=lines, text=True).splitlines()
    assert len(answers) == len(rows)
    wrong = [(code.hex(), row, answer) for (code, row), answer in zip(rows.items(), answers)
             if not answer.startswith("unknown") and answer != expected(len(code), *row[1:])]
    return collections.Counter(answer.split()[0] for answer in answers), wrong


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_lengths_and_jumps_are_those_of_objdump(tmp_path, machine):
    compiler = f"{machine}-linux-gnu-gcc"
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    library = subprocess.check_output([compiler, "-print-file-name=libc.so.6"], text=True).strip()
    decoder = compile_c(tmp_path / "decoder", ROOT / "tests/workloads/instructions.c",
                        ROOT / "plugins/probe/instruction.c")
    flows, wrong = compare(decoder, machine, library)
    assert wrong[:10] == []
    assert flows["return"] and flows["indirect"] and flows["branch"] > 1000 and flows["unknown"] < flows["on"] / 1000
