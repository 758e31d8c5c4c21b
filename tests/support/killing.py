"""Operators that die at a chosen write or call."""

import asyncio
import contextlib
import importlib
import itertools
import multiprocessing
import os
import signal

from kopfstand.effects.calls import CallOptions
from kopfstand.host.operator import declarations_of
from kopfstand.model.kinds import EVENT
from kopfstand.testing.running import Running


def _counts(request):
    return request.is_write and not request.dry_run and request.kind != EVENT


def _live_until_first_write(module, kubeconfig, namespace, moment):
    async def link(request, send):
        if _counts(request) and moment == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        response = await send(request)
        if _counts(request):
            os.kill(os.getpid(), signal.SIGKILL)
        return response

    async def main():
        declared = declarations_of(importlib.import_module(module).app)
        settings = declared.settings.model_copy(update={"leader_election": False})
        await Running(declared, settings, kubeconfig, [namespace], [link]).start()
        await asyncio.Event().wait()

    asyncio.run(main())


@contextlib.asynccontextmanager
async def killed_at_every_write(module, box):
    """Runs the `app` of a module as one process after another, and gives the list of those that have died.

    They take turns to get SIGKILL just before their first write, and just after it.
    """
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__, module])
    deaths = []

    async def keep_starting():
        for moment in itertools.cycle(["before", "after"]):
            arguments = module, box.cluster.kubeconfig, box.namespace, moment
            (process := forks.Process(target=_live_until_first_write, args=arguments)).start()
            try:
                while process.exitcode is None:
                    await asyncio.sleep(0.01)
            finally:
                process.kill()
                process.join()
            deaths.append(process.exitcode)

    task = asyncio.create_task(keep_starting())
    try:
        yield deaths
    finally:
        task.cancel()
        await asyncio.wait([task])


class Crashes:
    """Crashes an operator in this process, just before or after a write or a call to the outside.

    `is_fatal(what, moment)` is asked at each of those points. From then on, nothing leaves that operator.
    """

    def __init__(self, running, is_fatal):
        self._running, self._is_fatal, self._is_dead = running, is_fatal, asyncio.Event()
        self.points = []
        running.links.append(self._write)
        running.calls = CallOptions([self._call])

    @property
    def has_crashed(self):
        return self._is_dead.is_set()

    async def revive(self):
        """Start the operator again if it has crashed, and return whether it had."""
        if not self._is_dead.is_set():
            return False
        await self.stop()
        await self._running.start()
        return True

    async def stop(self):
        self._is_dead.set()
        await self._running.stop()
        self._is_dead.clear()

    async def _write(self, request, send):
        return await (self._around("write", lambda: send(request)) if _counts(request) else send(request))

    async def _call(self, call, proceed):
        return await self._around(call.method, proceed)

    async def _around(self, what, proceed):
        await self._pass(what, "before")
        result = await proceed()
        await self._pass(what, "after")
        return result

    async def _pass(self, what, moment):
        if not self._is_dead.is_set() and self._is_fatal(what, moment):
            self.points.append((what, moment))
            self._is_dead.set()
        if self._is_dead.is_set():
            await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def reviving(running):
    """Starts an operator, and starts it again after each write that it makes."""
    crashes = Crashes(running, lambda what, moment: (what, moment) == ("write", "after"))

    async def keep_alive():
        while True:
            await crashes.revive()
            await asyncio.sleep(0.01)

    await running.start()
    task = asyncio.create_task(keep_alive())
    try:
        yield crashes
    finally:
        task.cancel()
        await asyncio.wait([task])
        await crashes.stop()
