"""The shards that this replica holds: one Lease for each, and the objects that those cover."""

import asyncio
from collections.abc import Iterable, Sequence

from kopfstand.client.api import Api
from kopfstand.client.chain import Link
from kopfstand.declarations.settings import Settings
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import SHARD_ANNOTATION
from kopfstand.model.shards import shard_lease_name, shard_of
from kopfstand.runtime.election import LeaderElector, kinds_annotation
from kopfstand.runtime.membership import Membership
from kopfstand.telemetry.outages import OutageLog


class Shards:
    """The `Share` of a sharded operator. The balancer of each term decides what is `served`."""

    def __init__(
        self, api: Api, key: Key, settings: Settings, outages: OutageLog, kinds: Iterable[Kind]
    ) -> None:
        """`key` is that of the main Lease."""
        self.membership = Membership(api, key, settings, outages, kinds, self._look_at_all)
        self.leases = [
            LeaderElector(
                api,
                key._replace(name=shard_lease_name(key.name, shard)),
                settings,
                outages,
                kinds_annotation(kinds) | {SHARD_ANNOTATION: f"{shard}/{settings.shards}"},
                self.membership.identity,
            )
            for shard in range(settings.shards)
        ]
        # The shards in which passes may start, in the order in which they were taken.
        self.served: list[int] = []

    def shard_of(self, uid: str) -> int:
        """The number of an object's shard."""
        return shard_of(uid, len(self.leases))

    def includes(self, uid: str) -> bool:
        """Whether the object's shard is served."""
        return self.shard_of(uid) in self.served

    def may_work(self, uid: str) -> bool:
        """Whether this replica is a member, and holds the Lease of the object's shard."""
        return self.membership.leading and self.leases[self.shard_of(uid)].leading

    def fences(self, uid: str) -> Sequence[Link]:
        """The fence of the object's shard."""
        return (self.leases[self.shard_of(uid)].fence,)

    async def _look_at_all(self) -> None:
        await asyncio.gather(*(lease.look() for lease in self.leases))
