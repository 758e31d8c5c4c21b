"""Servers that never outlive the process that started them."""

import concurrent.futures
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_PR_SET_PDEATHSIG = 1
# Linux sends that signal when the starting thread ends, so every server is started by one that lasts.
_starter = concurrent.futures.ThreadPoolExecutor(1, "kopfstand-servers")


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports on which nothing listens now."""
    with contextlib.ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Server:
    """A child process whose output goes to a log file."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.name, self._log = Path(command[0]).name, log
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with log.open("ab") as output:
            self._process = _starter.submit(
                subprocess.Popen,
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Ctrl-C is for us, so that we can stop things in order.
                start_new_session=True,
                # Covers what no `finally` can: our own SIGKILL.
                preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
            ).result()

    @property
    def exited(self) -> bool:
        """Whether the process has ended."""
        return self._process.poll() is not None

    def last_words(self) -> str:
        """The end of its log, which usually says why it ended."""
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-12:])

    def kill(self) -> None:
        """End the process and its group.

        Its data is about to go, so a clean shutdown would only be slower.
        """
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()


def kill_all_with(variable: str, value: str) -> None:
    """End each process that has inherited a variable of ours, even one that has left its group."""
    wanted = f"{variable}={value}".encode()
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if wanted in environment.read_bytes().split(b"\0"):
                os.kill(int(environment.parent.name), signal.SIGKILL)
