"""What the operator has created outside the cluster and not deleted, as its own calls show. Pure."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import orjson

from kopfstand.model.calls import Call
from kopfstand.model.json import Json
from kopfstand.testing.verification.states import Difference


class _Made(NamedTuple):
    call: Call
    # What `create` returned, which tells a second resource from the same one made twice.
    found: Any
    fields: str | None


class Ledger:
    """Hears of each call that has really been made, even if the operator never got its answer."""

    def __init__(self) -> None:
        self._made: defaultdict[Hashable, list[_Made]] = defaultdict(list)
        self._orphans: set[Hashable] = set()
        self._deleted: set[tuple[Hashable, str | None]] = set()
        self.duplicates: list[Difference] = []

    def note(self, call: Call, result: Any) -> None:
        """Take in one call of an `External`'s method."""
        made = self._made[call.about]
        (self._orphans.add if call.is_orphan else self._orphans.discard)(call.about)
        if call.method == "create" and not any(each.found == result for each in made):
            if any(each.fields == call.fields for each in made):
                self.duplicates.append(
                    Difference(_name_of(call), "was created a second time, while it existed")
                )
            made.append(_Made(call, result, call.fields))
        elif call.method == "update" and made:
            made[-1] = made[-1]._replace(fields=call.fields)
        elif call.method == "delete" and made:
            alike = [each for each in made if each.fields == call.fields]
            # A slow deletion is asked for many times, and must not count for another resource too.
            if alike or (call.about, call.fields) not in self._deleted:
                made.remove((alike or made)[-1])
            self._deleted.add((call.about, call.fields))

    def objects(self) -> list[Json]:
        """Each resource that exists, in the form of an object, for the end state.

        Orphans outlive their run.
        """
        return [
            {
                "apiVersion": "",
                "kind": made[-1].call.type,
                "metadata": {"name": _name_of(made[-1].call).partition("/")[2]},
                "spec": orjson.loads(made[-1].fields or "{}"),
            }
            for about, made in self._made.items()
            if made and about not in self._orphans
        ]

    @property
    def has_orphans(self) -> bool:
        """Whether something outside was meant to outlive its owner."""
        return bool(self._orphans)

    def leaks(self) -> Iterator[Difference]:
        """What is left, now that its owner has gone."""
        for about, made in self._made.items():
            if made and about not in self._orphans:
                yield Difference(
                    _name_of(made[0].call), "was created outside the cluster, and is never deleted"
                )


def _name_of(call: Call) -> str:
    return f"{call.type}/{orjson.loads(call.fields or '{}').get('name', '')}"
