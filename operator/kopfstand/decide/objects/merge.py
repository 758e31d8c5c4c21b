"""A forecast of what an apply makes of an object, and of which parts of the result are not ours.

The server merges by a schema that we do not have. But `managedFields` shows what matters of it: which
lists are keyed, and by what. That is enough to build trial objects for dry runs. The real change is always
left to the server, so a wrong forecast can make a repair fail, and cannot damage the object.
"""

import functools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from kopfstand.model.fields import ItemIndex, Path, node_at, union
from kopfstand.model.json import Json

_ABSENT: Any = object()
# Metadata holds the marks of others, and an apply to the main resource does not touch status.
_NEVER_IN_THE_WAY = ("f:apiVersion", "f:kind", "f:metadata", "f:status")


class Part(NamedTuple):
    """A field or list item of a stored object. `field` spells its path as the server's errors do."""

    path: Path
    field: str
    value: Any


_ROOT = Part((), "", None)


class _Member(NamedTuple):
    """One field or item, as stored and as stated. `step` is None for an item that nobody owns yet."""

    step: str | None
    name: str | None
    live: Any
    intent: Any


class Merge:
    """One intent over one stored object, which must have its `managedFields`."""

    def __init__(self, live: Json, intent: Json, field_manager: str) -> None:
        self.live, self._intent = live, intent
        entries = live["metadata"].get("managedFields", ())
        ours = [entry for entry in entries if is_apply_of(entry, field_manager)]
        self._ours: Json = ours[0].get("fieldsV1", {}) if ours else {}
        others = (entry.get("fieldsV1", {}) for entry in entries if entry not in ours)
        self._others: Json = functools.reduce(union, others, {})

    def result(self, without: Collection[Path] = ()) -> Json:
        """The object after the apply, less some of the parts that we do not state."""
        result: Json = self._merge(self.live, self._intent, self._ours, self._others, _ROOT, without, [])
        return result

    def foreign_parts(self) -> list[Part]:
        """The largest parts of the result of which we state nothing: defaults, and others' fields."""
        found: list[Part] = []
        self._merge(self.live, self._intent, self._ours, self._others, _ROOT, (), found)
        return [part for part in found if part.path[0] not in _NEVER_IN_THE_WAY]

    def pieces_of(self, part: Part) -> list[Part]:
        """The fields or items of a part. A list item is not divided, as the rest would be another item."""
        if not part.path[-1].startswith("f:"):
            return []
        node = node_at(self._others, part.path)
        members = _members(part.value, _ABSENT, {}, node) or ()
        return [_below(part, member, at) for at, member in enumerate(members) if member.step]

    def _merge(
        self,
        live: Any,
        intent: Any,
        ours: Json,
        others: Json,
        here: Part,
        without: Collection[Path],
        found: list[Part],
    ) -> Any:
        if (members := _members(live, intent, ours, others)) is None:
            return live if intent is _ABSENT else intent
        kept: list[tuple[str | None, Any]] = []
        for member in members:
            step, part = member.step or "", _below(here, member, len(kept))
            if member.intent is _ABSENT:
                if part.path in without or (step in ours and step not in others):
                    continue
                if member.step and intent is not _ABSENT:
                    found.append(part)
            below = ours.get(step, {}), others.get(step, {})
            kept.append((member.name, self._merge(member.live, member.intent, *below, part, without, found)))
        return dict(kept) if isinstance(live, dict) else [value for _, value in kept]


def is_apply_of(entry: Json, field_manager: str) -> bool:
    """Whether an entry of `managedFields` is this manager's apply to the main resource."""
    is_apply = entry["operation"] == "Apply" and entry.get("subresource") is None
    return is_apply and entry.get("manager") == field_manager


def _below(parent: Part, member: _Member, at: int) -> Part:
    field = f"{parent.field}[{at}]" if member.name is None else f"{parent.field}.{member.name}".lstrip(".")
    return Part((*parent.path, member.step or ""), field, member.live)


def _members(live: Any, intent: Any, ours: Json, others: Json) -> list[_Member] | None:
    """The members of a map or keyed list, or None for a value that an apply replaces whole."""
    if isinstance(live, dict) and (intent is _ABSENT or isinstance(intent, dict)):
        stated = {} if intent is _ABSENT else intent
        return [
            _Member(f"f:{k}", k, live.get(k, _ABSENT), stated.get(k, _ABSENT)) for k in {**live, **stated}
        ]
    node = {**others, **ours}
    if (
        not isinstance(live, list)
        or not (intent is _ABSENT or isinstance(intent, list))
        or not node.keys() - {"."}
    ):
        return None
    index, items = ItemIndex(node), [] if intent is _ABSENT else intent
    stored = [(index.step_for(item), item) for item in live]
    by_step = dict(stored)
    members = []
    for item, our_step in zip(items, ItemIndex(ours).steps_for(items), strict=True):
        # An item that leaves a key field to its default may not be the one that someone else has edited.
        step = our_step or (index.step_for(item) if index.has_whole_key(item) else None)
        members.append(_Member(step, None, by_step.get(step, _ABSENT) if step else _ABSENT, item))
    taken = {member.step for member in members} - {None}
    return members + [_Member(step, None, item, _ABSENT) for step, item in stored if step not in taken]


class Departure(NamedTuple):
    """A value of ours that the intent drops or changes. `aliases` are unstated siblings with that value."""

    path: Path
    dropped: bool
    aliases: tuple[Part, ...] = ()


def departures(live: Any, intent: Any, ours: Json, here: Part = _ROOT) -> Iterator[Departure]:
    """What an apply of `intent` takes away of the fields in `ours`."""
    members = _members(live, intent, ours, {}) or []
    unstated: dict[str, list[Part]] = {}
    for at, member in enumerate(members):
        is_unstated = member.intent is _ABSENT and member.step not in ours
        if is_unstated and member.name and isinstance(member.live, str):
            unstated.setdefault(member.live, []).append(_below(here, member, at))
    for at, member in enumerate(members):
        if member.step not in ours or member.live is _ABSENT or member.live == member.intent:
            continue
        part, node, dropped = _below(here, member, at), ours[member.step], member.intent is _ABSENT
        if node.keys() - {"."} and not (dropped and member.name is None):
            yield from departures(member.live, member.intent, node, part)
        else:
            aliases = unstated.get(member.live, []) if isinstance(member.live, str) else []
            if aliases or dropped:
                yield Departure(part.path, dropped, tuple(aliases))
