"""Slowing down a fight, in which another writer undoes our write and that makes us write again.

Left alone, two controllers would trade writes as fast as the server takes them, and neither would say
so. A round is one such rewrite. Rounds that follow each other closely count up, the first few are free,
and each later one doubles the wait before the next. A quiet spell ends the fight. Pure.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from kopfstand.client.backoff import backoff
from kopfstand.controller.schedule import Timing
from kopfstand.model.fields import contested
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.result import ChildChange
from kopfstand.status.intent import Stored

# A fight is over when no round has come for this long after its wait.
_TRUCE = 2.0
_FREE_ROUNDS = 3
# A handler may well rewrite a child in steps as its status moves. This many without a pause is a loop.
_FREE_STEPS = 20
# A child serves traffic, so its repair never waits longer than this.
LONGEST_CHILD_WAIT = 5.0


class Fight(NamedTuple):
    """The rounds so far over each thing that is contested, and when we may write again."""

    rounds: Mapping[Hashable, int]
    delay: float
    not_before: float


def next_round(fight: Fight | None, stakes: Mapping[Hashable, int], now: float, timing: Timing) -> Fight:
    """The fight after another round. `stakes` has each thing that was rewritten, with its free rounds."""
    earlier = fight.rounds if fight and now < fight.not_before + _TRUCE else {}
    rounds = {stake: earlier.get(stake, 0) + 1 for stake in stakes}
    excess = max(rounds[stake] - free for stake, free in stakes.items())
    delay = backoff(excess, timing.backoff_min, timing.backoff_max, luck=1) if excess > 0 else 0.0
    return Fight(rounds, delay, now + delay)


STATUS_STAKES: Mapping[Hashable, int] = {"status": _FREE_ROUNDS}
# Each round of this fight runs a cleanup and deletes children, so only the first is free.
LET_GO_STAKES: Mapping[Hashable, int] = {"letting go": 1}
LET_GO_FIGHT = (
    "This object is not selected here, but another install of this operator keeps taking it on, so letting "
    "it go is slowed. Give the two installs different names, or divide the objects with the setting "
    "label_selector."
)


def child_stakes(rewritten: list[ChildChange]) -> dict[Hashable, int]:
    """What is at stake when children are written again because they changed."""
    stakes: dict[Hashable, int] = {}
    for change in rewritten:
        stakes[change.kind, change.key] = _FREE_STEPS
        for rival in change.rivals or [None]:
            stakes[change.kind, change.key, change.written, rival] = _FREE_ROUNDS
    return stakes


def describe_child_fight(change: ChildChange) -> str:
    """The warning about a child that has to be written again and again."""
    child = change.kind.describe(change.key)
    if change.rivals:
        managers = ", ".join(sorted({repr(rival.manager) for rival in change.rivals}))
        fields = ", ".join(sorted({rival.field for rival in change.rivals})[:5])
        return (
            f"The field manager {managers} keeps changing {fields} of {child}, so repairs are slowed. "
            "If that is a list which both add to, name it in ctx.apply(..., shared=[...])."
        )
    return (
        f"{child} has to be written again and again, so that is slowed. Someone keeps removing it or its "
        "fields, a second copy of this operator is running, or the handler states something new on each pass."
    )


def describe_status_fight(old: Snapshot, new: Snapshot, field_manager: str) -> str:
    """The warning about a status that is taken from us again and again."""
    managers = ", ".join(sorted(set(_status_rivals(old, new, field_manager))))
    who = f"The field manager {managers}" if managers else "Another writer"
    return f"{who} keeps changing our status fields, so they are restored slowly: see `kopfstand owners`."


def _status_rivals(old: Snapshot, new: Snapshot, field_manager: str) -> Iterator[str]:
    stated = {"status": Stored.of(old, field_manager).owned()}
    ours = new.applied_by(field_manager, "status")
    return (repr(entry.manager) for entry in new.entries() if any(contested(stated, entry.fields, ours)))
