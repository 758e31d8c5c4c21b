"""What we ask for when we apply a child, and whether the server already has that. Pure."""

import base64
from typing import Any, NamedTuple

import orjson

from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.codec.convert import body_of
from kopfstand.model.errors import UsageError
from kopfstand.model.fields import covers
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Key, Kind
from kopfstand.model.names import INTENT_ANNOTATION, KEEP_ANNOTATION, OPERATOR_LABEL, OWNER_ANNOTATION, digest
from kopfstand.model.snapshot import Snapshot, controller_of


class Child(NamedTuple):
    """A child as it is stated: the body of its apply, with our marks on it."""

    kind: Kind
    key: Key
    body: Json

    @property
    def digest(self) -> str:
        """The hash of what is stated."""
        return str(self.body["metadata"]["annotations"][INTENT_ANNOTATION])

    @property
    def ownable(self) -> Json:
        """The body without the fields that identify the object, which no field manager owns."""
        intent = {key: value for key, value in self.body.items() if key not in ("apiVersion", "kind")}
        intent["metadata"] = {k: v for k, v in intent["metadata"].items() if k not in ("name", "namespace")}
        return intent


def child_for(obj: Any, owner: Snapshot, handler: Handler, operator: Declarations, keep: bool) -> Child:
    """Turn what a handler passed to `ctx.apply` into a child of `owner`, or raise `UsageError`."""
    body = body_of(obj, "stated")
    kind = _declared_kind(obj, body, handler)
    metadata = body["metadata"] = body.get("metadata") or {}
    if body.pop("status", None) or metadata.keys() & {"uid", "resourceVersion", "generateName"}:
        raise UsageError(
            f"a child {kind.name} states no status, uid, resourceVersion or generateName: "
            "build a new object with a fixed name and only the fields that you want"
        )
    name = metadata["name"] = metadata.get("name") or owner.key.name
    namespace = (metadata.pop("namespace", None) or owner.key.namespace) if kind.namespaced else ""
    if kind.namespaced:
        metadata["namespace"] = namespace
        if not namespace:
            raise UsageError(f"{kind.name} {name} has a cluster-scoped owner: set its metadata.namespace")
        if owner.key.namespace not in ("", namespace):
            raise UsageError(
                f"{kind.describe(Key(namespace, name))} cannot have an owner in another namespace: "
                "create it with ctx.client and remove it in @app.cleanup, or make the owner cluster-scoped"
            )
    if kind == SECRET:
        # The server moves stringData into data, where we would own nothing and so miss an edit.
        fold_string_data(body)

    reference = {"apiVersion": handler.kind.api_version, "kind": handler.kind.name, "name": owner.key.name}
    reference |= {"uid": owner.uid, "controller": True, "blockOwnerDeletion": True}  # type: ignore[dict-item]
    metadata["ownerReferences"] = [*(metadata.get("ownerReferences") or ()), reference]
    metadata["labels"] = {**(metadata.get("labels") or {}), OPERATOR_LABEL: operator.slug}
    annotations = metadata["annotations"] = {
        **(metadata.get("annotations") or {}),
        OWNER_ANNOTATION: owner.uid,
    }
    if keep:
        annotations[KEEP_ANNOTATION] = "true"
    annotations[INTENT_ANNOTATION] = digest(orjson.dumps(body, option=orjson.OPT_SORT_KEYS), 32)
    return Child(kind, Key(namespace, name), body)


def state_once(stated: dict[tuple[Kind, Key], Json], child: Child) -> None:
    """Note that a child is stated. Raises `UsageError` if this pass has stated it differently."""
    if stated.setdefault((child.kind, child.key), child.body) != child.body:
        raise UsageError(
            f"{child.kind.describe(child.key)} was applied twice in one pass, differently, and each would "
            "undo the other: apply it once, or give each child its own metadata.name"
        )


def fold_string_data(secret: Json) -> None:
    """Move a Secret's `stringData` into its `data`, as the server does."""
    text = secret.pop("stringData", None) or {}
    if not all(isinstance(value, str) for value in text.values()):
        raise UsageError(f"the stringData of Secret {secret['metadata']['name']} must hold only strings")
    if encoded := {key: base64.b64encode(value.encode()).decode() for key, value in text.items()}:
        secret["data"] = {**(secret.get("data") or {}), **encoded}


def _declared_kind(obj: Any, body: Json, handler: Handler) -> Kind:
    for kind in handler.owns:
        if (kind.api_version, kind.name) == (body.get("apiVersion"), body.get("kind")):
            return kind
    if not body.get("apiVersion") or not body.get("kind"):
        raise UsageError(
            "a child is a Resource, a kubernetes_asyncio kind, or a dict with apiVersion and kind"
        )
    cls = (
        f"<the class of {body['apiVersion']} {body['kind']}>" if isinstance(obj, dict) else type(obj).__name__
    )
    raise UsageError(
        f"{body['kind']} is not declared: add owns=[{cls}] to @app.reconcile({handler.cls.__name__})"
    )


def _annotation(live: Json, name: str) -> str | None:
    value: str | None = live["metadata"].get("annotations", {}).get(name)
    return value


def belongs_to(live: Json, owner: Snapshot) -> bool:
    """The annotation identifies a child whose owner reference someone removed."""
    controller = controller_of(live["metadata"])
    return (controller.uid if controller else _annotation(live, OWNER_ANNOTATION)) == owner.uid


def is_kept(live: Json) -> bool:
    """Whether a child was applied with `keep=True`."""
    return _annotation(live, KEEP_ANNOTATION) == "true"


def is_current(child: Child, live: Json, owned: Json, custom: bool) -> bool:
    """The same intent as last time, of which nobody has changed or removed a field."""
    if not owned or _annotation(live, INTENT_ANNOTATION) != child.digest:
        return False
    return covers(child.ownable, live, owned, custom)
