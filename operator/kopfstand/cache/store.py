"""The objects of one kind, as last seen. There is no I/O here: informers feed a store.

A store has two sources. Watches deliver every change, in order, but late. The answers to our own
requests arrive early, and enter at once so that a pass sees its own writes. We call that the echo.
Two invariants keep the sources from undoing each other:

- An object never goes back to an older version, except in a new list.
- An object that we know to be deleted leaves a tombstone until the watch has caught up with that.

Both rely on `resourceVersion` being an integer that grows, as it is for everything stored in etcd.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kopfstand.cache.facets import By, Facet, Facets
from kopfstand.cache.partition import Partition, Sync
from kopfstand.declarations.only import Narrowing
from kopfstand.declarations.operator import Index
from kopfstand.declarations.places import Reach
from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind, key_of
from kopfstand.model.names import LAST_APPLIED
from kopfstand.model.snapshot import Snapshot


class Change(NamedTuple):
    """One object has appeared, changed or gone."""

    key: Key
    old: Snapshot | None
    new: Snapshot | None
    # The facets of both versions, each with whether only one of the two has it.
    facets: Mapping[Facet, bool]
    # A list found the change. After etcd is restored, one generation can stand for two different specs.
    relisted: bool = False

    @property
    def identity(self) -> tuple[str, int | None]:
        """The uid, and the version that resulted. None is a deletion."""
        if self.new:
            return self.new.uid, self.new.version
        return (self.old.uid if self.old else ""), None

    @property
    def is_status_only(self) -> bool:
        """Whether the spec, the labels and the annotations are known to be the same as before."""
        return bool(self.old and self.new and self.old.inputs == self.new.inputs and not self.relisted)


class _Tombstone(NamedTuple):
    key: Key
    # Events up to this version are from before the object left.
    version: float


class Store:
    """The objects of one kind that match the same selectors, in every namespace that is served."""

    def __init__(
        self,
        kind: Kind,
        narrowing: Narrowing,
        *,
        field_managers: Sequence[str] = (),
        fetches_bodies: bool = False,
        shards: int = 1,
        indexes: Sequence[Index[Any]] = (),
        is_optional: bool = False,
        is_guessed: bool = False,
    ) -> None:
        """Snapshots keep the `managedFields` of `field_managers`, beside those of the writers of status.

        One that `fetches_bodies` watches only metadata, and its readers fetch the rest. The operator can run
        without a kind that `is_optional`. The plural and scope of one that `is_guessed` were not declared.
        """
        self.is_optional, self.is_guessed = is_optional, is_guessed
        self.kind, self.indexes = kind, indexes
        self.selector, self.fields = narrowing.labels, narrowing.fields
        self.fetches_bodies, self.metadata_only = fetches_bodies, fetches_bodies or narrowing.metadata
        # In which namespaces it is watched. Those beside an owner are the ones that are served.
        self.reach = Reach()
        self.objects: dict[Key, Snapshot] = {}
        self.facets = Facets(kind, self.objects, shards)
        if shards > 1:
            self.facets.prepare(By.SHARD)
        # By namespace. A partition named "" covers them all.
        self.partitions: dict[str, Partition] = {}
        self.listeners: list[Callable[[Change], None]] = []
        # These hear of each change of a partition's state, with the state that it had before.
        self.sync_listeners: list[Callable[[Partition, Sync], None]] = []
        # Whether a `Tracker` answers queries from this store.
        self.is_read = False
        # Whether this is a custom kind with the status subresource. It is found out only if `is_read`.
        self.has_status = False
        # For each child that admission keeps from being as it is stated, the outline that it has instead.
        self.admitted: dict[Key, int] = {}
        self._field_managers = field_managers
        # The objects whose cached version came from an echo that the watch has not reached yet.
        self._ahead: set[Key] = set()
        self._tombstones: dict[str, _Tombstone] = {}

    def find(self, facet: Facet) -> list[Snapshot]:
        """The objects that have a facet, in no particular order."""
        return [*map(self.objects.__getitem__, self.facets.keys_with(facet))]

    def keys_in(self, namespace: str) -> list[Key]:
        """The keys of one partition's objects."""
        return [*(self.facets.keys_with(Facet(By.NAMESPACE, namespace)) if namespace else self.objects)]

    def partition_of(self, namespace: str) -> Partition | None:
        """The partition that covers a namespace, or None if that is not served."""
        return self.partitions.get("") or self.partitions.get(namespace)

    def add_partition(self, namespace: str) -> Partition:
        """Start to serve a namespace."""
        partition = self.partitions[namespace] = Partition(namespace)
        return partition

    def remove_partition(self, partition: Partition) -> None:
        """Stop serving a namespace, and forget its objects."""
        del self.partitions[partition.namespace]
        self.before_list(partition)
        self.on_list(partition, [], 0)
        self.set_sync(partition, Sync.REMOVED)

    def set_sync(self, partition: Partition, sync: Sync) -> None:
        """Move a partition to another state, and tell the listeners."""
        if (before := partition.sync) is not sync:
            partition.move_to(sync)
            for listener in self.sync_listeners:
                listener(partition, before)

    def snapshot_of(self, obj: Json) -> Snapshot:
        """The snapshot of an object as this store would keep it. The cached one is reused if it fits."""
        metadata = obj["metadata"]
        known = self.objects.get(key_of(obj))
        if known and known.version == int(metadata["resourceVersion"]) and known.uid == metadata["uid"]:
            return known
        return self._new_snapshot(obj)

    def _new_snapshot(self, obj: Json) -> Snapshot:
        return Snapshot(self.visible_part(obj), *self._field_managers)

    def visible_part(self, obj: Json) -> Json:
        """As much of an object as this store keeps."""
        if not self.metadata_only:
            return obj
        metadata = dict(obj["metadata"])
        if self.fetches_bodies:
            names = ("name", "namespace", "uid", "resourceVersion", "labels")
            return {"metadata": {name: metadata[name] for name in names if name in metadata}}
        metadata.pop("managedFields", None)
        if annotations := metadata.get("annotations"):
            # `kubectl apply` copies the whole object into this one, a Secret's data included.
            metadata["annotations"] = {
                name: text for name, text in annotations.items() if name != LAST_APPLIED
            }
        return {"apiVersion": self.kind.api_version, "kind": self.kind.name, "metadata": metadata}

    def selects(self, obj: Json) -> bool:
        """Whether an object matches the store's selectors."""
        return self.selector.matches(obj["metadata"].get("labels")) and self.fields.matches(obj)

    def on_event(self, partition: Partition, type: str, obj: Json) -> None:
        """Take in one event of a watch, unless an echo has already brought something newer."""
        metadata = obj["metadata"]
        version = partition.position = int(metadata["resourceVersion"])
        if type == "BOOKMARK":
            return
        key = key_of(obj)
        known = self.objects.get(key)
        if known and known.version <= version:
            self._ahead.discard(key)
        if type == "DELETED":
            self._tombstones.pop(metadata["uid"], None)
            if known and known.version <= version:
                self._set(key, None)
        elif (not known or known.version < version) and not self._has_left(metadata["uid"], version):
            self._set(key, self._new_snapshot(obj))

    def before_list(self, partition: Partition) -> None:
        """Forget the echoes so far. The list will hold them, or etcd was restored and they are void."""
        namespace = partition.namespace
        self._ahead = {key for key in self._ahead if namespace not in ("", key.namespace)}
        self._tombstones = {
            uid: stone
            for uid, stone in self._tombstones.items()
            if namespace not in ("", stone.key.namespace)
        }

    def on_page(self, partition: Partition, listed: Iterable[Snapshot]) -> None:
        """Take in what is new of a list that is still arriving, so that its end is not one long pause.

        This is only done while nobody reads the partition, since a part of a list is no consistent view.
        """
        if partition.sync is Sync.LISTING:
            for item in listed:
                if item.key not in self.objects and not self._has_left(item.uid, item.version):
                    self._set(item.key, item, relisted=True)

    def on_list(self, partition: Partition, listed: Iterable[Snapshot], version: int) -> None:
        """Make a partition equal to a list, but for echoes that are newer, and report each difference."""
        partition.position = version
        fresh = {item.key: item for item in listed if not self._has_left(item.uid, item.version)}
        gone = [key for key in self.keys_in(partition.namespace) if key not in fresh]
        for key in (*gone, *fresh):
            known = self.objects.get(key)
            if known is not fresh.get(key) and not (known and key in self._ahead and known.version > version):
                self._ahead.discard(key)
                self._set(key, fresh.get(key), relisted=True)

    def observe(self, obj: Json) -> None:
        """Take in the echo of an object that a request returned."""
        metadata = obj["metadata"]
        key, version = key_of(obj), int(metadata["resourceVersion"])
        partition, known = self.partition_of(key.namespace), self.objects.get(key)
        # If the watch is past this version, it has told us of the object's fate, a deletion included.
        if not partition or version <= partition.position or (known and known.version >= version):
            return
        if not self.fields.can_judge(obj):
            return
        if not self.selects(obj):
            self.observe_gone(key, metadata["uid"], version)
        elif not self._has_left(metadata["uid"], version):
            self._ahead.add(key)
            self._set(key, self._new_snapshot(obj))

    def observe_gone(self, key: Key, uid: str, version: float = math.inf) -> None:
        """Take in the echo of a deletion, or of an object that stopped matching at `version`."""
        if (known := self.objects.get(key)) and known.uid == uid:
            self._tombstones[uid] = _Tombstone(key, version)
            self._ahead.discard(key)
            self._set(key, None)

    def _has_left(self, uid: str, version: int) -> bool:
        return uid in self._tombstones and version <= self._tombstones[uid].version

    def _set(self, key: Key, new: Snapshot | None, relisted: bool = False) -> None:
        old = self.objects.get(key)
        if new:
            self.objects[key] = new
        else:
            del self.objects[key]
            self.admitted.pop(key, None)
        change = Change(key, old, new, self.facets.update(key, old, new), relisted)
        if old and new and old.found_current and change.is_status_only and self._is_owned_alike(old, new):
            new.found_current, new.found_stated = old.found_current, old.found_stated
        for listener in self.listeners:
            listener(change)

    def _is_owned_alike(self, old: Snapshot, new: Snapshot) -> bool:
        """Whether a child has the same controller, and we own the same fields of it, in both versions."""
        if old.owner != new.owner or len(self._field_managers) != 1:
            return False
        return old.applied_by(self._field_managers[0]) == new.applied_by(self._field_managers[0])
