"""The replicas of a sharded install, which hold its main Lease together.

The main Lease is the one that an install without shards elects its leader on. With shards, its holder is
the whole group, under a name that says how many shards there are, and an annotation lists the members.
Each member renews the Lease and its own entry in one write. That serves three purposes:

- Each member knows the others, and so its fair share.
- Only one division of the objects is in force at a time. To a replica with another number of shards, or
  with none, the Lease is simply held by someone else, so it stands by until the last member has gone.
- The first member is a leader in the usual sense, and runs the plain kopf handlers. Nobody moves up until
  it has left, or until its entry has been seen unchanged for a whole `lease_duration`.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable

import orjson

from kopfstand.client.api import Api
from kopfstand.client.errors import AlreadyExists, Conflict
from kopfstand.declarations.settings import Settings
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import MEMBERS_ANNOTATION
from kopfstand.model.shards import fair_share, group_holder
from kopfstand.runtime.election import LeaderElector, kinds_annotation
from kopfstand.telemetry.outages import OutageLog


class Membership(LeaderElector):
    """One replica's place in the group. It is `leading` while it is a member."""

    def __init__(
        self,
        api: Api,
        key: Key,
        settings: Settings,
        outages: OutageLog,
        kinds: Iterable[Kind],
        look_at_shards: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(api, key, settings, outages, kinds_annotation(kinds))
        self._look_at_shards = look_at_shards
        # Once this is set, the others count this replica out when they work out their shares.
        self.is_leaving = False
        # Set whenever `fair_share` has changed.
        self.share_changed = asyncio.Event()
        self.fair_share = 0
        self._holder = group_holder(settings.shards)
        # Each member's entry, in order of joining, and since when we have seen it so on our monotonic clock.
        self._members: dict[str, Json] = {}
        self._seen: dict[str, float] = {}

    @property
    def is_first(self) -> bool:
        """Whether this is the member that joined before all others."""
        return self.leading and next(iter(self._members), None) == self.identity

    async def _while_standing_by(self) -> None:
        # A Lease's time counts from when we first see it. If the group dies, its shards' Leases then run out
        # together with the main one, and not a whole `lease_duration` later.
        await self._look_at_shards()

    async def _claim(self) -> bool:
        was_member = self._deadline > 0
        while True:
            await self._read()
            if self._is_held_by_another() or (was_member and self.identity not in self._members):
                return False
            renewal = self._renewal()
            entry = {name: renewal[name] for name in ("renewTime", "leaseDurationSeconds")}
            entry |= {"leaving": True} if self.is_leaving else {}
            sent = time.monotonic()
            if await self._write_members(renewal, self._living() | {self.identity: entry}):
                self._renewed = sent
                return True

    async def _release(self) -> None:
        while True:
            await self._read()
            if self.identity not in self._members:
                return
            others = {name: entry for name, entry in self._living().items() if name != self.identity}
            if await self._write_members(self._spec, others):
                return

    def _living(self) -> dict[str, Json]:
        return {
            name: entry
            for name, entry in self._members.items()
            if time.monotonic() < self._seen[name] + entry["leaseDurationSeconds"]
        }

    async def _write_members(self, spec: Json, members: dict[str, Json]) -> bool:
        """Return False if another member wrote first. That is common, so the caller tries again at once."""
        # Those outside the group must wait for the member that has the longest to live.
        duration = max((entry["leaseDurationSeconds"] for entry in members.values()), default=1)
        spec = {**spec, "holderIdentity": self._holder if members else "", "leaseDurationSeconds": duration}
        try:
            await self._write(spec, {MEMBERS_ANNOTATION: orjson.dumps(members).decode()})
        except (Conflict, AlreadyExists):
            await asyncio.sleep(random.uniform(0, self._settings.lease_retry_period / 20))
            return False
        return True

    def _observe(self, lease: Json) -> None:
        super()._observe(lease)
        now, before = time.monotonic(), self._members
        self._members = _members_of(lease) if self._spec.get("holderIdentity") == self._holder else {}
        self._seen = {
            name: self._seen[name] if before.get(name) == entry else now
            for name, entry in self._members.items()
        }
        # A member that is leaving, or has been silent for this long, takes no more shards.
        working = [
            name
            for name, seen in self._seen.items()
            if now - seen < self._settings.lease_renew_deadline and not self._members[name].get("leaving")
        ]
        if (share := fair_share(self.identity, working, self._settings.shards)) != self.fair_share:
            self.fair_share = share
            self.share_changed.set()


def _members_of(lease: Json) -> dict[str, Json]:
    """The entries on a Lease.

    If someone has damaged them, each member finds itself missing and joins anew.
    """
    try:
        members = orjson.loads(lease["metadata"]["annotations"][MEMBERS_ANNOTATION])
        return {
            name: entry for name, entry in members.items() if 0 < entry["leaseDurationSeconds"] < math.inf
        }
    except (KeyError, TypeError, AttributeError, orjson.JSONDecodeError):
        return {}
