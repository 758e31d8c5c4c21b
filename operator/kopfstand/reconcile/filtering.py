"""Whether a handler's `labels=` and `when=` select an object."""

from kopfstand.declarations.operator import Handler
from kopfstand.model.codec.convert import load
from kopfstand.model.snapshot import Snapshot


def is_selected(handler: Handler, obj: Snapshot) -> bool:
    """Raises `InvalidObject` if `when` needs an object that fails its model, and whatever `when` raises."""
    if not handler.labels.matches(obj.labels):
        return False
    return handler.when is None or bool(handler.when(load(handler.cls, obj.body)))


def selection_differs(handler: Handler, old: Snapshot, new: Snapshot) -> bool:
    """Whether two versions are judged differently. If either cannot be judged, a pass should say why."""
    try:
        return is_selected(handler, old) != is_selected(handler, new)
    except BaseException:
        return True
