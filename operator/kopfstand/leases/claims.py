"""One shard's Lease, and this replica's claim on it.

Membership is renewed every few seconds, and no replica works without it. A claim can therefore be long,
which keeps idle replicas quiet however many shards they hold. It ends early when its holder is no longer a
member, and an annotation says so. To a reader that knows nothing of this, it is a plain Lease with a long
duration, and the holder keeps to that duration too.
"""

import math
from enum import Enum

from kopfstand.leases.membership import Membership
from kopfstand.leases.record import Replica, SeenLease
from kopfstand.leases.tenure import Tenure
from kopfstand.model.kinds import Key
from kopfstand.model.names import CLAIM_ANNOTATION, SHARD_ANNOTATION
from kopfstand.model.shards import claim_text, grace_of_claim, shard_lease_name

# A replica with N shards renews each one's Lease every N retry periods, or at the latest after this many.
_LONGEST_REST = 30


class ShardState(Enum):
    """What a shard is to this replica. It goes through these in order, and may skip to ENDING."""

    FOREIGN = "foreign"
    # Its Lease is won. No pass starts until the caches have all that the last holder did (rule 9).
    CATCHING_UP = "catching up"
    SERVED = "served"
    # It is above our share. No pass starts, and those that run may finish.
    DRAINING = "draining"
    # What is left of its passes is cancelled, and then its Lease is released.
    ENDING = "ending"


class Claim(Tenure):
    """One shard. The balancer of each term moves its `state`."""

    def __init__(
        self, replica: Replica, membership: Membership, shard: int, annotations: dict[str, str]
    ) -> None:
        main = membership.record.key
        key = Key(main.namespace, shard_lease_name(main.name, shard))
        annotations = annotations | {SHARD_ANNOTATION: f"{shard}/{replica.settings.shards}"}
        super().__init__(replica, SeenLease(replica, key, annotations, f"the Lease {key.name}"))
        self.shard, self.state = shard, ShardState.FOREIGN
        self._membership = membership
        # The last holder that we saw, since when, and since when we know that it is not a member.
        self._holder, self._holder_since, self._absent_since = "", math.inf, math.inf

    @property
    def identity(self) -> str:
        """The name under which this replica is a member."""
        return self._membership.identity

    @property
    def is_stray(self) -> bool:
        """Whether the Lease names this replica though it does not hold the shard, as after a lost answer."""
        return self.state is ShardState.FOREIGN and self._is_named()

    @property
    def free_at(self) -> float:
        """When the shard was, or will be, free to take."""
        record, roster = self.record, self._membership.roster
        if self._is_named():
            return -math.inf
        if record.vanished > -math.inf:
            # Another may have taken it since we last saw it, and will have told us by then, or have stopped.
            return record.vanished + self._settings.lease_duration
        grace = grace_of_claim(record.annotation(CLAIM_ANNOTATION), record.holder)
        if grace is None or record.holder != self._holder:
            return record.expires
        return min(record.expires, roster.gone.get(record.holder, math.inf), self._absent_since + grace)

    async def look(self) -> None:
        """Read the Lease, without trying to take it."""
        record, roster, now = self.record, self._membership.roster, self._clock()
        if now < record.not_before:
            return
        await record.attempt(record.read, self._settings.lease_renew_deadline / 2)
        if record.holder != self._holder:
            self._holder, self._holder_since, self._absent_since = record.holder, self._clock(), math.inf
        elif roster.as_of > self._holder_since and record.holder not in roster.members:
            # Only a list that is newer than the claim can tell a former member from one that has just joined.
            self._absent_since = min(self._absent_since, self._clock())

    async def take(self) -> bool:
        """Make one attempt to take the Lease as it was last seen, and return whether that worked."""
        await self._try(self._settings.lease_renew_deadline / 2)
        return self.is_held

    def _is_named(self) -> bool:
        return self._membership.is_own(self.record.holder)

    async def _take_or_renew(self) -> None:
        record, settings = self.record, self._settings
        if self.is_held and not record.is_known:
            await record.read()
        if not self._membership.is_held or (record.holder and self._clock() < self.free_at):
            self._give_way()
            return
        periods = min(max(self._membership.fair_share, 1), _LONGEST_REST)
        # Claims that were made together are not all renewed together.
        rest = periods * settings.lease_retry_period * self._replica.chance.uniform(0.8, 1)
        await self._write_as_holder(
            record.renewal(self.identity, self._duration(rest)),
            {CLAIM_ANNOTATION: claim_text(self.identity, math.ceil(settings.lease_duration))},
            rest,
        )
