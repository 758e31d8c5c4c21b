"""Tracked queries: who asked a store what, and whose answer a change alters.

A pass registers each query before it is answered, so no change can fall between the two. Queries are
kept in buckets by the narrowest thing that all their matches share: a name, an index key or a namespace.
A change therefore looks only at the few queries that it can concern, however many objects read the store.
"""

from collections.abc import Callable, Hashable
from enum import Enum
from typing import NamedTuple

from kopfstand.cache.partition import Partition, Sync
from kopfstand.cache.store import Change, Store, Term
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.selector import Selector
from kopfstand.model.snapshot import Snapshot


class Query(NamedTuple):
    """A question about objects: one by name, or all that match."""

    # None is every namespace.
    namespace: str | None
    name: str | None = None
    selector: Selector = Selector()
    indexed: Term | None = None
    # Whether the answer includes status, so that a change of status alone alters it.
    status: bool = True

    @property
    def term(self) -> Term | None:
        """The term that every match has, if there is one."""
        return self.indexed or (None if self.namespace is None else Term("namespace", self.namespace))

    @property
    def bucket(self) -> Hashable:
        """Where the query is filed."""
        return self.term if self.name is None else ("name", (self.namespace, self.name))

    def matches(self, snapshot: Snapshot | None) -> bool:
        """Whether an object from this query's bucket is part of the answer."""
        return (
            snapshot is not None
            and self.namespace in (None, snapshot.key.namespace)
            and self.selector.matches(snapshot.labels)
        )


class Interest(Enum):
    """What a pass can want to know about a partition itself."""

    # The pass could not do without it, and should run again when its state changes.
    RECOVERY = "recovery"
    # The pass asked whether the cluster has the kind at all.
    PRESENCE = "presence"


class StateQuery(NamedTuple):
    """A question about the state of one namespace of a store, or of all if `namespace` is None."""

    namespace: str | None
    interest: Interest

    @property
    def bucket(self) -> Hashable:
        """Where the query is filed."""
        return self.interest


class Reader(NamedTuple):
    """An object whose pass asked something. `wake` is given no change if only a partition's state moved."""

    wake: Callable[[Key, Kind, Change | None], None]
    key: Key


class Tracker:
    """The queries on one store."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._readers: dict[Hashable, dict[Query | StateQuery, set[Reader]]] = {}
        store.make_searchable()
        store.listeners.append(self._on_change)
        store.sync_listeners.append(self._on_sync)

    def answer(self, query: Query) -> list[Snapshot]:
        """The objects that match, in order of namespace and name."""
        if query.name is not None:
            found = self.store.objects.get(Key(query.namespace or "", query.name))
            return [found] if found else []
        candidates = self.store.find(query.term) if query.term else self.store.objects.values()
        return sorted(filter(query.matches, candidates), key=lambda snapshot: snapshot.key)

    def add(self, query: Query | StateQuery, reader: Reader) -> None:
        """Wake `reader` whenever the answer to `query` changes."""
        self._readers.setdefault(query.bucket, {}).setdefault(query, set()).add(reader)

    def remove(self, query: Query | StateQuery, reader: Reader) -> None:
        """Undo `add`."""
        queries = self._readers[query.bucket]
        queries[query].remove(reader)
        if not queries[query]:
            del queries[query]
        if not queries:
            del self._readers[query.bucket]

    def _on_change(self, change: Change) -> None:
        # What is cached of a metadata-only kind cannot show that only its status changed.
        status_only = change.is_status_only and not self.store.metadata_only
        for bucket, moved in ((("name", change.key), False), (None, False), *change.terms.items()):
            for query, readers in self._readers.get(bucket, {}).items():
                if (
                    isinstance(query, Query)
                    and (query.status or moved or not status_only)
                    and (query.matches(change.old) or query.matches(change.new))
                ):
                    for reader in readers:
                        reader.wake(reader.key, self.store.kind, change)

    def _on_sync(self, partition: Partition, before: Sync) -> None:
        came_or_went = Sync.ABSENT in (before, partition.sync)
        for interest in Interest if came_or_went else [Interest.RECOVERY]:
            for query, readers in self._readers.get(interest, {}).items():
                if not partition.namespace or query.namespace in (None, partition.namespace):
                    for reader in readers:
                        reader.wake(reader.key, self.store.kind, None)


class Dependency(NamedTuple):
    """One thing that a pass read."""

    tracker: Tracker
    query: Query | StateQuery
