"""Telling which stored item of a list a stated one stands for. Pure.

That decides whether an item's conditions keep their times, and whether it keeps its place. A ListMap says
by what its items are known. For any other list we go by an item's name, or else by its text and its
references, since counts and conditions are what changes.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from kopfstand.model.fields import within
from kopfstand.model.json import canonical

# Stored items can have more members than were stated. Matching those is quadratic, so it stops at this.
_MOST_COMPARISONS = 10_000


def counterparts(stated: list[Any], stored: list[Any], keys: Sequence[str] = ()) -> dict[int, int]:
    """For each stated item that is already stored, its index and the index of the stored one."""
    identities = [_identity(item, keys) for item in stated]
    free: dict[Hashable, list[int]] = {}
    for at in reversed(range(len(stored))):
        free.setdefault(canonical(_identity(stored[at], keys)), []).append(at)
    found = {
        at: places.pop()
        for at, identity in enumerate(identities)
        if (places := free.get(canonical(identity)))
    }
    left = sorted(at for places in free.values() for at in places)
    if len(left) * (len(stated) - len(found)) <= _MOST_COMPARISONS:
        for at, identity in enumerate(identities):
            if at in found:
                continue
            place = next((place for place in left if within(identity, stored[place])), None)
            if place is not None:
                found[at] = place
                left.remove(place)
    return found


def _identity(item: Any, keys: Sequence[str]) -> Any:
    if not isinstance(item, dict):
        return item
    names = keys or (["name"] if "name" in item else [])
    if names:
        return {name: item[name] for name in (*names, "namespace") if name in item}
    return {
        name: value
        for name, value in item.items()
        if isinstance(value, str | dict) and not _is_condition(value)
    }


def _is_condition(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value and "status" in value
