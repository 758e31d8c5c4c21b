"""Servers that never outlive the process that started them."""

import atexit
import concurrent.futures
import contextlib
import ctypes
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_LONGEST_DEATH = 10.0
# These lie below the ports that systems hand out by themselves, and below those of NodePort Services.
_PORTS = range(20000, 30000)
_MOST_CLAIMS = 64
_claims: list[socket.socket] = []
# Linux sends the parent-death signal when the starting thread ends, so a lasting one starts every server.
_starter = concurrent.futures.ThreadPoolExecutor(1, "kopfstand-servers")


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports on which nothing listens now, and that no other caller is given for a while."""
    return [_free_port() for _ in range(count)]


def _free_port() -> int:
    """The claim is on the UDP port of that number, which leaves the TCP port free for its server."""
    for port in random.SystemRandom().sample(_PORTS, 100):
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _claims.append(claim.dup())
            _give_up_claims(but=_MOST_CLAIMS)
            return port
    raise OSError(f"no loopback port from {_PORTS[0]} to {_PORTS[-1]} is free")


@atexit.register
def _give_up_claims(but: int = 0) -> None:
    while len(_claims) > but:
        _claims.pop(0).close()


class Server:
    """A child process whose output goes to a log file."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self._log = log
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
                # This ends the server if we get a SIGKILL ourselves, which no `finally` can.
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
        # The processes of a namespace are still dying when the one that has made it is gone.
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        last = children.read_text().split() if children.exists() else []
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        deadline = time.monotonic() + _LONGEST_DEATH
        while any(map(_is_alive, last)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(pid: str) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def remove_folder(folder: Path) -> None:
    """Remove a folder, even if a pod has left parts of it that its owner may not write to."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def kill_all_with(variable: str, value: str) -> None:
    """End each process that has inherited a variable of ours, even one that has left its group."""
    wanted = f"{variable}={value}".encode()
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if wanted in environment.read_bytes().split(b"\0"):
                os.kill(int(environment.parent.name), signal.SIGKILL)
