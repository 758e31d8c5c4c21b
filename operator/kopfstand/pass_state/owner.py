"""The object that a pass is about."""

import datetime
from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from kopfstand.cache.store import Store
from kopfstand.client.errors import NotFound
from kopfstand.decide.gate import Decision
from kopfstand.effects.protocol import Effects
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.outcome import NotReady


class Memory(NamedTuple):
    """What earlier passes in this term have learnt about an object, and what it does not show itself."""

    # Whether it was deleted with `--cascade=orphan`. The garbage collector soon removes the sign of that.
    is_orphaning: bool = False
    # The children that the last complete pass has held, or None if there has been no such pass.
    held: tuple[Decision, ...] | None = None
    # When we last removed the marks of the operator that we replace.
    took_over: datetime.datetime | None = None
    # Whether it is known to have no earlier record, and whether it still came from an export or a backup.
    is_new: bool = False
    is_from_elsewhere: bool = False
    # Whether its status has refused the list of its data.
    has_no_room: bool = False
    # A digest of the object as the last complete pass saw it.
    judged: str | None = None
    # For an `External`, by its class and name: until when it is left alone, with the reason and the message.
    pauses: Mapping[tuple[str, str], tuple[datetime.datetime, str, str]] = MappingProxyType({})
    # The uid, version and intent of each StatefulSet whose claims and pods were found to need nothing.
    sound_sets: tuple[tuple[str, int, str], ...] = ()
    # What the function of a step has returned, until that is recorded.
    result: tuple[Hashable, str] | None = None
    # The last few things of which it was warned.
    warned_of: tuple[Hashable, ...] = ()
    # The kubeconfigs that last led to its children, for when their Secrets go with its namespace.
    kubeconfigs: Mapping[Key, bytes] = MappingProxyType({})
    # By cluster, kind and key, each child that was deleted to be made anew, for its initial values.
    remaking: Mapping[Hashable, Snapshot] = MappingProxyType({})

    def having_warned_of(self, about: Hashable) -> "Memory":
        """The same memory, with one more warning in it."""
        return self._replace(warned_of=(*self.warned_of[-3:], about))


class Owner:
    """One object's versions during a pass. They differ because the object can change meanwhile."""

    def __init__(self, store: Store, obj: Snapshot, effects: Effects) -> None:
        self.kind, self._store, self._effects = store.kind, store, effects
        # The version that the handler is given, and on which its status reports.
        self.seen = obj
        # The newest version that this pass has written, or compared its status with.
        self.latest = obj
        self._metadata: tuple[Snapshot, Json] | None = None

    @property
    def metadata(self) -> Json:
        """That of `seen`, which is parsed only once, as a record can make it large. Do not change it."""
        if not self._metadata or self._metadata[0] is not self.seen:
            self._metadata = self.seen, self.seen.parse()["metadata"]
        return self._metadata[1]

    def __str__(self) -> str:
        return self.kind.describe(self.seen.key)

    def newest(self) -> Snapshot:
        """The newest version that we know of.

        Raises `NotFound` if the object was deleted or replaced, or its labels gave it to another install.
        """
        cached = self._store.objects.get(self.seen.key)
        if not cached or cached.uid != self.seen.uid:
            raise NotFound(f"{self} is gone", code=404)
        return cached if cached.version > self.latest.version else self.latest

    async def reread(self) -> Snapshot:
        """The object as the server has it now. Raises `NotFound` if it was deleted or replaced."""
        return Snapshot(await self._effects.get(self.kind, self.seen.key, self.seen.uid))

    async def require_living(self, ask_server: bool = False) -> Snapshot:
        """The object as the cache has it now, or as the server does.

        Raises `NotReady` if it was deleted during this pass, which may have orphaned its children on purpose.
        """
        seen = self.seen
        now: Snapshot | None = self._store.objects.get(seen.key)
        if ask_server:
            now = Snapshot(await self._effects.get(self.kind, seen.key))
        if not now or now.uid != seen.uid or (now.deleting and not seen.deleting):
            raise NotReady("Deleting", f"{self} is being deleted")
        return now


def is_orphaning(obj: Snapshot) -> bool:
    """Whether this version shows that the object is being deleted with `--cascade=orphan`."""
    return obj.deleting and "orphan" in obj.finalizers
