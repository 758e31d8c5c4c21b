"""The shards of an install as one replica sees them: one Lease for each, and the objects that those cover."""

from collections.abc import Callable, Sequence

from kopfstand.client.chain import Link
from kopfstand.leases.claims import Claim, ShardState
from kopfstand.leases.membership import Membership
from kopfstand.leases.record import Replica
from kopfstand.model.kinds import Key
from kopfstand.model.shards import shard_of


class Shards:
    """The `Share` of a sharded operator."""

    def __init__(
        self, replica: Replica, key: Key, annotations: dict[str, str], blind_spots: Callable[[], int]
    ) -> None:
        """`key` is that of the main Lease. `blind_spots` counts the watches that this replica cannot keep."""
        self.replica, self._blind_watches = replica, blind_spots
        self.membership = Membership(replica, key, annotations, self._held, self._blind_spots)
        self.claims = [
            Claim(replica, self.membership, shard, annotations) for shard in range(replica.settings.shards)
        ]

    @property
    def served(self) -> list[int]:
        """The shards in which passes may start."""
        return [claim.shard for claim in self.claims if claim.state is ShardState.SERVED]

    def includes(self, uid: str) -> bool:
        """Whether the object's shard is served."""
        return self._claim_on(uid).state is ShardState.SERVED

    def may_work(self, uid: str) -> bool:
        """Whether this replica is a member, and holds the Lease of the object's shard."""
        return self.membership.is_held and self._claim_on(uid).is_held

    def fences(self, uid: str) -> Sequence[Link]:
        """The fence of the object's shard."""
        return (self._claim_on(uid).fence,)

    def _claim_on(self, uid: str) -> Claim:
        return self.claims[shard_of(uid, len(self.claims))]

    def _held(self) -> list[int]:
        return [claim.shard for claim in self.claims if claim.state is not ShardState.FOREIGN]

    def _blind_spots(self) -> int:
        # All Leases that cannot be reached count as one.
        return self._blind_watches() + int(any(claim.record.problem for claim in self.claims))
