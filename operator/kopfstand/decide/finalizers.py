"""How an object's finalizers must change. Only ours is touched, and those of an operator that we replace."""

import shlex
from collections.abc import Sequence

from kopfstand.declarations.operator import Declarations
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.names import KOPF_PREFIX
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import Snapshot


def earlier_prefixes(operator: Declarations) -> tuple[str, ...]:
    """How the annotations begin that the operator which we replace has left."""
    return (KOPF_PREFIX, operator.replaces._prefix) if operator.replaces else ()


def inheritance_of(operator: Declarations, obj: Snapshot) -> list[str]:
    """The finalizers and the annotations that the operator which we replace has left on an object."""
    if not operator.replaces:
        return []
    annotations = obj.parse()["metadata"].get("annotations", ())
    of_kopf = [
        name for name in annotations if name.startswith(earlier_prefixes(operator)) and not obj.deleting
    ]
    return [*(name for name in obj.finalizers if name in operator.earlier_finalizers), *of_kopf]


def unnamed_finalizers(operator: Declarations, live: Json) -> list[str]:
    """The finalizers that the operator which we replace has put on an object, and that `replaces=` omits."""
    metadata, path = live["metadata"], ("fieldsV1", "f:metadata", "f:finalizers")
    theirs = [
        value_at(each, path) or ()
        for each in metadata.get("managedFields", ())
        if each.get("manager") in operator.earlier_managers
    ]
    known = operator.finalizer, *operator.earlier_finalizers
    return [
        name
        for name in metadata.get("finalizers", ())
        if name not in known and any(f'v:"{name}"' in steps for steps in theirs)
    ]


def finalizer_patch(
    obj: Snapshot, finalizer: str, present: bool, also_remove: Sequence[str] = ()
) -> Json | None:
    """The merge patch that adds or removes a finalizer, or None if there is nothing to do.

    `also_remove` names further finalizers and annotations that go in the same write.
    """
    # An object that is being deleted takes no new finalizer.
    if (not also_remove and (finalizer in obj.finalizers) == present) or (present and obj.deleting):
        return None
    finalizers = [name for name in obj.finalizers if name not in (finalizer, *also_remove)]
    # An apply would recreate a deleted object, so this is a patch. The version guards the other names.
    metadata: Json = {"resourceVersion": str(obj.version), "finalizers": finalizers}
    if present:
        finalizers.append(finalizer)
    if annotations := [name for name in also_remove if name not in obj.finalizers]:
        metadata["annotations"] = dict.fromkeys(annotations)
    return {"metadata": metadata}


def release_command(operator: str, kind: Kind, namespace: str, name: str = "") -> str:
    """The shell command that takes an operator's finalizer off one object, or off all in a namespace."""
    words = ["kopfstand", "release", f"{kind.resource}/{name}".rstrip("/"), "--operator", operator]
    if namespace:
        words += ["-n", namespace]
    return shlex.join(words)
