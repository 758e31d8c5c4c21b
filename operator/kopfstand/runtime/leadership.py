"""The succession of terms: win the Lease, work, lose it, and stand by again.

Rule 9 says that an object has one pass at a time in the whole install. Three things here uphold it:

- A new term starts by listing everything again, so it knows all that the last leader did.
- A term ends when the Lease has gone unrenewed, which is before any standby may take it.
- If a cancelled pass has still not ended by the time a standby may start, the operator fails urgently,
  and its host ends the process.

With shards, every replica has a term for as long as it is a member of the group, and the term's balancer
upholds the same three things for each shard.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence

from kopfstand.cache.informers import Informers
from kopfstand.client.backoff import backoff
from kopfstand.controller.controller import Controller, pass_name
from kopfstand.declarations.operator import Handler
from kopfstand.declarations.settings import Settings
from kopfstand.leases.election import Election
from kopfstand.model.kinds import Key
from kopfstand.runtime.supervisor import UNWIND, Supervisor, outlived_lease
from kopfstand.runtime.term import Term
from kopfstand.telemetry.blocking import LoopWatch

log = logging.getLogger("kopfstand.leader")


class Leadership:
    """Holds the present term, if there is one. With no `election`, this replica always leads."""

    def __init__(
        self,
        election: Election | None,
        make_term: Callable[[Mapping[str, float]], Term],
        informers: Informers,
        supervisor: Supervisor,
        settings: Settings,
        on_lease_lost: Callable[[], None],
    ) -> None:
        """`make_term` is given the delay of each pass that must be held back, by its name."""
        self.term: Term | None = None
        # Set while this is the one replica that may run plain kopf handlers.
        self.leading = asyncio.Event()
        self.has_cancelled_passes = False
        self._election, self._make_term, self._informers = election, make_term, informers
        self._supervisor, self._settings, self._on_lease_lost = supervisor, settings, on_lease_lost
        self._loop_watch = LoopWatch(tick=min(0.5, settings.lease_renew_deadline / 10))
        # How often each pass has blocked the loop at the cost of the Lease. This alone outlives a term.
        self._strikes: dict[str, int] = {}
        self._stopping = False

    def forgive(self, handler: Handler, key: Key) -> None:
        """Note that a handler's pass over an object has ended without costing us the Lease."""
        if self._strikes and self._election and self._election.is_held:
            self._strikes.pop(pass_name(handler, key), None)

    @property
    def controllers(self) -> Sequence[Controller]:
        """The controllers of the present term. A standby has none."""
        return self.term.controllers if self.term else ()

    async def run(self) -> None:
        """Lead whenever possible, until cancelled."""
        self._loop_watch.start()
        try:
            if self._election:
                await self._take_turns(self._election)
            else:
                self.term = self._make_term({})
                self.leading.set()
            await asyncio.Event().wait()
        finally:
            self._loop_watch.stop()

    async def finish(self) -> bool:
        """Drain and end the term at shutdown. Return whether every pass has ended.

        `run` goes on renewing the Lease meanwhile, so nobody else starts before we have finished.
        """
        self._stopping = True
        if not (term := self.term):
            return True
        await term.drain(self._settings.drain_timeout)
        if remaining := await self._end_term(term, UNWIND):
            log.error("Giving up on %s, which did not end when it was cancelled.", ", ".join(remaining))
        return not remaining

    async def _take_turns(self, election: Election) -> None:
        held_back: Mapping[str, float] = {}
        while not self._stopping:
            await election.acquire()
            if self._stopping:
                return
            if self._settings.shards == 1:
                self._informers.distrust()
            term = self.term = self._make_term(held_back)
            await election.hold(lambda: self.leading.set() if election.is_first else None)
            held_back = self._blame_blockers()
            if self.leading.is_set():
                self.leading.clear()
                self._on_lease_lost()
            if remaining := await self._end_term(term, election.time_to_unwind):
                self._supervisor.fail(outlived_lease(remaining))
                return
            self.term = None
            del term

    async def _end_term(self, term: Term, seconds: float) -> list[str]:
        remaining = await term.end(seconds)
        self.has_cancelled_passes |= term.has_cancelled_passes
        return remaining

    def _blame_blockers(self) -> dict[str, float]:
        """Return how long each pass that has cost us the Lease must wait, so that the others can finish."""
        settings = self._settings
        for name in self._loop_watch.blockers_within(settings.lease_renew_deadline):
            log.error("The Lease could not be renewed while %s blocked the event loop.", name)
            self._strikes[name] = self._strikes.get(name, 0) + 1
        least, most = settings.lease_duration, max(settings.backoff_max, settings.lease_duration)
        return {name: backoff(strikes, least, most) for name, strikes in self._strikes.items()}
