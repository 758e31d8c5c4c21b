"""Taking over status that was written by merge patch or update. Pure."""

from collections.abc import Collection, Container

from kopfstand.model.fields import union
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot

# The field manager of kopf, and the member of the status in which it keeps its state.
_KOPF = "kopf"


def has_legacy_status(
    snapshot: Snapshot, manager: str, legacy: Collection[str], only: Container[str] | None = None
) -> bool:
    """Whether one of the `legacy` managers still owns part of the status, or `only` of these members."""
    return any(
        _is_left_by_kopf(fields, legacy, only)
        if (name, operation) == (manager, "Apply")
        else name in legacy
        and "f:status" in fields
        and (only is None or _divided(fields["f:status"], only)[0])
        for name, operation, _, fields in snapshot.entries()
    )


def is_of_kopf_status(fields: Json) -> bool:
    """Whether an entry of our own manager is from a release with `kopf_status`."""
    return "f:kopf" in fields.get("f:status", ())


def _is_left_by_kopf(fields: Json, legacy: Collection[str], only: Container[str] | None) -> bool:
    return only is not None and _KOPF in legacy and _KOPF not in only and is_of_kopf_status(fields)


def migrated(
    entries: list[Json],
    api_version: str,
    manager: str,
    legacy: Collection[str],
    only: Container[str] | None = None,
) -> list[Json]:
    """`managedFields` with the legacy managers' status fields moved into `manager`'s apply on /status."""
    ours = {"manager": manager, "operation": "Apply", "subresource": "status"}
    result: list[Json] = []
    taken: Json = {}
    time = None
    for entry in _as_if_by_kopf(entries, ours, legacy, only):
        fields = dict(entry.get("fieldsV1", {}))
        is_ours = ours.items() <= entry.items()
        if "f:status" in fields and (is_ours or entry.get("manager") in legacy):
            moving, staying = _divided(fields.pop("f:status"), None if is_ours else only)
            taken, time = union(taken, moving), entry.get("time")
            if staying:
                fields["f:status"] = staying
            # What the manager owns outside status, like kopf's finalizer, stays its own.
            if fields and (staying or entry.get("subresource") != "status"):
                result.append({**entry, "fieldsV1": fields})
        else:
            result.append(entry)
    entry = {**ours, "apiVersion": api_version, "time": time, "fieldsType": "FieldsV1"}
    return [*result, {**entry, "fieldsV1": {"f:status": taken}}]


def _as_if_by_kopf(
    entries: list[Json], ours: Json, legacy: Collection[str], only: Container[str] | None
) -> list[Json]:
    """`managedFields` in which kopf has what `kopf_status` has applied for it, so that it is left as kopf's
    is.
    """
    own = next((each for each in entries if ours.items() <= each.items()), None)
    if not own or not _is_left_by_kopf(fields := own.get("fieldsV1", {}), legacy, only):
        return entries
    theirs = {
        "manager": _KOPF,
        "operation": "Update",
        "subresource": "status",
        "apiVersion": own["apiVersion"],
    }
    earlier = next((each for each in entries if theirs.items() <= each.items()), {})
    others = [each for each in entries if each is not own and each is not earlier]
    return [*others, own | theirs | {"fieldsV1": union(earlier.get("fieldsV1", {}), fields)}]


def _divided(node: Json, only: Container[str] | None) -> tuple[Json, Json]:
    """The fields of a status that move, and those that stay."""
    if only is None:
        return node, {}
    moving = {step: below for step, below in node.items() if step[2:] in only}
    return moving, {step: below for step, below in node.items() if step not in moving and step != "."}
