"""The conventions of a settled status, as kstatus, Flux and `kubectl wait` rely on them."""

from collections.abc import Iterator

from kopfstand.model.json import Json
from kopfstand.model.snapshot import conditions_in
from kopfstand.status.conditions import FRAMEWORK_TYPES, READY, RECONCILING, STALLED


def violations(obj: Json, manager: str) -> Iterator[str]:
    """Each way in which an object's status breaks the conventions."""
    status, generation = obj.get("status") or {}, obj["metadata"].get("generation")
    conditions = {condition["type"]: condition for condition in conditions_in(status)}
    if status.get("observedGeneration") != generation:
        yield f"observedGeneration is {status.get('observedGeneration')}, but the generation is {generation}"
    if READY not in conditions:
        yield "there is no Ready condition"
    abnormal = [type_ for type_ in (RECONCILING, STALLED) if type_ in conditions]
    if len(abnormal) > 1 or (abnormal and conditions.get(READY, {}).get("status") == "True"):
        yield f"{' and '.join(abnormal)} contradict each other or Ready"
    for type_, condition in conditions.items():
        if type_ in abnormal and condition.get("status") != "True":
            yield f"{type_} must be absent unless it is True"
        if type_ in FRAMEWORK_TYPES and condition.get("observedGeneration") != generation:
            yield f"{type_} is about generation {condition.get('observedGeneration')}"
        yield from (
            f"{type_} has no {member}"
            for member in ("reason", "lastTransitionTime")
            if not condition.get(member)
        )
    for entry in obj["metadata"].get("managedFields", ()):
        applied = (entry["operation"], entry.get("subresource")) == ("Apply", "status")
        if entry.get("manager") == manager and "f:status" in entry.get("fieldsV1", {}) and not applied:
            yield f"{manager} wrote status other than by an apply on /status"
