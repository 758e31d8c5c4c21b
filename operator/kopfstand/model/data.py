"""Which children may hold data, and so cannot simply be made again. Pure.

Some kinds hold data by their nature. Whether a Secret has generated values, and whether an object was
adopted, shows only while the child is stated. So with `protect_data` that is written on the child as a mark,
which is still there when a later pass leaves the child out. The mark is no part of the intent's digest.
"""

from kopfstand.model.json import Json
from kopfstand.model.kinds import SECRET, Kind
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.model.shape import value_at

# The values of the mark. They are a stored format.
ADOPTED, GENERATED, NO_DATA = "adopted", "generated", "none"

STATEFUL_SETS = "statefulsets.apps"
_ALWAYS = frozenset(
    {
        "persistentvolumeclaims",
        "persistentvolumes",
        "volumesnapshots.snapshot.storage.k8s.io",
        "namespaces",
        "customresourcedefinitions.apiextensions.k8s.io",
    }
)
WAS_ADOPTED = "it was adopted"


def data_in(kind: Kind, live: Json, mark: str | None) -> str | None:
    """Why a child with this mark may hold data, or None if it can be made again."""
    if kind.resource in _ALWAYS:
        return f"it is a {kind.name}"
    if kind.resource == STATEFUL_SETS and _takes_its_claims(live):
        return "its volume claims would go with it"
    if mark == ADOPTED:
        return WAS_ADOPTED
    if kind == SECRET and mark != NO_DATA:
        return (
            "it has generated values"
            if mark
            else "it is older than protect_data, and may have generated values"
        )
    return None


def _takes_its_claims(stateful_set: Json) -> bool:
    policy = value_at(stateful_set, ("spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted"))
    return policy == "Delete" and bool(value_at(stateful_set, ("spec", "volumeClaimTemplates")))


def was_made_by_another(live: Json) -> bool:
    """Whether the `managedFields` of a child without a mark show that someone else created it.

    A tool that restores a child creates it too, but with our label.
    """
    metadata, label = live["metadata"], ("fieldsV1", "f:metadata", "f:labels", f"f:{OPERATOR_LABEL}")
    entries = [entry for entry in metadata.get("managedFields", ()) if not entry.get("subresource")]
    first = [entry for entry in entries if entry.get("time", "") <= metadata.get("creationTimestamp", "")]
    return any(value_at(entry, label) is None for entry in first)
