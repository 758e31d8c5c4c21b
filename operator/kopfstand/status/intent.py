"""What one field manager wants the status to say, and whether the server already has that. Pure."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from kopfstand.model.errors import UsageError
from kopfstand.model.fields import extract, holds, without_remnants
from kopfstand.model.json import Json, as_object
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.shape import Shape
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.conditions import (
    NO_LONGER_SELECTED,
    checked_condition,
    is_our_hold,
    is_verdict,
    stamped,
)
from kopfstand.status.nested import with_nested_stamped
from kopfstand.status.outcome import Outcome, State, conditions_for
from kopfstand.status.parts import part_conditions, types_of
from kopfstand.status.shared import SharedLists, only_our_entries, with_all_entries, with_our_entries


class Intent(NamedTuple):
    """What one field manager wants the status to say."""

    fields: Json
    conditions: list[Json]
    # Lay it over what the manager has stated before, instead of replacing that.
    keep: bool = False
    # Made by a pass, so `conditions` and `observedGeneration` may be left out where the schema lacks them.
    from_pass: bool = False
    # It holds the framework's verdict, so no other verdict may stay in the status.
    gives_verdict: bool = False
    shape: Shape = Shape()
    # The object as the author saw it, if a particular version was read. Nested conditions report on it.
    seen: Snapshot | None = None
    # No other writer of ours could have made our entries in a shared list, so leaving it out removes them.
    is_sole_writer: bool = False
    # The types of the manager's earlier conditions that go in spite of `keep`.
    dropped: tuple[str, ...] = ()
    # It is written only while the manager's part of the status is still this.
    expects: Json | None = None


class Writer(NamedTuple):
    """What decides how the outcome of a handler's pass becomes a status."""

    field_manager: str
    # Whether Ready and observedGeneration of this kind are the framework's.
    kind_has_verdict: bool
    # Whether this handler is the one that writes them.
    gives_verdict: bool
    # Whether the schema is someone else's, with its own rule for reasons.
    is_foreign: bool
    is_sole_writer: bool
    shape: Shape
    # The name of a reconciler that reports in conditions of its own.
    part: str = ""


class Stored(NamedTuple):
    """A status, with the field sets in it of one manager and of each of the others."""

    status: Json
    node: Json
    others: tuple[Json, ...] = ()
    # Those of the others that have applied theirs, as an operator does and a restore does not.
    appliers: tuple[Json, ...] = ()

    @classmethod
    def of(cls, snapshot: Snapshot, manager: str) -> "Stored":
        """An object's status, from the point of view of one field manager."""
        nodes = {(name, how, to): fields.get("f:status", {}) for name, how, to, fields in snapshot.entries()}
        node = nodes.pop((manager, "Apply", "status"), {})
        appliers = tuple(fields for (_, how, _), fields in nodes.items() if how == "Apply")
        return cls(status_of(snapshot), node, tuple(nodes.values()), appliers)

    def owned(self, shared: SharedLists | None = None) -> Json:
        """The part of the status that is the manager's. Of the `shared` lists, that is its own entries."""
        node = functools.reduce(without_remnants, self.others, self.node)
        owned: Json = extract(self.status, node) if node else {}
        return with_our_entries(owned, self.status, shared) if shared else owned


def status_of(snapshot: Snapshot | None) -> Json:
    """An object's status, which is empty if it has none."""
    return (snapshot and snapshot.parse().get("status")) or {}


def intent_of(fields: Json, shape: Shape, seen: Snapshot | None, is_foreign: bool) -> Intent:
    """What a caller of the reporter states, conditions included."""
    conditions = fields.get("conditions", [])
    if not isinstance(conditions, list) or not all(isinstance(condition, dict) for condition in conditions):
        raise UsageError("status.conditions must be a list of conditions")
    checked = [checked_condition(condition, any_reason=is_foreign) for condition in conditions]
    if len({condition["type"] for condition in checked}) < len(checked):
        raise UsageError("status.conditions holds one type twice: keep one condition of each type")
    rest = {key: value for key, value in fields.items() if key != "conditions"}
    if shape.shared:
        rest = only_our_entries(rest, status_of(seen), shape.shared)
    return Intent(rest, checked, shape=shape, seen=seen, is_sole_writer=not fields)


