"""Which member of a replicated system may be disturbed next."""

from collections.abc import Sequence
from typing import NamedTuple


class Member(NamedTuple):
    """What is known of one member. One that `is_due` must be changed or removed."""

    name: str
    is_due: bool = False
    is_healthy: bool = False
    # Whether Kubernetes too finds it unready.
    is_down: bool = True
    # Whether it is being deleted, or has yet to be made.
    is_in_transit: bool = False


class Standing(NamedTuple):
    """The member whose turn is next, and the one for which that waits. With neither, the roll is over."""

    next: str | None = None
    awaited: str | None = None


def standing_of(members: Sequence[Member]) -> Standing:
    """`members` are in the order in which they should go."""
    due = [each for each in members if each.is_due and not each.is_in_transit]
    unhealthy = [each for each in members if each.is_in_transit or not each.is_healthy]
    in_transit = [each for each in members if each.is_in_transit]
    # A check that fails for all, as when the operator cannot reach them, must not take one after another.
    is_doubtful = any(not each.is_due for each in unhealthy)
    broken = [each for each in due if not each.is_healthy and (each.is_down or not is_doubtful)]
    if broken and not in_transit:
        return Standing(broken[0].name)
    first = next(iter(broken or due), None)
    awaited = next((each for each in (*in_transit, *unhealthy) if each is not first), None)
    return Standing(first.name if first else None, awaited.name if awaited else None)
