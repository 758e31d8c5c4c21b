"""One run of one container: a process under bubblewrap, or a stand-in for one.

A process has its own users, processes, mounts and host name, and its pod's network. Like a container with a
tiny init, it is not process 1, so a signal that it does not handle ends it. When it ends, all that it has
started ends too.
"""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# How long a stand-in takes to do its work, and to stop.
_WORKING, _STOPPING = 0.2, 0.5
# The process id that the program has in its container, where bubblewrap's init is 1.
_PROGRAM = 2
# The state of a listening socket in /proc/net/tcp.
_LISTENING = "0A"


class Launch(NamedTuple):
    """All that a process is started with. `network` is the path of its pod's network namespace."""

    command: Sequence[str]
    environment: Mapping[str, str]
    filesystem: Sequence[str]
    network: str
    hostname: str
    user: int
    group: int


class StandIn:
    """Runs nothing. If it `completes`, it soon ends well by itself."""

    def __init__(self, completes: bool) -> None:
        self._ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.is_frozen = False
        if completes:
            self._end_in(_WORKING, 0)

    async def wait(self) -> int:
        """Wait for its end, and return its exit code."""
        return await self._ended

    def terminate(self) -> None:
        """Ask it to stop."""
        self._end_in(_STOPPING, 0)

    def signal_all(self, number: signal.Signals) -> None:
        """Kill it, freeze it or thaw it."""
        self.is_frozen = number is signal.SIGSTOP
        if number is signal.SIGKILL:
            self._end_in(0, 128 + number)

    def _end_in(self, seconds: float, code: int) -> None:
        def end() -> None:
            if self.is_frozen:
                self._end_in(_WORKING, code)
            elif not self._ended.done():
                self._ended.set_result(code)

        asyncio.get_running_loop().call_later(seconds, end)


class Process:
    """A program that runs. `init` is the process id of bubblewrap's process 1 in its namespace."""

    def __init__(self, launch: Launch, monitor: asyncio.subprocess.Process, init: int) -> None:
        self._launch, self._monitor, self._init = launch, monitor, init

    @classmethod
    async def start(cls, bubblewrap: str, launch: Launch, log: Path) -> "Process":
        """Start a program, whose output goes to `log`. Raises `OSError` if it cannot even be tried."""
        reading, writing = os.pipe()
        options = ["--unshare-user", "--uid", str(launch.user), "--gid", str(launch.group)]
        options += ["--cap-drop", "ALL"]
        options += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", launch.hostname]
        options += ["--die-with-parent", "--new-session", "--info-fd", str(writing), *launch.filesystem]
        with os.fdopen(reading, "rb") as info:
            with os.fdopen(writing, "wb"), log.open("ab") as output:
                monitor = await asyncio.create_subprocess_exec(
                    *(_nsenter(), f"--net={launch.network}", bubblewrap, *options, "--", *launch.command),
                    env=launch.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[writing],
                )
            if not (text := await asyncio.to_thread(info.read)):
                await monitor.wait()
                raise OSError(log.read_text(errors="replace").strip())
        process = cls(launch, monitor, json.loads(text)["child-pid"])
        # Until the program has started, a signal would miss it, and `exec` would see half of its files.
        while monitor.returncode is None and _PROGRAM not in process._members():
            await asyncio.sleep(0.005)
        return process

    async def wait(self) -> int:
        """Wait until it has ended with all that it has started, and return its exit code."""
        code = await self._monitor.wait()
        # Its successor must find no lock still held.
        while self._members():
            self.signal_all(signal.SIGKILL)
            await asyncio.sleep(0.005)
        return code if code >= 0 else 128 - code

    def terminate(self) -> None:
        """Send SIGTERM to the program itself."""
        if main := self._members().get(_PROGRAM):
            _send(main, signal.SIGTERM)

    def signal_all(self, number: signal.Signals) -> None:
        """Send a signal to every process in the container."""
        for pid in self._members().values():
            _send(pid, number)

    async def exec(self, command: Sequence[str]) -> asyncio.subprocess.Process:
        """Start another program in the container, with a pipe for each of its three streams."""
        options = [f"--target={self._members().get(_PROGRAM, 0)}", "--user", "--mount", "--pid", "--net"]
        options += ["--ipc", "--uts", "--root", "--wd", "--preserve-credentials"]
        return await asyncio.create_subprocess_exec(
            *(_nsenter(), *options, "--", *command),
            env=self._launch.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def listening_ports(self) -> set[int]:
        """The TCP ports on which anything in its pod listens."""
        ports = set()
        for table in ("tcp", "tcp6"):
            with contextlib.suppress(OSError):
                rows = map(str.split, Path(f"/proc/{self._init}/net/{table}").read_text().splitlines())
                ports |= {int(row[1].partition(":")[2], 16) for row in rows if row[3] == _LISTENING}
        return ports

    def _members(self) -> dict[int, int]:
        """The id of each process that lives in the container, by the id that it has in there."""
        if not (namespace := _namespace_of(self._init)):
            return {}
        members = {}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
            if _namespace_of(pid) == namespace:
                with contextlib.suppress(OSError):
                    status = dict(
                        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
                    )
                    if not status["State"].strip().startswith("Z"):
                        members[int(status["NSpid"].split()[-1])] = pid
        return members


def _namespace_of(pid: int) -> Path | None:
    try:
        return Path(f"/proc/{pid}/ns/pid").readlink()
    except OSError:
        return None


def _send(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _nsenter() -> str:
    """Its whole path, since a container's own PATH may lack it."""
    return shutil.which("nsenter") or "nsenter"
