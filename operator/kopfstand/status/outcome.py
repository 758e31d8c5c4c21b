"""How a pass ended, and the conditions that say so."""

import datetime
import functools
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from kopfstand.client.redaction import is_redacted
from kopfstand.model.errors import UsageError, text_of
from kopfstand.model.json import Json
from kopfstand.model.shape import Shape, shape_of
from kopfstand.model.status import stated
from kopfstand.status.conditions import (
    PAUSE_REASON,
    PAUSED,
    READY,
    REASON,
    RECONCILING,
    STALLED,
    checked_reason,
    cut,
)

Seconds = float | datetime.timedelta


def seconds(duration: Seconds) -> float:
    """A duration as a number of seconds."""
    return duration.total_seconds() if isinstance(duration, datetime.timedelta) else float(duration)


class _Verdict(Exception):
    def __init__(self, reason: str, message: str = "", status: Any = None) -> None:
        self.reason = checked_reason(reason)
        self.message = str(message)
        self.status = status
        super().__init__(f"{reason}: {message}" if message else reason)


class NotReady(_Verdict):
    """Raise this to stop a pass whose object is not there yet. It ends with Ready=False and Reconciling=True.

    The last good status fields and all children are kept. To state the rest and still be not ready, call
    `ctx.not_ready` instead.

    Args:
        reason: One CamelCase word.
        message: A sentence for people.
        after: When to run again. By default that is on backoff. A change wakes the object sooner.
        status: Fields to lay over the last good status.

    Example:
        if not await ctx.get(V1Secret, "license"):
            raise NotReady("LicenseMissing", "Create the Secret `license`.")
    """

    def __init__(
        self, reason: str, message: str = "", after: Seconds | None = None, status: Any = None
    ) -> None:
        super().__init__(reason, message, status)
        self.after = None if after is None else seconds(after)


class Stalled(_Verdict):
    """Raise this when trying again cannot help. The pass ends with Ready=False and Stalled=True.

    The object runs again only when it is woken. The arguments are those of `NotReady`.

    Example:
        if greeting.spec.who == "world":
            raise Stalled("TooManyPeople", "Name one person in spec.who.")
    """


class ChildNotOwned(NotReady):
    """The name of a child is taken by an object that this owner may not have, so that object was left alone.

    `ctx.apply` raises it. It is a `NotReady`, so a pass that does not catch it is retried.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__("ChildNotOwned", message)


class UnderWay(NotReady):
    """Ends a pass that waits for work which is going as it should. There is no Warning, and no backoff."""


class Outdated(NotReady):
    """Ends a pass with no status, as it has found that it does not know enough. Another follows."""


class Paused(_Verdict):
    """Raise this to leave everything as it is: the status fields, Ready and the children.

    The condition Paused=True shows, with `message`, until a pass ends in another way. The object runs again
    when it is woken.

    Example:
        if greeting.metadata.annotations.get("paused") != "no":
            raise Paused("Set the annotation paused=no to go on.")
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(PAUSE_REASON, message)


class State(Enum):
    """The ways in which a pass can end."""

    READY = "ready"
    # The handler has stated everything and returned, but called `ctx.not_ready`.
    UNREADY = "unready"
    # The handler has raised NotReady part of the way through.
    WAITING = "not_ready"
    # The pass has ended early to wait for a step of a workflow, or for an outside resource to show.
    UNDER_WAY = "under_way"
    PAUSED = "paused"
    STALLED = "stalled"
    FAILED = "error"
    # The record or a list in the status changed during the pass, so another pass will write the status.
    OVERTAKEN = "overtaken"
    # Cleanup has finished, and other finalizers still hold the object.
    FINISHED = "finished"

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether the handler got to state everything, so that what it left out can go."""
        return self is State.READY or self is State.UNREADY

    @functools.cached_property
    def is_failure(self) -> bool:
        """Whether something has gone wrong that deserves a Warning."""
        return not self.is_complete and self not in (State.PAUSED, State.OVERTAKEN, State.UNDER_WAY)


class Outcome(NamedTuple):
    """How a pass ended. `fields` is the status that it states, and `after` asks for a retry."""

    state: State
    reason: str
    message: str = ""
    fields: Json | None = None
    after: float | None = None
    # The error that failed the pass, and what the handler raised, which may be a group that holds it.
    error: BaseException | None = None
    raised: BaseException | None = None
    # The shape of the model from which `fields` came.
    shape: Shape = Shape()
    # Whether the handler has returned, so that the verdict is not one that it has raised.
    has_returned: bool = False


_STATES: dict[type, State] = {UnderWay: State.UNDER_WAY, Outdated: State.OVERTAKEN}


def outcome_of_return(status: Any) -> Outcome:
    """How a pass ends when its handler returns `status`."""
    return Outcome(
        State.READY, "Reconciled", fields=stated(status), shape=shape_of(type(status)), has_returned=True
    )


def outcome_of_error(error: BaseException) -> Outcome:
    """How a pass ends when its handler raises `error`."""
    if isinstance(error, BaseExceptionGroup):
        # A TaskGroup can raise several things at once. A real error outranks a verdict, or it would be lost.
        decisive = min(leaves_of(error), key=lambda leaf: isinstance(leaf, _Verdict))
        outcome = outcome_of_error(decisive)
        return outcome._replace(raised=error) if outcome.error else outcome
    if isinstance(error, Paused):
        return Outcome(State.PAUSED, error.reason, error.message)
    if isinstance(error, _Verdict):
        try:
            fields, shape = stated(error.status), shape_of(type(error.status))
        except ValueError as mistake:
            return outcome_of_error(mistake)
        if isinstance(error, NotReady):
            state = _STATES.get(type(error), State.WAITING)
            return Outcome(state, error.reason, error.message, fields, error.after, shape=shape)
        return Outcome(State.STALLED, error.reason, error.message, fields, shape=shape)
    name = type(error).__name__
    # Anyone who may read the object reads its status, and an exception's text may hold a secret.
    message = (
        text_of(error)
        if isinstance(error, UsageError) or is_redacted(error)
        else f"The pass failed with {name}: see the operator's log."
    )
    return Outcome(
        State.FAILED, name if REASON.fullmatch(name) else "Error", message, error=error, raised=error
    )


def leaves_of(error: BaseException) -> Iterator[BaseException]:
    """The errors in a group, however it is nested. An error that is no group is its own only leaf."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves_of(member)
    else:
        yield error


_ABNORMAL = {
    State.UNREADY: RECONCILING,
    State.WAITING: RECONCILING,
    State.UNDER_WAY: RECONCILING,
    State.FAILED: RECONCILING,
    State.STALLED: STALLED,
}


def conditions_for(outcome: Outcome) -> list[Json]:
    """By the kstatus convention, Reconciling and Stalled are absent unless true."""
    why = {"reason": outcome.reason, "message": cut(outcome.message)}
    if outcome.state is State.PAUSED:
        return [{"type": PAUSED, "status": "True", **why}]
    conditions = [{"type": READY, "status": str(outcome.state is State.READY), **why}]
    if abnormal := _ABNORMAL.get(outcome.state):
        conditions.append({"type": abnormal, "status": "True", **why})
    return conditions
