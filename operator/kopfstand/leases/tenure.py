"""Holding a Lease: the state machine that a leader, a member and the holder of a shard have in common.

These are client-go's rules. Others wait until they have seen the Lease unchanged for its duration. Its
holder stops earlier: when `lease_renew_deadline` has passed since it sent the last renewal that succeeded.
The gap between the two is what lets its passes end before another replica starts.
"""

import abc
import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from enum import Enum

from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.errors import ApiError, Conflict, Unavailable
from kopfstand.leases.record import Replica, SeenLease
from kopfstand.model.json import Json

log = logging.getLogger("kopfstand.leader")

_LONGEST_RELEASE = 5.0

# Kept in hand for the process to end, and also the least time that passes get to unwind.
_MARGIN = 0.25


class Standing(Enum):
    """Where a replica stands with one Lease."""

    # It does not hold the Lease, and may try to take it.
    OUTSIDE = "outside"
    # It has taken the Lease, and may work until the deadline that each renewal moves on.
    HOLDING = "holding"
    # The deadline has passed, or another holds the Lease. Passes must end before it tries again.
    LOST = "lost"


class Tenure(abc.ABC):
    """One replica's hold on one Lease."""

    def __init__(self, replica: Replica, record: SeenLease) -> None:
        self.record = record
        self.standing = Standing.OUTSIDE
        self._replica, self._settings, self._clock = replica, replica.settings, replica.clock
        # When we must stop working, and when others may start, unless a renewal succeeds.
        self._deadline = self._expiry = -math.inf
        self._last_try = self._renewal_due = -math.inf

    @property
    @abc.abstractmethod
    def identity(self) -> str:
        """The name under which this replica holds the Lease."""

    @property
    def is_held(self) -> bool:
        """Whether this replica may work at this instant."""
        return self.standing is Standing.HOLDING and self._clock() < self._deadline

    @property
    def time_to_unwind(self) -> float:
        """The seconds that cancelled passes have, before another replica may take the Lease."""
        return max(self._expiry - self._clock() - _MARGIN, _MARGIN)

    async def fence(self, request: Request, send: Send) -> Response:
        """The link that refuses writes without the Lease. A process that was paused may not know yet."""
        if request.is_write and not self.is_held:
            raise Unavailable("this replica does not hold the Lease, so it does not write")
        return await send(request)

    async def hold(self, on_renewal: Callable[[], None] = lambda: None) -> None:
        """Renew the Lease, and return when it is lost, which is before any other replica may take it.

        `on_renewal` is called at the start, and after each attempt that leaves the Lease ours.
        """
        while self.is_held:
            on_renewal()
            await self._wait(at_latest=self._deadline)
            # An attempt on a dead connection must leave time for another.
            await self._try(min(self._deadline - self._clock(), self._settings.lease_renew_deadline / 2))
        self.standing = Standing.LOST
        log.error("Lost the Lease %s/%s: handlers and writes have stopped.", *self.record.key)

    async def resign(self, release: bool) -> None:
        """Stop working. With `release`, also let another replica take over at once."""
        self.standing = Standing.OUTSIDE
        if release and (self._is_named() or self.record.is_in_doubt):
            # The longer the others would have to wait for the Lease to run out, the longer we try.
            patience = min(self._settings.lease_renew_deadline / 4, _LONGEST_RELEASE)
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(max(self._settings.lease_retry_period, patience)):
                    await self._release()

    @abc.abstractmethod
    async def _take_or_renew(self) -> None:
        """Make the requests of one attempt, which end in `_write_as_holder` or in `_give_way`."""

    def _is_named(self) -> bool:
        """Whether the Lease named this replica when it was last seen."""
        return self.record.holder == self.identity

    async def _wait(self, at_latest: float) -> None:
        await asyncio.sleep(min(self._next_try(), at_latest) - self._clock())

    def _next_try(self) -> float:
        # Tries are spaced from start to start, so that a slow server does not add its delay to the pause.
        return max(
            self._last_try + self._settings.lease_retry_period, self._renewal_due, self.record.not_before
        )

    async def _try(self, seconds: float) -> None:
        if seconds > 0:
            self._last_try = self._clock()
            await self.record.attempt(self._take_or_renew, seconds)

    def _give_way(self) -> None:
        if self.standing is Standing.HOLDING:
            self.standing = Standing.LOST

    def _duration(self, rest: float) -> float:
        """How long others must wait for a holder that lets `rest` seconds pass before it starts to renew."""
        settings = self._settings
        # The gap after the deadline grows in proportion, so it allows for as much drift between clocks.
        return settings.lease_duration * (1 + rest / settings.lease_renew_deadline)

    async def _write_as_holder(self, spec: Json, annotations: dict[str, str], rest: float = 0) -> None:
        # Our time counts from before the request, since others may start counting as soon as it lands.
        sent = self._clock()
        deadline, expiry = sent + rest + self._settings.lease_renew_deadline, sent + self._duration(rest)
        # A shorter duration holds even if its answer is lost.
        self._deadline, self._expiry = min(self._deadline, deadline), min(self._expiry, expiry)
        await self.record.write(spec, annotations)
        self._deadline, self._expiry, self._renewal_due = deadline, expiry, sent + rest
        self.standing = Standing.HOLDING

    async def _release(self) -> None:
        record = self.record
        while True:
            # A renewal that was cancelled may have landed, or may land between this read and the write.
            await record.read()
            if not record.is_known or not self._is_named():
                return
            with contextlib.suppress(Conflict):
                await record.write(record.spec | {"holderIdentity": "", "leaseDurationSeconds": 1}, {})
                return
