#!/usr/bin/env python3
"""usage: install.py VERSION DATA_FOLDER PROGRAM...

Writes the man pages and the shell completion of sonde and sonded. A relative folder counts from meson's prefix.
"""
import os
import sys
from pathlib import Path

sys.dont_write_bytecode = True

import commands  # noqa: E402
import completion  # noqa: E402
import man  # noqa: E402

PROGRAMS = {"sonde": (1, "Record, analyse and show what a Linux device is doing"),
            "sonded": (8, "Run profiling sessions on a Linux device")}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(version: str, folder: Path, program: Path) -> None:
    section, summary = PROGRAMS[program.name]
    top = commands.read(program, summary) or sys.exit(f"{program} --help printed no usage")
    for command in (member for member in top.family() if member.has_own_help):
        see_also = [f"{man.name_of(child)}({section})" for child in command.children if child.has_own_help]
        see_also += [f"{name}({number})" for name, (number, _) in PROGRAMS.items() if [name] != command.path]
        write(folder / f"man/man{section}/{man.name_of(command)}.{section}",
              man.page(command, section, version, see_also))
    write(folder / "bash-completion/completions" / program.name, completion.bash(top))
    write(folder / "zsh/vendor-completions" / f"_{program.name}", completion.zsh(top))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    for argument in sys.argv[3:]:
        install(sys.argv[1], Path(os.environ.get("MESON_INSTALL_DESTDIR_PREFIX", "."), sys.argv[2]),
                Path(argument).absolute())
