"""The object that a pass is about."""

from kopfstand.cache.store import Store
from kopfstand.client.errors import NotFound
from kopfstand.model.snapshot import Snapshot


class Subject:
    """One object's versions during a pass. They differ because the object can change meanwhile."""

    def __init__(self, store: Store, obj: Snapshot) -> None:
        self.kind, self.store = store.kind, store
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
