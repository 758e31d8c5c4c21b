"""Finding the objects of a store by what they have in common, without looking at the others."""

import logging
from collections.abc import Collection, Hashable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from kopfstand.declarations.operator import Index
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import InvalidObject
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.shards import shard_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.status.record import recorded_likenesses

log = logging.getLogger("kopfstand.cache")


class By(StrEnum):
    """What objects can be found by, beside the author's indexes."""

    NAMESPACE = "namespace"
    # The value is a label's key and value together.
    LABEL = "label"
    UID = "uid"
    # The value is the uid of the controller, or the owner that a placement names.
    OWNER = "owner"
    SHARD = "shard"
    # The values are those of `likenesses`, for each resource outside Kubernetes that the record has.
    EXTERNAL = "external"


class Facet(NamedTuple):
    """Something that objects can have in common. For an index, the value None means that it failed."""

    by: By | Index[Any]
    value: Hashable


# These never change while an object lives.
_LIFELONG = (By.UID, By.SHARD)
# The values of these are worked out again, and those of any other are remembered.
_CHEAP = frozenset({*_LIFELONG, By.NAMESPACE, By.LABEL, By.OWNER})


class Facets:
    """The keys of one store's objects, by facet. A table is made at its first use, and kept up from then."""

    def __init__(self, kind: Kind, objects: Mapping[Key, Snapshot], shards: int) -> None:
        self._kind, self._objects, self._shards = kind, objects, shards
        self._tables: dict[By | Index[Any], dict[Hashable, set[Key]]] = {}
        # The values that are costly to work out, so that an author's function sees each version only once.
        self._remembered: dict[tuple[By | Index[Any], Key], Collection[Hashable]] = {}

    def prepare(self, by: By | Index[Any]) -> None:
        """Make a table now. One that is costly is best made before there are objects."""
        if by not in self._tables:
            table = self._tables[by] = {}
            for snapshot in self._objects.values():
                for value in self._learn(by, snapshot):
                    table.setdefault(value, set()).add(snapshot.key)

    def keys_with(self, facet: Facet) -> Collection[Key]:
        """The keys of the objects that have a facet. The caller must not keep the collection."""
        self.prepare(facet.by)
        return self._tables[facet.by].get(facet.value, ())

    def update(self, key: Key, old: Snapshot | None, new: Snapshot | None) -> dict[Facet, bool]:
        """Note a change. Return the facets of both versions, each with whether only one of the two has it."""
        facets = {}
        for by, table in self._tables.items():
            if by in _LIFELONG and old and new and old.uid == new.uid:
                continue
            before = self._forget(by, old) if old else ()
            after = self._learn(by, new) if new else ()
            for value in before:
                facets[Facet(by, value)] = has_left = value not in after
                if has_left:
                    table[value].remove(key)
                    if not table[value]:
                        del table[value]
            for value in after:
                if value not in before:
                    facets[Facet(by, value)] = True
                    table.setdefault(value, set()).add(key)
        return facets

    def _forget(self, by: By | Index[Any], snapshot: Snapshot) -> Collection[Hashable]:
        return self._values(by, snapshot) if by in _CHEAP else self._remembered.pop((by, snapshot.key), ())

    def _learn(self, by: By | Index[Any], snapshot: Snapshot) -> Collection[Hashable]:
        if (values := self._values(by, snapshot)) and by not in _CHEAP:
            self._remembered[by, snapshot.key] = values
        return values

    def _values(self, by: By | Index[Any], snapshot: Snapshot) -> Collection[Hashable]:
        if by is By.OWNER:
            if snapshot.placement:
                return (snapshot.placement.owner,)
            return (snapshot.owner.uid,) if snapshot.owner else ()
        if by is By.NAMESPACE:
            return (snapshot.key.namespace,)
        if by is By.LABEL:
            return (snapshot.labels or {}).items()
        if by is By.EXTERNAL:
            return recorded_likenesses(snapshot)
        if by in _LIFELONG:
            return (snapshot.uid if by is By.UID else shard_of(snapshot.uid, self._shards),)
        assert isinstance(by, Index)
        return self._run(by, snapshot)

    def _run(self, index: Index[Any], snapshot: Snapshot) -> Collection[Hashable]:
        try:
            keys = index.function(load(index.cls, snapshot.body))
            return frozenset(map(str, [keys] if isinstance(keys, str) else keys or ()))
        except InvalidObject:
            return (None,)
        except BaseException:
            log.exception(
                "The index %s failed on %s.", index.function.__name__, self._kind.describe(snapshot.key)
            )
            return (None,)
