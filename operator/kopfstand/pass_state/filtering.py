"""Whether a handler's `labels=` and `when=` select an object."""

from kopfstand.declarations.operator import Handler
from kopfstand.model.codec.convert import load
from kopfstand.model.snapshot import Snapshot


def is_selected(handler: Handler, obj: Snapshot) -> bool:
    """Raises `InvalidObject` if `when` needs an object that fails its model, and whatever `when` raises."""
    if not handler.labels.matches(obj.labels):
        return False
    return handler.when is None or bool(handler.when(load(handler.cls, obj.body)))


def _judged(handler: Handler, obj: Snapshot) -> bool | None:
    try:
        return is_selected(handler, obj)
    except BaseException:
        return None


def is_surely_selected(handler: Handler, obj: Snapshot) -> bool:
    """Whether an object can be judged, and is selected."""
    return _judged(handler, obj) is True


def was_unselected(handler: Handler, old: Snapshot, new: Snapshot) -> bool:
    """Whether the older version is selected, and the newer one is not."""
    return _judged(handler, new) is False and _judged(handler, old) is True


def selection_differs(handler: Handler, old: Snapshot, new: Snapshot) -> bool:
    """Whether two versions are judged differently. If either cannot be judged, a pass should say why."""
    before = _judged(handler, old)
    return before is None or before != _judged(handler, new)
