"""Leader election on a Lease, by client-go's rules.

The times in a Lease are for people. To us it has expired when we have seen it unchanged for its duration
on our own monotonic clock, so clocks need not agree. The leader stops earlier than that: when
`lease_renew_deadline` has passed since it sent the last renewal that succeeded. The gap between the two
is what lets its passes end before a standby starts.
"""

import asyncio
import contextlib
import datetime
import logging
import math
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable

from kopfstand.client.api import Api
from kopfstand.client.chain import Request, Response, Send, reserve
from kopfstand.client.errors import AlreadyExists, ApiError, Conflict, NotFound, Unavailable
from kopfstand.declarations.operator import Declarations
from kopfstand.declarations.settings import Settings
from kopfstand.model.json import Json
from kopfstand.model.kinds import LEASE, Key, Kind
from kopfstand.model.names import KINDS_ANNOTATION, digest
from kopfstand.telemetry.outages import OutageLog

log = logging.getLogger("kopfstand.leader")

# Kept in hand for the process to end, and also the least time that passes get to unwind.
_MARGIN = 0.25


def lease_key(operator: Declarations, settings: Settings, default_namespace: str) -> Key:
    """Which Lease an install uses. Installs that divide the objects by labels each need their own."""
    selectors = settings.label_selector + (
        settings.namespace_selector and f" in {settings.namespace_selector}"
    )
    suffix = f"-{digest(selectors.encode())}" if selectors else ""
    return Key(settings.lease_namespace or default_namespace, settings.lease_name or operator.slug + suffix)


def kinds_annotation(kinds: Iterable[Kind]) -> dict[str, str]:
    """The annotation by which `kopfstand why` finds the Leases that cover a kind."""
    return {KINDS_ANNOTATION: ",".join(sorted({kind.resource for kind in kinds}))}


