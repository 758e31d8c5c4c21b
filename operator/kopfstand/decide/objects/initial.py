"""`initial=`: the values of a child that count only while the live object has none.

A path that the author wrote is first resolved against the stated body, into the places that it names. The
intent's digest is taken without the values at those places, so a password that is generated anew on each pass
is no change. Each write then carries whatever the live object has there.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kopfstand.model.errors import UsageError
from kopfstand.model.fields import within
from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Kind

# The keys and indexes that lead from a body to one of its values.
Place = tuple[str | int, ...]
# The places in a body, as a tree. Each key or index leads to those below it, and each leaf is a place.
Places = dict[str | int, "Places"]


def places_of(paths: Sequence[str], body: Json, kind: Kind) -> Places:
    """The places that the paths name in a stated body. Raises `UsageError` for a path that names none."""
    if isinstance(paths, str) or not all(isinstance(path, str) for path in paths):
        raise UsageError("initial= takes a list of paths, like initial=['data.password']")
    found: list[Place] = []
    for path in paths:
        spelled = with_data_spelled(path, kind)
        head, named = spelled.partition(".")[0], list(resolved(body, spelled))
        if not named:
            hint = ""
            if body.get(head) and isinstance(body[head], dict):
                beside = ", ".join(f"{head}.{key}" for key in body[head])
                hint = f". It states {beside:.300}"
            raise UsageError(
                f"initial= names {path!r}, which this {kind.name} does not state: spell the path as on the "
                f"wire, like 'spec.ports.*.nodePort'{hint}"
            )
        if head in ("apiVersion", "kind") or (head == "metadata" and not all(map(_is_one_mark, named))):
            raise UsageError(f"initial= cannot name {path!r}: of the metadata, name one label or annotation")
        found += named
    tree: Places = {}
    # A place inside another adds nothing, so the outer one comes last and replaces it.
    for *parents, last in sorted(found, key=len, reverse=True):
        node = tree
        for step in parents:
            node = node.setdefault(step, {})
        node[last] = {}
    return tree


def with_data_spelled(path: str, kind: Kind) -> str:
    """A path with `data` in place of a Secret's `stringData`."""
    head, dot, rest = path.partition(".")
    return f"data{dot}{rest}" if kind == SECRET and head in ("stringData", "string_data") else path


def _is_one_mark(place: Place) -> bool:
    return len(place) == 3 and place[1] in ("labels", "annotations")


def resolved(value: Any, path: str) -> Iterator[Place]:
    """The places that a path names.

    A key may itself have dots, as `tls.key` does, so the path is matched against the stated keys.
    """
    if not isinstance(value, dict | list):
        return
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        for spelling in ("*", step) if isinstance(step, str) else ("*",):
            if path == spelling and member is not None:
                yield (step,)
            elif path.startswith(f"{spelling}."):
                yield from ((step, *rest) for rest in resolved(member, path[len(spelling) + 1 :]))


def blanked(stated: Any, places: Places) -> Any:
    """A stated value with None at each place."""
    copy = stated.copy()
    for step, below in places.items():
        copy[step] = blanked(stated[step], below) if below else None
    return copy


def with_live_values(stated: Any, places: Places, live: Any) -> tuple[Any, Any]:
    """What to send, which has the live values at the places, and what we must own, which lacks those."""
    sent, owned = stated.copy(), stated.copy()
    present = live_members(stated, places, live)
    for step, below in sorted(places.items(), reverse=True):
        if present.get(step) is None:
            continue
        if below:
            sent[step], owned[step] = with_live_values(stated[step], below, present[step])
        else:
            sent[step] = present[step]
            del owned[step]
    return sent, owned


def live_members(stated: Any, places: Places, live: Any) -> dict[Any, Any]:
    """The live member for each key or index of a stated map or list.

    An item is known by its name. One without a name is known by its other fields, or else by its position.
    """
    if not isinstance(stated, list) or not isinstance(live, list):
        return live if isinstance(live, dict) and isinstance(stated, dict) else {}
    free, found = dict(enumerate(live)), {}
    for at, (item, rest) in enumerate(zip(stated, blanked(stated, places), strict=True)):
        name = item_name(item)
        for place, other in free.items():
            is_same = item_name(other) == name if name else within(rest, other)
            if is_same:
                found[at] = free.pop(place)
                break
    for at, item in enumerate(stated):
        if at not in found and at in free and not item_name(item):
            found[at] = free.pop(at)
    return found


def item_name(item: Any) -> Any:
    """The name of a list's item, if it has one."""
    if not isinstance(item, dict):
        return None
    return item.get("name") or item_name(item.get("metadata"))
