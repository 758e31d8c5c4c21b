"""How far one namespace of one store can be trusted."""

import asyncio
from enum import Enum


class Sync(Enum):
    """The state of a partition. Each has its own, so a fault stays with its kind and its namespace."""

    # A list is under way, at start-up or because this replica is taking over. Readers wait for it.
    LISTING = "listing"
    # Listed, and watched since.
    CURRENT = "current"
    # Listed, but the watch is broken. Reads are answered, and nothing is deleted on their strength.
    STALE = "stale"
    # The list was refused, so a pass that needs these objects cannot finish.
    DENIED = "denied"
    # The list keeps failing for another reason, with the same effect.
    FAILED = "failed"
    # The cluster does not have the kind, so there are no objects.
    ABSENT = "absent"
    # The namespace is no longer served. This state is final.
    REMOVED = "removed"

    @property
    def has_list(self) -> bool:
        """Whether the objects of a partition in this state can be read."""
        return self is Sync.CURRENT or self is Sync.STALE


class Partition:
    """The part of a store that one informer feeds: one namespace, or all of them if `namespace` is ""."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.sync = Sync.LISTING
        # The same, except that while a list is repeated it keeps the state from before.
        self.last_known = Sync.LISTING
        # The resourceVersion that the watch has reached.
        self.position = 0
        # Why there is no open watch. None while there is one.
        self.problem: str | None = "not listed yet"
        self._settled = asyncio.Event()

    def move_to(self, sync: Sync) -> None:
        """Change the state. Only the store calls this, as it has listeners to tell."""
        self.sync = sync
        if sync is Sync.LISTING:
            self._settled.clear()
        else:
            self.last_known = sync
            self._settled.set()

    async def settled(self) -> None:
        """Wait until the list has either arrived or failed."""
        # Another list may have begun by the time that this task is woken.
        while self.sync is Sync.LISTING:
            await self._settled.wait()
