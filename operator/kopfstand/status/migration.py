"""Taking over status that was written by merge patch or update. Pure."""

from collections.abc import Collection

from kopfstand.model.fields import union
from kopfstand.model.json import Json
from kopfstand.model.snapshot import Snapshot


def has_legacy_status(snapshot: Snapshot, manager: str, legacy: Collection[str]) -> bool:
    """Whether one of the `legacy` managers still owns part of the status."""
    return any(
        name in legacy and "f:status" in fields and (name, operation) != (manager, "Apply")
        for name, operation, _, fields in snapshot.entries()
    )


def migrated(entries: list[Json], api_version: str, manager: str, legacy: Collection[str]) -> list[Json]:
    """`managedFields` with the legacy managers' status fields moved into `manager`'s apply on /status."""
    ours = {"manager": manager, "operation": "Apply", "subresource": "status"}
    result: list[Json] = []
    taken: Json = {}
    time = None
    for entry in entries:
        fields = dict(entry.get("fieldsV1", {}))
        if "f:status" in fields and (entry.get("manager") in legacy or ours.items() <= entry.items()):
            taken, time = union(taken, fields.pop("f:status")), entry.get("time")
            # What the manager owns outside status, like kopf's finalizer, stays its own.
            if fields and entry.get("subresource") != "status":
                result.append({**entry, "fieldsV1": fields})
        else:
            result.append(entry)
    entry = {**ours, "apiVersion": api_version, "time": time, "fieldsType": "FieldsV1"}
    return [*result, {**entry, "fieldsV1": {"f:status": taken}}]
