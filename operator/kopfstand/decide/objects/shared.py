"""`shared=`: lists that the server treats as one value, and that others add to.

`managedFields` cannot say whose an item of such a list is. So an annotation holds the items that we last
stated, and each write sends the live list, less those that we have dropped, and with those that it lacks.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.initial import Place, item_name, live_members, resolved
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, same, serialised
from kopfstand.model.kinds import Kind
from kopfstand.model.quantity import quantity_of


def declare_shared(paths: Sequence[str], body: Json, kind: Kind) -> tuple[list[Place], str]:
    """The places of the lists, and the mark with their items. One that is left out is stated as empty."""
    if isinstance(paths, str) or not all(isinstance(path, str) and path for path in paths):
        raise UsageError("shared= takes a list of paths, like shared=['imagePullSecrets']")
    places: dict[Place, list[Any]] = {}
    for path in paths:
        above, _, last = path.rpartition(".")
        parents = [*resolved(body, above)] if above else [()]
        if not parents or path.partition(".")[0] in ("metadata", "apiVersion", "kind") or "_" in last:
            raise UsageError(
                f"shared= names {path!r}, where this {kind.name} can have no list: spell the path as on the "
                "wire, like 'spec.template.spec.tolerations'"
            )
        for parent in parents:
            holder = _at(body, parent)
            if not isinstance(holder, dict) or not isinstance(items := holder.setdefault(last, []), list):
                raise UsageError(f"shared= names {path!r}, which is not a list in this {kind.name}")
            places[*parent, last] = items
    stated = serialised({_label(body, place): items for place, items in places.items()}, sort_keys=True)
    return list(places), stated.decode()


def with_others_items(sent: Json, required: Json, places: Sequence[Place], live: Json) -> tuple[Json, Json]:
    """What to send, with the others' items, and what we must own, which lacks each list that is right."""
    sent, required, before = copy.deepcopy(sent), copy.deepcopy(required), _last_stated(live)
    for place in places:
        holder, last = _at(sent, place[:-1]), place[-1]
        present = _live_at(sent, place, live)
        present = present if isinstance(present, list) else []
        # A child that we wrote before it had `shared=` has our items, with whatever the server made of them.
        unnoted = holder[last] if Marks.of(live).intent else []
        holder[last] = list(_merged(holder[last], before.get(_label(sent, place), unnoted), present))
        if same(holder[last], present):
            (_at(required, place[:-1]) or {}).pop(last, None)
    return sent, required


def _merged(stated: list[Any], before: list[Any], present: list[Any]) -> Iterator[Any]:
    free, missing, dropped = dict(enumerate(present)), [], set()
    for item in stated:
        if _claim(item, free, is_ours=item in before) is None:
            missing.append(item)
    for item in before:
        if item not in stated:
            dropped.add(_claim(item, free, is_ours=True))
    yield from (item for at, item in enumerate(present) if at not in dropped)
    yield from missing


def _claim(item: Any, free: dict[int, Any], is_ours: bool) -> int | None:
    """Take an item's live counterpart out of `free`. The server may have rewritten one of ours."""
    matches = _is_stored_as if is_ours else same
    alike = [at for at, other in free.items() if matches(item, other)]
    nearest = min(alike, key=lambda at: len(serialised(free[at])), default=None)
    if nearest is not None:
        del free[nearest]
    return nearest


def _is_stored_as(sent: Any, stored: Any) -> bool:
    """Whether the server may have made the one of the other: it adds defaults, and respells some values."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        # To a built-in kind, an empty text means that the field is not set.
        return all(
            value in (None, "") or _is_stored_as(value, stored.get(key)) for key, value in sent.items()
        )
    if isinstance(sent, list) and isinstance(stored, list):
        return len(sent) == len(stored) and all(map(_is_stored_as, sent, stored))
    if stored is None:
        return not sent
    if same(sent, stored):
        return True
    amount = quantity_of(sent)
    return amount is not None and amount == quantity_of(stored)


def _last_stated(live: Json) -> Json:
    try:
        stated = orjson.loads(Marks.of(live).shared or "{}")
    except orjson.JSONDecodeError:
        return {}
    return {k: v for k, v in stated.items() if isinstance(v, list)} if isinstance(stated, dict) else {}


def _at(value: Any, place: Place) -> Any:
    for step in place:
        try:
            value = value[step]
        except LookupError:
            return None
    return value


def _live_at(stated: Any, place: Place, live: Any) -> Any:
    for depth, step in enumerate(place):
        live, stated = live_members(stated, _tree(place[depth:]), live).get(step), stated[step]
    return live


def _tree(place: Place) -> Any:
    return {place[0]: _tree(place[1:])} if place else {}


def _label(body: Json, place: Place) -> str:
    """A place as text, in which an item goes by its name if it has one."""
    names = (
        item_name(_at(body, place[: depth + 1])) if isinstance(step, int) else None
        for depth, step in enumerate(place)
    )
    return ".".join(str(name or step) for name, step in zip(names, place, strict=True))