class LeaderElector:
    """One replica's claim on one Lease. `problem` says why the Lease cannot be reached, if it cannot."""

    def __init__(
        self,
        api: Api,
        key: Key,
        settings: Settings,
        outages: OutageLog,
        annotations: dict[str, str],
        identity: str | None = None,
    ) -> None:
        self.key, self._annotations = key, annotations
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        # What the Lease names as its holder while it is ours.
        self._holder = self.identity
        self._subject = f"the Lease {key.name}" if identity else "the Lease"
        self.problem: str | None = None
        self._api = api.through(reserve)
        self._settings, self._outages = settings, outages
        self._lease: Json | None = None
        self._spec: Json = {}
        # The times below are on the monotonic clock. This one is when the Lease was, or will be, free.
        self._expires = time.monotonic()
        # When we must stop leading, unless a renewal succeeds.
        self._deadline = 0.0
        # When we sent the last write that succeeded.
        self._renewed = -math.inf
        # The earliest time for the next attempt.
        self._next_try = 0.0
        # Whether our last write has had no answer, so that the Lease may be ours without our knowing.
        self._is_in_doubt = False

    @property
    def leading(self) -> bool:
        """Whether this replica may work at this instant."""
        return time.monotonic() < self._deadline

    @property
    def is_first(self) -> bool:
        """Whether this is the one replica that runs plain kopf handlers."""
        return self.leading

    @property
    def holder(self) -> str:
        """Whom the Lease named when it was last seen. It is empty if that was nobody."""
        return self._spec.get("holderIdentity") or ""

    @property
    def free_for(self) -> float:
        """For how many seconds we could have taken the Lease. It is negative while another holds it."""
        seconds = time.monotonic() - self._expires
        return max(seconds, 0) if self.holder == self._holder else seconds

    @property
    def time_to_unwind(self) -> float:
        """The seconds that cancelled passes have, before a standby may take the Lease."""
        return max(self._renewed + self._settings.lease_duration - time.monotonic() - _MARGIN, _MARGIN)

    async def fence(self, request: Request, send: Send) -> Response:
        """The link that refuses writes without the Lease. A process that was paused may not know yet."""
        if request.is_write and not self.leading:
            raise Unavailable("this replica does not hold the Lease, so it does not write")
        return await send(request)

    async def fence_of_first(self, request: Request, send: Send) -> Response:
        """The link that refuses writes unless this replica `is_first`."""
        if request.is_write and not self.is_first:
            raise Unavailable(
                "this replica is not the one that runs plain kopf handlers, so they do not write"
            )
        return await send(request)

    async def acquire(self) -> None:
        """Return when this replica holds the Lease."""
        holder, self._deadline = "", 0.0
        # Taking the Lease needs a read and a write, and only the write counts against the deadline.
        while not (await self._try(self._claim, 2 * self._settings.lease_renew_deadline) and self.leading):
            if self.holder not in (holder, "", self._holder):
                holder = self.holder
                log.info("Standing by: %r holds the Lease %s/%s.", holder, *self.key)
            await self._while_standing_by()
            about_to_expire = not self.problem and self._expires > time.monotonic()
            await self._wait_for_next_try(at_latest=self._expires if about_to_expire else math.inf)
        log.info("Leading: %s holds the Lease %s/%s.", self.identity, *self.key)

    async def look(self) -> None:
        """Read the Lease, without trying to take it."""
        await self._try(self._look, self._settings.lease_renew_deadline / 2)

    async def claim(self) -> bool:
        """Make one attempt to take the Lease."""
        return await self._try(self._claim, self._settings.lease_renew_deadline / 2) and self.leading

    async def hold(self, on_first: Callable[[], None] = lambda: None) -> None:
        """Renew the Lease, and return when it is lost, which is before any standby may take it.

        `on_first` is called at each renewal at which this replica `is_first`.
        """
        while self.leading:
            if self.is_first:
                on_first()
            await self._wait_for_next_try(at_latest=self._deadline)
            # An attempt on a dead connection must leave time for another.
            seconds = min(self._deadline - time.monotonic(), self._settings.lease_renew_deadline / 2)
            await self._try(self._claim, seconds)
        log.error("Lost the Lease %s/%s: handlers and writes have stopped.", *self.key)

    async def resign(self, release: bool) -> None:
        """Stop leading. With `release`, also let a standby take over at once."""
        self._deadline = 0.0
        if not release or (self.holder != self._holder and not self._is_in_doubt):
            return
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._settings.lease_retry_period):
                await self._release()

    async def _while_standing_by(self) -> None:
        """What a standby does between its attempts. With a single Lease that is nothing."""

    async def _wait_for_next_try(self, at_latest: float) -> None:
        await asyncio.sleep(min(self._next_try, at_latest) - time.monotonic())

    async def _try(self, attempt: Callable[[], Awaitable[bool]], seconds: float) -> bool:
        """Make one attempt, of at most `seconds`, that returns whether the Lease is ours."""
        if seconds <= 0:
            return False
        # Tries are spaced from start to start, so that a slow server does not add its delay to the pause.
        self._next_try = time.monotonic() + self._settings.lease_retry_period
        won = False
        try:
            async with asyncio.timeout(seconds):
                won = await attempt()
        except (Conflict, AlreadyExists, NotFound) as error:
            self._lease = None
            # This is only a race with another replica, unless it is the namespace that is missing.
            self.problem = str(error) if error.details.get("kind") == "namespaces" else None
        except (ApiError, TimeoutError) as error:
            self._lease = None
            self.problem = str(error) or "no answer in time about the Lease"
            self._next_try = max(
                self._next_try, time.monotonic() + (getattr(error, "retry_after", None) or 0)
            )
        else:
            self.problem = None
            self._deadline = self._renewed + self._settings.lease_renew_deadline if won else 0.0
        if self.problem:
            self._outages.report(self._subject, self.problem, everywhere=True)
        else:
            self._outages.end(self._subject)
        return won

    async def _look(self) -> bool:
        await self._read()
        return False

    async def _claim(self) -> bool:
        if not (self.leading and self._lease):
            await self._read()
        if self._is_held_by_another():
            return False
        # Our time counts from before the request, since standbys may start counting as soon as it lands.
        sent = time.monotonic()
        await self._write(self._renewal())
        self._renewed = sent
        return True

    async def _release(self) -> None:
        while True:
            # A renewal that was cancelled may have landed, or may land between this read and the write.
            await self._read()
            if not self._lease or self.holder != self._holder:
                return None
            with contextlib.suppress(Conflict):
                return await self._write({**self._spec, "holderIdentity": "", "leaseDurationSeconds": 1})

    def _is_held_by_another(self) -> bool:
        return self.holder not in ("", self._holder) and time.monotonic() < self._expires

    def _renewal(self) -> Json:
        """The spec that says that the Lease is ours from now on."""
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec, duration = self._spec, math.ceil(self._settings.lease_duration)
        claim = {**spec, "holderIdentity": self._holder, "leaseDurationSeconds": duration, "renewTime": now}
        if self.holder != self._holder:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        return claim

    async def _read(self) -> None:
        try:
            self._observe(await self._api.get(LEASE, self.key))
        except NotFound:
            # Deleting a Lease does not stop its holder, so its time must still run out.
            self._lease = None

    async def _write(self, spec: Json, annotations: dict[str, str] | None = None) -> None:
        how, lease = ("update", self._lease) if self._lease else ("create", LEASE.stub(self.key))
        annotations = lease["metadata"].get("annotations", {}) | self._annotations | (annotations or {})
        body = {**lease, "metadata": {**lease["metadata"], "annotations": annotations}, "spec": spec}
        self._is_in_doubt = True
        self._observe(await self._api.write(how, LEASE, self.key, body))
        self._is_in_doubt = False

    def _observe(self, lease: Json) -> None:
        self._lease, spec = lease, lease.get("spec", {})
        if spec != self._spec:
            self._spec = spec
            self._expires = time.monotonic() + (spec.get("leaseDurationSeconds", 0) if self.holder else 0)
