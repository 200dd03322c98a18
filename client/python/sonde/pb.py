"""Every message and top-level enum value of Sonde's schemas: `pb.CpuConfig(pid=1)`, `pb.STACK_END_COMPLETE`."""
from typing import Any

from ._schema import NAMES


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(f"Sonde's schemas have no {name!r}")
    return NAMES[name]


def __dir__() -> list[str]:
    return sorted(NAMES)
