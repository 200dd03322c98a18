"""A device, and what can be asked of it."""
import contextlib
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Optional

from . import pb
from ._address import StrPath, default_device, resolve
from ._dialer import Dialer
from ._download import download
from ._errors import Error, Status
from ._link import Link
from ._recording import Recording, Stream
from ._schema import CONFIGS, Message, method_types
from ._session import log
from ._sources import Source, cpu, milliseconds, stats

_PAGE = 4096
_KEEP_ALIVE = 60.0
_PRIVATE_KEEP_ALIVE = 3600.0  # That server leaves with us anyway, and a debugger's pause must not end the session.


def connect(device: Optional[str] = None, *, certs: Optional[StrPath] = None, timeout: float = 10.0) -> "Device":
    """`device` and `certs` are those of the command line, with its defaults. "" is a private sonded on this machine.

    A link that is silent for `timeout` seconds counts as broken.
    """
    dialer = Dialer(resolve(default_device() if device is None else device), certs, timeout)
    with Link(dialer) as link:
        return Device(dialer, link.hello.role, link.call("DescribeDevice", pb.DescribeDeviceRequest()).device)


def _add(request: Message, plugin: Message) -> None:
    """Sources of one plugin add up: encoded messages merge when they are joined. An external config may be anything."""
    for earlier in request.plugin_configs:
        if earlier.name == plugin.name and plugin.name in CONFIGS:
            earlier.config_data += plugin.config_data
            earlier.sample_interval = plugin.sample_interval or earlier.sample_interval
            earlier.optional &= plugin.optional
            return
    request.plugin_configs.append(plugin)


def _request(sources: Sequence[Source], target: Message, config: Message) -> Message:
    request = pb.CreateSessionRequest(session_config=config, target=target if target.ByteSize() else None)
    for source in sources or (stats(), cpu()):
        plugins = (*source.plugins, *(source.for_target if target.ByteSize() else ()))
        for plugin in {plugin.name: plugin for plugin in plugins}.values():
            _add(request, plugin)
    for plugin in request.plugin_configs:
        plugin.optional |= not sources
    return request


def _words(values: Iterable[Any], what: str) -> list[Any]:
    if isinstance(values, (str, bytes)):
        raise Error(Status.INVALID_ARGUMENT, f"{what} takes a list, such as [{values!r}]")
    return list(values)


