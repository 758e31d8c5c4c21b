"""Taking shards and handing them over, so that each replica has its fair share.

To this replica a shard is foreign, served, or leaving. It becomes served when its Lease is won, and then the
caches are listed anew before any pass starts (rule 9). It is leaving from the moment that no new pass may
start, and it is foreign again once its last pass has ended. There are two ways to leave:

- A shard above our share is drained while its Lease is still renewed, and only then released. If a pass
  will not end, the shard is served again, and another goes in its place.
- A shard whose Lease was lost has its passes cancelled. If one outlives the Lease, the process must end.

Nobody assigns shards. Each replica takes free Leases up to its share, and the server settles any race.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Sequence

from kopfstand.cache.informers import Informers
from kopfstand.controller.controller import Controller
from kopfstand.declarations.settings import Settings
from kopfstand.runtime.shards import Shards
from kopfstand.runtime.supervisor import UNWIND, Supervisor, outlived_lease

log = logging.getLogger("kopfstand.leader")


class Balancer:
    """Decides which shards the controllers of one term serve, from the moment it is made until `stop`."""

    def __init__(
        self,
        shards: Shards,
        controllers: Sequence[Controller],
        informers: Informers,
        supervisor: Supervisor,
        settings: Settings,
    ) -> None:
        self._shards, self._controllers, self._informers = shards, controllers, informers
        self._supervisor, self._settings = supervisor, settings
        self.has_cancelled_passes = False
        # For each shard that is served or leaving, the event that asks for it to be handed over.
        self._held: dict[int, asyncio.Event] = {}
        # For each shard that could not be handed over, the passes that ignored their cancellation.
        self._stubborn: dict[int, set[asyncio.Task[None]]] = {}
        # Its tasks have a supervisor of their own, so that they can be stopped together.
        self._tasks = Supervisor(supervisor.fail)
        self.stop_balancing = self._tasks.spawn("the balancing of shards", self._balance())

    @property
    def is_balanced(self) -> bool:
        """Whether this replica holds exactly its share."""
        return len(self._held) == len(self._shards.served) == self._shards.membership.fair_share

    async def stop(self, release: bool) -> None:
        """Stop renewing. With `release`, also let the other replicas take the shards at once."""
        self._shards.served.clear()
        await self._tasks.stop()
        await asyncio.gather(*(lease.resign(release) for lease in self._shards.leases))

    async def _balance(self) -> None:
        shards = self._shards
        while True:
            shards.membership.share_changed.clear()
            for shard in self._surplus():
                shards.served.remove(shard)
                self._held[shard].set()
            foreign = [shard for shard in range(len(shards.leases)) if shard not in self._held]
            await asyncio.gather(*(shards.leases[shard].look() for shard in foreign))
            wanted = self._wanted(foreign)
            won = await asyncio.gather(*(shards.leases[shard].claim() for shard in wanted))
            self._serve([shard for shard, is_won in zip(wanted, won, strict=True) if is_won])
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._pause(has_lost_race=not all(won))):
                    await shards.membership.share_changed.wait()

    def _surplus(self) -> list[int]:
        """The shards to hand over. The oldest go first, so that one just rescued gets its passes."""
        served = self._shards.served
        movable = [shard for shard in served if all(task.done() for task in self._stubborn.get(shard, ()))]
        return movable[: max(0, len(served) - self._shards.membership.fair_share)]

    def _wanted(self, foreign: list[int]) -> list[int]:
        """The free shards that fill our share, and beyond it those that nobody else has taken in time."""
        shards = self._shards
        leases = shards.leases
        free = [shard for shard in foreign if not leases[shard].problem and leases[shard].free_for >= 0]
        # Replicas that all began with the lowest number would race for the same shards.
        random.shuffle(free)
        room = max(0, shards.membership.fair_share - len(shards.served))
        return free[:room] + [shard for shard in free[room:] if self._overdue_in(shard) <= 0]

    def _overdue_in(self, shard: int) -> float:
        """In how many seconds a shard is taken whatever our share is.

        A replica that has just started cannot yet tell that a Lease has expired, so we do not wait long for
        it.
        """
        lease, settings = self._shards.leases[shard], self._settings
        return (settings.lease_retry_period / 2 if lease.holder else settings.lease_duration) - lease.free_for

    def _pause(self, has_lost_race: bool) -> float:
        """The seconds until the next round: the usual period, unless a shard can be taken sooner."""
        period, leases = self._settings.lease_retry_period, self._shards.leases
        foreign = [shard for shard in range(len(leases)) if shard not in self._held]
        due = [seconds for shard in foreign for seconds in (-leases[shard].free_for, self._overdue_in(shard))]
        is_short = len(self._shards.served) < self._shards.membership.fair_share
        if (has_lost_race or is_short) and not any(lease.problem for lease in leases):
            due.append(period / 4)
        return min([period, *(seconds for seconds in due if seconds > 0)])

    def _serve(self, won: list[int]) -> None:
        if not won:
            return
        # The new list also queues each object that is served, and no pass starts until it has arrived.
        self._informers.catch_up()
        for shard in won:
            self._shards.served.append(shard)
            self._held[shard] = asyncio.Event()
            self._tasks.start(f"the holding of shard {shard}", self._hold(shard))
        log.info("Took %s, and now serves %s.", _named(won), _named(self._shards.served))

    async def _hold(self, shard: int) -> None:
        lease = self._shards.leases[shard]
        renewing, draining = asyncio.create_task(lease.hold()), asyncio.create_task(self._drain(shard))
        try:
            done, _ = await asyncio.wait([renewing, draining], return_when=asyncio.FIRST_COMPLETED)
        finally:
            renewing.cancel()
            draining.cancel()
        for task in done:
            task.result()
        if shard in self._shards.served:
            self._shards.served.remove(shard)
        if cancelled := self._cancel_passes(shard):
            _, remaining = await asyncio.wait(cancelled, timeout=lease.time_to_unwind)
            if remaining:
                self._supervisor.fail(outlived_lease([task.get_name() for task in remaining]))
                return
        for controller in self._controllers:
            controller.forget(self._is_in(shard))
        await lease.resign(release=True)
        del self._held[shard]
        if draining in done:
            log.info("Handed over shard %d.", shard)

    async def _drain(self, shard: int) -> None:
        """Return when the shard is to be handed over, and none of its passes is running any more."""
        while True:
            await self._held[shard].wait()
            if running := self._passes_in(shard):
                await asyncio.wait(running, timeout=self._settings.drain_timeout)
            if not (cancelled := self._cancel_passes(shard)):
                return
            _, remaining = await asyncio.wait(cancelled, timeout=UNWIND)
            if not remaining:
                return
            self._serve_again(shard, remaining)

    def _serve_again(self, shard: int, stubborn: set[asyncio.Task[None]]) -> None:
        """Keep a shard that cannot be handed over, since its other objects must not wait for one pass."""
        names = ", ".join(task.get_name() for task in stubborn)
        log.warning("Shard %d stays here, because %s did not end when it was cancelled.", shard, names)
        self._stubborn[shard] = stubborn
        self._held[shard].clear()
        # Its objects were not woken during the drain, and the new list queues them all.
        self._informers.catch_up()
        self._shards.served.append(shard)

    def _is_in(self, shard: int) -> Callable[[str], bool]:
        return lambda uid: self._shards.shard_of(uid) == shard

    def _passes_in(self, shard: int) -> list[asyncio.Task[None]]:
        return [task for each in self._controllers for task in each.workers.tasks_on(self._is_in(shard))]

    def _cancel_passes(self, shard: int) -> list[asyncio.Task[None]]:
        tasks = [task for each in self._controllers for task in each.workers.cancel(self._is_in(shard))]
        self.has_cancelled_passes |= bool(tasks)
        return tasks


def _named(shards: list[int]) -> str:
    return f"shard{'s' * (len(shards) > 1)} {', '.join(map(str, sorted(shards)))}"
