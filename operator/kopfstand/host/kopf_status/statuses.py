"""From one of kopf's merge patches to the status that our field manager applies. Pure."""

from typing import Any

from kopfstand.client.openapi import Schema
from kopfstand.model.json import Json, as_object
from kopfstand.model.shape import value_at
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.conditions import READY, is_verdict, stamped
from kopfstand.status.intent import Stored
from kopfstand.status.outcome import Outcome, State, conditions_for

# The member of `status.kopf` that names a handler which has failed for good.
FAILED = "failed"
_HANDLED, _HANDLING, _HANDLER_FAILED = "Handled", "Handling", "HandlerFailed"
_REASONS = _HANDLED, _HANDLING, _HANDLER_FAILED
_LIST_TYPE_OF_CONDITIONS = "properties", "status", "properties", "conditions", "x-kubernetes-list-type"


def status_to_apply(live: Json, patch: Json, manager: str, schema: Schema, now: str) -> Json:
    """What we own already with the patch laid over it, and with a verdict."""
    stored = Stored.of(Snapshot(live), manager)
    status = _patched(stored.owned(), _known(patch, ("status",), schema), stored.status)
    if "observedGeneration" not in status:
        return status
    # Unless the server merges conditions by type, ours replace the list.
    is_keyed = value_at(schema.root, _LIST_TYPE_OF_CONDITIONS) == "map"
    others = [
        each
        for each in conditions_in(status if is_keyed or "conditions" in patch else stored.status)
        if not _is_ours(each)
    ]
    taken = {each["type"] for each in others}
    ours = [] if READY in taken else conditions_for(_outcome_of(status.get("kopf", {})))
    ours = [
        each | {"observedGeneration": status["observedGeneration"]}
        for each in ours
        if each["type"] not in taken
    ]
    return status | {"conditions": others + stamped(ours, conditions_in(stored.status), now)}


def still_to_remove(patch: Json, status: Json) -> Json:
    """The nulls of a patch whose fields are still there, because another manager owns them."""
    left: Json = {}
    for name, value in patch.items():
        if value is None and name in status and name != "conditions":
            left[name] = value
        elif (
            isinstance(value, dict)
            and isinstance(status.get(name), dict)
            and (below := still_to_remove(value, status[name]))
        ):
            left[name] = below
    return left


def without_additions(status: Json) -> Json:
    """A status as plain kopf would have it."""
    rest = {
        name: value
        for name, value in status.items()
        if name not in ("kopf", "observedGeneration", "conditions")
    }
    conditions = [each for each in conditions_in(status) if not _is_ours(each)]
    return rest | ({"conditions": conditions} if conditions else {})


def _is_ours(condition: Json) -> bool:
    return condition.get("reason") in _REASONS and is_verdict(condition)


def _outcome_of(state: Json) -> Outcome:
    waiting = (
        name
        for name, each in state.get("progress", {}).items()
        if not (each.get("success") or each.get("failure"))
    )
    if failed := state.get(FAILED):
        return Outcome(
            State.STALLED,
            _HANDLER_FAILED,
            f"The handler {failed} has failed for good: see the operator's log.",
        )
    if name := min(waiting, default=None):
        return Outcome(State.WAITING, _HANDLING, f"The handler {name} has not finished yet.")
    return Outcome(State.READY, _HANDLED)


def _patched(owned: Json, patch: Json, live: Json) -> Json:
    result = dict(owned)
    for name, value in patch.items():
        if isinstance(value, dict):
            before, there = as_object(owned.get(name)), as_object(live.get(name))
            is_new_and_empty = not (before or there or value)
            value = _patched(before, value, there)
            # An empty object that is applied over fields of our own is refused, and is no removal.
            if not value and not is_new_and_empty:
                value = None
        result[name] = value
    return {name: value for name, value in result.items() if value is not None}


def _known(value: Any, path: tuple[str, ...], schema: Schema) -> Any:
    """`value` without the fields that the schema lacks.

    A patch loses them in silence, and an apply would be refused.
    """
    if isinstance(value, list):
        return [_known(item, (*path, "*"), schema) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _known(item, (*path, name), schema)
        for name, item in value.items()
        if not schema.lacks((*path, name))
    }
