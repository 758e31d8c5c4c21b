"""When an object runs next, if nothing wakes it sooner. Pure: chance and time are arguments."""

from collections.abc import Mapping
from typing import NamedTuple

from kopfstand.client.backoff import backoff
from kopfstand.client.errors import ApiError
from kopfstand.controller.cause import Trigger
from kopfstand.pass_state.journal import SOONEST
from kopfstand.status.outcome import Outcome, State

_RETRIED = (State.WAITING, State.FAILED, State.FINISHED, State.OVERTAKEN)
# A pass that another writer has overtaken runs again at once and without a word, this many times in a row.
QUICK_RERUNS = 3


class Timing(NamedTuple):
    """A handler's `every=`, and the limits of its backoff. All are in seconds."""

    every: float | None
    backoff_min: float
    backoff_max: float


class NextRun(NamedTuple):
    """In how many seconds an object is due, and why."""

    delay: float
    trigger: Trigger


# For each way in which a pass can fall short, how many have ended that way since one last went well.
Streaks = Mapping[State, int]


def streaks_after(before: Streaks, outcome: Outcome, child_failed: bool) -> Streaks:
    """The streaks after another pass. Each way has its own, so no wait makes the retry of an error later."""
    if not (outcome.state.is_failure or child_failed or outcome.state is State.OVERTAKEN):
        return {}
    # A pass that has named its own delay has not backed off.
    if outcome.after is not None:
        return before
    return {**before, outcome.state: before.get(outcome.state, 0) + 1}


def next_run(
    outcome: Outcome,
    failures: int,
    timing: Timing,
    luck: float,
    *,
    asked: float | None = None,
    child_failed: bool = False,
) -> NextRun | None:
    """When an object is due after a pass, or None if only a change can wake it.

    `failures` is the streak of passes that have ended as this one has. `luck`, from 0 to 1,
    spreads out objects that would otherwise all be due together. `asked` is the delay from
    `ctx.run_again`, and `child_failed` says that the handler went on past a child that was not applied.
    """
    due = []
    if timing.every:
        due.append(NextRun(timing.every * (0.9 + 0.2 * luck), Trigger.TIMER))
    if asked is not None:
        due.append(NextRun(asked, Trigger.TIMER))
    if outcome.after is not None:
        due.append(NextRun(max(outcome.after, SOONEST), Trigger.RETRY))
    elif outcome.state is State.OVERTAKEN and failures <= QUICK_RERUNS:
        due.append(NextRun(0, Trigger.RETRY))
    elif outcome.state in _RETRIED or (child_failed and _leaves_child_to_us(outcome)):
        due.append(NextRun(backoff(failures, timing.backoff_min, timing.backoff_max, luck), Trigger.RETRY))
    if not due:
        return None
    soonest = min(due, key=lambda run: run.delay)
    not_before = outcome.error.retry_after if isinstance(outcome.error, ApiError) else None
    return soonest._replace(delay=max(soonest.delay, not_before or 0))


def _leaves_child_to_us(outcome: Outcome) -> bool:
    """A handler that raises `Stalled` or `Paused` has said that it wants no retry."""
    is_stalled_elsewhere = outcome.state is State.STALLED and outcome.has_returned
    return outcome.state in (State.UNREADY, State.UNDER_WAY) or is_stalled_elsewhere
