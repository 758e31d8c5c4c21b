"""Joining the changes that two reconcilers of one object have made to its record at the same time. Pure."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

from kopfstand.status.record import Record

_IDENTITIES: dict[str, Callable[[Any], Hashable]] = {
    "workflows": operator.attrgetter("name"),
    "externals": operator.attrgetter("identity"),
    "clusters": operator.attrgetter("identity"),
    "data": operator.attrgetter("identity"),
    "claims": operator.attrgetter("identity"),
    "strays": lambda stray: stray,
}


class Collision(Exception):
    """Both have changed the same entry."""


def merged(base: Record, ours: Record, theirs: Record) -> Record:
    """Their record with our changes. Raises `Collision`."""
    members = {}
    for name in Record.model_fields:
        values = [getattr(each, name) for each in (base, ours, theirs)]
        if identity := _IDENTITIES.get(name):
            tables = [{identity(entry): entry for entry in entries} for entries in values]
            entries = (_chosen(*(table.get(key) for table in tables)) for key in tables[2] | tables[1])
            members[name] = tuple(filter(None, entries))
        else:
            members[name] = _chosen(*values)
    return theirs.but(**members)


def _chosen(base: Any, ours: Any, theirs: Any) -> Any:
    if ours == base:
        return theirs
    if theirs == base:
        return ours
    # Even the same change is one that only one of two replicas may act on.
    raise Collision
