"""Who has put each finalizer on an object, and how to get rid of one that nobody removes."""

import json
import shlex

from kopfstand.decide.finalizers import release_command
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind, key_of
from kopfstand.model.names import operator_of_finalizer

# What Kubernetes waits for, under each of its own finalizers.
_OF_KUBERNETES = {
    "foregroundDeletion": "It goes when the children have been deleted.",
    "orphan": "It goes when the children have been orphaned.",
    "kubernetes.io/pvc-protection": "It goes when no Pod uses the claim.",
    "kubernetes.io/pv-protection": "It goes when no claim is bound to the volume.",
}


def holders_of_finalizers(kind: Kind, obj: Json) -> list[Json]:
    """For each finalizer its `name`, its `holder` if that is known, and the `wayOut`."""
    return [_explained(kind, obj, name) for name in obj["metadata"].get("finalizers", ())]


def _explained(kind: Kind, obj: Json, name: str) -> Json:
    key = key_of(obj)
    if name in _OF_KUBERNETES:
        return {"name": name, "holder": "Kubernetes", "wayOut": _OF_KUBERNETES[name]}
    if operator := operator_of_finalizer(name):
        way_out = (
            f"If that is gone, or no longer handles {kind.resource}, free the object without its cleanup: "
            f"`{release_command(operator, kind, *key)}`."
        )
        return {"name": name, "holder": f"the operator {operator}", "wayOut": way_out}
    managers = [
        entry.get("manager", "")
        for entry in obj["metadata"].get("managedFields", ())
        if f"v:{json.dumps(name)}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:finalizers", {})
    ]
    edit = ["kubectl", "edit", f"{kind.resource}/{key.name}"]
    if key.namespace:
        edit += ["-n", key.namespace]
    way_out = f"If its controller is gone for good, remove it, without its cleanup, in `{shlex.join(edit)}`."
    return {
        "name": name,
        "holder": f"the field manager {managers[0]}" if managers else None,
        "wayOut": way_out,
    }
