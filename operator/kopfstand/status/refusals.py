"""Ways in which a kind's schema stands in the way of a status, and the advice for each. Pure."""

from kopfstand.client.errors import Conflict, Invalid
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.status.intent import Stored


class AtomicConditions(Invalid):
    """Writing our conditions would erase someone else's."""


class Overtaken(Conflict):
    """An atomic list has changed since the author read it, so only the author can say what it should be."""

    permanent = True


def atomic_advice(kind: Kind) -> str:
    """What to do about a CRD whose conditions are an atomic list."""
    return (
        f"status.conditions of {kind.resource} is an atomic list, which only one manager can write: add "
        '"x-kubernetes-list-type: map" and "x-kubernetes-list-map-keys: [type]" to it in the CRD'
    )


def conditions_at_risk(snapshot: Snapshot, stored: Stored, status: Json) -> set[str]:
    """The types of other writers' conditions that applying `status` erases, should the list be atomic.

    It is empty where `managedFields` already shows that the list is keyed, or that it is ours alone.
    """
    if "conditions" not in status or not (present := conditions_in(stored.status)):
        return set()
    nodes = [
        entry.fields["f:status"]["f:conditions"]
        for entry in snapshot.entries()
        if "f:conditions" in entry.fields.get("f:status", {})
    ]
    if any(nodes) or (len(nodes) == 1 and "f:conditions" in stored.node):
        return set()
    stated = {condition["type"] for condition in status["conditions"]}
    return {condition["type"] for condition in present} - stated


def with_advice(error: Invalid, snapshot: Snapshot) -> Invalid:
    """The server's refusal of a status, followed by the fix where we know one."""
    updaters = sorted({entry.manager for entry in snapshot.entries() if entry.operation == "Update"})
    if "field not declared in schema" in str(error):
        advice = "the installed CRD lacks this field, so upgrade it, or do not report the field"
    elif 'Invalid value: "null"' in str(error) and updaters:
        advice = f"an earlier writer still owns the emptied object, so set migrate_from={updaters}"
    elif error.code == 413 or "too large" in str(error) or "larger than max" in str(error):
        advice = "the status is too large, as a whole object must stay under about 1.5 MB"
    else:
        return error
    return Invalid(f"{error}: {advice}", code=error.code, details=error.details)
