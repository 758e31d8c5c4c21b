"""Taking over status that was written by merge patch or update. Pure."""

from collections.abc import Collection, Container

from kopfstand.model.fields import union
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot


def has_legacy_status(
    snapshot: Snapshot, manager: str, legacy: Collection[str], only: Container[str] | None = None
) -> bool:
    """Whether one of the `legacy` managers still owns part of the status, or `only` of these members."""
    return any(
        name in legacy
        and "f:status" in fields
        and (only is None or _divided(fields["f:status"], only)[0])
        and (name, operation) != (manager, "Apply")
        for name, operation, _, fields in snapshot.entries()
    )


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
    for entry in entries:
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


def _divided(node: Json, only: Container[str] | None) -> tuple[Json, Json]:
    """The fields of a status that move, and those that stay."""
    if only is None:
        return node, {}
    moving = {step: below for step, below in node.items() if step[2:] in only}
    return moving, {step: below for step, below in node.items() if step not in moving and step != "."}
