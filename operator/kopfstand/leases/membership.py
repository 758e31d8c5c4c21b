"""The replicas of a sharded install, which hold its main Lease together.

The main Lease is the one that an install without shards elects its leader on. With shards, its holder is
the whole group, under a name that says how many shards there are, and an annotation lists the members.
Each member renews the Lease and its own entry in one write. That serves four purposes:

- Each member knows the others, and so its fair share and which shards are taken.
- No replica works unless it is a member, so this one renewal vouches for all of its shards.
- Only one division of the objects is in force at a time. To a replica with another number of shards, or
  with none, the Lease is simply held by someone else, so it stands by until the last member has gone.
- The first member is a leader in the usual sense, and runs the plain kopf handlers. Nobody moves up until
  it has left, or until its entry has been seen unchanged for a whole `lease_duration`.

A replica takes a new name each time that it joins. A name that has left the list is therefore gone for good.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable

import orjson

from kopfstand.client.errors import AlreadyExists, Conflict
from kopfstand.leases.election import Election
from kopfstand.leases.record import Replica
from kopfstand.leases.roster import Roster, parse_members
from kopfstand.leases.tenure import Standing
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key
from kopfstand.model.names import MEMBERS_ANNOTATION
from kopfstand.model.shards import fair_share, group_holder, shards_of_holder

log = logging.getLogger("kopfstand.leader")


class Membership(Election):
    """One replica's place in the group, which `is_held` for as long as it is a member."""

    def __init__(
        self,
        replica: Replica,
        key: Key,
        annotations: dict[str, str],
        held_shards: Callable[[], list[int]],
        blind_spots: Callable[[], int],
    ) -> None:
        """The entry tells the others what `held_shards` and `blind_spots` return."""
        super().__init__(replica, key, annotations)
        self.roster = Roster()
        self.fair_share = 0
        # Once this is set, the others count this replica out when they work out their shares.
        self.is_leaving = False
        # Whether it takes no shards, because another member can follow more of the cluster.
        self.stands_aside = False
        # Set whenever the share, the members or their shards have changed.
        self.changed = asyncio.Event()
        self._held_shards, self._blind_spots = held_shards, blind_spots
        self._group = group_holder(replica.settings.shards)
        self._joinings = 0
        self._outranked_since = math.inf
        self._last_write = -math.inf
        self._is_hurried = asyncio.Event()
        self._situation: object = None

    @property
    def identity(self) -> str:
        """The name of this replica's present entry."""
        return f"{self._replica.name}_{self._joinings}"

    @property
    def is_first(self) -> bool:
        """Whether this is the member that joined before all others."""
        return self.is_held and next(iter(self.roster.members), None) == self.identity

    def is_own(self, name: str) -> bool:
        """Whether this replica goes by a name, or once did."""
        return name.rpartition("_")[0] == self._replica.name

    def shards_of_others(self) -> set[int]:
        """The shards that this replica must leave alone."""
        return self.roster.shards_of_others(self.identity, self._clock())

    def hurry(self) -> None:
        """Exchange news with the others soon, and not only at the next renewal."""
        self._is_hurried.set()

    def _is_named(self) -> bool:
        return any(map(self.is_own, self.roster.members))

    def _is_held_by_another(self) -> bool:
        return self.record.holder not in ("", self._group) and self._clock() < self.record.expires

    async def _wait(self, at_latest: float) -> None:
        due, period = min(self._next_try(), at_latest), self._settings.lease_retry_period
        soonest = max(self._last_try + period / 4, self.record.not_before)
        if not self.record.problem and (self.is_held or self.record.holder == self._group):
            # A member is struck off the moment that its time has run out, which frees its shards.
            renewal = self._last_write + period if self.is_held else due
            due = min(due, max(soonest, min([renewal, *map(self.roster.expiry_of, self.roster.members)])))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(due - self._clock()):
                await self._is_hurried.wait()
                await asyncio.sleep(soonest - self._clock())
        self._is_hurried.clear()

    async def _take_or_renew(self) -> None:
        is_joining = self.standing is Standing.OUTSIDE
        while True:
            await self._read()
            if self._is_held_by_another() or not (is_joining or self.identity in self.roster.members):
                self._give_way()
                return
            others, news = self._living_others(), self._news()
            if not is_joining and not self._must_write(others, news):
                return
            if is_joining:
                self._joinings += 1
            with contextlib.suppress(Conflict, AlreadyExists):
                await self._write_entry(others, news)
                return
            # Another member wrote first. That is common, so it does not cost a whole period.
            await asyncio.sleep(self._replica.chance.uniform(0, self._settings.lease_retry_period / 20))
            # The next try counts from here, or the two would meet again at every renewal.
            self._last_try = self._clock()

    def _must_write(self, others: dict[str, Json], news: Json) -> bool:
        members = self.roster.members
        told = {name: value for name, value in members[self.identity].items() if name != "renewTime"}
        is_due = self._clock() - self._last_write > self._settings.lease_retry_period * 0.75
        return is_due or told != news or len(others) + 1 < len(members) or not self.record.is_known

    async def _write_entry(self, others: dict[str, Json], news: Json) -> None:
        record, roster, own = self.record, self.roster, self.identity
        # A group with another number of shards is replaced only when all of its members have run out.
        listed = (
            parse_members(record.annotation(MEMBERS_ANNOTATION)) if shards_of_holder(record.holder) else {}
        )
        # Those outside the group must wait for the member that has the longest to live.
        spec = record.renewal(self._group, max(e["leaseDurationSeconds"] for e in (news, *others.values())))
        # Each keeps its place, and one that joins comes last.
        members = {name: entry for name, entry in roster.members.items() if name in others or name == own}
        members[own] = {"renewTime": spec["renewTime"]} | news
        sent = self._clock()
        await self._write_as_holder(spec, {MEMBERS_ANNOTATION: orjson.dumps(members).decode()})
        self._last_write = sent
        roster.note_gone([name for name in listed if name not in members], self._clock())
        self._observe(sent)

    async def _release(self) -> None:
        while True:
            await self._read()
            if not self._is_named():
                return
            others = self._living_others()
            spec = self.record.spec | {
                "holderIdentity": self._group if others else "",
                "leaseDurationSeconds": max((e["leaseDurationSeconds"] for e in others.values()), default=1),
            }
            with contextlib.suppress(Conflict, AlreadyExists):
                await self.record.write(spec, {MEMBERS_ANNOTATION: orjson.dumps(others).decode()})
                return

    def _living_others(self) -> dict[str, Json]:
        roster, now = self.roster, self._clock()
        return {
            name: entry
            for name, entry in roster.members.items()
            if not self.is_own(name) and now < roster.expiry_of(name)
        }

    def _active(self) -> dict[str, Json]:
        """A member that has been silent for this long takes no more shards."""
        return self.roster.heard_since(self._clock() - self._settings.lease_renew_deadline)

    def _news(self) -> Json:
        """This replica's entry, but for the time of its renewal."""
        shards, blind_spots = self._held_shards(), self._blind_spots()
        self._decide_whether_to_stand_aside(blind_spots, has_shards=bool(shards))
        optional = {
            "blindSpots": blind_spots,
            "leaving": self.is_leaving or self.stands_aside,
            "standsAside": self.stands_aside and not self.is_leaving,
        }
        news = {"leaseDurationSeconds": math.ceil(self._settings.lease_duration), "shards": shards}
        return news | {name: value for name, value in optional.items() if value}

    def _decide_whether_to_stand_aside(self, blind_spots: int, has_shards: bool) -> None:
        is_outranked = any(
            entry.get("blindSpots", 0) < blind_spots
            and (entry.get("standsAside") or not entry.get("leaving"))
            for name, entry in self._active().items()
            if not self.is_own(name)
        )
        now = self._clock()
        self._outranked_since = min(self._outranked_since, now) if is_outranked else math.inf
        # A fault that strikes every replica must not move shards merely because one noticed it first.
        patience = 2 * self._settings.lease_retry_period if has_shards and not self.stands_aside else 0
        stood_aside, self.stands_aside = self.stands_aside, now >= self._outranked_since + patience
        if self.stands_aside and not stood_aside:
            log.log(
                logging.WARNING if has_shards else logging.INFO,
                "Leaving the shards to other replicas until this one can follow as much of the cluster.",
            )

    async def _read(self) -> None:
        sent = self._clock()
        await self.record.read()
        self._observe(sent)

    def _observe(self, sent: float) -> None:
        record, roster = self.record, self.roster
        members = parse_members(record.annotation(MEMBERS_ANNOTATION)) if record.holder == self._group else {}
        roster.observe(members, record.metadata.get("uid", ""), self.identity, sent, self._clock())
        working = [name for name, entry in self._active().items() if not entry.get("leaving")]
        self.fair_share = fair_share(self.identity, working, self._settings.shards)
        situation = self.fair_share, list(members), self.shards_of_others()
        if situation != self._situation:
            self._situation = situation
            self.changed.set()
