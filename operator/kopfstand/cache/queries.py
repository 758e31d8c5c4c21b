"""Tracked queries: who asked a store what, and whose answer a change alters.

A pass registers each query before it is answered, so no change can fall between the two. Queries are
kept in buckets by the narrowest thing that all their matches share: a name, an index key, a label or a
namespace. A change therefore looks only at the few queries that it can concern, however many objects have
read from the store.
"""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import NamedTuple

from kopfstand.cache.facets import By, Facet
from kopfstand.cache.partition import Partition, Sync
from kopfstand.cache.store import Change, Store
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.selector import Selector
from kopfstand.model.snapshot import Snapshot


class Query(NamedTuple):
    """A question about objects: one by name, or all that match."""

    # None is every namespace.
    namespace: str | None
    name: str | None = None
    selector: Selector = Selector()
    indexed: Facet | None = None
    # Whether the answer includes status, so that a change of status alone alters it.
    status: bool = True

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


class Reader(NamedTuple):
    """An object whose pass asked something. `wake` is given no change if only a partition's state moved."""

    wake: Callable[[Key, Kind, Change | None], None]
    key: Key


class _Filed(NamedTuple):
    # Which bucket is the narrowest changes with the objects, so the choice is remembered.
    buckets: Sequence[Hashable]
    readers: set[Reader]


class Tracker:
    """The queries on one store."""

    def __init__(self, store: Store) -> None:
        self.store, store.is_read = store, True
        self._filed: dict[Query | StateQuery, _Filed] = {}
        self._buckets: dict[Hashable, dict[Query | StateQuery, set[Reader]]] = {}
        store.listeners.append(self._on_change)
        store.sync_listeners.append(self._on_sync)

    def answer(self, query: Query) -> list[Snapshot]:
        """The objects that match, in order of namespace and name."""
        if query.name is not None:
            found = self.store.objects.get(Key(query.namespace or "", query.name))
            return [found] if found else []
        store, facets = self.store, self._narrowest(query)
        candidates = (
            [obj for facet in facets for obj in store.find(facet)] if facets else store.objects.values()
        )
        return sorted(filter(query.matches, candidates), key=lambda snapshot: snapshot.key)

    def add(self, query: Query | StateQuery, reader: Reader) -> None:
        """Wake `reader` whenever the answer to `query` changes."""
        if not (filed := self._filed.get(query)):
            filed = self._filed[query] = _Filed(self._buckets_for(query), set())
            for bucket in filed.buckets:
                self._buckets.setdefault(bucket, {})[query] = filed.readers
        filed.readers.add(reader)

    def remove(self, query: Query | StateQuery, reader: Reader) -> None:
        """Undo `add`."""
        filed = self._filed[query]
        filed.readers.remove(reader)
        if not filed.readers:
            del self._filed[query]
            for bucket in filed.buckets:
                del self._buckets[bucket][query]
                if not self._buckets[bucket]:
                    del self._buckets[bucket]

    def _buckets_for(self, query: Query | StateQuery) -> Sequence[Hashable]:
        if isinstance(query, StateQuery):
            return [query.interest]
        if query.name is not None:
            return [("name", (query.namespace, query.name))]
        facets = self._narrowest(query)
        return facets if facets else (None,)

    def _narrowest(self, query: Query) -> list[Facet]:
        """Facets of which each match has exactly one. There are none if any object can match."""
        if query.indexed:
            self.store.facets.prepare(query.indexed.by)
            return [query.indexed]
        choices = [
            [Facet(By.LABEL, (key, value)) for value in values]
            for key, values, wanted in query.selector.requirements
            if wanted and values
        ]
        if query.namespace is not None:
            choices.append([Facet(By.NAMESPACE, query.namespace)])
        return min(choices, key=self._breadth, default=[])

    def _breadth(self, facets: list[Facet]) -> int:
        # Other queries count too, because owners ask for their Pods before there are any.
        return sum(len(self.store.facets.keys_with(f)) + len(self._buckets.get(f, ())) for f in facets)

    def _on_change(self, change: Change) -> None:
        if not self._buckets:
            return
        # What is cached of a metadata-only kind cannot show that only its status changed.
        status_only = change.is_status_only and not self.store.metadata_only
        for bucket, moved in ((("name", change.key), False), (None, False), *change.facets.items()):
            for query, readers in self._buckets.get(bucket, {}).items():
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
            for query, readers in self._buckets.get(interest, {}).items():
                if not partition.namespace or query.namespace in (None, partition.namespace):
                    for reader in readers:
                        reader.wake(reader.key, self.store.kind, None)


class Dependency(NamedTuple):
    """One thing that a pass read."""

    tracker: Tracker
    query: Query | StateQuery
