"""Leader election: one replica holds the install's main Lease, and the others stand by."""

import logging
import math
from collections.abc import Callable

from kopfstand.client.chain import Request, Response, Send
from kopfstand.client.errors import Unavailable
from kopfstand.leases.record import Replica, SeenLease
from kopfstand.leases.rivals import Rivals
from kopfstand.leases.tenure import Standing, Tenure
from kopfstand.model.kinds import Key

log = logging.getLogger("kopfstand.leader")


class Election(Tenure):
    """One replica's candidacy for the main Lease."""

    def __init__(
        self,
        replica: Replica,
        key: Key,
        annotations: dict[str, str],
        is_unable: Callable[[], bool] = lambda: False,
    ) -> None:
        """While the replica `is_unable` to work, it leaves a free Lease to the others for a while."""
        super().__init__(replica, SeenLease(replica, key, annotations, "the Lease"))
        self._is_unable = is_unable
        self.rivals: Rivals | None = None

    @property
    def identity(self) -> str:
        """The name under which this replica holds the Lease."""
        return self._replica.name

    @property
    def is_first(self) -> bool:
        """Whether this is the one replica that runs plain kopf handlers."""
        return self.is_held

    async def fence_of_first(self, request: Request, send: Send) -> Response:
        """The link that refuses writes unless this replica `is_first`."""
        if request.is_write and not self.is_first:
            raise Unavailable(
                "this replica is not the one that runs plain kopf handlers, so they do not write"
            )
        return await send(request)

    async def acquire(self) -> None:
        """Return when this replica holds the Lease."""
        record, announced = self.record, ""
        while True:
            self.standing = Standing.OUTSIDE
            if self.rivals and (rival := await self.rivals.find()):
                if rival != announced:
                    announced = rival
                    log.warning("Standing by: %s, for the same operator and objects.", rival)
                await self._wait(at_latest=math.inf)
                continue
            # Taking the Lease needs a read and a write, and only the write counts against the deadline.
            await self._try(2 * self._settings.lease_renew_deadline)
            if self.is_held:
                break
            if self._is_held_by_another() and record.holder != announced:
                announced = record.holder
                log.info("Standing by: %r holds the Lease %s/%s.", announced, *record.key)
            is_running_out = not record.problem and record.expires > self._clock()
            await self._wait(at_latest=record.expires if is_running_out else math.inf)
        log.info("Leading: %s holds the Lease %s/%s.", self.identity, *record.key)

    def _is_held_by_another(self) -> bool:
        return self.record.holder not in ("", self.identity) and self._clock() < self.record.expires

    async def _take_or_renew(self) -> None:
        record, settings = self.record, self._settings
        if not (self.is_held and record.is_known):
            await record.read()
        lets_others_first = (
            self.standing is Standing.OUTSIDE
            and not self._is_named()
            and self._clock() < record.expires + 2 * settings.lease_retry_period
            and self._is_unable()
        )
        if lets_others_first or self._is_held_by_another():
            self._give_way()
        else:
            await self._write_as_holder(record.renewal(self.identity, settings.lease_duration), {})
