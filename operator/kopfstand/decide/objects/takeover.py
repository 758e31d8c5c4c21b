"""Taking over fields of a child: those of an earlier operator, or those that are in the way.

They are moved into our own entry of `managedFields`, which changes no value. The next apply then
removes those that we do not state, and the server fills its defaults in again.
"""

import functools
from collections.abc import Collection, Iterator
from typing import Any

import orjson

from kopfstand.decide.objects.merge import is_apply_of
from kopfstand.model.fields import ItemIndex, Path, node_at, union, with_path, without_path
from kopfstand.model.json import Json
from kopfstand.model.names import KOPF_PREFIX
from kopfstand.model.snapshot import Snapshot

_METADATA = "f:metadata"


def makers_of(live: Json, owner_uid: str) -> set[str]:
    """The field managers that have made an object a child of this owner."""
    return {
        entry.get("manager", "")
        for entry in live["metadata"].get("managedFields", ())
        if _reference(owner_uid) in node_at(entry.get("fieldsV1", {}), (_METADATA, "f:ownerReferences"))
    }


def has_only_writers(live: Json, managers: Collection[str]) -> bool:
    """Whether nobody but these managers has written an object, its status aside."""
    return all(
        each.get("manager") in managers or each.get("subresource")
        for each in live["metadata"].get("managedFields", ())
    )


def has_fields_of(child: Snapshot, managers: Collection[str], field_manager: str, owner_uid: str) -> bool:
    """Whether these managers own anything of a child that we would take. One may have our own name."""
    return bool(managers) and any(
        entry.manager in managers
        and (entry.manager, entry.operation) != (field_manager, "Apply")
        and not entry.subresource
        and _divided(entry.fields, owner_uid)[0]
        for entry in child.entries()
    )


def taken_over(live: Json, managers: Collection[str], field_manager: str, owner_uid: str) -> Json:
    """The object with these managers' fields in our entry."""
    entries, ours = list[Json](), Json()
    for entry in live["metadata"].get("managedFields", ()):
        node = entry.get("fieldsV1", {})
        if is_apply_of(entry, field_manager):
            ours = union(ours, node)
        elif entry.get("manager") in managers and not entry.get("subresource"):
            taken, left = _divided(node, owner_uid)
            ours = union(ours, taken)
            if left:
                entries.append({**entry, "fieldsV1": left})
        else:
            entries.append(entry)
    entries.append({**_entry_of(field_manager, live), "fieldsV1": ours})
    return {**live, "metadata": {**live["metadata"], "managedFields": entries}}


def _entry_of(field_manager: str, live: Json) -> Json:
    """Our entry of `managedFields`, without its fields."""
    return {
        "manager": field_manager,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
    }


def _divided(node: Json, owner_uid: str) -> tuple[Json, Json]:
    """What we take of a field set, and what we leave.

    Every kopf operator writes as `kopf`, so the marks of a child's own operator may be among these.
    """
    metadata, our_reference = node.get(_METADATA, {}), _reference(owner_uid)
    of_kopf = [step for step in metadata.get("f:annotations", ()) if step.startswith(f"f:{KOPF_PREFIX}")]
    left = {
        "f:finalizers": metadata.get("f:finalizers", ()),
        "f:annotations": of_kopf,
        "f:ownerReferences": [
            each for each in metadata.get("f:ownerReferences", ()) if each != our_reference
        ],
    }
    paths = [(_METADATA, section, step) for section, steps in left.items() for step in steps]
    taken = functools.reduce(without_path, [*paths, ("f:status",)], node)
    return taken, functools.reduce(with_path, (path for path in paths if path[-1] != "."), {})


def _reference(owner_uid: str) -> str:
    return "k:" + orjson.dumps({"uid": owner_uid}).decode()


def surplus_of(live: Any, without: Any, node: Json, path: str = "") -> Iterator[str]:
    """The path of each field and item in a field set that the first object has, and the second lacks."""
    if isinstance(live, dict) and isinstance(without, dict):
        for name, value in live.items():
            if (below := node.get(f"f:{name}")) is not None:
                here = f"{path}.{name}".lstrip(".")
                yield from surplus_of(value, without[name], below, here) if name in without else [here]
    elif isinstance(live, list) and isinstance(without, list):
        index = ItemIndex(node)
        others = {index.step_for(item): item for item in without}
        for item in live:
            if (step := index.step_for(item)) and step[0] == "k":
                here = f"{path}[{','.join(map(str, orjson.loads(step[2:]).values()))}]"
                yield from surplus_of(item, others[step], node[step], here) if step in others else [here]


def claimed(
    live: Json, field_manager: str, obstacles: Collection[Path], dropped: Collection[Path]
) -> list[Json]:
    """The object's `managedFields`, changed so that our next apply removes these fields.

    `obstacles` are taken from everyone. Fields that we have `dropped` are taken only from managers that
    share them by an update, such as the tool that restored the object. One that applied them wants them.
    """
    entries = list(live["metadata"].get("managedFields", ()))
    if obstacles and not any(is_apply_of(entry, field_manager) for entry in entries):
        entries.append(_entry_of(field_manager, live))
    result = []
    for entry in entries:
        node = entry.get("fieldsV1", {})
        if is_apply_of(entry, field_manager):
            for path in obstacles:
                node = with_path(node, path)
        else:
            for path in obstacles:
                node = without_path(node, path)
            for path in dropped if entry["operation"] == "Update" else ():
                # A map that we owned as an empty value can be full of this manager's own fields.
                if not path[-1].startswith("f:") or not node_at(node, path):
                    node = without_path(node, path)
        if node:
            result.append({**entry, "fieldsV1": node})
    return result
