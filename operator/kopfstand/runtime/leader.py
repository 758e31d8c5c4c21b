"""Leader election on a Lease, by client-go's rules.

The times in the Lease are for people. A Lease expires when we have seen it unchanged for its duration
on our own monotonic clock, so clocks need not agree.
"""

import asyncio
import contextlib
import dataclasses
import datetime
import logging
import math
import socket
import time
import uuid

from kopfstand.client.api import Api
from kopfstand.client.errors import AlreadyExists, ApiError, Conflict, NotFound, Unavailable
from kopfstand.model.json import Json
from kopfstand.model.kinds import LEASE, Key
from kopfstand.runtime.informer import Outages
from kopfstand.runtime.settings import Settings

log = logging.getLogger("kopfstand.leader")


class Leader:
    def __init__(self, api: Api, key: Key, settings: Settings, outages: Outages) -> None:
        self.key = key
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.problem: str | None = None
        self._api = dataclasses.replace(api, reserved=True)
        self._settings, self._outages = settings, outages
        self._lease: Json | None = None
        self._spec: Json = {}
        self._expires = 0.0
        self._deadline = 0.0
        self._not_before = 0.0

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._deadline

    def fence(self) -> None:
        """Called before each write, as a process that was paused may not have noticed its loss yet."""
        if not self.leading:
            raise Unavailable("this replica does not hold the Lease, so it does not write")

    async def acquire(self) -> None:
        holder = None
        while not await self._try(self._settings.lease_renew_deadline):
            if self._spec.get("holderIdentity") not in (holder, "", self.identity):
                holder = self._spec.get("holderIdentity")
                log.info("Standing by: %r holds the Lease %s/%s.", holder, *self.key)
            remaining = self._expires - time.monotonic()
            await self._pause(remaining if remaining > 0 else math.inf)
        log.info("Leading: %s holds the Lease %s/%s.", self.identity, *self.key)

    async def hold(self) -> None:
        """Returns when the Lease is lost, which is before any standby may take it."""
        while self.leading:
            await self._pause(self._deadline - time.monotonic(), limit=self._deadline)
            # An attempt on a dead connection must leave time for another.
            await self._try(min(self._deadline - time.monotonic(), self._settings.lease_renew_deadline / 2))
        log.error("Lost the Lease %s/%s: handlers and writes have stopped.", *self.key)

    async def release(self) -> None:
        self._deadline = 0.0
        if self._spec.get("holderIdentity") != self.identity:
            return
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._settings.lease_retry_period):
                # Read again: a renewal that was cancelled may have landed.
                self._observe(await self._api.get(LEASE, self.key))
                if self._spec.get("holderIdentity") == self.identity:
                    await self._write({**self._spec, "holderIdentity": "", "leaseDurationSeconds": 1})

    async def _pause(self, at_most: float, limit: float = math.inf) -> None:
        now = time.monotonic()
        until = max(now + min(self._settings.lease_retry_period, at_most), self._not_before)
        await asyncio.sleep(min(until, limit) - now)

    async def _try(self, seconds: float) -> bool:
        # Counted from before the request, since standbys may start counting as soon as it lands.
        started = time.monotonic()
        if seconds <= 0:
            return False
        try:
            async with asyncio.timeout(seconds):
                won = await self._claim()
        except (Conflict, AlreadyExists, NotFound) as error:
            self._lease = None
            # Only a race, unless it is the namespace that is missing.
            self.problem = str(error) if error.details.get("kind") == "namespaces" else None
            won = None
        except (ApiError, TimeoutError) as error:
            self._lease, won = None, None
            self.problem = str(error) or "no answer in time about the Lease"
            self._not_before = time.monotonic() + (getattr(error, "retry_after", None) or 0)
        else:
            self.problem = None
            self._deadline = started + self._settings.lease_renew_deadline if won else 0.0
        if self.problem:
            self._outages.report(self.problem)
        return bool(won)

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
        await self._write(claim)
        return True

    async def _write(self, spec: Json) -> None:
        how, lease = ("update", self._lease) if self._lease else ("create", LEASE.stub(self.key))
        self._observe(await self._api.write(how, LEASE, self.key, {**lease, "spec": spec}))

    def _observe(self, lease: Json) -> None:
        self._lease, spec = lease, lease.get("spec", {})
        if spec != self._spec:
            self._spec, self._expires = spec, time.monotonic() + spec.get("leaseDurationSeconds", 0)
