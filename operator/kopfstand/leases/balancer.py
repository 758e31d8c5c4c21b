"""Taking shards and handing them over, so that each replica has its fair share.

Nobody assigns shards. Each replica takes free Leases up to its share, and the server settles any race.
Each shard that it holds has a task, which takes it through the states of `ShardState`. There are two ways
for a shard to leave:

- One above our share is drained while its Lease is still renewed, and only then released. If a pass
  will not end, the shard is served again, and another goes in its place.
- One whose Lease was lost has its passes cancelled. If one outlives the Lease, the process must end.
"""

import asyncio
import contextlib
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from kopfstand.leases.claims import Claim, ShardState
from kopfstand.leases.shards import Shards

log = logging.getLogger("kopfstand.leader")

# How long a cancelled pass gets to end, before its shard is served again.
_UNWIND = 2.0


class ShardedWork(Protocol):
    """What a replica does with its shards."""

    async def catch_up(self) -> None:
        """Return when passes would see all that had been written when this was called."""

    async def queue(self, shard: int) -> None:
        """Give each object of a shard a pass."""

    def passes_in(self, shard: int) -> Collection[asyncio.Task[None]]:
        """The passes that are running in a shard."""

    def pinned_in(self, shard: int) -> Collection[asyncio.Task[None]]:
        """Those of them that a handover must not cancel."""

    def cancel(self, shard: int) -> Collection[asyncio.Task[None]]:
        """Cancel those passes, and return them."""

    async def forget(self, shard: int) -> None:
        """Drop all that is kept about the objects of a shard."""

    def abort(self, passes: Collection[asyncio.Task[None]]) -> None:
        """End the process, since these passes still run when another replica may start them."""


@dataclass
class _Holding:
    """What the task of a held shard is told."""

    # Set when the shard is to be handed over.
    is_surplus: asyncio.Event = field(default_factory=asyncio.Event)
    # The passes that have kept it from being handed over at the last attempt.
    stubborn: Collection[asyncio.Task[None]] = ()


