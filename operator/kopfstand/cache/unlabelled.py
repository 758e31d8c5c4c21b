"""Children that lack our label, and that no store therefore has: those of an earlier operator."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from kopfstand.client.scope import Scope
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.model.snapshot import Snapshot, controller_of

# All owners are taken over at about the same time, so one list serves them for this many seconds.
_FRESH = 60.0


class Unlabelled:
    """The last list of each kind and namespace, by the uid of each object's controller."""

    def __init__(self) -> None:
        self._by_owner: dict[Scope, dict[str, list[Key]]] = {}
        self._fresh_until: dict[Scope, float] = {}

    async def children_of(
        self, listed: Callable[[Scope], AsyncIterator[Json]], kind: Kind, owner: Snapshot
    ) -> list[Key]:
        """The keys of an owner's children of one kind. Each is given once."""
        scope = Scope(kind, owner.key.namespace, f"!{OPERATOR_LABEL}", metadata_only=True)
        if time.monotonic() > self._fresh_until.get(scope, 0):
            by_owner = defaultdict(list)
            async for item in listed(scope):
                if controller := controller_of(item["metadata"]):
                    by_owner[controller.uid].append(key_of(item))
            self._by_owner[scope], self._fresh_until[scope] = by_owner, time.monotonic() + _FRESH
        return self._by_owner[scope].pop(owner.uid, [])
