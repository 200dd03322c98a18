"""SQL on traces, through the `sonde` program."""
import json
import os
import subprocess
from collections.abc import Sequence
from typing import Any, Union

from ._address import StrPath, find_program
from ._errors import Error, Status
from ._session import log


def query(trace: Union[StrPath, Sequence[StrPath]], sql: str) -> list[dict[str, Any]]:
    """The rows of the last statement that gives a table. Several files are read as one trace.

    What `sonde` has to say about the trace, such as that it was cut, goes to the logger "sonde".
    """
    paths = [trace] if isinstance(trace, (str, os.PathLike)) else trace
    argv = [find_program("sonde"), "sql", "--format", "json", "--file", "-", *(os.path.abspath(path) for path in paths)]
    run = subprocess.run(argv, input=sql, capture_output=True, encoding="utf-8", errors="backslashreplace")
    if run.returncode:
        raise Error(Status.INVALID_ARGUMENT, run.stderr.strip() or f"sonde sql ended with status {run.returncode}")
    for line in run.stderr.splitlines():
        log.warning("%s", line)
    rows: list[dict[str, Any]] = []
    rest = run.stdout
    while rest := rest.lstrip():
        rows, end = json.JSONDecoder().raw_decode(rest)
        rest = rest[end:]
    return rows
