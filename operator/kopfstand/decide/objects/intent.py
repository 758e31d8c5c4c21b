"""What we ask for when we apply a child, and whether the server already has that.

The server normalises what it stores, so a child cannot be compared with what was stated. Instead it
carries a digest of its intent, and `managedFields` shows whether anyone has touched a field since. The
digest is a stored format: the same handler must give the same one in every release.

A Secret's values are no part of the stored digest, against which a guess could be checked. They are compared
directly.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from kopfstand.decide.marks import TTL, Marks
from kopfstand.decide.objects.generated import generated_keys
from kopfstand.decide.objects.initial import (
    Place,
    Places,
    blanked,
    places_of,
    with_data_spelled,
    with_live_values,
)
from kopfstand.decide.objects.parent import Parent
from kopfstand.decide.objects.shared import declare_shared, with_others_items
from kopfstand.decide.objects.tidying import drop_copied_marks, drop_placeholders, with_live_marks
from kopfstand.declarations.operator import Handler
from kopfstand.model.codec.builtin import is_builtin
from kopfstand.model.codec.convert import body_of
from kopfstand.model.data import DECLARED, GENERATED, NO_DATA, data_in
from kopfstand.model.errors import UsageError
from kopfstand.model.fields import covers
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import JOB, SECRET, Key, Kind
from kopfstand.model.names import INTENT_ANNOTATION, KEEP_ANNOTATION, digest
from kopfstand.model.placement import Placement, label_for
from kopfstand.model.secrets import fold_string_data
from kopfstand.model.shape import value_at, with_value

Update = Literal["apply", "never", "recreate"]
_UPDATES = get_args(Update)


class Options(NamedTuple):
    """The keywords of `ctx.apply`."""

    keep: bool = False
    adopt: bool = False
    orphan: bool | None = None
    update: Update = "apply"
    initial: Sequence[str] = ()
    shared: Sequence[str] = ()


NO_OPTIONS = Options()


class Child(NamedTuple):
    """A child as it is stated: the body of its apply, with our marks on it."""

    kind: Kind
    key: Key
    body: Json
    options: Options
    # The hash of what is stated, and the one that is stored.
    digest: str
    intent: str
    # Whether the kind is a custom resource, whose values the server stores as they were sent.
    is_custom: bool
    # The digest of the body before its nulls were left out, which children that are stored may still have.
    earlier_digest: str | None = None
    # The places that `initial=` names.
    places: Places | None = None
    # The part of the body that we must own for the child to be current, if that is not all of it.
    required: Json | None = None
    # Whether it has a placement in place of a reference, as data and a child away from its owner do.
    is_placed: bool = False
    is_data: bool = False
    # The lists that `shared=` names, and where marks of ours were taken out of its spec.
    shared: Sequence[Place] = ()
    unmarked: Sequence[Place] = ()

    @property
    def is_created_once(self) -> bool:
        """Whether it has `update="never"` or `initial=`, so that its content may exist nowhere else."""
        return self.options.update == "never" or bool(self.places)

    @property
    def is_plain(self) -> bool:
        """Whether it is stated whole and with no option, so that its digest says all that is asked."""
        return self.options == NO_OPTIONS and not self.unmarked

    def disowned(self, owner_uid: str) -> "Child":
        """The same child, without the reference to its owner."""
        return self._restated(_without_reference(self.body, owner_uid))

    def as_data(self, parent: Parent) -> "Child":
        """The same child, marked as data is."""
        if self.is_data:
            return self
        body = _without_annotation(_without_reference(self.body, parent.owner.uid), KEEP_ANNOTATION)
        body = claimed_by(parent, body, self.key, self.options, is_data=True)
        return self._restated(body)._replace(is_placed=True, is_data=True)

    def _restated(self, body: Json) -> "Child":
        body = _without_annotation(body, INTENT_ANNOTATION)
        stated, intent = _digests_of(body, self.kind, self.places)
        return self._replace(
            body=Marks(intent=intent).onto(body), digest=stated, intent=intent, earlier_digest=None
        )

    def onto(self, live: Json | None, mark: str | None) -> "Child":
        """The child as it is written onto `live`: with what is left as it is there, and with a mark."""
        if not mark and not (live and (self.places or self.shared or self.unmarked)):
            return self
        body = required = self.body
        if self.places and live:
            body, required = with_live_values(body, self.places, _unless_scaled(live))
        if self.shared and live:
            body, required = with_others_items(body, required, self.shared, live)
        if self.unmarked and live:
            body = with_live_marks(body, self.unmarked, live)
        return self._replace(body=Marks(data=mark).onto(body), required=required)

    def has_changed_since(self, live: Json) -> bool:
        """Whether the stored object shows that its last apply stated something else."""
        return Marks.of(live).intent is not None and not self.was_last_stated_of(live)

    def was_last_stated_of(self, live: Json) -> bool:
        """Whether the last apply of the stored object stated the same."""
        stored = Marks.of(live).intent
        if stored is None or stored not in (self.intent, self.earlier_digest):
            return False
        values = (self.required or self.body).get("data") if self.kind == SECRET else None
        return not values or values.items() <= (live.get("data") or {}).items()

    def is_current(self, live: Json, owned: Json) -> bool:
        """Whether the same was stated last time, and nobody has changed, removed or reordered any of it."""
        return (
            bool(owned)
            and self.was_last_stated_of(live)
            and covers(ownable(self.required or self.body), live, owned, self.is_custom)
        )


def _unless_scaled(live: Json) -> Json:
    """The live values that count as initial ones. A number of replicas that a step has set does not."""
    if not Marks.of(live).scaled:
        return live
    return {**live, "spec": {**live.get("spec", {}), "replicas": None}}


def ownable(body: Json) -> Json:
    """A body without the fields that identify the object, which no field manager owns."""
    intent = {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}
    intent["metadata"] = {k: v for k, v in intent["metadata"].items() if k not in ("name", "namespace")}
    return intent


def child_for(obj: Any, parent: Parent, options: Options, dumped: Json | None = None) -> Child:
    """Turn what a handler passed to `ctx.apply` into a child of the pass's object, or raise `UsageError`.

    `dumped` is its body, if the caller has that already and can spare it.
    """
    if options.update not in _UPDATES:
        raise UsageError(f"update={options.update!r} must be 'apply', 'never' or 'recreate'")
    if (options.initial or options.shared) and options.update == "never":
        raise UsageError("update='never' would not fill in what initial= or shared= names: leave update= out")
    body = dumped or body_of(obj, "stated")
    kind = declared_kind(obj, body, parent)
    metadata = body["metadata"] = body.get("metadata") or {}
    has_status = not _is_blank(body.pop("status", None))
    if has_status or any(map(metadata.get, ("uid", "resourceVersion", "generateName"))):
        raise UsageError(
            f"a child {kind.name} states no status, uid, resourceVersion or generateName: "
            "build a new object with a fixed name and only the fields that you want"
        )
    for name in ("uid", "resourceVersion", "generateName", "creationTimestamp", "generation"):
        metadata.pop(name, None)
    key = key_for(kind, metadata, parent)
    if kind == SECRET:
        # The server moves stringData into data, where we would own nothing and so miss an edit.
        fold_string_data(body)
    if kind == JOB and type(ttl := value_at(body, ("spec", TTL))) is int and ttl >= 0:
        # A Job that its TTL deletes while it is stated would be made anew, and run again.
        body = Marks(ttl=str(ttl)).onto(with_value(body, ("spec", TTL), None))
    is_custom = not is_builtin(parent.kinds.owns[kind])
    unmarked, places = drop_copied_marks(body, parent.owner), None
    shared: Sequence[Place] = ()
    if options.initial or options.shared:
        body = _without_nulls(body, everywhere=not is_custom)
        items = None
        if options.shared:
            shared, items = declare_shared(options.shared, body, kind)
        places = places_of(options.initial, body, kind)
        initial = sorted(with_data_spelled(path, kind) for path in options.initial)
        # A step of a workflow reads these, and brings along those of the handler.
        paths = (
            Marks.of(body).paths
            or serialised({"initial": initial, "shared": sorted(options.shared)}).decode()
        )
        body = Marks(paths=paths, shared=items).onto(body)
    is_data = parent.protect_data and bool(
        data_in(kind, body, stated_mark(kind, body, options, parent.handler))
    )
    if is_data:
        body = _without_reference(body, parent.owner.uid)
    body = claimed_by(parent, body, key, options, is_data)

    earlier = None
    if kind == SECRET:
        body = _without_nulls(body, everywhere=True)
        stated, intent = _digests_of(body, kind, places)
    else:
        encoded = serialised(blanked(body, places) if places else body, sort_keys=True)
        stated = intent = digest(encoded, 32)
        if not places and b":null" in encoded:
            earlier, body = stated, _without_nulls(body, everywhere=not is_custom)
            stated, intent = _digests_of(body, kind, None)
    is_compared = kind != SECRET or options.update != "never"
    body = Marks(intent=intent if is_compared else None).onto(body)
    drop_placeholders(body, kind)
    return Child(
        kind,
        key,
        body,
        options,
        stated,
        intent,
        is_custom,
        earlier_digest=earlier,
        places=places,
        is_placed=is_data or parent.is_away(key),
        is_data=is_data,
        shared=shared,
        unmarked=unmarked,
    )


def stated_mark(kind: Kind, body: Json, options: Options, handler: Handler) -> str:
    """The mark about data that a child gets by how it is stated."""
    if kind == SECRET and (options.update == "never" or options.initial):
        return GENERATED
    if options.initial and generated_keys(kind, body):
        return GENERATED
    return DECLARED if handler.data and kind.resource in handler.data else NO_DATA


def placement_for(parent: Parent, key: Key, orphan: bool | None, is_data: bool) -> Marks:
    """The marks that stand in for a reference to the owner."""
    is_beside = bool(key.namespace) and key.namespace == parent.owner.key.namespace and not parent.hub
    goes = is_data and orphan is False
    placement = Placement(parent.name, "/".join(key), parent.hub, parent.via, bool(orphan), goes, is_beside)
    return Marks(
        parent.operator.slug, label_for(parent.name), owner=parent.owner.uid, placement=placement.text
    )


def claimed_by(parent: Parent, body: Json, key: Key, options: Options, is_data: bool = False) -> Json:
    """A body with the marks and the reference that say whose child it is."""
    owner, kind, part = parent.owner, parent.handler.kind, parent.handler.part or None
    references = body["metadata"].get("ownerReferences") or ()
    keep = "true" if options.keep or (options.orphan and not is_data) else None
    if is_data or parent.is_away(key):
        if any(reference.get("controller") for reference in references):
            raise UsageError(f"the child {key.name} cannot have a controller other than its owner")
        marks = placement_for(parent, key, options.orphan, is_data)
        return marks._replace(keep=keep, reconciler=part).onto(body)
    body = Marks(parent.operator.slug, owner=owner.uid, keep=keep, reconciler=part).onto(body)
    if not options.orphan:
        reference = {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "name": owner.key.name,
            "uid": owner.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        body["metadata"]["ownerReferences"] = [*references, reference]
    return body


def _without_reference(body: Json, owner_uid: str) -> Json:
    metadata = dict(body["metadata"])
    if others := [ref for ref in metadata.pop("ownerReferences", None) or () if ref.get("uid") != owner_uid]:
        metadata["ownerReferences"] = others
    return {**body, "metadata": metadata}


def _without_annotation(body: Json, unwanted: str) -> Json:
    annotations = {name: text for name, text in body["metadata"]["annotations"].items() if name != unwanted}
    return with_value(body, ("metadata", "annotations"), annotations)


def _digests_of(body: Json, kind: Kind, places: Places | None) -> tuple[str, str]:
    """The digest of a body, and the one that may be stored."""
    body = blanked(body, places) if places else body
    stated = digest(serialised(body, sort_keys=True), 32)
    if kind != SECRET or not body.get("data"):
        return stated, stated
    return stated, digest(serialised(body | {"data": sorted(body["data"])}, sort_keys=True), 32)


def _is_blank(status: Any) -> bool:
    """Whether a status holds only the zero values that Go's tools print for an object that has none."""
    return all(map(_is_blank, status.values())) if isinstance(status, dict) else not status


