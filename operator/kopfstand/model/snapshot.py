"""One version of one object, compact and immutable."""

import functools
from typing import NamedTuple

import orjson

from kopfstand.model.codec.depth import writable
from kopfstand.model.json import Json, pack
from kopfstand.model.kinds import Key
from kopfstand.model.names import OWNER_ANNOTATION
from kopfstand.model.placement import placement_of


class Readiness(NamedTuple):
    """An object's Ready condition."""

    status: str
    reason: str
    message: str
    generation: int | None


class ControllerReference(NamedTuple):
    """An object's controller."""

    uid: str
    kind: str
    name: str


class ManagedFields(NamedTuple):
    """One entry of `managedFields`."""

    manager: str
    operation: str
    subresource: str
    fields: Json


class Top(NamedTuple):
    """What an object says that it is, and the names of its members that are not null."""

    api_version: str | None
    kind: str | None
    members: tuple[str, ...]


class Snapshot:
    """What caches hold and writers start from. Handlers get a fresh parse of `body`, never this."""

    __slots__ = (
        "body",
        "claimant",
        "deleting",
        "finalizers",
        "found_current",
        "found_stated",
        "found_status",
        "generation",
        "inputs",
        "key",
        "labels",
        "managers",
        "owner",
        "placement",
        "ready",
        "top",
        "uid",
        "version",
    )

    def __init__(self, obj: Json, *managers: str) -> None:
        """Of `managedFields`, keep the writers of status and these `managers`."""
        try:
            self._fill(obj, managers)
        except orjson.JSONEncodeError:
            self._fill(writable(obj), managers)

    def _fill(self, obj: Json, managers: tuple[str, ...]) -> None:
        metadata = dict(obj["metadata"])
        entries = metadata.pop("managedFields", ())
        self.key = Key(metadata.get("namespace", ""), metadata["name"])
        self.uid: str = metadata.get("uid", "")
        self.version = int(metadata.get("resourceVersion") or 0)
        self.generation: int | None = metadata.get("generation")
        self.labels: dict[str, str] | None = metadata.get("labels")
        self.finalizers: tuple[str, ...] = tuple(metadata.get("finalizers", ()))
        self.deleting = "deletionTimestamp" in metadata
        self.owner = controller_of(metadata)
        # The uid of the owner of a child that has no reference to it.
        self.claimant: str | None = (
            None if self.owner else (metadata.get("annotations") or {}).get(OWNER_ANNOTATION)
        )
        self.placement = placement_of(metadata) if self.claimant else None
        members = tuple([name for name, value in obj.items() if value is not None])
        self.top = _shared_top(obj.get("apiVersion"), obj.get("kind"), members)
        self.ready = _readiness(obj.get("status"))
        # Only the next three fields change. Each spares later passes a comparison that an earlier one made.
        # The digest of the intent that this child was found to satisfy.
        self.found_current: str | None = None
        # A hash of what the handler stated, and of its owner, when that came to this intent.
        self.found_stated: int | None = None
        # A hash of the status that this object was found to have.
        self.found_status: int | None = None
        # Without managedFields, so that an update of a cached object cannot overwrite them with a part.
        self.body = pack({**obj, "metadata": metadata})
        self.managers = pack(
            [
                (entry.get("manager"), entry["operation"], entry.get("subresource", ""), fields)
                for entry in entries
                if "f:status" in (fields := entry.get("fieldsV1", {})) or entry.get("manager") in managers
            ]
        )
        # Changes with everything that a handler should react to, and not with status.
        content: object = self.generation or {key: obj[key] for key in obj.keys() - {"metadata", "status"}}
        if self.generation and obj.get("kind") == "Pod":
            # Binding it to a node does not raise its generation.
            content = self.generation, (obj.get("spec") or {}).get("nodeName")
        inputs = (self.uid, content, self.labels, metadata.get("annotations"), self.deleting)
        self.inputs = hash(orjson.dumps(inputs, option=orjson.OPT_SORT_KEYS))

    def parse(self) -> Json:
        """A fresh copy of the object, without its `managedFields`."""
        obj: Json = orjson.loads(self.body)
        return obj

    def entries(self) -> list[ManagedFields]:
        """The entries of `managedFields` that were kept."""
        return [ManagedFields(*entry) for entry in orjson.loads(self.managers)]

    def is_written_by(self, manager: str) -> bool:
        """Whether a manager has one of the entries that were kept."""
        return any(entry.manager == manager for entry in self.entries())

    def applied_by(self, manager: str, subresource: str = "") -> Json:
        """The field set that a manager has applied to the object, or to one of its subresources."""
        entries: list[tuple[str, str, str, Json]] = orjson.loads(self.managers)
        for name, operation, where, fields in entries:
            if name == manager and operation == "Apply" and where == subresource:
                return fields
        return {}


# Nearly all objects of a kind have the same one.
_shared_top = functools.lru_cache(maxsize=256)(Top)


def controller_of(metadata: Json) -> ControllerReference | None:
    """The owner that is marked as the controller, if there is one."""
    for reference in metadata.get("ownerReferences", ()):
        if reference.get("controller"):
            return ControllerReference(reference["uid"], reference["kind"], reference["name"])
    return None


def _readiness(status: object) -> Readiness | None:
    for condition in conditions_in(status):
        if condition["type"] == "Ready":
            get = condition.get
            return Readiness(
                str(get("status")), get("reason", ""), get("message", ""), get("observedGeneration")
            )
    return None


def conditions_in(status: object) -> list[Json]:
    """The well-formed conditions of a status, which under a free-form schema can hold anything."""
    conditions = status.get("conditions") if isinstance(status, dict) else None
    if not isinstance(conditions, list):
        return []
    return [item for item in conditions if isinstance(item, dict) and isinstance(item.get("type"), str)]