class Device:
    """It holds no connection: each call and each recording has its own, so threads may share it."""

    def __init__(self, dialer: Dialer, role: str, description: Message) -> None:
        self._dialer = dialer
        self.role = role
        self.description = description  # A pb.DeviceDescription.

    def __repr__(self) -> str:
        return f"<sonde.Device {self._dialer.address.label}>"

    def record(self, path: StrPath, *sources: Source, command: Sequence[StrPath] = (), pids: Iterable[int] = (),
               processes: Iterable[str] = (), wait: bool = False, cwd: Optional[StrPath] = None,
               env: Optional[Mapping[str, str]] = None, duration: Optional[float] = None, buffer: int = 0,
               keep_alive: Optional[float] = None, labels: Optional[Mapping[str, str]] = None) -> Recording:
        """Starts to record into a file on this machine. The keywords are the flags of `sonde record`."""
        request = _request(sources, self._target(command, pids, processes, wait, cwd, env),
                           self._live_config(duration, buffer, keep_alive, labels))
        return Recording(self._dialer, request, Path(path))

    def stream(self, *sources: Source, path: Optional[StrPath] = None, command: Sequence[StrPath] = (),
               pids: Iterable[int] = (), processes: Iterable[str] = (), wait: bool = False,
               cwd: Optional[StrPath] = None, env: Optional[Mapping[str, str]] = None,
               duration: Optional[float] = None, buffer: int = 0, keep_alive: Optional[float] = None,
               labels: Optional[Mapping[str, str]] = None) -> Stream:
        """The same for iterating over what arrives, with or without a file."""
        request = _request(sources, self._target(command, pids, processes, wait, cwd, env),
                           self._live_config(duration, buffer, keep_alive, labels))
        return Stream(self._dialer, request, None if path is None else Path(path))

    def detach(self, *sources: Source, name: str = "", command: Sequence[StrPath] = (), pids: Iterable[int] = (),
               processes: Iterable[str] = (), wait: bool = False, cwd: Optional[StrPath] = None,
               env: Optional[Mapping[str, str]] = None, duration: Optional[float] = None, buffer: int = 0,
               labels: Optional[Mapping[str, str]] = None) -> str:
        """Starts a recording that stays on the device, and gives its name."""
        config = self._live_config(duration, buffer, _KEEP_ALIVE, labels)
        config.session_mode, config.name, config.result_file = config.OFFLINE, name, time.strftime("%Y%m%d-%H%M%S")
        request = _request(sources, self._target(command, pids, processes, wait, cwd, env), config)
        with Link(self._dialer, prefer_running=True) as link:
            created = link.call("CreateSession", request)
            try:
                started = link.call("StartSession", pb.StartSessionRequest(session_id=created.session_id, detach=True))
            except Error:
                with contextlib.suppress(Error):
                    link.call("DestroySession", pb.DestroySessionRequest(session_id=created.session_id))
                raise
        for note in started.notes:
            log.warning("note: %s: %s", note.source, note.text)
        return str(created.name)

    def stop(self, name: str) -> None:
        """Ends a detached recording, unless it has ended. Its files are complete afterwards."""
        for session in self.sessions():
            if session.offline and session.name == name:
                try:
                    self.call("StopSession", session_id=session.id)
                except Error as error:
                    if error.status != Status.NOT_FOUND:
                        raise
        self.call("ListRecordings", name=name)  # Refuses a name that the device does not know.

    def pull(self, name: str, folder: StrPath = ".") -> list[Path]:
        """Fetches the finished files of a detached recording, and checks their hashes."""
        files = [file for recording in self.call("ListRecordings", name=name).recordings
                 for file in recording.files if file.finished]
        if not files:
            raise Error(Status.FAILED_PRECONDITION, f"{name} has no finished file yet; stop it first")
        for file in files:
            if "/" in file.name or "\0" in file.name or file.name.startswith(".") or not file.name.endswith(".htrace"):
                raise Error(Status.DATA_LOSS, f"the device offers a file named {file.name!r}")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file in files:
            download(self._dialer, name, file, Path(folder, file.name))
        return [Path(folder, file.name) for file in files]

    def remove(self, name: str) -> None:
        self.call("RemoveRecording", name=name)

    def plugins(self) -> list[str]:
        return [plugin.name for plugin in self.call("GetCapabilities").capabilities]

    def sessions(self) -> list[Message]:
        """Each is a pb.SessionInfo."""
        return list(self.call("ListSessions").sessions)

    def recordings(self) -> list[Message]:
        """Each is a pb.RecordingInfo."""
        return list(self.call("ListRecordings").recordings)

    def call(self, method: str, /, **fields: Any) -> Message:
        """Any method of the protocol that has one response: `device.call("ProbeDevice")`."""
        request = method_types(method)[0](**fields)
        with Link(self._dialer, prefer_running=True) as link:
            return link.call(method, request)

    def _live_config(self, duration: Optional[float], buffer: int, keep_alive: Optional[float],
                     labels: Optional[Mapping[str, str]]) -> Message:
        usual = _PRIVATE_KEEP_ALIVE if self._dialer.address.transport == "private" else _KEEP_ALIVE
        return pb.ProfilerSessionConfig(
            session_mode="ONLINE", sample_duration=milliseconds(duration, "duration"),
            keep_alive_time=milliseconds(usual if keep_alive is None else keep_alive, "keep_alive"),
            buffers=[{"pages": math.ceil(buffer / _PAGE)}] if buffer else [],
            labels=[{"key": key, "value": value} for key, value in (labels or {}).items()])

    def _target(self, command: Sequence[StrPath], pids: Iterable[int], processes: Iterable[str], wait: bool,
                cwd: Optional[StrPath], env: Optional[Mapping[str, str]]) -> Message:
        target = pb.SessionTarget(pids=pids, process_names=_words(processes, "processes"), wait=wait)
        target.stop_on_exit = bool(target.pids) and not command and not target.process_names
        if command:
            if self._dialer.address.transport in ("private", "unix"):
                cwd, env = os.path.abspath(cwd or "."), {**os.environ, **(env or {})}
            target.launch.argv.extend(map(os.fsencode, _words(command, "command")))
            target.launch.cwd = os.fsencode(cwd or "")
            target.launch.env.extend(os.fsencode(f"{name}={value}") for name, value in (env or {}).items())
        return target
