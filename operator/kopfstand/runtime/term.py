"""One term as leader. It is made when the Lease is won, and thrown away when that is lost or given up.

Queues, retry state and tracked reads all belong to a term, so nothing of an old one can reach into the
next. A term is running, then draining (no new pass starts), and then ended (passes are cancelled).
Without leader election there is a single term, from start-up to shutdown.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from kopfstand.cache.informers import Informers
from kopfstand.controller.controller import Controller
from kopfstand.leases.balancer import Balancer
from kopfstand.leases.shards import Shards
from kopfstand.runtime.background import BackgroundTask
from kopfstand.runtime.shard_work import ShardWork
from kopfstand.runtime.supervisor import Supervisor

log = logging.getLogger("kopfstand")

# A warning names the oldest pass when it is this old, or when all workers have been held this long.
_SLOW_PASS, _ALL_HELD = 60.0, 5.0
_REMINDER = 60.0


class Term:
    """Runs controllers from the moment it is made, and ends them together with the background tasks."""

    def __init__(
        self,
        controllers: Sequence[Controller],
        background: Sequence[BackgroundTask],
        supervisor: Supervisor,
        shards: Shards | None,
        informers: Informers,
    ) -> None:
        """With `shards`, a balancer decides which of them the controllers serve."""
        self.controllers, self._background = controllers, background
        self._work = ShardWork(len(shards.claims), controllers, informers, supervisor) if shards else None
        self.balancer = Balancer(shards, self._work) if shards and self._work else None
        self._stops = [supervisor.spawn(f"the controller of {c.handler.name}", c.run()) for c in controllers]
        self._stops.append(supervisor.spawn("the report of slow passes", self._warn_of_slow_passes()))
        if self.balancer:
            self._stops.append(self.balancer.stop_balancing)
            self._stop_renewing = supervisor.spawn("the balancing of shards", self.balancer.run())
        self._cancelled: list[asyncio.Task[None]] | None = None

    @property
    def has_cancelled_passes(self) -> bool:
        """Whether any pass was running when the term ended, or when its shard was given up."""
        return bool(self._cancelled or (self._work and self._work.has_cancelled_passes))

    async def drain(self, seconds: float) -> None:
        """Start no more passes, and wait up to `seconds` for those that are running."""
        self._stop_dispatch()
        if running := [task for controller in self.controllers for task in controller.drain()]:
            await asyncio.wait(running, timeout=seconds)

    async def end(self, seconds: float) -> list[str]:
        """Cancel the passes, and return the names of those that have not ended within `seconds`."""
        if self._cancelled is None:
            self._stop_dispatch()
            self._cancelled = [task for controller in self.controllers for task in controller.cancel()]
            self._cancelled += [task.cancel() for task in self._background]
        if self._cancelled:
            await asyncio.wait(self._cancelled, timeout=seconds)
        remaining = [task.get_name() for task in self._cancelled if not task.done()]
        if self.balancer:
            self._stop_renewing()
            await self.balancer.finish(release=not remaining)
        return remaining

    def _stop_dispatch(self) -> None:
        while self._stops:
            self._stops.pop()()

    async def _warn_of_slow_passes(self) -> None:
        quiet_until: dict[Controller, float] = {}
        while True:
            await asyncio.sleep(1)
            for controller in self.controllers:
                workers = controller.workers
                if not (oldest := workers.oldest) or time.monotonic() < quiet_until.get(controller, 0):
                    continue
                if workers.all_older_than(_ALL_HELD) or oldest.age > _SLOW_PASS:
                    quiet_until[controller] = time.monotonic() + _REMINDER
                    log.warning(
                        "%d of %d workers are busy, and %d objects wait. The oldest pass is %s, after %.0f s "
                        "at %s",
                        len(workers.running),
                        workers.limit,
                        len(controller.queue),
                        oldest.task.get_name(),
                        oldest.age,
                        oldest.waiting_at(),
                    )
