"""Restating `managedFields` in the storage version. Pure.

Each entry names its fields as they were called in the version that its manager used. The server cannot
follow an entry once that version is gone, so the entries are translated while it still exists.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from kopfstand.model.fields import ItemIndex, union
from kopfstand.model.json import Json, same

Path = tuple[str, ...]


def restated(obj: Json, views: Mapping[str, Json]) -> list[Json]:
    """The entries of `obj`, all in its own version. `views` has it in each other served version.

    A field stays with its manager if it has the same place in both versions, or the same value in exactly
    one place that only the new version has. Any other keeps its value, and loses its owner.
    """
    version, entries = obj["apiVersion"], obj["metadata"].get("managedFields", [])
    merged: dict[tuple[str, ...], Json] = {}
    for entry in entries:
        if entry["apiVersion"] != version:
            old = views.get(entry["apiVersion"], obj)
            entry = entry | {
                "apiVersion": version,
                "fieldsV1": _translated(entry.get("fieldsV1", {}), old, obj),
            }
        # The server tells a manager's updates apart by their version, so two entries can become one.
        identity = tuple(entry.get(key, "") for key in ("manager", "operation", "subresource"))
        earlier = merged.get(identity, {}).get("fieldsV1", {})
        merged[identity] = entry | {"fieldsV1": union(earlier, entry.get("fieldsV1", {}))}
    # An empty list would leave the entries as they are. One empty entry clears them.
    return [entry for entry in merged.values() if entry["fieldsV1"]] or [{}]


def _translated(fields: Json, old: Any, new: Any) -> Json:
    arrivals = list(_arrivals(old, new))
    moved: Json = {}

    def kept(node: Json, before: Any, after: Any, top: str) -> Json:
        """The fields of `node` that keep their place. Those that have found another are added to `moved`."""
        nonlocal moved
        result: Json = {}
        for step, below in node.items():
            was, now = _named_by(step, before), _named_by(step, after)
            if step == "." or (step == "f:metadata" and not top):
                result[step] = below
            elif isinstance(now, list) and below and any(name[0] == "k" for name in below):
                result[step] = {key: _in_item(key, item, was, now) for key, item in below.items()}
            elif now is not None and (not below or isinstance(now, list)):
                result[step] = below
            elif now is not None:
                if inner := kept(below, was, now, top or step):
                    result[step] = inner
            elif len(found := _places_of(was, arrivals, top)) == 1:
                moved = union(moved, _nested(found[0], below))
            elif isinstance(was, dict):
                kept(below, was, None, top or step)
        return result

    staying = kept(fields, old, new, "")
    return union(staying, moved)


def _places_of(value: Any, arrivals: list[tuple[Path, Any]], top: str) -> list[Path]:
    """The new fields that have this value. Nothing moves between the status and the rest."""
    return [
        path for path, new in arrivals if same(new, value) and (top == "f:status") == (path[0] == "f:status")
    ]


def _in_item(step: str, node: Json, old: Any, new: Any) -> Json:
    was, now = _named_by(step, old), _named_by(step, new)
    return _translated(node, was, now) if was and now else node


def _arrivals(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each field that only the new version has, with its value."""
    for name, value in new.items() if isinstance(new, dict) else ():
        before = old.get(name) if isinstance(old, dict) else None
        if before is None:
            yield (*path, f"f:{name}"), value
        if path or name != "metadata":
            yield from _arrivals(before, value, (*path, f"f:{name}"))


def _named_by(step: str, value: Any) -> Any:
    """The field or the list item that one key of a field set names, like `f:spec` or `k:{"name":"a"}`."""
    if isinstance(value, list) and step.startswith("k:"):
        return next(filter(ItemIndex({step: {}}).step_for, value), None)
    return value.get(step[2:]) if isinstance(value, dict) else None


def _nested(path: Path, node: Json) -> Json:
    return {path[0]: _nested(path[1:], node)} if path else node
