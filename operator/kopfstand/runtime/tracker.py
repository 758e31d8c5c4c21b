"""Who asked a cache what, and whose answer a change alters."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from kopfstand.model.kinds import Key
from kopfstand.model.selector import Selector
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime.cache import Cache, Change, Term

Wake = Callable[[Key, Change], None]
Reader = tuple[Wake, Key]


class Query(NamedTuple):
    namespace: str | None  # None is all of them.
    name: str | None = None
    selector: Selector = Selector()
    indexed: Term | None = None
    status: bool = True

    @property
    def term(self) -> Term | None:
        return self.indexed or (None if self.namespace is None else ("namespace", self.namespace))

    @property
    def bucket(self) -> Hashable:
        """The narrowest thing that every match has."""
        return self.term if self.name is None else ("name", (self.namespace, self.name))

    def matches(self, snapshot: Snapshot | None) -> bool:
        return (
            snapshot is not None
            and self.namespace in (None, snapshot.key[0])
            and self.selector.matches(snapshot.labels)
        )


class Tracker:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._readers: dict[Hashable, dict[Query, set[Reader]]] = {}
        cache.searched = True
        cache.listeners.append(self._on_change)

    def __len__(self) -> int:
        return sum(len(readers) for queries in self._readers.values() for readers in queries.values())

    def answer(self, query: Query) -> list[Snapshot]:
        if query.name is not None:
            found = self.cache.objects.get((query.namespace or "", query.name))
            return [found] if found else []
        candidates = self.cache.find(query.term) if query.term else self.cache.objects.values()
        return sorted(filter(query.matches, candidates), key=lambda snapshot: snapshot.key)

    def add(self, query: Query, reader: Reader) -> None:
        self._readers.setdefault(query.bucket, {}).setdefault(query, set()).add(reader)

    def remove(self, query: Query, reader: Reader) -> None:
        queries = self._readers[query.bucket]
        queries[query].remove(reader)
        if not queries[query]:
            del queries[query]
        if not queries:
            del self._readers[query.bucket]

    def _on_change(self, change: Change) -> None:
        key, old, new, terms = change
        # What is cached of a metadata-only kind cannot show that only its status changed.
        status_only = old and new and old.inputs == new.inputs and not self.cache.metadata_only
        for bucket, moved in ((("name", key), False), (None, False), *terms.items()):
            for query, readers in self._readers.get(bucket, {}).items():
                if (query.status or moved or not status_only) and (query.matches(old) or query.matches(new)):
                    for wake, reader in readers:
                        wake(reader, change)