def intent_for(outcome: Outcome, own: Iterable[Json], seen: Snapshot, writer: Writer) -> Intent:
    """What a pass states. `own` are the conditions from `ctx.set_condition`."""
    fields, shape = dict(outcome.fields or {}), writer.shape.overlaid(outcome.shape)
    if writer.kind_has_verdict:
        fields.pop("observedGeneration", None)
    returned = _returned_conditions(fields.pop("conditions"), seen, writer) if "conditions" in fields else []
    conditions = [*(conditions_for(outcome) if writer.gives_verdict else ()), *returned, *own]
    if writer.part:
        conditions += part_conditions(writer.part, outcome)
    gives_verdict = writer.gives_verdict and outcome.state is not State.PAUSED
    if seen.generation is not None:
        conditions = [{**condition, "observedGeneration": seen.generation} for condition in conditions]
        if gives_verdict:
            fields["observedGeneration"] = seen.generation
    if shape.shared:
        fields = only_our_entries(fields, status_of(seen), shape.shared)
    keep = not outcome.state.is_complete
    dropped = types_of(writer.part) if writer.part else ()
    return Intent(fields, conditions, keep, True, gives_verdict, shape, seen, writer.is_sole_writer, dropped)


def _returned_conditions(conditions: object, seen: Snapshot, writer: Writer) -> list[Json]:
    """A handler that returns a copy of `obj.status` does not mean to claim other writers' conditions."""
    stored = Stored.of(seen, writer.field_manager)
    ours = {condition["type"] for condition in conditions_in(stored.owned())}
    theirs = {(c["type"], c.get("status")) for c in conditions_in(stored.status) if c["type"] not in ours}
    return [
        checked_condition(condition, any_reason=writer.is_foreign)
        for condition in conditions_in({"conditions": conditions})
        if not (writer.kind_has_verdict and is_verdict(condition))
        and not ("lastTransitionTime" in condition and (condition["type"], condition.get("status")) in theirs)
    ]


def compose(intent: Intent, stored: Stored, now: str) -> Json:
    """The status to apply."""
    status, conditions, shape = dict(intent.fields), intent.conditions, intent.shape
    if shape.conditions:
        generation = intent.seen.generation if intent.seen and intent.from_pass else None
        status = with_nested_stamped(status, stored.status, shape, generation, now)
    if intent.keep:
        kept = stored.owned(shape.shared)
        earlier = [
            c for c in conditions_in(kept) if "status" in c and not (intent.gives_verdict and is_verdict(c))
        ]
        conditions = [c for c in earlier if c["type"] not in intent.dropped] + conditions
        kept.pop("conditions", None)
        status = {key: value for key, value in kept.items() if value not in ({}, None)} | status
    status.pop(RECORD_FIELD, None)
    if f"f:{RECORD_FIELD}" in stored.node and RECORD_FIELD in stored.status:
        # The record has its own manager. But a migration can hand it to this one, whose apply would erase it.
        status[RECORD_FIELD] = stored.status[RECORD_FIELD]
    if conditions:
        status["conditions"] = stamped(conditions, conditions_in(stored.status), now)
    return with_all_entries(status, stored.status, stored.node, shape.shared) if shape.shared else status


def stray_verdicts(status: Json, stored: Stored) -> list[int]:
    """The indexes of stored conditions that contradict our verdict, and that our apply would not remove.

    They are there when a restore has copied the status of a failing object, under its own field manager.
    """
    conditions = stored.status.get("conditions")
    if stored.node.get("f:conditions") == {} or not isinstance(conditions, list):
        return []
    stated = [condition["type"] for condition in conditions_in(status)]
    return [
        at
        for at, condition in enumerate(conditions if stated else ())
        if isinstance(condition, dict)
        and condition.get("type") not in stated
        and _is_stray(condition, stored)
    ]


def _is_stray(condition: Json, stored: Stored) -> bool:
    if not isinstance(condition.get("type"), str) or not (is_verdict(condition) or is_our_hold(condition)):
        return False
    step = f'k:{{"type":"{condition["type"]}"}}'
    if condition.get("reason") == NO_LONGER_SELECTED and any(
        step in node.get("f:conditions", ()) for node in stored.appliers
    ):
        return False  # Another operator is holding an object that has moved here.
    is_ours = step in stored.node.get("f:conditions", ())
    return not is_ours or any(step in node.get("f:conditions", ()) for node in stored.others)


def needs_write(status: Json, stored: Stored) -> bool:
    """Whether applying `status` would change a value, or what the manager owns."""
    if not stored.node:
        return bool(status)
    return not holds(status, stored.status, stored.node)


def lacks_empty_list(intent: Json, live: object) -> bool:
    """Whether an empty list that was stated is missing from what is stored."""
    stored = as_object(live)
    for key, value in intent.items():
        if value == [] and key not in stored:
            return True
        if isinstance(value, dict) and lacks_empty_list(value, stored.get(key)):
            return True
    return False
