"""The problems that a pass meets, and the verdict that follows from them.

A handler can catch any error and go on. So each part of a pass notes what has gone wrong in one list, and
that list decides whether the object is Ready, whether the pass is retried, and whether it may prune.
"""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from kopfstand.decide.gate import Decision
from kopfstand.status.outcome import Outcome, State


class Trouble(Enum):
    """What a problem means for the object."""

    # The object is not ready, and a change will wake it.
    WAITING = auto()
    # The object is not ready, and trying again cannot help.
    STALLED = auto()
    # Something is not as stated yet, but its work is going as it should. This is no failure.
    UNDER_WAY = auto()
    # Something is not as stated, and only a retry can put it right.
    FAILED = auto()
    # The object may be ready, but the pass has not seen all that it asked about.
    UNSEEN = auto()
    # The object may be ready, but a deletion is kept back until a person decides.
    HELD = auto()


class Problem(NamedTuple):
    """One thing that is not as it should be."""

    trouble: Trouble
    reason: str = ""
    message: str = ""
    # What it is about, if a later attempt in the same pass can resolve it.
    subject: Hashable = None
    # Why the handler may have left out children that it wants. With any such gap, nothing is pruned.
    gap: str | None = None
    # When to look again at work that is under way.
    after: float | None = None
    # What the gate has said of a deletion that is held.
    decision: Decision | None = None


def problem_of(ending: Outcome, subject: Hashable = None, gap: str | None = None) -> Problem:
    """The problem that remains if a handler catches the error that would have ended its pass this way."""
    if ending.state is State.UNDER_WAY:
        return Problem(Trouble.UNDER_WAY, ending.reason, ending.message, subject, gap, ending.after)
    return Problem(Trouble.FAILED, ending.reason, ending.message, subject, gap)


def verdict(returned: Outcome, problems: Sequence[Problem], is_cleanup: bool) -> Outcome:
    """How a pass ends whose handler has returned. The first problem of the gravest sort gives the reason."""
    if not problems:
        return returned
    ranks = [(Trouble.STALLED,), (Trouble.WAITING,), (Trouble.FAILED, Trouble.UNDER_WAY)]
    # A cleanup that goes on past a child does so on purpose, and must be able to finish.
    for rank in ranks[:2] if is_cleanup else ranks:
        if first := next((each for each in problems if each.trouble in rank), None):
            state = State.STALLED if first.trouble is Trouble.STALLED else State.UNREADY
            after = min((each.after for each in problems if each.after is not None), default=None)
            return returned._replace(state=state, reason=first.reason, message=first.message, after=after)
    return returned


def first_gap(problems: Sequence[Problem]) -> str | None:
    """Why the pass may not have seen everything, or None if it has."""
    return next((each.gap for each in problems if each.gap), None)


def held_among(problems: Sequence[Problem]) -> tuple[Decision, ...]:
    """The deletions that are held, each of them once."""
    if not problems:
        return ()
    return tuple({each.decision.candidate.uid: each.decision for each in problems if each.decision}.values())
