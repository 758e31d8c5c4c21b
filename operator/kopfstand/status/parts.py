"""The conditions of a named reconciler, from which the unnamed one works out Ready. Pure."""

from collections.abc import Iterable

from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.conditions import cut
from kopfstand.status.outcome import Outcome, State

_NOT_REPORTED = State.UNREADY, "Reconciling", "It has not reported yet."


def types_of(part: str) -> tuple[str, str]:
    """The types of the two conditions, like `FailoverReady` and `FailoverStalled`."""
    prefix = part.title().replace("-", "")
    return f"{prefix}Ready", f"{prefix}Stalled"


def part_conditions(part: str, outcome: Outcome) -> list[Json]:
    """What a pass of that reconciler states."""
    ready, stalled = types_of(part)
    why = {"reason": outcome.reason, "message": cut(outcome.message)}
    conditions = [{"type": ready, "status": str(outcome.state is State.READY), **why}]
    if outcome.state is State.STALLED:
        conditions.append({"type": stalled, "status": "True", **why})
    return conditions


def reported(part: str, obj: Snapshot) -> tuple[State, str, str] | None:
    """The state, reason and message that a reconciler has reported on the present generation, if it has."""
    ready, stalled = types_of(part)
    stored = {each["type"]: each for each in conditions_in(obj.parse().get("status"))}
    condition = stored.get(ready)
    if not condition or condition.get("observedGeneration", obj.generation) != obj.generation:
        return None
    if condition.get("status") == "True":
        state = State.READY
    elif stalled in stored:
        state = State.STALLED
    else:
        state = State.UNREADY
    return state, condition.get("reason", "Reconciling"), condition.get("message", "")


def with_parts(outcome: Outcome, parts: Iterable[str], obj: Snapshot) -> Outcome:
    """The verdict on the whole object. The first reconciler that is not ready gives it."""
    if outcome.state is not State.READY:
        return outcome
    for part in parts:
        state, reason, message = reported(part, obj) or _NOT_REPORTED
        if state is not State.READY:
            return outcome._replace(
                state=state, reason=reason, message=f"The reconciler {part}: {message or reason}"
            )
    return outcome
