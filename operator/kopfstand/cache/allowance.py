"""A limit on the memory of a store that a tenant's server feeds."""

from collections.abc import Iterable

from kopfstand.cache.store import Change, Store
from kopfstand.client.errors import TooMuch
from kopfstand.model.snapshot import Snapshot

# About what an object costs beside its body, in its snapshot and the indexes.
_OVERHEAD = 1024


class Allowance:
    """Counts the bytes of a store's objects, and of the list that is arriving for it."""

    def __init__(self, store: Store, most: int) -> None:
        self._most, self._stored, self._listed = most, 0, 0
        store.listeners.append(self._count)

    def begin_list(self) -> None:
        """Start to count a list."""
        self._listed = 0

    def check(self, page: Iterable[Snapshot] = ()) -> None:
        """Count a page of the list. Raises `TooMuch` if the list or the store is past the limit."""
        self._listed += sum(map(_size_of, page))
        if max(self._listed, self._stored) > self._most:
            raise TooMuch(f"its objects take more than {self._most} bytes: narrow them with Only")

    def _count(self, change: Change) -> None:
        self._stored += _size_of(change.new) - _size_of(change.old)


def _size_of(snapshot: Snapshot | None) -> int:
    return len(snapshot.body) + _OVERHEAD if snapshot else 0
