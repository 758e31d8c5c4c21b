"""Whether a handler's `labels=` and `when=` select an object."""

from enum import Enum, auto

from kopfstand.declarations.operator import Handler
from kopfstand.model.codec.convert import load
from kopfstand.model.errors import InvalidObject
from kopfstand.model.snapshot import Snapshot


class Selection(Enum):
    """What a handler's filter says of an object."""

    SELECTED = auto()
    UNSELECTED = auto()
    # `when=` cannot be asked, as the object fails its model.
    INVALID = auto()
    # `when=` has raised.
    FAILED = auto()


def judge(handler: Handler, obj: Snapshot) -> tuple[Selection, BaseException | None]:
    """What the filter says, and the error that has kept it from saying yes or no.

    The filter of a kind's unnamed reconciler holds for the named ones too.
    """
    if handler.part and (overall := _judged(handler.lead, obj))[0] is not Selection.SELECTED:
        return overall
    if handler.parts and not handler.function:
        # With only named reconcilers, one that selects it decides. An error counts before a plain no.
        return min(
            (_judged(each, obj) for each in handler.parts),
            key=lambda each: (each[0] is Selection.UNSELECTED, each[0].value),
        )
    return _judged(handler, obj)


def _judged(handler: Handler, obj: Snapshot) -> tuple[Selection, BaseException | None]:
    try:
        is_selected = handler.labels.matches(obj.labels) and (
            handler.when is None or bool(handler.when(load(handler.cls, obj.body)))
        )
    except BaseException as error:
        return Selection.INVALID if isinstance(error, InvalidObject) else Selection.FAILED, error
    return Selection.SELECTED if is_selected else Selection.UNSELECTED, None


def selection_differs(handler: Handler, old: Snapshot, new: Snapshot) -> bool:
    """Whether two versions are judged differently. If either cannot be judged, a pass should say why."""
    before, error = judge(handler, old)
    return error is not None or before is not judge(handler, new)[0]
