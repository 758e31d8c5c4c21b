"""The condition DeletionHeld, which names what the gate keeps until a person decides. Pure."""

from collections.abc import Sequence

from kopfstand.model.json import Json
from kopfstand.model.names import LET_GO_ANNOTATION
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.pass_state.gate import Candidate, Decision, Motive
from kopfstand.status.conditions import (
    DELETION_HELD,
    NO_LONGER_SELECTED,
    NO_LONGER_STATED,
    NOT_RECREATED,
    cut,
    is_our_hold,
    no_longer_selected_by,
)
from kopfstand.status.intent import status_of

_MOST_NAMED = 100
_REASONS = {
    Motive.PRUNE: NO_LONGER_STATED,
    Motive.RECREATE: NOT_RECREATED,
    Motive.LET_GO: NO_LONGER_SELECTED,
}


def condition_for(held: Sequence[Decision], operator: str) -> Json:
    """The condition that names each held deletion, and says how to end the hold."""
    held = sorted(held, key=lambda decision: decision.candidate.name)
    names = [f"{each.candidate.name} ({each.reason})" for each in held[:_MOST_NAMED]]
    if len(held) > _MOST_NAMED:
        names.append(f"and {len(held) - _MOST_NAMED} more")
    motive = held[0].motive
    if motive is Motive.LET_GO:
        message = (
            f"{no_longer_selected_by(operator)}, so it is not reconciled, and nothing "
            f"is deleted. Held: {'; '.join(names)}. Mend the filter or the object. The annotation "
            f"{LET_GO_ANNOTATION}={operator} would run its cleanup and delete its children."
        )
    else:
        message = (
            f"Not deleted, as data could be lost: {'; '.join(names)}. State each as before, or with "
            f"keep=True."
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


def is_named_as_held(obj: Snapshot, candidate: Candidate) -> bool:
    """Whether an object shows that this child of it is held because it was left out."""
    message = (stored_hold(obj) or {}).get("message", "")
    return f" {candidate.name} (" in message and not is_held_unselected(obj)
