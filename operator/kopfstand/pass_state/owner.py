"""The object that a pass is about."""

from kopfstand.cache.store import Store
from kopfstand.client.api import Api
from kopfstand.client.errors import NotFound
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.outcome import NotReady


class Owner:
    """One object's versions during a pass. They differ because the object can change meanwhile."""

    def __init__(self, store: Store, obj: Snapshot, was_orphaning: bool = False) -> None:
        self.kind, self.store = store.kind, store
        # Whether it was deleted with `--cascade=orphan`. The garbage collector soon removes the sign of that,
        # so the reconciler remembers having seen it.
        self.is_orphaning = was_orphaning or is_orphaning(obj)
        # The version that the handler is given, and on which its status reports.
        self.seen = obj
        # The newest version that this pass has written, or compared its status with.
        self.latest = obj

    def __str__(self) -> str:
        return self.kind.describe(self.seen.key)

    def newest(self) -> Snapshot:
        """The newest version that we know of.

        Raises `NotFound` if the object was deleted or replaced, or its labels gave it to another install.
        """
        cached = self.store.objects.get(self.seen.key)
        if not cached or cached.uid != self.seen.uid:
            raise NotFound(f"{self} is gone", code=404)
        return cached if cached.version > self.latest.version else self.latest

    async def require_living(self, ask: Api | None = None) -> Snapshot:
        """The object as the cache has it now, or as the server does if there is one to `ask`.

        Raises `NotReady` if it was deleted during this pass, which may have orphaned its children on purpose.
        """
        seen = self.seen
        now = Snapshot(await ask.get(self.kind, seen.key)) if ask else self.store.objects.get(seen.key)
        if not now or now.uid != seen.uid or (now.deleting and not seen.deleting):
            raise NotReady("Deleting", f"{self} is being deleted")
        return now


def is_orphaning(obj: Snapshot) -> bool:
    """Whether this version shows that the object is being deleted with `--cascade=orphan`."""
    return obj.deleting and "orphan" in obj.finalizers