def _without_nulls(value: Any, everywhere: bool) -> Any:
    """A null means "absent" `everywhere` in a built-in kind, and in a custom one only in metadata."""
    if isinstance(value, dict):
        return {
            key: _without_nulls(item, everywhere or key == "metadata")
            for key, item in value.items()
            if item is not None or not everywhere
        }
    return [_without_nulls(item, everywhere) for item in value] if isinstance(value, list) else value


def key_for(kind: Kind, metadata: Json, parent: Parent) -> Key:
    """A child's key. This fills in its name and its namespace, which default to the owner's."""
    owner = parent.owner.key
    name = metadata["name"] = metadata.get("name") or owner.name
    if not kind.namespaced:
        return Key("", name)
    namespace = metadata["namespace"] = metadata.get("namespace") or owner.namespace
    if not namespace:
        raise UsageError(f"{kind.name} {name} has a cluster-scoped owner: set its metadata.namespace")
    if parent.hub:
        return Key(namespace, name)
    reach = parent.handler.reach[kind]
    is_beside = reach.beside and owner.namespace in ("", namespace)
    if is_beside or not reach.namespaces.isdisjoint(("", namespace)):
        return Key(namespace, name)
    subject, cls = kind.describe(Key(namespace, name)), parent.kinds.owns[kind]
    spelled = repr(f"{kind.api_version}/{kind.name}") if cls is dict else cls.__name__
    if not reach.namespaces:
        raise UsageError(
            f"{subject} cannot have an owner in another namespace: to allow that, declare "
            f"Anywhere({spelled}, namespaces=[{namespace!r}]) in owns="
        )
    fix = f"add {spelled} itself to owns=" if namespace == owner.namespace else "add its own to those"
    raise UsageError(
        f"{subject} is not in the namespaces that Anywhere allows ({', '.join(sorted(reach.namespaces))}): "
        f"{fix}"
    )


def declared_kind(obj: Any, body: Json, parent: Parent) -> Kind:
    """The kind in `owns=` that an object is of. Raises `UsageError`, naming the fix, if there is none."""
    for kind in parent.kinds.owns:
        if kind.name == body.get("kind") and kind.api_version == body.get("apiVersion"):
            return kind
    if not body.get("apiVersion") or not body.get("kind"):
        raise UsageError(
            "a child is a Resource, a kubernetes_asyncio kind, or a dict with apiVersion and kind"
        )
    cls = repr(f"{body['apiVersion']}/{body['kind']}") if isinstance(obj, dict) else type(obj).__name__
    entry = f"Remote({cls})" if parent.cluster else cls
    raise UsageError(
        f"{body['kind']} is not declared: add owns=[{entry}] to @app.reconcile({parent.handler.cls.__name__})"
    )
