"""Which of the things that a pass can do an object needs."""

from enum import Enum, auto

from kopfstand.decide.selection import Selection
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.names import KOPF_FINALIZER
from kopfstand.model.snapshot import Snapshot

# The reason with which an object waits for other finalizers, once our own cleanup has finished.
CLEANED_UP = "CleanedUp"


class Phase(Enum):
    """What a pass does with its object."""

    # The object is none of ours, and nothing is done.
    IGNORE = auto()
    # `when=` has failed on an object that may be none of ours. That is logged, and nothing is written to it.
    UNJUDGED = auto()
    # `when=` has failed on an object of ours. The status says so, and the object is not let go.
    FILTER_FAILED = auto()
    # The handler is called.
    RECONCILE = auto()
    # The object is not selected, and shows no work of ours. Only our entries in a shared list may be left.
    RELEASE = auto()
    # The object is no longer selected. Our work on it is undone, unless the gate holds any of that.
    LET_GO = auto()
    # The object is being deleted, and waits for our cleanup.
    FINALIZE = auto()
    # The object is being deleted, and waits for a kopf operator that may be gone. The status says so.
    STUCK = auto()


def phase_of(
    obj: Snapshot, selection: Selection, has_our_work: bool, operator: Declarations, handler: Handler
) -> Phase:
    """`has_our_work` says whether the object has our status, our finalizer or a child that we have made."""
    unsure = Phase.FILTER_FAILED if has_our_work else Phase.UNJUDGED
    if handler.part and (obj.deleting or selection is Selection.UNSELECTED):
        return Phase.IGNORE  # The unnamed reconciler deals with what it leaves.
    if not obj.deleting:
        if selection is Selection.UNSELECTED:
            return Phase.LET_GO if has_our_work else Phase.RELEASE
        if selection is Selection.FAILED:
            return unsure
        # The pass tells an object of ours that it fails its model.
        return Phase.RECONCILE if selection is Selection.SELECTED or has_our_work else Phase.UNJUDGED
    if handler.is_report:
        return Phase.IGNORE
    if operator.finalizer in obj.finalizers:
        return Phase.FINALIZE
    is_inherited = any(name in obj.finalizers for name in operator.earlier_finalizers)
    is_told = obj.ready and obj.ready.reason == CLEANED_UP
    is_stuck = KOPF_FINALIZER in obj.finalizers and handler.gives_verdict and not is_told
    # The predecessor's finalizer on an object that we do not select may be another successor's to remove.
    if selection is Selection.UNSELECTED or not (is_inherited or is_stuck):
        return Phase.IGNORE
    if selection is Selection.FAILED:
        return unsure
    if is_inherited:
        return Phase.FINALIZE  # Even if it fails its model, since it must still be deletable.
    return Phase.STUCK if selection is Selection.SELECTED or has_our_work else Phase.UNJUDGED
