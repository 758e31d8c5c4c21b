"""What one manager wants the status to say, and whether the server already has that. Pure."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from kopfstand.model.errors import UsageError
from kopfstand.model.fields import extract, holds, without_remnants
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.conditions import FRAMEWORK_TYPES, PAUSE_REASON, PAUSED, checked_condition, stamped
from kopfstand.status.outcome import Outcome, State, conditions_for


class Intent(NamedTuple):
    """What one field manager wants the status to say."""

    fields: Json
    conditions: list[Json]
    # Lay it over what the manager has stated before, instead of replacing that.
    keep: bool = False
    # Made by a pass, so `conditions` and `observedGeneration` may be left out where the schema lacks them.
    from_pass: bool = False
    # With `keep`, the last verdict stays too, since this intent has none to put in its place.
    keep_verdict: bool = False


class Stored(NamedTuple):
    """A status, and the field set in it of one manager."""

    status: Json
    node: Json
    others: tuple[Json, ...] = ()

    @classmethod
    def of(cls, snapshot: Snapshot, manager: str) -> "Stored":
        """An object's status, from the point of view of one field manager."""
        nodes = {(name, how, to): fields.get("f:status", {}) for name, how, to, fields in snapshot.entries()}
        node = nodes.pop((manager, "Apply", "status"), {})
        return cls(snapshot.parse().get("status") or {}, node, tuple(nodes.values()))

    def owned(self) -> Json:
        """The part of the status that the manager owns."""
        node = functools.reduce(without_remnants, self.others, self.node)
        owned: Json = extract(self.status, node) if node else {}
        return owned


def intent_of(fields: Json) -> Intent:
    """From what a caller stated, conditions included."""
    conditions = fields.get("conditions", [])
    if not isinstance(conditions, list) or not all(isinstance(condition, dict) for condition in conditions):
        raise UsageError("status.conditions must be a list of conditions")
    checked = [checked_condition(condition) for condition in conditions]
    if len({condition["type"] for condition in checked}) < len(checked):
        raise UsageError("status.conditions holds one type twice: keep one condition of each type")
    return Intent({key: value for key, value in fields.items() if key != "conditions"}, checked)


def intent_for(
    outcome: Outcome, own: Iterable[Json], seen: Snapshot, manager: str, *, verdict: bool
) -> Intent:
    """What a pass states. With `verdict`, that includes Ready and observedGeneration."""
    fields = dict(outcome.fields or {})
    fields.pop("observedGeneration", None)
    returned = _returned_conditions(fields.pop("conditions"), seen, manager) if "conditions" in fields else []
    paused = outcome.state is State.PAUSED
    conditions = [*(conditions_for(outcome) if verdict else ()), *returned, *own]
    if seen.generation is not None:
        conditions = [{**condition, "observedGeneration": seen.generation} for condition in conditions]
        if verdict and not paused:
            fields["observedGeneration"] = seen.generation
    return Intent(fields, conditions, keep=not outcome.state.is_complete, from_pass=True, keep_verdict=paused)


def _returned_conditions(conditions: object, seen: Snapshot, manager: str) -> list[Json]:
    """A handler that returns a copy of `obj.status` does not mean to claim other writers' conditions."""
    stored = Stored.of(seen, manager)
    ours = {condition["type"] for condition in conditions_in(stored.owned())}
    theirs = {(c["type"], c.get("status")) for c in conditions_in(stored.status) if c["type"] not in ours}
    return [
        checked_condition(condition)
        for condition in conditions_in({"conditions": conditions})
        if not _is_verdict(condition)
        and not ("lastTransitionTime" in condition and (condition["type"], condition.get("status")) in theirs)
    ]


def _is_verdict(condition: Json) -> bool:
    """Whether a condition is one with which the framework says how a pass ended."""
    return condition["type"] in FRAMEWORK_TYPES or (condition["type"], condition.get("reason")) == (
        PAUSED,
        PAUSE_REASON,
    )


def compose(intent: Intent, stored: Stored, now: str) -> Json:
    """The status to apply."""
    status, conditions = dict(intent.fields), intent.conditions
    if intent.keep:
        kept = stored.owned()
        earlier = [
            c for c in conditions_in(kept) if "status" in c and (intent.keep_verdict or not _is_verdict(c))
        ]
        conditions = earlier + conditions
        kept.pop("conditions", None)
        status = {key: value for key, value in kept.items() if value not in ({}, None)} | status
    if conditions:
        status["conditions"] = stamped(conditions, conditions_in(stored.status), now)
    return status


def needs_write(status: Json, stored: Stored) -> bool:
    """Whether applying `status` would change a value, or what the manager owns."""
    if not stored.node:
        return bool(status)
    return not holds(status, stored.status, stored.node)


def lacks_empty_list(intent: Json, live: object) -> bool:
    """Whether an empty list that was stated is missing from what is stored."""
    stored = live if isinstance(live, dict) else {}
    return any(
        lacks_empty_list(value, stored.get(key))
        if isinstance(value, dict)
        else value == [] and key not in stored
        for key, value in intent.items()
    )
