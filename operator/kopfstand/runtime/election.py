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
from collections.abc import Iterable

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


def lease_key(operator: Declarations, settings: Settings, default_namespace: str) -> Key:
    """Which Lease an install uses. Installs that divide the objects by labels each need their own."""
    selectors = settings.label_selector + (
        settings.namespace_selector and f" in {settings.namespace_selector}"
    )
    suffix = f"-{digest(selectors.encode())}" if selectors else ""
    return Key(settings.lease_namespace or default_namespace, settings.lease_name or operator.slug + suffix)


class LeaderElector:
    """One replica's claim on one Lease. `problem` says why the Lease cannot be reached, if it cannot."""

    def __init__(
        self, api: Api, key: Key, settings: Settings, outages: OutageLog, kinds: Iterable[Kind] = ()
    ) -> None:
        self._annotations = {KINDS_ANNOTATION: ",".join(sorted({kind.resource for kind in kinds}))}
        self.key = key
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.problem: str | None = None
        self._api = api.through(reserve)
        self._settings, self._outages = settings, outages
        self._lease: Json | None = None
        self._spec: Json = {}
        # The times below are on the monotonic clock. This one is when another holder's Lease runs out.
        self._expires = 0.0
        # When we must stop leading, unless a renewal succeeds.
        self._deadline = 0.0
        # When we sent the last write that succeeded.
        self._renewed = -math.inf
        # The earliest time for the next attempt.
        self._next_try = 0.0

    @property
    def leading(self) -> bool:
        """Whether this replica may work at this instant."""
        return time.monotonic() < self._deadline

    @property
    def time_to_expiry(self) -> float:
        """The seconds until a standby may take the Lease that we last renewed. It can be negative."""
        return self._renewed + self._settings.lease_duration - time.monotonic()

    async def fence(self, request: Request, send: Send) -> Response:
        """The link that refuses writes without the Lease. A process that was paused may not know yet."""
        if request.is_write and not self.leading:
            raise Unavailable("this replica does not hold the Lease, so it does not write")
        return await send(request)

    async def acquire(self) -> None:
        """Return when this replica holds the Lease."""
        holder = None
        # Taking the Lease needs a read and a write, and only the write counts against the deadline.
        while not (await self._try(2 * self._settings.lease_renew_deadline) and self.leading):
            if self._spec.get("holderIdentity") not in (holder, "", self.identity):
                holder = self._spec.get("holderIdentity")
                log.info("Standing by: %r holds the Lease %s/%s.", holder, *self.key)
            about_to_expire = not self.problem and self._expires > time.monotonic()
            await self._wait_for_next_try(at_latest=self._expires if about_to_expire else math.inf)
        log.info("Leading: %s holds the Lease %s/%s.", self.identity, *self.key)

    async def hold(self) -> None:
        """Renew the Lease, and return when it is lost, which is before any standby may take it."""
        while self.leading:
            await self._wait_for_next_try(at_latest=self._deadline)
            # An attempt on a dead connection must leave time for another.
            await self._try(min(self._deadline - time.monotonic(), self._settings.lease_renew_deadline / 2))
        log.error("Lost the Lease %s/%s: handlers and writes have stopped.", *self.key)

    async def resign(self, release: bool) -> None:
        """Stop leading. With `release`, also let a standby take over at once."""
        self._deadline = 0.0
        if not release or self._spec.get("holderIdentity") != self.identity:
            return
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._settings.lease_retry_period):
                # It is read again because a renewal that was cancelled may have landed.
                self._observe(await self._api.get(LEASE, self.key))
                if self._spec.get("holderIdentity") == self.identity:
                    await self._write({**self._spec, "holderIdentity": "", "leaseDurationSeconds": 1})

    async def _wait_for_next_try(self, at_latest: float) -> None:
        await asyncio.sleep(min(self._next_try, at_latest) - time.monotonic())

    async def _try(self, seconds: float) -> bool:
        """Make one attempt, of at most `seconds`, to take or renew the Lease."""
        if seconds <= 0:
            return False
        # Tries are spaced from start to start, so that a slow server does not add its delay to the pause.
        self._next_try = time.monotonic() + self._settings.lease_retry_period
        won = False
        try:
            async with asyncio.timeout(seconds):
                won = await self._claim()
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
            self._outages.report("the Lease", self.problem, everywhere=True)
        else:
            self._outages.end("the Lease")
        return won

    async def _claim(self) -> bool:
        if not (self.leading and self._lease):
            try:
                self._observe(await self._api.get(LEASE, self.key))
            except NotFound:
                # Deleting a Lease does not stop its holder, so its time must still run out.
                self._lease = None
        spec = self._spec
        ours = spec.get("holderIdentity") == self.identity
        if spec.get("holderIdentity") and not ours and time.monotonic() < self._expires:
            return False
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        duration = math.ceil(self._settings.lease_duration)
        claim = {**spec, "holderIdentity": self.identity, "leaseDurationSeconds": duration, "renewTime": now}
        if not ours:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        # Our time counts from before the request, since standbys may start counting as soon as it lands.
        sent = time.monotonic()
        await self._write(claim)
        self._renewed = sent
        return True

    async def _write(self, spec: Json) -> None:
        how, lease = ("update", self._lease) if self._lease else ("create", LEASE.stub(self.key))
        metadata = {
            **lease["metadata"],
            "annotations": lease["metadata"].get("annotations", {}) | self._annotations,
        }
        self._observe(
            await self._api.write(how, LEASE, self.key, {**lease, "metadata": metadata, "spec": spec})
        )

    def _observe(self, lease: Json) -> None:
        self._lease, spec = lease, lease.get("spec", {})
        if spec != self._spec:
            self._spec, self._expires = spec, time.monotonic() + spec.get("leaseDurationSeconds", 0)
