"""Which children hold data, and so cannot simply be made again. Pure.

Some kinds hold data by their nature. That a child has generated values, was adopted, or is of a kind in
`data=` shows only while it is stated. So that is written on the child as a mark, which is still there when a
later pass leaves the child out. The mark is no part of the intent's digest.
"""

import re

from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, STATEFUL_SET, Kind
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.model.shape import value_at

# The values of the mark. They are a stored format.
ADOPTED, GENERATED, DECLARED, NO_DATA = "adopted", "generated", "declared", "none"

DATA_KINDS = frozenset(
    {
        "persistentvolumeclaims",
        "persistentvolumes",
        "volumesnapshots.snapshot.storage.k8s.io",
        "volumesnapshotcontents.snapshot.storage.k8s.io",
        "volumegroupsnapshots.groupsnapshot.storage.k8s.io",
        "volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io",
        "namespaces",
        "customresourcedefinitions.apiextensions.k8s.io",
    }
)
_REASONS = {ADOPTED: "it was adopted", GENERATED: "it has generated values", DECLARED: "its kind is in data="}


def data_in(kind: Kind, live: Json, mark: str | None) -> str | None:
    """Why a child with this mark may hold data, or None if it can be made again."""
    if kind.resource in DATA_KINDS:
        return f"it is a {kind.name}"
    if (
        kind.resource == STATEFUL_SET.resource
        and value_at(live, ("spec", "volumeClaimTemplates"))
        and value_at(live, ("spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")) == "Delete"
    ):
        return "its volume claims would go with it"
    if kind == SECRET and not mark:
        return "it is older than protect_data, and may have generated values"
    return _REASONS.get(mark or "")


def claim_prefixes(obj: Json) -> list[str]:
    """For each claim template of a StatefulSet, the names of its claims up to their number."""
    if obj.get("kind") != STATEFUL_SET.name or obj.get("apiVersion") != STATEFUL_SET.api_version:
        return []
    templates = value_at(obj, ("spec", "volumeClaimTemplates")) or ()
    return [f"{value_at(each, ('metadata', 'name'))}-{obj['metadata'].get('name')}-" for each in templates]


def prefix_of_claim(name: str) -> str | None:
    """The prefix that a claim has if a StatefulSet has made it."""
    return found[1] if (found := re.fullmatch(r"(.*-)\d+", name)) else None


def was_made_by_another(live: Json) -> bool:
    """Whether the `managedFields` of a child without a mark show that someone else created it.

    A tool that restores a child creates it too, but with our label.
    """
    metadata, label = live["metadata"], ("fieldsV1", "f:metadata", "f:labels", f"f:{OPERATOR_LABEL}")
    entries = [entry for entry in metadata.get("managedFields", ()) if not entry.get("subresource")]
    first = [entry for entry in entries if entry.get("time", "") <= metadata.get("creationTimestamp", "")]
    return any(value_at(entry, label) is None for entry in first)
