"""Replacing the operator's process with one that runs the code as it is now."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.cli.dev.screen import Screen
from kopfstand.cli.dev.worker import Task
from kopfstand.controlplane.plane import ControlPlane, copy_serving_certificate, operator_environment
from kopfstand.controlplane.processes import free_ports
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind

# How long the old process gets to close its lifespans.
_GRACE = 1.0
_LONGEST_LINE = 1 << 24


class Declared(NamedTuple):
    """What `dev` must know of the code that runs: the kinds that it handles, and whether it needs pods."""

    kinds: list[Kind]
    makes_workloads: bool


class _Worker:
    """One process of `worker`, whose output goes to the screen."""

    async def start(self, task: Task, environment: dict[str, str], screen: Screen) -> None:
        ours, theirs = socket.socketpair()
        # With -P, a file like operator.py in the working folder cannot shadow the standard library.
        worker = sys.executable, "-u", "-P", "-m", "kopfstand.cli.dev.worker"
        with theirs:
            self._process = await asyncio.create_subprocess_exec(
                *worker,
                str(theirs.fileno()),
                json.dumps(task),
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=_LONGEST_LINE)
        self.is_serving = False
        self._relay = asyncio.create_task(self._show_output(screen))

    async def step(self) -> Json:
        """Have it take its next step, and return its answer."""
        with contextlib.suppress(ConnectionError):
            self._writer.write(b"\n")
            if line := await self._reader.readline():
                return dict(json.loads(line))
        return {"error": "The process has ended."}

    async def stop(self) -> None:
        was_serving, self.is_serving = self.is_serving, False
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            if was_serving:
                self._process.terminate()
                async with asyncio.timeout(_GRACE):
                    await self._process.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._writer.close()
        await asyncio.wait([self._relay], timeout=_GRACE)

    async def _show_output(self, screen: Screen) -> None:
        assert self._process.stdout
        was_serving = False
        async for line in self._process.stdout:
            # What kopf logs while it stops is left out, as that is many lines on each save.
            if self.is_serving or not was_serving:
                screen.log(line.decode(errors="replace").rstrip())
            was_serving |= self.is_serving
        code = await self._process.wait()
        if self.is_serving:
            self.is_serving = False
            screen.fail(f"The operator has exited with {code}.", "It starts again on the next save.")


class Reloader:
    """Keeps at most one operator running, and a spare process for the next."""

    def __init__(
        self,
        plane: ControlPlane,
        files: Sequence[str],
        modules: Sequence[str],
        samples: Sequence[str],
        screen: Screen,
    ) -> None:
        folder, [port] = plane.kubeconfig.parent, free_ports(1)
        certificate = copy_serving_certificate(plane, folder)
        self._task = Task(
            list(files), list(modules), list(samples), str(plane.kubeconfig), port, str(certificate)
        )
        self._environment = operator_environment(plane, folder / "operator.kubeconfig") | {
            "KOPFSTAND_BIND_ADDRESS": "127.0.0.1",
            "KOPFSTAND_WEBHOOK_PORT": str(port),
            "KOPFSTAND_WEBHOOK_CERT_DIR": str(folder),
            "KOPFSTAND_LEADER_ELECTION": "false",
            "KOPFSTAND_SHARDS": "1",
            "KOPFSTAND_DRAIN_TIMEOUT": "0",
        }
        self._screen = screen
        self._running: _Worker | None = None
        self._spare: _Worker | None = None

    async def prepare(self) -> _Worker:
        """Start the spare process, unless it is there."""
        if not self._spare:
            spare = _Worker()
            await spare.start(self._task, self._environment, self._screen)
            self._spare = spare
        return self._spare

    async def reload(self) -> Declared | None:
        """Run the code as it is now, and return what it declares. If that fails, say why."""
        worker = await self.prepare()
        try:
            loaded = answer = await worker.step()
            if "error" not in loaded:
                old, self._running = self._running, None
                if old:
                    await asyncio.shield(old.stop())
                answer = await worker.step()
            if "error" not in answer:
                self._running, worker.is_serving = worker, True
                return Declared([Kind(*kind) for kind in loaded["kinds"]], loaded["makes_workloads"])
            outlook = "Waiting for the next save."
            if self._running and self._running.is_serving:
                outlook = f"The code from before is still running. {outlook}"
            self._screen.fail(answer["error"], outlook)
            return None
        finally:
            self._spare = None
            if worker is not self._running:
                await worker.stop()

    async def close(self) -> None:
        """End every process."""
        for worker in filter(None, (self._spare, self._running)):
            await worker.stop()
