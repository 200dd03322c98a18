"""usage: layers.py FILE...  Checks that C files include only from the folders that theirs may use."""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The longest prefix that matches a file gives the prefixes of what it may include.
MAY_USE = {
    "certs/": ("certs/", "common/"),
    "client/": ("certs/", "client/", "common/", "proto/"),
    "common/": ("common/",),
    "plugins/": ("common/", "plugins/", "proto/", "sonde/"),
    "plugins/example/": ("sonde/plugin.h",),
    "plugins/include/": ("sonde/",),
    "proto/": ("common/", "proto/"),
    "server/": ("certs/certs.h", "common/", "plugins/builtin.h", "proto/", "server/", "sonde/plugin.h"),
}
OURS = ("../", "sonde/", "tests/", *MAY_USE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def violations(path: str) -> Iterator[str]:
    folder = max((prefix for prefix in MAY_USE if path.startswith(prefix)), key=len, default=None)
    if folder is None:
        return
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and include[1].startswith(OURS) and not include[1].startswith(MAY_USE[folder]):
            yield f"{path}:{number}: {folder} may not use {include[1]}, only {', '.join(MAY_USE[folder])}"


if __name__ == "__main__":
    sys.exit("\n".join(violation for path in sys.argv[1:] for violation in violations(path)) or None)
