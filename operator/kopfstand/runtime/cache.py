"""The objects of one kind, as last seen. No I/O: an informer feeds it."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kopfstand.model.convert import load
from kopfstand.model.errors import InvalidObject
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.model.selector import Selector
from kopfstand.model.snapshot import Snapshot
from kopfstand.runtime.declarations import Index

log = logging.getLogger("kopfstand.cache")

# What an object can be looked up by: ("namespace", name), ("owner", uid) or (an Index, one of its keys).
Term = tuple[Hashable, str]


class Change(NamedTuple):
    key: Key
    old: Snapshot | None
    new: Snapshot | None
    terms: Mapping[Term, bool]  # Of both versions, with whether only one of them has it.

    @property
    def identity(self) -> tuple[str, int | None]:
        """The uid, and the version that resulted. None is a deletion."""
        if self.new:
            return self.new.uid, self.new.version
        return (self.old.uid if self.old else ""), None


class Cache:
    """Our own writes enter at once, ahead of the watch. Versions keep a late event from undoing them."""

    def __init__(
        self,
        kind: Kind,
        namespaces: Sequence[str],
        selector: Selector,
        manager: str | None,
        metadata_only: bool,
    ) -> None:
        self.kind, self.selector, self.metadata_only = kind, selector, metadata_only
        self.objects: dict[Key, Snapshot] = {}
        self.listeners: list[Callable[[Change], None]] = []
        # Only a cache that is searched pays for the terms.
        self.searched = False
        self.indexes: list[Index[Any]] = []
        # How far the watch of each namespace has come. "" is all of them.
        self.positions = dict.fromkeys(namespaces if kind.namespaced and namespaces else [""], 0)
        self._manager = manager
        self._terms: dict[Key, frozenset[Term]] = {}
        self._keys: dict[Term, set[Key]] = {}
        # What we saw before the watch did: entries, and by uid the last version of those that left.
        self._ahead: set[Key] = set()
        self._buried: dict[str, tuple[Key, float]] = {}

    def serves(self, namespace: str) -> bool:
        return "" in self.positions or namespace in self.positions

    def find(self, term: Term) -> list[Snapshot]:
        return [self.objects[key] for key in self._keys.get(term, ())]

    def snapshot_of(self, obj: Json) -> Snapshot:
        metadata = obj["metadata"]
        known = self.objects.get(key_of(obj))
        if known and known.version == int(metadata["resourceVersion"]) and known.uid == metadata["uid"]:
            return known
        if self.metadata_only:
            # Not annotations: `kubectl apply` copies all the data into one.
            names = ("name", "namespace", "uid", "resourceVersion", "labels")
            obj = {"metadata": {name: metadata[name] for name in names if name in metadata}}
        return Snapshot(obj, self._manager)

    def on_event(self, namespace: str, type: str, obj: Json) -> None:
        metadata = obj["metadata"]
        version = self.positions[namespace] = int(metadata["resourceVersion"])
        if type == "BOOKMARK":
            return
        key = key_of(obj)
        known = self.objects.get(key)
        if known and known.version <= version:
            self._ahead.discard(key)
        if type == "DELETED":
            self._buried.pop(metadata["uid"], None)
            if known and known.version <= version:
                self._set(key, None)
        elif (not known or known.version < version) and not self._is_buried(metadata["uid"], version):
            self._set(key, self.snapshot_of(obj))

    def before_list(self, namespace: str) -> None:
        # The list will hold all of that; and after an etcd restore, old versions are not comparable.
        self._ahead = {key for key in self._ahead if namespace not in ("", key[0])}
        self._buried = {
            uid: grave for uid, grave in self._buried.items() if namespace not in ("", grave[0][0])
        }

    def on_list(self, namespace: str, listed: Iterable[Snapshot], version: int) -> None:
        """Become the list, telling listeners of each difference."""
        self.positions[namespace] = version
        fresh = {item.key: item for item in listed if not self._is_buried(item.uid, item.version)}
        gone = [key for key in self.objects if namespace in ("", key[0]) and key not in fresh]
        for key in (*gone, *fresh):
            known = self.objects.get(key)
            if known is not fresh.get(key) and not (known and key in self._ahead and known.version > version):
                self._ahead.discard(key)
                self._set(key, fresh.get(key))

    def observe(self, obj: Json) -> None:
        """Take in an object that a request returned."""
        metadata = obj["metadata"]
        key, version = key_of(obj), int(metadata["resourceVersion"])
        position = self.positions.get("", self.positions.get(key[0]))
        known = self.objects.get(key)
        # If the watch is past this version, it has told us of the object's fate, a deletion included.
        if position is None or version <= position or (known and known.version >= version):
            return
        if self.selector.requirements and not self.selector.matches(metadata.get("labels")):
            self.observe_gone(key, metadata["uid"], version)
        elif not self._is_buried(metadata["uid"], version):
            self._ahead.add(key)
            self._set(key, self.snapshot_of(obj))

    def observe_gone(self, key: Key, uid: str, version: float = math.inf) -> None:
        if (known := self.objects.get(key)) and known.uid == uid:
            self._buried[uid] = key, version
            self._ahead.discard(key)
            self._set(key, None)

    def _is_buried(self, uid: str, version: int) -> bool:
        return uid in self._buried and version <= self._buried[uid][1]

    def _set(self, key: Key, new: Snapshot | None) -> None:
        old = self.objects.get(key)
        if new:
            self.objects[key] = new
        else:
            del self.objects[key]
        change = Change(key, old, new, self._reindex(key, new) if self.searched else {})
        for listener in self.listeners:
            listener(change)

    def _reindex(self, key: Key, new: Snapshot | None) -> dict[Term, bool]:
        before, after = self._terms.pop(key, frozenset()), frozenset(self._terms_of(new) if new else ())
        for term in before - after:
            self._keys[term].remove(key)
            if not self._keys[term]:
                del self._keys[term]
        for term in after - before:
            self._keys.setdefault(term, set()).add(key)
        if after:
            self._terms[key] = after
        return {term: (term in before) != (term in after) for term in before | after}

    def _terms_of(self, snapshot: Snapshot) -> list[Term]:
        terms: list[Term] = [("namespace", snapshot.key[0])]
        if snapshot.owner:
            terms.append(("owner", snapshot.owner.uid))
        for index in self.indexes:
            try:
                keys = index.function(load(index.cls, snapshot.body))
                terms += [(index, str(key)) for key in ([keys] if isinstance(keys, str) else keys or ())]
            except InvalidObject:
                pass  # Lists leave it out too.
            except Exception:
                log.exception(
                    "The index %s failed on %s.", index.function.__name__, self.kind.describe(snapshot.key)
                )
        return terms
