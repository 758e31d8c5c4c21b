"""Atomic lists that several controllers write, such as `status.parents` of Gateway API. Pure.

The server merges nothing in an atomic list: each write replaces it, and its last writer owns all of it. So
`managedFields` cannot tell whose an entry is, and only the entry's key can. A `SharedList` is written as
everyone's entries with ours brought up to date, under the version that those entries were read at.

Without that marker, a handler can only copy the others' entries from the object that it was given. If the
list has changed since, its copy is stale, and must not be written.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from kopfstand.model.errors import UsageError
from kopfstand.model.fields import ItemIndex
from kopfstand.model.json import Json, same
from kopfstand.model.markers import SharedList
from kopfstand.model.shape import FieldPath, value_at, with_value
from kopfstand.status.matching import counterparts

SharedLists = Mapping[FieldPath, SharedList]


def _entries(status: Json, path: FieldPath) -> list[Any]:
    entries = value_at(status, path)
    return entries if isinstance(entries, list) else []


def _is_ours(entry: Any, marker: SharedList) -> bool:
    return isinstance(entry, dict) and entry.get(marker.key) == marker.value


def owns(node: Json, path: FieldPath) -> bool:
    """Whether a field set has the list at `path`."""
    return value_at(node, tuple(f"f:{name}" for name in path)) is not None


def only_our_entries(fields: Json, seen: Json, lists: SharedLists) -> Json:
    """Stated fields without the entries that were copied from other controllers, and with our key on ours."""
    for path, marker in lists.items():
        if value_at(fields, path) is None:
            continue
        known = [
            marker.value,
            *(entry.get(marker.key) for entry in _entries(seen, path) if isinstance(entry, dict)),
        ]
        entries = [{marker.key: marker.value, **entry} for entry in _entries(fields, path)]
        if strays := [entry[marker.key] for entry in entries if entry[marker.key] not in known]:
            raise UsageError(
                f"status.{'.'.join(path)} has an entry with {marker.key}={strays[0]!r}, which is not ours "
                f"to write: use {marker.value!r}, as its SharedList says"
            )
        fields = with_value(fields, path, [entry for entry in entries if _is_ours(entry, marker)])
    return fields


def with_our_entries(part: Json, status: Json, lists: SharedLists) -> Json:
    """A part of `status`, in which each shared list holds just our entries, whoever wrote the list last."""
    for path, marker in lists.items():
        part = with_value(
            part, path, [entry for entry in _entries(status, path) if _is_ours(entry, marker)] or None
        )
    return part


def with_all_entries(fields: Json, stored: Json, node: Json, lists: SharedLists) -> Json:
    """Stated fields, with our entries merged into each stored list. Every entry keeps its place."""
    for path, marker in lists.items():
        stated, entries = _entries(fields, path), _entries(stored, path)
        ours = [at for at, entry in enumerate(entries) if _is_ours(entry, marker)]
        places = counterparts(stated, [entries[at] for at in ours])
        updated = {ours[place]: stated[at] for at, place in places.items()}
        merged = [
            updated.get(at, entry) for at, entry in enumerate(entries) if at in updated or at not in ours
        ]
        merged += [entry for at, entry in enumerate(stated) if at not in places]
        # Leaving out a list that we own would remove all of it. And a schema may require an empty list
        # beside the other fields that are stated.
        needed = (
            stated
            or ours
            or owns(node, path)
            or (value_at(fields, path) == [] and with_value(fields, path, None))
        )
        fields = with_value(fields, path, merged if needed else None)
    return fields


def without_settled(status: Json, stored: Json, node: Json, lists: SharedLists) -> Json:
    """A status without the shared lists that are right as they are, though someone else wrote them last."""
    for path in lists:
        if not owns(node, path) and same(value_at(status, path), value_at(stored, path)):
            status = with_value(status, path, None)
    return status


def overtaken(stated: Any, seen: Any, stored: Any, theirs: Json, path: str = "status") -> Iterator[str]:
    """Each atomic list or map that we state, and that its owner has changed since it was `seen`."""
    if not theirs:
        if isinstance(stored, list | dict) and stored and not same(stored, seen) and not same(stored, stated):
            yield path
    elif isinstance(stated, dict) and isinstance(stored, dict):
        for name, value in stated.items():
            if (below := theirs.get(f"f:{name}")) is not None:
                yield from overtaken(
                    value, value_at(seen, (name,)), stored.get(name), below, f"{path}.{name}"
                )
    elif isinstance(stated, list) and isinstance(stored, list):
        index = ItemIndex(theirs)
        before = {index.step_for(item): item for item in seen} if isinstance(seen, list) else {}
        now = {index.step_for(item): item for item in stored}
        for at, item in enumerate(stated):
            if step := index.step_for(item):
                yield from overtaken(item, before.get(step), now.get(step), theirs[step], f"{path}[{at}]")