class Balancer:
    """Decides which shards a replica serves in one term."""

    def __init__(self, shards: Shards, work: ShardedWork) -> None:
        self._shards, self._membership, self._work = shards, shards.membership, work
        self._replica, self._settings = shards.replica, shards.replica.settings
        # In the order in which they were taken.
        self._held: dict[Claim, _Holding] = {}
        self._is_balancing = True
        self._task: asyncio.Task[None] | None = None

    @property
    def is_balanced(self) -> bool:
        """Whether this replica serves exactly its share."""
        return len(self._held) == len(self._shards.served) == self._membership.fair_share

    async def run(self) -> None:
        """Take, renew and hand over shards until cancelled."""
        self._task = asyncio.current_task()
        async with asyncio.TaskGroup() as tasks:
            while self._is_balancing:
                pause = await self._balance(tasks)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._membership.changed.wait()
            await asyncio.Event().wait()

    def stop_balancing(self) -> None:
        """Take and hand over no more shards. Those that are held are still renewed."""
        self._is_balancing = False

    async def finish(self, release: bool) -> None:
        """Give up all shards, once `run` is cancelled. With `release`, others may take them at once."""
        if self._task:
            await asyncio.wait([self._task])
        for claim in self._shards.claims:
            claim.state = ShardState.FOREIGN
        await asyncio.gather(*(claim.resign(release) for claim in self._shards.claims))

    async def _balance(self, tasks: asyncio.TaskGroup) -> float:
        """Make one round, and return the seconds until the next."""
        self._membership.changed.clear()
        for claim in self._surplus():
            claim.state = ShardState.DRAINING
            self._held[claim].is_surplus.set()
        unclaimed = self._unclaimed()
        await asyncio.gather(*(claim.look() for claim in unclaimed))
        wanted = self._wanted(unclaimed)
        strays = [claim for claim in unclaimed if claim.is_stray and claim not in wanted]
        await asyncio.gather(*(c.take() for c in wanted), *(c.resign(release=True) for c in strays))
        if won := [claim for claim in wanted if claim.is_held]:
            self._start(won, tasks)
        is_short = len(self._staying()) < self._membership.fair_share
        if won or is_short:
            self._membership.hurry()
        return self._pause(is_urgent=is_short or len(won) < len(wanted))

    def _staying(self) -> list[Claim]:
        return [claim for claim in self._held if claim.state in (ShardState.CATCHING_UP, ShardState.SERVED)]

    def _surplus(self) -> list[Claim]:
        """The shards to hand over. The oldest go first, so that one just rescued gets its passes."""
        staying = self._staying()
        movable = [claim for claim in staying if all(task.done() for task in self._held[claim].stubborn)]
        return movable[: max(0, len(staying) - self._membership.fair_share)]

    def _unclaimed(self) -> list[Claim]:
        """The shards whose Leases are worth reading. One with a problem is read until that has passed."""
        taken = self._membership.shards_of_others()
        return [
            claim
            for claim in self._shards.claims
            if claim.state is ShardState.FOREIGN and (claim.shard not in taken or claim.record.problem)
        ]

    def _wanted(self, unclaimed: list[Claim]) -> list[Claim]:
        """The free shards that fill our share, and beyond it those that nobody else has taken in time."""
        if self._membership.stands_aside or not self._is_balancing:
            return []
        now, taken = self._replica.clock(), self._membership.shards_of_others()
        free = [c for c in unclaimed if not c.record.problem and c.shard not in taken and c.free_at <= now]
        # Replicas that all began with the lowest number would race for the same shards.
        self._replica.chance.shuffle(free)
        room = max(0, self._membership.fair_share - len(self._staying()))
        return free[:room] + [c for c in free[room:] if not c.is_stray and self._overdue_at(c) <= now]

    def _overdue_at(self, claim: Claim) -> float:
        """When a free shard is taken whatever our share is.

        A replica that has just started cannot yet tell that a holder is gone, so we do not wait long for it.
        """
        settings = self._settings
        patience = settings.lease_retry_period if claim.record.holder else settings.lease_duration
        return claim.free_at + patience

    def _pause(self, is_urgent: bool) -> float:
        """The usual period, unless a shard can be taken sooner."""
        now, period, unclaimed = self._replica.clock(), self._settings.lease_retry_period, self._unclaimed()
        due = [moment - now for claim in unclaimed for moment in (claim.free_at, self._overdue_at(claim))]
        if is_urgent and not any(claim.record.problem for claim in unclaimed):
            due.append(period / 4)
        return min([period, *(seconds for seconds in due if seconds > 0)])

    def _start(self, won: list[Claim], tasks: asyncio.TaskGroup) -> None:
        catching_up = tasks.create_task(self._work.catch_up())
        for claim in won:
            claim.state, self._held[claim] = ShardState.CATCHING_UP, _Holding()
            tasks.create_task(self._hold(claim, catching_up), name=f"the holding of shard {claim.shard}")
        log.info("Took %s, and now serves %s.", _named(won), _named(self._staying()))

    async def _hold(self, claim: Claim, catching_up: asyncio.Task[None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            both = [tasks.create_task(claim.hold()), tasks.create_task(self._drain(claim))]
            serving = tasks.create_task(self._serve(claim, catching_up))
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            claim.state = ShardState.ENDING
            for task in (*both, serving):
                task.cancel()
        is_handed_over = claim.is_held
        if cancelled := self._work.cancel(claim.shard):
            _, remaining = await asyncio.wait(cancelled, timeout=claim.time_to_unwind)
            if remaining:
                self._work.abort(remaining)
                return
        await self._work.forget(claim.shard)
        await claim.resign(release=True)
        claim.state = ShardState.FOREIGN
        del self._held[claim]
        self._membership.hurry()
        if is_handed_over:
            log.info("Handed over shard %d.", claim.shard)

    async def _serve(self, claim: Claim, catching_up: asyncio.Task[None]) -> None:
        await asyncio.shield(catching_up)
        if claim.state is ShardState.CATCHING_UP:
            claim.state = ShardState.SERVED
            await self._work.queue(claim.shard)

    async def _drain(self, claim: Claim) -> None:
        """Return when the shard is to be handed over, and none of its passes is running any more."""
        holding = self._held[claim]
        while True:
            await holding.is_surplus.wait()
            if running := self._work.passes_in(claim.shard):
                await asyncio.wait(running, timeout=self._settings.drain_timeout)
            holding.stubborn, why = self._work.pinned_in(claim.shard), "is in a step's call"
            if not holding.stubborn and (cancelled := self._work.cancel(claim.shard)):
                _, holding.stubborn = await asyncio.wait(cancelled, timeout=_UNWIND)
                why = "did not end when it was cancelled"
            if not holding.stubborn:
                return
            # The shard's other objects must not wait for one pass. They were not woken during the drain.
            names = ", ".join(task.get_name() for task in holding.stubborn)
            log.warning("Shard %d stays here, because %s %s.", claim.shard, names, why)
            holding.is_surplus.clear()
            claim.state = ShardState.SERVED
            await self._work.queue(claim.shard)


def _named(claims: list[Claim]) -> str:
    numbers = ", ".join(map(str, sorted(claim.shard for claim in claims)))
    return f"shards {numbers}" if len(claims) > 1 else f"shard {numbers}"
