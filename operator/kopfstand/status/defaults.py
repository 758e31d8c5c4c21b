"""The values that the server adds to a status, such as a Service's `ipMode`. Pure.

Inside an atomic list such a value looks just like one that we stated earlier and have now dropped. Taking
it for that would cost a write for each object at each start. So defaults are learnt from the server's
answers, for each kind, and an object whose difference no known default explains gets one dry run.
"""

from collections.abc import Callable, Hashable
from typing import Any

from kopfstand.model.fields import ItemIndex
from kopfstand.model.json import Json, canonical
from kopfstand.model.shape import EACH, FieldPath


class Defaults:
    """What has been learnt about one kind."""

    def __init__(self) -> None:
        self._known: set[tuple[FieldPath, Hashable]] = set()

    def learn(self, sent: Json, answered: Json, node: Json) -> None:
        """Note each value that the server has added to a status of which we own `node`."""

        def note(path: FieldPath, value: Any) -> bool:
            self._known.add((path, canonical(value)))
            return False

        _filled(sent, answered, node, (), note)

    def filled(self, status: Json, stored: Json, node: Json) -> Json:
        """`status`, with each stored value that it lacks and that is a known default."""
        if not self._known:
            return status
        result: Json = _filled(
            status, stored, node, (), lambda path, value: (path, canonical(value)) in self._known
        )
        return result


def filled_with_all(status: Json, stored: Json, node: Json) -> Json:
    """`status`, with each stored value that it lacks and that could be a default."""
    result: Json = _filled(status, stored, node, (), lambda path, value: True)
    return result


def _filled(
    stated: Any, stored: Any, node: Json, path: FieldPath, take: Callable[[FieldPath, Any], bool]
) -> Any:
    """Only atomic values are looked at. Anywhere else `node` shows what is ours, and defaults do no harm."""
    if isinstance(stated, dict) and isinstance(stored, dict):
        result = {
            name: _filled(value, stored.get(name), node.get(f"f:{name}", {}), (*path, name), take)
            for name, value in stated.items()
        }
        if not node and path:
            result |= {name: v for name, v in stored.items() if name not in stated and take((*path, name), v)}
        return result
    if not isinstance(stated, list) or not isinstance(stored, list):
        return stated
    if node:
        index = ItemIndex(node)
        items = {index.step_for(item): item for item in stored}
        pairs = zip(stated, index.steps_for(stated), strict=True)
        return [
            _filled(item, items.get(step), node[step], (*path, EACH), take) if step else item
            for item, step in pairs
        ]
    if len(stated) != len(stored):
        return stated
    return [_filled(item, other, {}, (*path, EACH), take) for item, other in zip(stated, stored, strict=True)]
