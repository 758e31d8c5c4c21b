"""What a deletion of the owner would do to each child, by what is stored. `why` and `plan` show this."""

from typing import Literal

from kopfstand.decide.gate import Action, Candidate, Knowledge, Motive, decide
from kopfstand.decide.marks import Marks
from kopfstand.model.data import data_in
from kopfstand.model.json import Json
from kopfstand.model.kinds import Kind
from kopfstand.model.names import DELETE_DATA_ANNOTATION
from kopfstand.model.placement import placement_of
from kopfstand.status.record import ExternalEntry

Fate = Literal["stays", "goes"]
FATES = {"stays": "stays if its owner is deleted", "goes": "goes with its owner"}


def says_delete_data(owner: Json) -> bool:
    """Whether an owner has the annotation by which its data goes with it."""
    return bool(owner["metadata"].get("annotations", {}).get(DELETE_DATA_ANNOTATION) == "true")


def fate_of(is_data: bool, is_orphan: bool, goes: bool, may_delete_data: bool) -> Fate:
    """The gate's answer for something that the garbage collector does not reach."""
    candidate = Candidate("", "", is_orphan=is_orphan, goes=goes, data="it is data" if is_data else None)
    known = Knowledge(protect_data=True, has_consent=may_delete_data, is_judged=True)
    return "goes" if decide(candidate, Motive.OWNER_DELETED, known).action is Action.DELETE else "stays"


def fate_of_child(kind: Kind, child: Json, may_delete_data: bool) -> Fate:
    """The fate of a child in a cluster."""
    if child["metadata"].get("ownerReferences"):
        return "goes"
    placement, mark = placement_of(child["metadata"]), Marks.of(child).data
    is_data = bool(mark and data_in(kind, child, mark))
    return fate_of(is_data, placement.orphan, placement.goes, may_delete_data) if placement else "stays"


def fate_of_entry(entry: ExternalEntry, may_delete_data: bool) -> Fate:
    """The fate of a resource outside Kubernetes."""
    return fate_of(entry.data, entry.orphan or entry.restored or entry.copied, entry.goes, may_delete_data)
