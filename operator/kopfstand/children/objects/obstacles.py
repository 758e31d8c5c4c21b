"""Clearing away what stands between a child and what was stated.

Server-side apply changes and removes only fields that we own. So a default or someone's edit can block it:
the other member of a union, a list item whose key was edited, or the deprecated alias of a field. There is
one remedy for all of these, and it needs no table of fields:

1. Find the obstacles by asking the server. Dry runs of the object without some of its foreign parts show
   the fewest that must go.
2. Move those parts into our own entry of `managedFields`. That changes no value.
3. Apply as usual. The parts are now ours and no longer stated, so the server removes them in the same
   write that makes our change.

If the operator stops after the second step, the next pass finishes the job.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from kopfstand.client.errors import Invalid
from kopfstand.decide.objects.intent import Child
from kopfstand.decide.objects.merge import Departure, Merge, Part
from kopfstand.effects.protocol import Effects
from kopfstand.model.fields import Path
from kopfstand.model.json import Json, difference

# The most parts that are tried for one refusal, starting with those nearest to the refused fields.
_MOST_TRIALS = 64

# Each refused field, without its list indexes, and the sort of refusal.
_Complaints = Counter[tuple[str, str]]


class Obstacles:
    """The search for what is in the way of one apply. It sends only dry runs."""

    def __init__(self, effects: Effects, child: Child, merge: Merge) -> None:
        self._effects, self._child, self._merge = effects, child, merge

    async def preview(self, without: Collection[Part]) -> Json:
        """What the server would store if these parts went. Raises `Invalid` if it would refuse."""
        patch = difference(self._merge.live, self._merge.result({part.path for part in without}))
        return await self._effects.preview("merge", self._child.kind, self._child.key, patch)

    async def aliases(self, leaving: Sequence[Departure], gone: Sequence[Part] = ()) -> list[Part]:
        """The fields from which the server would copy back a value that we drop or change, once `gone` is."""
        found = []
        for departure in leaving:
            for alias in departure.aliases:
                try:
                    with_it, without_it = await self.preview(gone), await self.preview([*gone, alias])
                except Invalid:
                    continue
                is_copied_back = _value_at(with_it, alias, departure.path) == alias.value
                if is_copied_back and _value_at(without_it, alias, departure.path) != alias.value:
                    found.append(alias)
        return found

    async def behind_refusal(self) -> list[Part]:
        """The fewest foreign parts without which the server takes the change, or none if that never does."""
        complaints, fields = await self._complaints(())
        untried, removed = self._merge.foreign_parts(), list[Part]()
        for _ in range(min(len(untried), _MOST_TRIALS)):
            if not complaints:
                break
            part = max(untried, key=lambda each: _closeness(each.field, fields))
            untried.remove(part)
            after, fields_after = await self._complaints([*removed, part])
            # A part that makes no difference alone may make one with the next, so it stays out for now.
            if complaints - after or not after - complaints:
                removed, complaints, fields = [*removed, part], after, fields_after
        return [] if complaints else await self._fewest(removed, [])

    async def _fewest(self, parts: list[Part], others: list[Part]) -> list[Part]:
        """Put back each part, or each piece of one, that need not go. With `others` gone too, all pass."""
        needed = list(parts)
        for part in parts:
            rest = [other for other in needed if other is not part]
            gone = [*others, *rest]
            if await self._passes(gone):
                needed = rest
                continue
            pieces = self._merge.pieces_of(part)
            if len(pieces) > 1 and await self._passes([*gone, *pieces]):
                fewer = await self._fewest(pieces, gone) if len(pieces) <= _MOST_TRIALS else pieces
                needed = rest + (fewer if fewer != pieces else [part])
        return needed

    async def _passes(self, without: Collection[Part]) -> bool:
        complaints, _ = await self._complaints(without)
        return not complaints

    async def _complaints(self, without: Collection[Part]) -> tuple[_Complaints, list[str]]:
        try:
            await self.preview(without)
        except Invalid as error:
            causes = error.details.get("causes") or [{}]
            fields = [cause.get("field", "") for cause in causes]
            sorts = [
                (re.sub(r"\[\d+\]", "", field), cause.get("reason", ""))
                for field, cause in zip(fields, causes, strict=True)
            ]
            return Counter(sorts), fields
        return Counter(), []


def _steps(field: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", field)


def _closeness(field: str, refused: Sequence[str]) -> int:
    """How many leading steps a field shares with the nearest of the refused ones."""
    return max(_shared_steps(field, other) for other in refused)


def _shared_steps(field: str, other: str) -> int:
    pairs = zip(_steps(field), _steps(other), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _value_at(obj: Json, sibling: Part, path: Path) -> object:
    """The value at `path`, which is a field beside `sibling`."""
    value: object = obj
    for step in (*_steps(sibling.field)[:-1], path[-1].removeprefix("f:")):
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value
