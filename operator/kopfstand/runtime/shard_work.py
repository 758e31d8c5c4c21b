"""What the balancer's decisions mean for the controllers and the caches of one term."""

import asyncio
from collections.abc import Callable, Collection, Sequence

from kopfstand.cache.informers import Informers
from kopfstand.controller.controller import Controller
from kopfstand.model.shards import shard_of
from kopfstand.runtime.supervisor import Supervisor, outlived_lease


class ShardWork:
    """The balancer's `ShardedWork`."""

    def __init__(
        self, shards: int, controllers: Sequence[Controller], informers: Informers, supervisor: Supervisor
    ) -> None:
        self.has_cancelled_passes = False
        self._shards, self._controllers = shards, controllers
        self._informers, self._supervisor = informers, supervisor
        # Many shards move at once. They take turns, so that the Lease is renewed in between.
        self._turn = asyncio.Lock()

    async def catch_up(self) -> None:
        """Return when the caches have all that had been written when this was called."""
        await self._informers.catch_up()

    async def queue(self, shard: int) -> None:
        """Give each object of a shard a pass."""
        async with self._turn:
            for controller in self._controllers:
                controller.queue_shard(shard)
                await asyncio.sleep(0)

    def passes_in(self, shard: int) -> Collection[asyncio.Task[None]]:
        """The passes that are running in a shard."""
        return [task for each in self._controllers for task in each.workers.tasks_on(self._is_in(shard))]

    def pinned_in(self, shard: int) -> Collection[asyncio.Task[None]]:
        """Those of them that are in a `run.call`."""
        return [task for each in self._controllers for task in each.workers.pinned_on(self._is_in(shard))]

    def cancel(self, shard: int) -> Collection[asyncio.Task[None]]:
        """Cancel those passes, and return them."""
        tasks = [task for each in self._controllers for task in each.workers.cancel(self._is_in(shard))]
        self.has_cancelled_passes |= bool(tasks)
        return tasks

    async def forget(self, shard: int) -> None:
        """Drop all that is kept about the objects of a shard."""
        async with self._turn:
            for controller in self._controllers:
                await controller.forget_shard(shard)
                await asyncio.sleep(0)

    def abort(self, passes: Collection[asyncio.Task[None]]) -> None:
        """Fail urgently, so that the host ends the process."""
        self._supervisor.fail(outlived_lease([task.get_name() for task in passes]))

    def _is_in(self, shard: int) -> Callable[[str], bool]:
        return lambda uid: shard_of(uid, self._shards) == shard
