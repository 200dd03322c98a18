"""Device strings, and the defaults that the command line has."""
import json
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Optional, Union

from ._errors import Error, Status

StrPath = Union[str, "os.PathLike[str]"]

_DEFAULT_PORT = 50051
_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_AUTHORITY = re.compile(r"""(?:(?P<name>[^-/ ][^/ ]*)@)?
    (?: (?:\[(?P<bracketed>[^-/ @\]][^/ @\]]*)\] | (?P<host>[^-/ @:\[][^/ @:]*)) (?::(?P<port>[0-9]{1,5}))?
      | (?P<ipv6>[0-9A-Fa-f]*:[^/ @:]*:[^/ @]*) )""", re.VERBOSE)


@dataclass(frozen=True)
class Address:
    transport: Literal["private", "unix", "ssh", "tcp"]
    label: str
    name: str = ""  # The certificate's, or ssh's user.
    host: str = ""
    port: int = 0
    path: str = ""  # Of the socket, or of sonded behind ssh.
    certs: Optional[Path] = None  # From the inventory.


def parse(text: str) -> Address:
    if not text:
        return Address("private", "this machine")
    if text.startswith("unix:") and text != "unix:":
        return Address("unix", text, path=text[len("unix:"):])
    is_ssh = text.startswith("ssh://")
    authority, slash, path = text[len("ssh://"):].partition("/") if is_ssh else (text, "", "")
    match = _AUTHORITY.fullmatch(authority)
    if not match or int(match["port"] or 0) > 65535:
        raise Error(Status.INVALID_ARGUMENT,
                    f"{text!r} is not a device; write [NAME@]HOST[:PORT], unix:PATH or ssh://HOST")
    host = match["bracketed"] or match["host"] or match["ipv6"]
    if is_ssh:
        return Address("ssh", text, match["name"] or "", host, int(match["port"] or 0), path and slash + path)
    return Address("tcp", text, match["name"] or host, host, int(match["port"] or _DEFAULT_PORT))


def _config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "sonde")


def resolve(text: str) -> Address:
    """A name in the inventory stands for its address and its certs folder."""
    if not _NAME.fullmatch(text):
        return parse(text)
    path = Path(os.environ.get("SONDE_INVENTORY") or _config_folder() / "inventory.json").resolve()
    try:
        contents = path.read_text("utf-8-sig").strip() if path.exists() else ""
        inventory = json.loads(contents) if contents else {"version": 1, "devices": {}}
        if inventory["version"] != 1:
            raise ValueError(f"it has version {inventory['version']}, and this package reads version 1")
        if entry := inventory["devices"].get(text):
            address = parse(entry["address"])
            lacks_name = address.transport == "tcp" and "@" not in entry["address"]
            if address.transport == "private":
                raise ValueError(f"{text} has no address")
            return replace(address, label=text, name=text if lacks_name else address.name,
                           certs=path.parent / entry["certs"] if "certs" in entry else None)
    except (AttributeError, Error, LookupError, TypeError, ValueError) as cause:
        raise Error(Status.INVALID_ARGUMENT,
                    f"the inventory {path}: {cause}; 'sonde farm list' checks the file") from cause
    return parse(text)


def default_device() -> str:
    if "SONDE_DEVICE" in os.environ:
        return os.environ["SONDE_DEVICE"]
    try:
        return (_config_folder() / "device").read_text("utf-8-sig", "replace").strip().partition("\n")[0].strip()
    except OSError:
        return ""


def default_certs() -> Optional[Path]:
    if os.environ.get("SONDE_CERTS"):
        return Path(os.environ["SONDE_CERTS"])
    folders = (_config_folder() / "certs", _config_folder())
    return next((folder for folder in folders if (folder / "identity.crt").exists()), None)


def find_program(name: str) -> str:
    """On PATH, or where an installation keeps it relative to the `sonde` that is."""
    folders = os.get_exec_path()
    if sonde := shutil.which("sonde"):
        folders += [os.path.join(os.path.dirname(os.path.realpath(sonde)), place) for place in (".", "../sbin")]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if not found:
        raise Error(Status.NOT_FOUND, f"{name} is not on PATH; install Sonde on this machine")
    return found
