"""usage: layers.py FILE...  Checks that C files include only from the folders that theirs may use."""
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

# The longest prefix that matches a file gives the prefixes of what it may include.
MAY_USE = {
    "certs/": ("certs/", "common/"),
    "client/": ("certs/", "client/", "common/", "proto/", "sonde/"),
    # What any tool author has: the public headers, generic helpers, and code generated from the installed schemas.
    "client/cli/": ("client/cli/", "common/", "proto/*.pb-c.h", "proto/command_exit.h", "proto/message.h", "proto/pb.h",
                    "proto/plugin_schemas.h", "sonde/"),
    "client/examples/": ("sonde/",),
    "client/include/": ("sonde/",),
    "common/": ("common/",),
    "plugins/": ("common/", "plugins/", "proto/", "sonde/"),
    "plugins/example/": ("sonde/plugin.h",),
    "plugins/include/": ("sonde/",),
    "proto/": ("common/", "proto/"),
    "server/": ("certs/certs.h", "certs/credential.h", "common/", "plugins/builtin.h", "proto/", "server/",
                "sonde/plugin.h"),
}
# Exceptions to the above.
MAY_NOT_USE = {"client/cli/": ("common/stack/",)}
OURS = ("../", "sonde/", "tests/", *MAY_USE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def matches(header: str, prefixes: tuple[str, ...]) -> bool:
    return "../" not in header and any(fnmatchcase(header, prefix + "*") for prefix in prefixes)


def violations(path: str) -> Iterator[str]:
    folder = max((prefix for prefix in MAY_USE if path.startswith(prefix)), key=len, default=None)
    if folder is None:
        return
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if not include or not include[1].startswith(OURS):
            continue
        if not matches(include[1], MAY_USE[folder]) or matches(include[1], MAY_NOT_USE.get(folder, ())):
            yield f"{path}:{number}: {folder} may not use {include[1]}; see MAY_USE in .ci/layers.py"


if __name__ == "__main__":
    sys.exit("\n".join(violation for path in sys.argv[1:] for violation in violations(path)) or None)
