"""One running operator: its tasks, their start and their end."""

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web

from kopfstand.client.api import Api
from kopfstand.model.errors import UsageError
from kopfstand.model.names import digest
from kopfstand.runtime.bodies import Bodies
from kopfstand.runtime.caches import Caches
from kopfstand.runtime.controller import Controller
from kopfstand.runtime.declarations import Declarations
from kopfstand.runtime.events import Events
from kopfstand.runtime.informer import Informer, Outages
from kopfstand.runtime.leader import Leader
from kopfstand.runtime.metrics import Census, Metrics
from kopfstand.runtime.probes import serve_probes
from kopfstand.runtime.services import Services
from kopfstand.runtime.settings import Settings

log = logging.getLogger("kopfstand")

# How long a cancelled task gets to unwind.
_UNWIND = 2.0
# Short, because a standby is waiting for the Lease meanwhile.
_LAST_EVENTS = 0.4


class Manager:
    """`start` fills the caches, `begin` lets handlers run, `stop` drains them and closes `api`."""

    def __init__(
        self, declarations: Declarations, settings: Settings, api: Api, namespaces: Sequence[str]
    ) -> None:
        """No `namespaces` is all of them."""
        self.on_failure: Callable[[str], None] = lambda _: None
        self.on_lease_lost: Callable[[], None] = lambda: None
        self.failure: str | None = None
        self.leading = asyncio.Event()
        self.metrics = Metrics()
        self._settings = settings
        self._begun = asyncio.Event()
        self._stopping = False
        self._tasks: list[asyncio.Task[None]] = []
        self._term: list[asyncio.Task[None]] = []
        self._probes: web.AppRunner | None = None

        outages = Outages()
        caches = Caches(declarations, namespaces, settings.label_selector)
        self.leader = self._leader(declarations, api, outages) if settings.leader_election else None
        fence = self.leader.fence if self.leader else None
        self.api = api
        fenced = dataclasses.replace(
            api, before_write=fence, on_object=caches.observe, on_delete=caches.observe_gone
        )
        events = Events(fenced, declarations.name, settings.events)
        self.services = Services(declarations, settings, fenced, caches, Bodies(fenced), events)
        self.informers = [
            Informer(api, cache, namespace, settings, outages)
            for cache in caches
            for namespace in cache.positions
        ]
        self.controllers = [
            Controller(handler, self.services, self.informers, self.metrics)
            for handler in declarations.handlers
        ]
        # What else must be true of a ready replica, such as a listening webhook.
        self.pending: set[str] = set()

        self.metrics.registry.register(Census(caches.handled.values(), self.informers))
        host = urlsplit(api.transport.credentials.server).netloc
        counter = functools.cache(self.metrics.requests.labels)
        api.transport.on_response = lambda method, code: counter(code, method, host).inc()

    def _leader(self, declarations: Declarations, api: Api, outages: Outages) -> Leader:
        settings = self._settings
        # Installs that divide the objects between them each need a leader.
        shard = f"-{digest(settings.label_selector.encode())}" if settings.label_selector else ""
        name = settings.lease_name or declarations.slug + shard
        leader = Leader(
            api, (settings.lease_namespace or api.transport.credentials.namespace, name), settings, outages
        )
        self.metrics.leading.labels(name).set_function(lambda: leader.leading)
        return leader

    async def start(self) -> None:
        address, port = self._settings.bind_address, self._settings.http_port
        if port:
            try:
                self._probes = await serve_probes(
                    address, port, self.dead, self.unready, self.metrics.registry
                )
            except OSError as error:
                raise UsageError(f"cannot serve probes on {address}:{port}: {error.strerror}") from None
        self.supervise("leader election", self._lead())
        self.supervise("the Event sender", self.services.events.run())
        for informer in self.informers:
            self.supervise(f"the watch of {informer.subject}", informer.run())

    def begin(self) -> None:
        self._begun.set()

    def supervise(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something that must last until `stop`. If it ends sooner, the operator has failed."""
        task = asyncio.create_task(work, name=name)
        task.add_done_callback(self._on_done)
        self._tasks.append(task)
        return task

    def dead(self) -> list[str]:
        """What only a restart can mend. An outage is not among it."""
        stuck = [f"the watch of {informer.subject} is stuck" for informer in self.informers if informer.stuck]
        return [self.failure, *stuck] if self.failure else stuck

    def unready(self) -> list[str]:
        problems = [
            f"{informer.subject}: {informer.problem}" for informer in self.informers if informer.problem
        ]
        if self.leader and self.leader.problem:
            problems.append(f"the Lease: {self.leader.problem}")
        return [*self.dead(), *problems, *sorted(self.pending), *["shutting down"] * self._stopping]

    async def stop(self) -> None:
        if self._stopping:
            return
        self._stopping = True
        # The Lease is still renewed meanwhile, so nobody else starts before we have finished.
        busy = [
            task for task, controller in zip(self._term, self.controllers, strict=False) if controller.drain()
        ]
        if busy:
            await asyncio.wait(busy, timeout=self._settings.drain_timeout)
        await self._end_term()
        await self.services.events.flush(_LAST_EVENTS)
        await _cancel(self._tasks)
        if self.leader:
            await self.leader.release()
        if self._probes:
            await self._probes.cleanup()
        await self.api.transport.close()

    async def _lead(self) -> None:
        await self._begun.wait()
        while True:
            if self.leader:
                await self.leader.acquire()
            if not self._stopping:
                self._term = [
                    self.supervise(f"the controller of {c.handler.name}", c.run()) for c in self.controllers
                ]
                self.leading.set()
            await (self.leader.hold() if self.leader else asyncio.Event().wait())
            self.on_lease_lost()
            await self._end_term()

    async def _end_term(self) -> None:
        self.leading.clear()
        term, self._term = self._term, []
        self._tasks = [task for task in self._tasks if task not in term]
        await _cancel(term)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error or (task in self._tasks and not self._stopping):
            if error:
                log.error("A task failed: %s.", task.get_name(), exc_info=error)
            self.failure = self.failure or f"{task.get_name()} has died"
            self.on_failure(self.failure)


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_UNWIND)
