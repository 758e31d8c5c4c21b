"""Making the objects that a test gives to `call` look as an earlier pass would have left them."""

from collections.abc import Iterable

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.intent import Options, claimed_by
from kopfstand.decide.objects.parent import Parent
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Key, Kind, key_of
from kopfstand.model.names import KEEP_ANNOTATION, OPERATOR_LABEL, RECORD_FIELD
from kopfstand.model.secrets import fold_string_data
from kopfstand.model.shape import with_value
from kopfstand.model.snapshot import controller_of
from kopfstand.status.record import ClusterEntry, Record, RemoteChild

# A Secret with this mark and none about its data is held when it is left out, and a step can change it.
_NO_PATHS = '{"initial":[],"shared":[]}'


def uid_of(kind: str, key: Key) -> str:
    """The uid of an object that has none of its own."""
    return f"uid of {kind} {'/'.join(key)}"


def completed(obj: Json, kinds: Iterable[Kind], namespace: str) -> Json:
    """An object with the metadata that a server would have given it.

    `kinds` say whether it has a namespace.
    """
    is_namespaced = all(kind.namespaced for kind in kinds if kind.name == obj["kind"])
    defaults = {"name": "example", "generation": 1} | ({"namespace": namespace} if is_namespaced else {})
    placed = {**obj, "metadata": defaults | obj.get("metadata", {})}
    placed["metadata"].setdefault("uid", uid_of(placed["kind"], key_of(placed)))
    if placed["kind"] == SECRET.name:
        fold_string_data(placed)  # No handler ever reads a Secret that has stringData.
    return placed


def as_child(obj: Json, parent: Parent) -> Json:
    """A given object of an owned kind stands for a child, unless it names another controller."""
    kind = next((each for each in parent.kinds.owns if each.name == obj["kind"]), None)
    controller, is_owner = controller_of(obj["metadata"]), obj["metadata"]["uid"] == parent.owner.uid
    if not kind or (is_owner and key_of(obj) == parent.owner.key):
        return obj
    if controller and (controller.kind, controller.name) != (parent.handler.kind.name, parent.owner.key.name):
        return obj
    others = [each for each in obj["metadata"].get("ownerReferences", ()) if not each.get("controller")]
    ours: Json = {"fieldsV1": {"f:metadata": {"f:labels": {f"f:{OPERATOR_LABEL}": {}}}}}
    entry = {"manager": parent.handler.field_manager, "operation": "Apply", **ours}
    metadata = {**obj["metadata"], "ownerReferences": others, "managedFields": [entry]}
    # An object of a kind that is also read is pruned only if it says that it is a child.
    options = Options(orphan=(kind in parent.kinds.reads and not controller) or None)
    child = claimed_by(parent, {**obj, "metadata": metadata}, key_of(obj), options, is_data=False)
    marks = Marks.of(obj)
    if not marks.keep:
        child["metadata"]["annotations"].pop(KEEP_ANNOTATION, None)
    if kind == SECRET and not (marks.data or marks.paths):
        return Marks(paths=_NO_PATHS).onto(child)
    return child


def as_owner(obj: Json, operator: Declarations, handler: Handler, record: Record) -> Json:
    """The object of the pass, with its record, and with the finalizer if its handler needs one."""
    if handler.needs_finalizer:
        finalizers = [*dict.fromkeys([*obj["metadata"].get("finalizers", ()), operator.finalizer])]
        obj = with_value(obj, ("metadata", "finalizers"), finalizers)
    is_needed = handler.needs_finalizer or record.workflows
    return with_value(obj, ("status", RECORD_FIELD), record.wire()) if is_needed else obj


def recorded_cluster(secret: Key, objects: Iterable[Json], handler: Handler) -> ClusterEntry:
    """The entry of another cluster, with each given object that stands for a child there."""
    kinds = {kind.name: kind for kind in handler.remote.owns}
    children = (
        RemoteChild(kind=kinds[obj["kind"]], key=key_of(obj)) for obj in objects if obj["kind"] in kinds
    )
    return ClusterEntry(secret=secret, server=secret.name, children=tuple(children))
