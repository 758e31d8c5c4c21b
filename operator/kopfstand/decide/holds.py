"""The condition DeletionHeld, which names what the gate keeps until a person decides."""

from collections.abc import Sequence
from typing import NamedTuple

from kopfstand.decide.gate import Candidate, Decision, Knowledge, Motive, decide
from kopfstand.model.json import Json
from kopfstand.model.names import LET_GO_ANNOTATION
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.conditions import (
    DELETION_HELD,
    NO_LONGER_SELECTED,
    NO_LONGER_STATED,
    NOT_RECREATED,
    cut,
    is_our_hold,
)
from kopfstand.status.intent import status_of

_MOST_NAMED = 100
_REASONS = {
    Motive.PRUNE: NO_LONGER_STATED,
    Motive.ASKED: NO_LONGER_STATED,
    Motive.RECREATE: NOT_RECREATED,
    Motive.LET_GO: NO_LONGER_SELECTED,
}


class Hold(NamedTuple):
    """The condition of an object whose deletions are held, and how many those are."""

    condition: Json
    deletions: int


def condition_for(held: Sequence[Decision], operator: str) -> Json:
    """The condition that names each held deletion, and says how to end the hold."""
    held = sorted(held, key=lambda decision: decision.candidate.name)
    names = [f"{each.candidate.name} ({each.reason})" for each in held[:_MOST_NAMED]]
    if len(held) > _MOST_NAMED:
        names.append(f"and {len(held) - _MOST_NAMED} more")
    motive = held[0].motive
    if motive is Motive.LET_GO:
        message = (
            f"The filter of {operator} no longer selects this object, so it is not reconciled, and nothing "
            f"is deleted. Held: {'; '.join(names)}. Mend the filter or the object. The annotation "
            f"{LET_GO_ANNOTATION}={operator} would run its cleanup and delete its children."
        )
    else:
        message = (
            f"Not deleted, as data could be lost: {'; '.join(names)}. State each as before, or with "
            f"keep=True. `kopfstand kept` says how to be rid of it."
        )
    return {"type": DELETION_HELD, "status": "True", "reason": _REASONS[motive], "message": cut(message)}


def stored_hold(obj: Snapshot) -> Json | None:
    """The condition as an object has it. An author's own condition of that type does not count."""
    if DELETION_HELD.encode() not in obj.body:
        return None
    return next(filter(is_our_hold, conditions_in(status_of(obj))), None)


def is_held_unselected(obj: Snapshot) -> bool:
    """Whether an object shows that it is held because a filter no longer selects it."""
    return (stored_hold(obj) or {}).get("reason") == _REASONS[Motive.LET_GO]


def still_held(
    known: Sequence[Decision] | None, unstated: Sequence[Candidate] | None, protect_data: bool
) -> tuple[Sequence[Decision], int | None]:
    """After a pass that has ended early: what is still held, and how many more children may be.

    Such a pass cannot tell a child that is left out from one that it has not come to. So it goes by what the
    last complete pass has held, if that is `known`. `unstated` is None if the children could not be listed.
    """
    if unstated is None:
        return known or (), None
    data = {each.uid for each in unstated if decide(each, Motive.PRUNE, Knowledge(protect_data)).is_held}
    if known is None:
        return (), len(data)
    # A held key has the uid of its Secret or ConfigMap, with "#" and the key after it.
    return [each for each in known if each.candidate.uid.partition("#")[0] in data], 0


def hold_after(obj: Snapshot, held: Sequence[Decision], unsure: int | None, operator: str) -> Hold | None:
    """What an object shows as held. `held` and `unsure` are what `still_held` returns.

    While more children may be held, they count too, and the stored condition stays.
    """
    if unsure != 0 and (stored := stored_hold(obj)):
        return Hold(stored, max(len(held) + (unsure or 0), 1))
    return Hold(condition_for(held, operator), len(held)) if held else None
