"""The members of a sharded install, as one of them has seen them come and go. Pure: time is an argument.

Each member has an entry in an annotation of the main Lease, in order of joining:

- `renewTime` changes with each renewal, and `leaseDurationSeconds` is how long the others wait for that.
- `shards` are those that it holds, so that nobody has to read their Leases.
- `blindSpots` counts what it cannot follow.
- `leaving` says that it wants no shards. With `standsAside`, that is only because others see more.
"""

import math
from collections.abc import Iterable

import orjson

from kopfstand.model.json import Json

# How many departures are remembered. A claim whose holder was forgotten merely has to run out.
_REMEMBERED = 256


class Roster:
    """The entries, since when each has been as it is, and what has become of those that are no more."""

    def __init__(self) -> None:
        self.members: dict[str, Json] = {}
        # When the request was sent whose answer had these entries.
        self.as_of = -math.inf
        # Since when we know, of each former member, that none of its passes is running.
        self.gone: dict[str, float] = {}
        self._seen: dict[str, float] = {}
        # The shards of members that vanished without having left, and until when they may be at work.
        self._reserved: dict[int, float] = {}
        self._lease_uid = ""

    def observe(self, members: dict[str, Json], lease_uid: str, own: str, sent: float, now: float) -> None:
        """Take in the entries that a request returned. `own` is the name of this replica's."""
        before, missing = self.members, [name for name in self.members if name not in members]
        if own in before and own in members and lease_uid == self._lease_uid:
            # Our own entry shows that nobody has wiped the list, so the others left or had run out.
            self.note_gone(missing, now)
        elif own in before:
            for name in missing:
                until = now + before[name]["leaseDurationSeconds"]
                self._reserved |= dict.fromkeys(before[name]["shards"] if name != own else (), until)
        self._seen = {
            name: self._seen[name] if before.get(name) == entry else now for name, entry in members.items()
        }
        self.members, self._lease_uid, self.as_of = members, lease_uid, sent

    def note_gone(self, names: Iterable[str], now: float) -> None:
        """Note that these members have left, or were struck off when their time had run out."""
        for name in names:
            self.gone.setdefault(name, now)
        while len(self.gone) > _REMEMBERED:
            del self.gone[next(iter(self.gone))]

    def expiry_of(self, name: str) -> float:
        """When a member may be struck off, unless it renews its entry."""
        return self._seen[name] + float(self.members[name]["leaseDurationSeconds"])

    def heard_since(self, moment: float) -> dict[str, Json]:
        """The members that have renewed their entries after `moment`."""
        return {name: entry for name, entry in self.members.items() if self._seen[name] > moment}

    def shards_of_others(self, own: str, now: float) -> set[int]:
        """The shards on which another replica says that it works, or may still be working."""
        shards = {shard for shard, until in self._reserved.items() if now < until}
        return shards.union(*(entry["shards"] for name, entry in self.members.items() if name != own))


def parse_members(annotation: str) -> dict[str, Json]:
    """The entries on a Lease. If they are damaged, each member finds itself missing and joins anew."""
    try:
        members: dict[str, Json] = orjson.loads(annotation)
        is_sound = all(
            0 < entry["leaseDurationSeconds"] < math.inf
            and entry.get("blindSpots", 0) >= 0
            and min(entry["shards"], default=0) >= 0
            for entry in members.values()
        )
    except (KeyError, TypeError, AttributeError, orjson.JSONDecodeError):
        return {}
    return members if is_sound else {}
